//! The metrics, the alerts and the dashboard, as Prometheus sees them.

use std::process::Command;

use serde_json::Value;

use crate::chart::{MINIMAL, PRODUCTION};
use crate::tools::{CHART, Objects, finish, items, render, succeeded, text};

fn promtool(arguments: &[&str], input: &str) -> String {
    succeeded(finish(Command::new("promtool").args(arguments), input))
}

fn rule_file(objects: &Objects) -> &Value {
    &objects.get("PrometheusRule", "pay-counterfoil")["spec"]
}

#[test]
fn the_alerts_pass_their_tests_and_lead_to_the_runbook() {
    promtool(&["test", "rules", &format!("{CHART}/monitoring/alerts.test.yaml")], "");
    let headings = include_str!("../../docs/runbook.md")
        .lines()
        .filter_map(|line| line.split_once("## ").map(|(_, heading)| heading));
    let links: Vec<_> =
        headings.map(|heading| format!("docs/runbook.md#{}", heading.to_lowercase().replace(' ', "-"))).collect();
    for rule in items(&rule_file(&render(MINIMAL, &["--set=prometheusRule.enabled=true"]))["groups"][0]["rules"]) {
        assert!(links.iter().any(|link| rule["annotations"]["runbook_url"] == *link), "{rule}");
        assert!(include_str!("../../helm/monitoring/alerts.test.yaml").contains(text(&rule["alert"])), "{rule}");
    }
}

#[test]
fn values_change_the_alerts() {
    let (objects, file) = (render(PRODUCTION, &[]), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, rule_file(&objects).to_string()).unwrap();
    promtool(&["check", "rules", file.path().to_str().unwrap()], "");
    let rule = |name: &str| items(&rule_file(&objects)["groups"][0]["rules"]).iter().find(|rule| rule["alert"] == name);
    let lagging = rule("CounterfoilLagging").unwrap();
    assert!(text(&lagging["expr"]).ends_with(r#"{namespace="hr", job="pay-counterfoil"}) > 60"#), "{lagging}");
    assert_eq!([&lagging["for"], &lagging["labels"]["severity"]], ["5m", "critical"]);
    assert_eq!(lagging["annotations"]["runbook_url"], "https://wiki.example.com/counterfoil/runbook#lag-keeps-growing");
    assert_eq!(rule("CounterfoilConflicts"), None);
}
