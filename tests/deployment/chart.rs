//! The chart, rendered without a cluster.

use std::process::Command;

use serde_json::Value;

use crate::kubelet::{self, secret};
use crate::support::wait_until;
use crate::tools::{CHART, finish, items, render, succeeded, template, text};
use crate::world::World;

pub const MINIMAL: &str = include_str!("../../helm/ci/minimal.yaml");
pub const PRODUCTION: &str = include_str!("../../helm/ci/production.yaml");
pub const CLOUD: &str = include_str!("../../helm/ci/cloud.yaml");

#[test]
fn it_lints_and_has_the_programs_version() {
    for values in ["", MINIMAL, PRODUCTION, CLOUD] {
        succeeded(finish(
            Command::new("helm").args([
                "lint",
                "--strict",
                "--kube-version=1.34.0",
                CHART,
                "-f",
                "-",
            ]),
            values,
        ));
    }
    let image = &render(MINIMAL, &[]).replica()["spec"]["containers"][0]["image"].clone();
    assert_eq!(image, concat!("counterfoil:", env!("CARGO_PKG_VERSION")));
}

#[test]
fn bad_values_are_refused_with_their_key() {
    let pipeline = |more: &str| {
        format!("pipelines: {{ pay: {{ name: pay, database: {{ url: x }}, {more} }} }}")
    };
    for (values, parts) in [
        ("replica: 3", &["replica"][..]),
        (
            "jobs: { fill: { pipeline: pay, command: backfill } }",
            &["jobs.fill.pipeline: "],
        ),
        (
            "autoscaling: { enabled: true, minReplicas: 9 }",
            &["autoscaling.maxReplicas: "],
        ),
        (
            "{ workloadIdentity: { gcpServiceAccount: a@b }, serviceAccount: { create: false } }",
            &["workloadIdentity: "],
        ),
        ("autoscaling: { cpu: 70 }", &["autoscaling", "cpu"]),
        (
            "{ autoscaling: { enabled: true }, resources: { limits: { cpu: 0.5 } } }",
            &["autoscaling.cpu: "],
        ),
        (
            "{ autoscaling: { enabled: true }, resources: { limits: { cpu: 200m } } }",
            &["autoscaling.cpu: "],
        ),
        (
            "migration: { serviceAccountName: own, workloadIdentity: { gcpServiceAccount: a@b } }",
            &["migration.workloadIdentity: "],
        ),
        (
            &(pipeline("") + "\njobs: { fill: { pipeline: pay, command: backfill } }"),
            &["jobs.fill.args: "],
        ),
        (
            "jobs: { fill: { pipeline: pay, command: backfill, args: [--handler, 010] } }",
            &["jobs", "args", "string"],
        ),
        ("replicas: three", &["replicas"]),
        ("image: { pullPolicy: Sometimes }", &["image", "pullPolicy"]),
        (
            "terminationGracePeriodSeconds: 10",
            &["terminationGracePeriodSeconds", "35"],
        ),
        (
            "resources: { limits: { memory: 512MB } }",
            &["resources", "limits", "memory"],
        ),
        ("env: [{ name: PGPORT, value: 5432 }]", &["env", "value"]),
        ("ports: { webhooks: 9464 }", &["ports.webhooks: "]),
        (
            "podLabels: { app.kubernetes.io/name: x }",
            &["podLabels.app.kubernetes.io/name: "],
        ),
        ("secretMounts: { My_CA: ca }", &["secretMounts.My_CA: "]),
        (
            "ingress: { enabled: true, host: a.example.com }",
            &["ingress.enabled: ", "no pipeline has a webhook"],
        ),
        (
            &(pipeline("sources: { webhook: {} }") + "\ningress: { enabled: true }"),
            &["ingress.host: "],
        ),
        (
            "{ networkPolicy: { enabled: true }, serviceMonitor: { enabled: true } }",
            &["networkPolicy.metricsFrom: "],
        ),
        (
            "prometheusRule: { enabled: true, alerts: { Lag: {} } }",
            &["prometheusRule.alerts.Lag: ", "CounterfoilLagging"],
        ),
        (
            "prometheusRule: { enabled: true, alerts: { CounterfoilPaused: { threshold: 2 } } }",
            &["CounterfoilPaused.threshold: "],
        ),
        (
            "pipelines: { pay: 'name: [' }",
            &["pipelines.pay: this is not a pipeline file"],
        ),
        (
            "pipelines: { pay: payroll.yaml }",
            &["pipelines.pay: this is not a pipeline file"],
        ),
        (
            "pipelines: { pay: 'name: pay' }",
            &["pipelines.pay.database: "],
        ),
        (
            "pipelines: { a: &same { name: pay, database: { url: x } }, b: *same }",
            &["pipelines.b.name: pipelines.a has"],
        ),
        (
            &pipeline("kafka: { brokers: ['${BROKERS}'] }"),
            &["pipelines.pay.kafka.brokers[0]: nothing sets ${BROKERS}"],
        ),
        (
            &pipeline("kafka: { a: { file: /etc/counterfoil/secrets/kafka/a } }"),
            &["pipelines.pay.kafka.a.file: ", "secretMounts.kafka"],
        ),
        (
            &pipeline("handlers: [{ when: { $.id: 9007199254740993 } }]"),
            &["pipelines.pay.handlers[0].when.$.id: Helm rounds"],
        ),
        (
            &pipeline("handlers: [{ when: { $.a: -0.12345678901234567 } }]"),
            &["when.$.a: Helm rounds"],
        ),
        (
            &pipeline("handlers: [{ values: { x: $.x, y: $.y } }]"),
            &["pipelines.pay.handlers[0].values: ", "as true"],
        ),
    ] {
        template(values, &[]).assert_fails(1, parts);
    }
    template("", &["--is-upgrade"]).assert_fails(1, &["pipelines: there are none"]);
    render(
        &pipeline("a: '${SET:-later} $${LITERAL}', handlers: [{ sql: \"SELECT '${TEXT}'\" }]"),
        &[],
    );
}

