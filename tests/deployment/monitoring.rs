//! The metrics, the alerts and the dashboard, as Prometheus sees them.

use std::collections::BTreeSet;
use std::process::Command;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rdkafka::message::{Header, OwnedHeaders};
use serde_json::{Value, json};

use crate::chart::{MINIMAL, PRODUCTION};
use crate::http::{Endpoint, call};
use crate::kubelet::{self, Container};
use crate::support::database::Database;
use crate::support::server::Server;
use crate::support::topic::Topic;
use crate::support::{port, wait_until};
use crate::tools::{CHART, Daemon, Objects, finish, items, render, succeeded, text};
use crate::world::World;

/// A replica of the chart with every kind of series: a topic, a webhook, and a destination.
struct Watched {
    replica: Container,
    objects: Objects,
    world: World,
}

impl Watched {
    fn start(database: Database) -> Self {
        let world = World::on(database, Topic::new(2));
        let mailer = Endpoint::start(None, |_| (200, String::new()));
        let Topic {
            name: topic,
            brokers,
            ..
        } = &world.topic;
        let url = &world.db.url;
        let port = mailer.port;
        let pipeline = format!(
            "name: pay
database: {{ url: '{url}' }}
kafka: {{ brokers: '{brokers}', group: {topic} }}
sources:
  - {{ name: main, kafka: {{ topics: [{topic}] }}, event: {{ id: $.id, type: $.type, tenant: $.tenant }} }}
  - {{ name: hook, webhook: {{ path: /hook, verify: none }}, event: {{ id: $.id, type: $.type }} }}
handlers:
  - {{ name: keep, values: {{ key: $.key, amount: $.amount }}, key: [key], upsert: state }}
  - {{ name: tell, values: {{ key: $.key }}, emit: {{ to: mailer, type: Told }} }}
destinations:
  - {{ name: mailer, http: {{ url: 'http://127.0.0.1:{port}/' }} }}"
        );
        let soon = json!({ "for": "1s" });
        let alerts = json!({ "CounterfoilPaused": soon, "CounterfoilDeadEvents": soon, "CounterfoilNoConsumer": soon });
        let values = json!({ "pipelines": { "pay": pipeline }, "prometheusRule": { "enabled": true, "alerts": alerts } });
        let objects = render(&values.to_string(), &[]);
        let replica = kubelet::start(objects.replica(), &objects).remove(0);
        replica.wait_until_ready();
        Self {
            replica,
            objects,
            world,
        }
    }

