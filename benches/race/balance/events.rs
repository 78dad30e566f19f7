//! The events of a heat, and the rows that they must end in.

use std::collections::HashMap;

use uuid::Uuid;

use super::traffic::{Arrival, Keys, Traffic};
use crate::support::database::Database;

#[derive(Clone, Copy)]
pub struct Event {
    pub id: Uuid,
    pub key: i64,
    pub version: i64,
    pub days: f64,
}

pub struct Events {
    pub warm_up: Vec<Event>,
    pub timed: Vec<Event>,
    pub note: String,
    pub traffic: Traffic,
}

impl Events {
    /// The same for the same arguments. Each stretch ends in a marker for every partition: a row
    /// with a negative key, which shows from outside that all before it has been applied.
    pub fn new(traffic: &Traffic, count: usize, keys: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let mut version = 0;
        let mut event = |random: &mut fastrand::Rng| {
            version += 1;
            let key = match traffic.keys {
                Keys::New => version,
                Keys::Uniform => random.i64(0..keys as i64),
            };
            Event {
                id: Uuid::from_u128(random.u128(..)),
                key,
                version,
                days: (version % 60) as f64 / 2.0,
            }
        };
        let mut stretch = |count| (0..count).map(|_| event(&mut random)).collect::<Vec<_>>();
        let (mut warm_up, mut timed) = match traffic.arrival {
            Arrival::Replayed => {
                let events = stretch(count);
                (events.clone(), events)
            }
            _ => (stretch(count / 3), stretch(count)),
        };
        if traffic.arrival == Arrival::Shuffled {
            timed.extend_from_within(..count * 3 / 10);
            random.shuffle(&mut timed);
        }
        for (version, events) in [(1, &mut warm_up), (2, &mut timed)] {
            let marker = |key| Event {
                id: Uuid::from_u128(random.u128(..)),
                key,
                version,
                days: 0.0,
            };
            events.extend((-i64::from(traffic.partitions)..0).map(marker));
        }
        let note: String = std::iter::repeat_with(|| random.alphanumeric())
            .take(traffic.note_bytes)
            .collect();
        Self {
            warm_up,
            timed,
            note,
            traffic: *traffic,
        }
    }

    pub fn partition(&self, event: &Event) -> i32 {
        event.key.rem_euclid(self.traffic.partitions.into()) as i32
    }

    pub fn json(&self, event: &Event) -> String {
        let Event {
            id,
            key,
            version,
            days,
        } = event;
        format!(
            r#"{{"event_id": "{id}", "type": "LeaveBalanceChanged", "occurred_at": "2030-01-02T03:04:05.678Z", "correlation_id": "{}", "employee_id": {key}, "version": {version}, "days": {days:?}, "kind": "annual", "note": "{}"}}"#,
            Uuid::from_u128(id.as_u128().reverse_bits()).simple(),
            self.note,
        )
    }

    /// Whether the markers at the end of these events have been applied.
    pub fn have_landed(&self, events: &[Event], database: &Database) -> bool {
        let version = events.last().unwrap().version;
        database.number(&format!(
            "SELECT count(*) FROM balance WHERE employee_id < 0 AND version = {version}"
        )) == i64::from(self.traffic.partitions)
    }

    /// Rows that are missing, should not be there, or differ in any column.
    pub fn wrong_rows(&self, database: &Database) -> usize {
        let mut rows = HashMap::<i64, (i64, f64)>::new();
        for event in self.warm_up.iter().chain(&self.timed) {
            let row = rows.entry(event.key).or_default();
            if event.version > row.0 {
                *row = (event.version, event.days);
            }
        }
        let sql = format!(
            "SELECT employee_id, version, days, kind, note = '{}' FROM balance",
            self.note
        );
        let is_wrong = |row: &String| {
            let key = row.split('|').next().unwrap().parse().unwrap();
            rows.remove(&key)
                .is_none_or(|(version, days)| *row != format!("{key}|{version}|{days}|annual|t"))
        };
        database.rows(&sql).into_iter().filter(is_wrong).count() + rows.len()
    }
}