#[test]
fn only_a_change_of_a_pipeline_rolls_the_replicas() {
    let pod = |values: &str, arguments| render(values, arguments).replica().clone();
    assert_eq!(
        pod(MINIMAL, &[]),
        pod(MINIMAL, &["--set=replicas=5,serviceMonitor.enabled=true"])
    );
    assert_ne!(
        pod(MINIMAL, &[]),
        pod(&MINIMAL.replace("$.RemainingDays", "$.Days"), &[])
    );
}

#[test]
fn each_object_reaches_only_what_it_is_for() {
    let objects = render(PRODUCTION, &[]);
    let selects = |selector: &Value, object: &Value| {
        selector
            .as_object()
            .unwrap()
            .iter()
            .all(|(name, value)| object["metadata"]["labels"][name] == *value)
    };
    let spec = |kind, suffix| &objects.get(kind, &format!("pay-counterfoil{suffix}"))["spec"];
    let pods = [
        objects.replica(),
        &spec("Job", "-migrate")["template"],
        objects.get("Pod", "pay-counterfoil-test"),
    ];
    let budget = &spec("PodDisruptionBudget", "")["selector"]["matchLabels"];
    for selector in [
        &spec("Service", "")["selector"],
        &spec("Service", "-webhooks")["selector"],
        budget,
    ] {
        assert_eq!(pods.map(|pod| selects(selector, pod)), [true, false, false]);
    }
    assert_eq!(
        pods.map(|pod| selects(
            &spec("NetworkPolicy", "")["podSelector"]["matchLabels"],
            pod
        )),
        [true; 3]
    );
    assert_eq!(
        pods.map(|pod| pod.to_string().contains("payroll-database-owner")),
        [false, true, false]
    );

    let backend = &spec("Ingress", "")["rules"][0]["http"]["paths"][0]["backend"]["service"];
    let published = objects.get("Service", text(&backend["name"]));
    assert_eq!(
        items(&published["spec"]["ports"])
            .iter()
            .map(|port| &port["targetPort"])
            .collect::<Vec<_>>(),
        ["webhooks"]
    );
    let scraped = &spec("ServiceMonitor", "")["selector"]["matchLabels"];
    assert!(
        selects(scraped, objects.get("Service", "pay-counterfoil")) && !selects(scraped, published)
    );

    let alone = render(MINIMAL, &["--set=replicas=1"]);
    let kinds: Vec<_> = alone.0.iter().map(|object| text(&object["kind"])).collect();
    assert_eq!(
        kinds,
        [
            "ServiceAccount",
            "ConfigMap",
            "Service",
            "Deployment",
            "Pod"
        ]
    );
    assert_eq!(
        render(MINIMAL, &["--set=replicas=null"]).get("Deployment", "pay-counterfoil")["spec"]
            .get("replicas"),
        None
    );
}

