//! Each packaged form of the program runs the Compose file's pipeline, over TLS and with host names
//! to look up. `scripts/release --check` makes the packages and runs this.

mod support;

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};
use support::database::Database;
use support::secure::{Keys, PASSWORD};
use support::topic::Topic;

#[test]
fn each_package_runs_a_pipeline() {
    let commands =
        std::env::var("COUNTERFOIL_PACKAGED").expect("run this through scripts/release --check");
    let keys = Keys::new();
    let postgres = keys.postgres();
    let kafka = keys.kafka();
    let ca = keys.path("ca.crt");
    let folder = keys.path("");
    let topic = Topic::on(&kafka.open, 2);
    let event = |id, days, day| json!({ "EventId": id, "EmployeeId": 7, "RemainingDays": days, "OccurredAt": format!("2026-01-0{day}T09:00:00Z") });
    topic.spread(
        [event(2, 11.5, 6), event(1, 12.5, 5), event(2, 11.5, 6)].map(|event| event.to_string()),
    );

    for line in commands.lines() {
        let db = Database::on(&postgres.open);
        db.run(include_str!("../examples/compose/tables.sql"));
        let port = postgres.port;
        let name = &db.name;
        let url = format!(
            "postgres://encrypted:{PASSWORD}@localhost:{port}/{name}?sslmode=verify-full&sslrootcert={ca}"
        );
        let login = format!(
            "localhost:{}\n  group: {name}\n  properties: {{ security.protocol: sasl_ssl, ssl.ca.location: {ca}, \
             sasl.mechanism: SCRAM-SHA-512, sasl.username: payroll, sasl.password: {PASSWORD} }}",
            kafka.sasl_port
        );
        let text =
            include_str!("../examples/compose/pipeline.yaml").replace("leave.events", &topic.name);
        let file = keys.write(
            "pipeline.yaml",
            text.replace("${DATABASE_URL}", &url)
                .replace("${KAFKA_BROKERS}", &login),
        );
        std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o644)).unwrap();

        let mut command = Command::new("timeout");
        command
            .arg("90")
            .args(line.split(' ').map(|word| word.replace("FOLDER", &folder)))
            .current_dir(&folder);
        let output = command
            .args(["run", &file, "--until-idle", "--json"])
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!([&report["applied"], &report["duplicate"]], [2, 1], "{line}");
        assert_eq!(
            db.rows("SELECT employee_id, days FROM leave_balance"),
            ["7|11.5"],
            "{line}"
        );
    }
}