    /// Sends a good event, a conflict, a bad one and a webhook, in which all that can be is new.
    fn exercise(&self, round: i64) {
        let topic = &self.world.topic;
        let odd = format!("odd{round}");
        let event = |id, amount| {
            json!({ "id": format!("{odd}{id}"), "type": odd, "tenant": odd, "key": round, "amount": amount })
                .to_string()
        };
        let bodies = [event("a", 1), event("a", 2), event("b", -1)];
        let headers = OwnedHeaders::new().insert(Header {
            key: &odd,
            value: Some(&odd),
        });
        topic.send_records(bodies.iter().map(|body| {
            topic
                .record(0)
                .key(odd.as_bytes())
                .payload(body.as_bytes())
                .headers(headers.clone())
        }));
        let post = |path: &str, body: &str| {
            call(
                &self.replica.address(&json!("webhooks")),
                &format!("POST {path}"),
                body,
            )
            .unwrap()
            .0
        };
        assert_eq!(
            [
                post("/hook", &event("c", 3)) / 100,
                post(&format!("/{odd}"), ""),
                post("/metrics", "")
            ],
            [2, 404, 404]
        );
        let count = format!(r#"outcome="sent",pipeline="pay"}} {}"#, 2 * round);
        let dead = format!(
            r#"counterfoil_inbox_events{{pipeline="pay",state="dead"}} {}"#,
            2 * round
        );
        wait_until("the metrics show it all", || {
            [&count, &dead]
                .iter()
                .all(|line| self.metrics().contains(*line))
        });
    }

    fn metrics(&self) -> String {
        call(&self.replica.address(&json!("metrics")), "GET /metrics", "")
            .unwrap()
            .1
    }
}

fn promtool(arguments: &[&str], input: &str) -> String {
    succeeded(finish(Command::new("promtool").args(arguments), input))
}

fn rule_file(objects: &Objects) -> &Value {
    &objects.get("PrometheusRule", "pay-counterfoil")["spec"]
}

#[test]
fn the_alerts_pass_their_tests_and_lead_to_the_runbook() {
    promtool(
        &[
            "test",
            "rules",
            &format!("{CHART}/monitoring/alerts.test.yaml"),
        ],
        "",
    );
    let headings = include_str!("../../docs/runbook.md")
        .lines()
        .filter_map(|line| line.split_once("## ").map(|(_, heading)| heading));
    let links: Vec<_> = headings
        .map(|heading| {
            format!(
                "docs/runbook.md#{}",
                heading.to_lowercase().replace(' ', "-")
            )
        })
        .collect();
    for rule in items(
        &rule_file(&render(MINIMAL, &["--set=prometheusRule.enabled=true"]))["groups"][0]["rules"],
    ) {
        assert!(
            links
                .iter()
                .any(|link| rule["annotations"]["runbook_url"] == *link),
            "{rule}"
        );
        assert!(
            include_str!("../../helm/monitoring/alerts.test.yaml").contains(text(&rule["alert"])),
            "{rule}"
        );
    }
}

#[test]
fn values_change_the_alerts() {
    let objects = render(PRODUCTION, &[]);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, rule_file(&objects).to_string()).unwrap();
    promtool(&["check", "rules", file.path().to_str().unwrap()], "");
    let rule = |name: &str| {
        items(&rule_file(&objects)["groups"][0]["rules"])
            .iter()
            .find(|rule| rule["alert"] == name)
    };
    let lagging = rule("CounterfoilLagging").unwrap();
    assert!(
        text(&lagging["expr"]).ends_with(r#"{namespace="hr", job="pay-counterfoil"}) > 60"#),
        "{lagging}"
    );
    assert_eq!(
        [&lagging["for"], &lagging["labels"]["severity"]],
        ["5m", "critical"]
    );
    assert_eq!(
        lagging["annotations"]["runbook_url"],
        "https://wiki.example.com/counterfoil/runbook#lag-keeps-growing"
    );
    assert_eq!(rule("CounterfoilConflicts"), None);
}

#[test]
fn the_metrics_are_well_formed_and_no_label_grows_with_the_data() {
    let watched = Watched::start(Database::new());
    let series = |round| {
        watched.exercise(round);
        let metrics = watched.metrics();
        promtool(&["check", "metrics"], &metrics);
        assert!(!metrics.contains("odd"), "{metrics}");
        metrics
            .lines()
            .map(|line| line.rsplit_once(' ').unwrap().0.to_owned())
            .collect::<BTreeSet<_>>()
    };
    assert_eq!(series(1), series(2));
}

#[test]
#[ignore = "starts servers"]
fn prometheus_fills_the_dashboard_and_alerts_when_postgres_stops() {
    let postgres = Server::new("postgres");
    let watched = Watched::start(Database::on(&postgres.control("start")));
    let folder = watched.world.folder.path();
    let address = port::reserve().to_string();
    // The job and the label are those that the operator gives a ServiceMonitor's targets.
    let targets = json!([{ "targets": [watched.replica.address(&json!("metrics"))], "labels": { "namespace": "hr" } }]);
    let config = json!({
        "global": { "scrape_interval": "500ms", "evaluation_interval": "500ms" },
        "rule_files": ["rules.json"],
        "scrape_configs": [{ "job_name": "pay-counterfoil", "static_configs": targets }],
    });
    std::fs::write(folder.join("prometheus.json"), config.to_string()).unwrap();
    std::fs::write(
        folder.join("rules.json"),
        rule_file(&watched.objects).to_string(),
    )
    .unwrap();
    let options = [
        "--config.file=prometheus.json",
        "--storage.tsdb.path=data",
        "--web.listen-address",
        &address,
    ];
    let _prometheus = Daemon::start(Command::new("prometheus").args(options).current_dir(folder));
    let query = |expression: &str| -> Vec<Value> {
        let path = format!(
            "GET /api/v1/query?query={}",
            utf8_percent_encode(expression, NON_ALPHANUMERIC)
        );
        let Some((status, body)) = call(&address, &path, "").filter(|(status, _)| *status != 503)
        else {
            return Vec::new();
        };
        assert_eq!(status, 200, "{expression}: {body}");
        items(&serde_json::from_str::<Value>(&body).unwrap()["data"]["result"]).to_vec()
    };
    let wait_for_alerts = |wanted: &[&str]| {
        wait_until(&format!("only {wanted:?} fire"), || {
            let firing = query(r#"ALERTS{alertstate="firing"}"#);
            firing
                .iter()
                .map(|alert| text(&alert["metric"]["alertname"]))
                .collect::<BTreeSet<_>>()
                .iter()
                .eq(wanted)
        });
    };

    watched.exercise(1);
    wait_until("Prometheus has scraped", || {
        !query("counterfoil_paused").is_empty()
    });
    watched.exercise(2);
    let dashboard: Value =
        serde_json::from_str(include_str!("../../helm/monitoring/dashboard.json")).unwrap();
    let targets: Vec<_> = items(&dashboard["panels"])
        .iter()
        .flat_map(|panel| items(&panel["targets"]))
        .collect();
    assert!(targets.len() > 15);
    for target in targets {
        let variables = [
            ("$job", "pay-counterfoil"),
            ("$pipeline", "pay"),
            ("$__rate_interval", "5m"),
        ];
        let expression = variables
            .iter()
            .fold(text(&target["expr"]).to_owned(), |all, (name, value)| {
                all.replace(name, value)
            });
        wait_until(&format!("{expression} has data"), || {
            query(&expression)
                .iter()
                .any(|series| series["value"][1] != "NaN")
        });
    }
    let of_bad_events = ["CounterfoilConflicts", "CounterfoilDeadEvents"];
    wait_for_alerts(&of_bad_events);

    postgres.control("stop");
    wait_for_alerts(&[&of_bad_events[..], &["CounterfoilPaused"]].concat());
    assert!(
        !query(r#"ALERTS{alertname="CounterfoilPaused", pipeline="pay", reason="database_unavailable"}"#).is_empty()
    );
    assert!(watched.replica.passes("liveness"));
    postgres.control("start");
    wait_for_alerts(&of_bad_events);
    watched.replica.terminate();
    wait_until("the lack of a consumer is an alert", || {
        !query(r#"ALERTS{alertname="CounterfoilNoConsumer", alertstate="firing"}"#).is_empty()
    });
}