#[test]
fn the_examples_hold_valid_pipelines() {
    for values in [MINIMAL, PRODUCTION, CLOUD] {
        let mut objects = render(values, &["--set=migration.enabled=true"]);
        let entries = [
            ("url", "postgres://db/pay"),
            ("password", "hunter2"),
            ("secret", "whsec_hunter2"),
        ];
        let names = ["database", "database-owner", "kafka", "stripe"];
        objects
            .0
            .extend(names.map(|name| secret(&format!("payroll-{name}"), &entries)));
        let mut pod = objects.get("Job", "pay-counterfoil-migrate")["spec"]["template"].clone();
        // So that it reads the file and connects to nothing.
        pod["spec"]["containers"][0]["args"]
            .as_array_mut()
            .unwrap()
            .push("--print".into());
        assert_eq!(kubelet::run(&pod, &objects), [""; 0]);
    }
}

#[test]
fn what_is_rendered_runs_with_its_numbers_and_variables_intact() {
    let world = World::new(1);
    world
        .db
        .run("CREATE TABLE kept (form text PRIMARY KEY, large numeric, quoted numeric, note text)");
    let pipeline = |form: &str, large: &str| {
        format!(
            "name: {form}
database: {{ url: '${{DATABASE_URL}}' }}
kafka: {{ brokers: '${{BROKERS}}', group: {topic}-{form} }}
batch: {{ max_bytes: 16777216 }}
sources: [{{ name: main, kafka: {{ topics: [{topic}] }}, event: {{ id: position }} }}]
handlers:
  - name: keep
    values:
      form: {{ const: {form} }}
      large: {{ const: {large} }}
      quoted: {{ const: '9007199254740993' }}
      note: {{ const: '${{NOTE}} {{{{ .Release.Name }}}} $(NOTE) ${{UNSET:-é}}' }}
    key: [form]
    upsert: kept",
            topic = world.topic.name
        )
        .replace('\n', "\n    ")
    };
    let values = format!(
        "database: {{ existingSecret: database }}
env: [{{ name: NOTE, value: noted }}]
envFrom: [{{ secretRef: {{ name: kafka }} }}]
pipelines:
  text: |
    {}
  map:
    {}",
        pipeline("text", "123456789012345678901234567890.10"),
        pipeline("map", "9007199254740991")
    );
    let mut objects = render(&values, &[]);
    objects.0.extend([
        secret("database", &[("url", &world.db.url)]),
        secret("kafka", &[("BROKERS", &world.topic.brokers)]),
    ]);
    let replica = kubelet::start(objects.replica(), &objects).remove(0);
    replica.wait_until_ready();
    world.topic.send(["{}"]);
    wait_until("both pipelines have written", || {
        world.db.number("SELECT count(*) FROM kept") == 2
    });
    assert_eq!(
        world.db.rows("SELECT * FROM kept ORDER BY form"),
        [
            "map|9007199254740991|9007199254740993|noted {{ .Release.Name }} $(NOTE) é",
            "text|123456789012345678901234567890.10|9007199254740993|noted {{ .Release.Name }} $(NOTE) é"
        ]
    );

    let test = objects.get("Pod", "pay-counterfoil-test");
    assert_eq!(kubelet::run(test, &objects), [""; 0]);
    world.db.run("ALTER TABLE kept DROP note");
    assert!(kubelet::run(test, &objects).concat().contains("no column"));
    assert!(replica.passes("liveness"));
    replica.terminate();
}

#[test]
fn the_console_is_off_by_default_and_has_a_port_and_an_ingress_of_its_own() {
    assert!(
        render(PRODUCTION, &[])
            .0
            .iter()
            .all(|object| !object.to_string().contains("console"))
    );
    let with_auth = PRODUCTION.replace(
        "    name: payroll\n",
        "    name: payroll\n    console: { auth: { tokens: [{ name: a, role: admin, token: sixteen-or-longer }] } }\n",
    );
    let on = [
        "--set=console.enabled=true,console.ingress.enabled=true,console.ingress.host=console.example.com",
        "--set=networkPolicy.consoleFrom[0].podSelector.matchLabels.app=proxy",
    ];
    let objects = render(&with_auth, &on);
    let container = &objects.replica()["spec"]["containers"][0];
    assert!(items(&container["args"]).contains(&"--console-listen=0.0.0.0:9465".into()));
    for (ingress, port) in [
        ("pay-counterfoil", "webhooks"),
        ("pay-counterfoil-console", "console"),
    ] {
        let paths = &objects.get("Ingress", ingress)["spec"]["rules"][0]["http"]["paths"];
        let service = objects.get("Service", text(&paths[0]["backend"]["service"]["name"]));
        let targets: Vec<_> = items(&service["spec"]["ports"])
            .iter()
            .map(|own| &own["targetPort"])
            .collect();
        assert_eq!(targets, [port]);
    }
    let policy = &objects.get("NetworkPolicy", "pay-counterfoil")["spec"]["ingress"][2];
    assert_eq!(
        [
            &policy["ports"][0]["port"],
            &policy["from"][0]["podSelector"]["matchLabels"]["app"]
        ],
        ["console", "proxy"]
    );

    template(PRODUCTION, &on).assert_fails(1, &["console.enabled: ", "`console.auth`"]);
    for (slip, key) in [
        ("--set=ports.console=8080", "ports.console: "),
        (
            "--set=console.ingress.host=hooks.example.com",
            "console.ingress.host: ",
        ),
        ("--set=console.enabled=false", "console.ingress.enabled: "),
    ] {
        template(&with_auth, &[&on[..], &[slip]].concat()).assert_fails(1, &[key]);
    }
}

