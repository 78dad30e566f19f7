//! Whole-state events with random UUIDs, and the rows that they must end in.

use std::collections::{BTreeMap, HashSet};

use serde_json::json;

use crate::support::database::Database;
use crate::support::topic::Topic;

const PARTITIONS: i32 = 12;
const NOTE: &str = "annual leave, approved by the line manager and recorded for the monthly payroll";

pub struct Workload {
    pub topic: Topic,
    pub events: usize,
    pub bytes: usize,
    newest_versions: BTreeMap<usize, usize>,
}

/// An empty database, with nothing left to flush from the heat before.
pub fn database() -> Database {
    let database = Database::new();
    database.run("CREATE TABLE balance (employee_id bigint PRIMARY KEY, version bigint NOT NULL, days float8, kind text, note text)");
    database.run("CHECKPOINT");
    database
}

fn days(version: usize) -> f64 {
    (version % 60) as f64 / 2.0
}

impl Workload {
    pub fn fill(events: usize, keys: usize, compression: &str) -> Self {
        let (topic, mut random) = (Topic::new(PARTITIONS), fastrand::Rng::with_seed(1));
        let (mut newest_versions, mut bytes) = (BTreeMap::new(), 0);
        let records = (0..events).map(|version| {
            let key = random.usize(..keys);
            newest_versions.insert(key, version);
            let body = json!({
                "event_id": uuid::Uuid::from_u128(random.u128(..)).to_string(),
                "type": "LeaveBalanceChanged",
                "occurred_at": "2030-01-02T03:04:05.678Z",
                "correlation_id": format!("{:032x}", random.u128(..)),
                "employee_id": key, "version": version, "days": days(version), "kind": "annual", "note": NOTE,
            });
            let body = body.to_string();
            bytes += body.len();
            (key as i32 % PARTITIONS, body)
        });
        topic.send_to(&topic.producer(&[("linger.ms", "50"), ("compression.type", compression)]), records);
        Self { topic, events, bytes, newest_versions }
    }

    /// Rows that are missing, should not be there, or differ in any column.
    pub fn wrong_rows(&self, database: &Database) -> usize {
        let row = |(key, &version): (&usize, &usize)| format!("{key}|{version}|{}|annual|{NOTE}", days(version));
        let expected: HashSet<String> = self.newest_versions.iter().map(row).collect();
        expected.symmetric_difference(&database.rows("SELECT * FROM balance").into_iter().collect()).count()
    }
}
