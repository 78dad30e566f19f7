//! Sends messy events through Kafka, kills the consumer midway, and checks the tables against an
//! answer worked out here. `scripts/demo` starts the servers and runs it.

#[path = "../../tests/support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use serde_json::json;
use support::{database::Database, topic::Topic, wait_until};

const EVENTS: usize = 20_000;
const REPEATS: usize = 6_000;
const MALFORMED: [&str; 3] = [
    r#"{"EventId": "cut-off", "EventTy"#,
    r#"{"EventType": "UnpaidLeaveTaken", "EmployeeId": 1, "Days": 1}"#,
    r#"{"EventId": "wordy", "EventType": "UnpaidLeaveTaken", "EmployeeId": 1, "Days": "three"}"#,
];

fn main() {
    let database = Database::new();
    let topic = Topic::new(4);
    database.run("CREATE TABLE balance (employee_id int PRIMARY KEY, days int NOT NULL, version int NOT NULL)");
    database.run("CREATE TABLE unpaid (employee_id int PRIMARY KEY, days int NOT NULL)");
    let counterfoil = |command: &[&str]| {
        let mut process = Command::new(
            std::env::current_exe()
                .unwrap()
                .parent()
                .unwrap()
                .with_file_name("counterfoil"),
        );
        process.args(command).args([
            concat!(env!("CARGO_MANIFEST_DIR"), "/examples/demo/pipeline.yaml"),
            "--log-level=error",
        ]);
        process.envs([
            ("DEMO_DATABASE_URL", &database.url),
            ("DEMO_BROKERS", &topic.brokers),
            ("DEMO_TOPIC", &topic.name),
        ]);
        process
    };

    // The right answer: each event once, in the order in which they happened.
    let mut random = fastrand::Rng::with_seed(1);
    let mut stream = Vec::new();
    let mut balances = BTreeMap::new();
    let mut unpaid = BTreeMap::new();
    for version in 0..EVENTS {
        let employee = random.u32(1..=500);
        let days = random.u32(1..30);
        let kind = if random.bool() {
            balances.insert(employee, days);
            "BalanceChanged"
        } else {
            *unpaid.entry(employee).or_default() += days;
            "UnpaidLeaveTaken"
        };
        let id = format!("event-{version}");
        stream.push(
            json!({ "EventId": id, "EventType": kind, "EmployeeId": employee, "Days": days, "Version": version })
                .to_string(),
        );
    }

    println!(
        "\n1. Sending {EVENTS} events, {REPEATS} repeats and {} malformed ones, all shuffled.",
        MALFORMED.len()
    );
    stream.extend_from_within(..REPEATS);
    stream.extend(MALFORMED.map(String::from));
    random.shuffle(&mut stream);
    topic.spread(&stream);

    let read = || database.number("SELECT sum(next_offset) FROM counterfoil.stream") as usize;
    assert!(
        counterfoil(&["migrate"])
            .stdout(Stdio::null())
            .status()
            .unwrap()
            .success()
    );
    let mut consumer = counterfoil(&["run"]).spawn().unwrap();
    wait_until("the consumer is midway", || {
        consumer.try_wait().unwrap().is_some() || read() > stream.len() / 3
    });
    consumer.kill().and_then(|()| consumer.wait()).unwrap();
    println!(
        "\n2. Killed the consumer with SIGKILL after {} of {} records.",
        read(),
        stream.len()
    );

    println!("\n3. A new consumer takes over, once Kafka has given up on the dead one:");
    assert!(
        counterfoil(&["run", "--until-idle"])
            .status()
            .unwrap()
            .success()
    );

    println!("\n4. The malformed events are in the inbox:");
    assert!(
        counterfoil(&["failures", "list"])
            .status()
            .unwrap()
            .success()
    );

    let count = |table: &str| {
        database.number(&format!("SELECT count(*) FROM counterfoil.{table}")) as usize
    };
    let applied = count("receipt");
    let failed = count("inbox");
    let duplicate = read() - applied - failed;
    println!(
        "\n5. Both consumers together: {applied} applied, {duplicate} duplicate, {failed} failed."
    );
    assert_eq!(
        (applied, duplicate, failed),
        (EVENTS, REPEATS, MALFORMED.len())
    );
    for (table, expected) in [("balance", balances), ("unpaid", unpaid)] {
        let expected: Vec<String> = expected
            .iter()
            .map(|(employee, days)| format!("{employee}|{days}"))
            .collect();
        assert_eq!(
            database.rows(&format!("SELECT employee_id, days FROM {table} ORDER BY 1")),
            expected,
            "{table} is wrong"
        );
        println!("   All {} rows of `{table}` are right.", expected.len());
    }
    println!();
}