#[test]
fn every_pod_has_the_sidecars_and_an_identity_that_is_there_before_it() {
    let azure = "--set=workloadIdentity.azureClientId=00000000-0000-0000-0000-00000000c11e";
    let objects = render(CLOUD, &[azure, "--set=initContainers[0].name=wait"]);
    let of_migration = |kind| objects.get(kind, "pay-counterfoil-migrate");
    let job = &objects.get("CronJob", "pay-counterfoil-repair")["spec"];
    let pods = [
        (objects.replica(), "payroll@"),
        (&of_migration("Job")["spec"]["template"], "payroll-owner@"),
        (&job["jobTemplate"]["spec"]["template"], "payroll@"),
        (objects.get("Pod", "pay-counterfoil-test"), "payroll@"),
    ];
    for (pod, identity) in pods {
        let first = &pod["spec"]["initContainers"];
        assert_eq!(
            [
                &first[0]["name"],
                &first[0]["restartPolicy"],
                &first[1]["name"]
            ],
            ["proxy", "Always", "wait"]
        );
        assert_eq!(first[1].get("restartPolicy"), None);
        assert_eq!(
            pod["metadata"]["labels"]["azure.workload.identity/use"],
            "true"
        );
        let account = objects.get("ServiceAccount", text(&pod["spec"]["serviceAccountName"]));
        assert!(
            text(&account["metadata"]["annotations"]["iam.gke.io/gcp-service-account"])
                .starts_with(identity)
        );
    }
    for kind in ["ServiceAccount", "NetworkPolicy"] {
        assert_eq!(
            of_migration(kind)["metadata"]["annotations"]["helm.sh/hook-weight"],
            "-1"
        );
    }
    let ways_out = &objects.get("NetworkPolicy", "pay-counterfoil")["spec"]["egress"];
    assert_eq!(of_migration("NetworkPolicy")["spec"]["egress"], *ways_out);
    assert_eq!(pods[2].0["spec"]["containers"][0]["args"][5], "2000000");
    assert_eq!(job["suspend"], true);
    assert_eq!(
        objects.get("Deployment", "pay-counterfoil")["spec"].get("replicas"),
        None
    );
}

#[test]
fn every_pod_gets_a_pipelines_text_byte_for_byte() {
    let file = "name: pay\r\ndatabase: { url: \"<no value> $(X) {{ \u{85} \u{2028} é\" }\n\n\n";
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("pay.yaml");
    std::fs::write(&path, file).unwrap();
    let given = format!("--set-file=pipelines.pay={}", path.display());
    let objects = render("migration: { enabled: true }", &[&given]);
    for name in ["pay-counterfoil", "pay-counterfoil-migrate"] {
        assert_eq!(objects.get("ConfigMap", name)["data"]["pay.yaml"], file);
    }
    let annotations = &objects.replica()["metadata"]["annotations"];
    assert_eq!(annotations["counterfoil/pay.yaml"], file);
}

#[test]
fn no_replicas_means_none_beside_an_autoscaler_too() {
    let objects = render(MINIMAL, &["--set=autoscaling.enabled=true,replicas=0"]);
    let deployment = objects.get("Deployment", "pay-counterfoil");
    assert_eq!(deployment["spec"]["replicas"], 0);
}

#[test]
fn files_too_large_for_a_pods_annotations_are_mounted_from_the_config_map() {
    let large = MINIMAL.replace(
        "    name: payroll\n",
        &format!("    name: payroll\n    # {}\n", "x".repeat(200_000)),
    );
    let kinds = [MINIMAL, &large].map(|values| {
        let volume = render(values, &[]).replica()["spec"]["volumes"][0].clone();
        ["downwardAPI", "configMap"]
            .into_iter()
            .find(|kind| volume.get(kind).is_some())
    });
    assert_eq!(kinds, [Some("downwardAPI"), Some("configMap")]);
}
