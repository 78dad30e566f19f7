//! The events of a heat, and the rows that they must end in.

use std::collections::{HashMap, HashSet};

use uuid::Uuid;

use crate::shape::{Arrival, Keys, Shape};
use crate::support::database::Database;

#[derive(Clone, Copy)]
pub struct Event {
    pub id: Uuid,
    pub key: i64,
    pub version: i64,
    pub days: f64,
    is_garbled: bool,
}

pub struct Events {
    pub warm_up: Vec<Event>,
    pub timed: Vec<Event>,
    pub note: String,
    shape: Shape,
}

impl Event {
    fn is_good(&self) -> bool {
        !self.is_garbled && self.days >= 0.0
    }
}

impl Events {
    /// The same for the same arguments. Each stretch ends in a marker for every partition: a row
    /// with a negative key, which shows from outside that all before it has been applied.
    pub fn new(shape: &Shape, count: usize, keys: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let mut version = 0;
        let mut event = |random: &mut fastrand::Rng| {
            version += 1;
            let key = match shape.keys {
                Keys::New => version,
                Keys::Hot if random.u8(..10) > 0 => random.i64(0..100),
                _ => random.i64(0..keys as i64),
            };
            let is_bad = random.f64() < shape.poison.unwrap_or(0.0);
            let is_garbled = random.bool();
            let days = if is_bad {
                -1.0
            } else {
                (version % 60) as f64 / 2.0
            };
            Event {
                id: Uuid::from_u128(random.u128(..)),
                key,
                version,
                days,
                is_garbled: is_bad && is_garbled,
            }
        };
        let mut stretch = |count| (0..count).map(|_| event(&mut random)).collect::<Vec<_>>();
        let (mut warm_up, mut timed) = match shape.arrival {
            Arrival::Replayed => {
                let events = stretch(count);
                (events.clone(), events)
            }
            _ => (stretch(count / 3), stretch(count)),
        };
        if shape.arrival == Arrival::Shuffled {
            timed.extend_from_within(..count * 3 / 10);
            random.shuffle(&mut timed);
        }
        for (version, events) in [(1, &mut warm_up), (2, &mut timed)] {
            let marker = |key| Event {
                id: Uuid::from_u128(random.u128(..)),
                key,
                version,
                days: 0.0,
                is_garbled: false,
            };
            events.extend((-i64::from(shape.partitions)..0).map(marker));
        }
        let note: String = std::iter::repeat_with(|| random.alphanumeric())
            .take(shape.note_bytes)
            .collect();
        Self {
            warm_up,
            timed,
            note,
            shape: *shape,
        }
    }

    pub fn partition(&self, event: &Event) -> i32 {
        event.key.rem_euclid(self.shape.partitions.into()) as i32
    }

    pub fn json(&self, event: &Event) -> String {
        let Event {
            id,
            key,
            version,
            days,
            is_garbled,
        } = event;
        format!(
            r#"{{"event_id": "{id}", "type": "LeaveBalanceChanged", "occurred_at": "2030-01-02T03:04:05.678Z", "correlation_id": "{}", "employee_id": {key}, "version": {version}, "days": {days:?}, "kind": "annual", "note": "{}"{}"#,
            Uuid::from_u128(id.as_u128().reverse_bits()).simple(),
            self.note,
            if *is_garbled { "" } else { "}" }
        )
    }

    /// Whether the markers at the end of these events have been applied.
    pub fn have_landed(&self, events: &[Event], database: &Database) -> bool {
        let version = events.last().unwrap().version;
        database.number(&format!(
            "SELECT count(*) FROM balance WHERE employee_id < 0 AND version = {version}"
        )) == i64::from(self.shape.partitions)
    }

    pub fn bad(&self) -> usize {
        self.warm_up
            .iter()
            .chain(&self.timed)
            .filter(|event| !event.is_good())
            .count()
    }

    /// Rows that are missing, should not be there, or differ in any column.
    pub fn wrong_rows(&self, database: &Database) -> usize {
        let mut rows = HashMap::<i64, (i64, f64)>::new();
        let mut seen = HashSet::new();
        for event in self
            .warm_up
            .iter()
            .chain(&self.timed)
            .filter(|event| event.is_good())
        {
            let (version, days) = rows.entry(event.key).or_default();
            if self.shape.adds && seen.insert(event.id) {
                *days += event.days;
            } else if !self.shape.adds && event.version > *version {
                *days = event.days;
            }
            *version = event.version.max(*version);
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
