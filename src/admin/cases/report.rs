//! What became of a case. Events are numbered from 1, as they are written.

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use crate::config::Problem;

#[derive(Serialize)]
pub struct Report {
    pub file: String,
    pub line: usize,
    pub name: String,
    pub passed: bool,
    /// How many times its events were applied, each time afresh.
    pub runs: usize,
    pub seconds: f64,
    /// The expectations that are not met as written.
    pub mismatches: Vec<Mismatch>,
    /// The events that are left in the inbox as written.
    pub unapplied: Vec<Unapplied>,
    /// Set if it passes as written, and not always.
    pub difference: Option<Difference>,
    /// Why a run did not reach its end.
    pub error: Option<Problem>,
}

/// What an expectation is about.
#[derive(Clone, Serialize)]
pub struct Topic {
    pub line: usize,
    /// `query`, `failures`, `held` or `messages`.
    pub subject: &'static str,
    pub query: Option<String>,
    /// Empty for a count.
    pub columns: Vec<String>,
}

#[derive(Serialize)]
pub struct Mismatch {
    #[serde(flatten)]
    pub topic: Topic,
    pub expected: Found,
    pub got: Found,
}

/// Each text is JSON, so that a number keeps all its digits.
#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum Found {
    Count(u64),
    #[serde(serialize_with = "as_they_are")]
    Rows(Vec<String>),
}

#[derive(Clone, Serialize)]
pub struct Unapplied {
    pub event: usize,
    pub line: usize,
    pub state: String,
    pub reason: String,
    pub handler: Option<String>,
    pub message: String,
}

/// Two runs of the fewest events that end differently.
#[derive(Serialize)]
pub struct Difference {
    pub varies_with: Variation,
    #[serde(flatten)]
    pub topic: Topic,
    pub events: Vec<Event>,
    /// The first is as written.
    pub runs: [Run; 2],
    pub because: Vec<Cure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Variation {
    Order,
    Repeats,
    Batches,
    /// The same run ends differently each time.
    Chance,
}

#[derive(Serialize)]
pub struct Event {
    pub event: usize,
    pub line: usize,
    /// `None` for a tombstone.
    pub body: Option<String>,
}

#[derive(Serialize)]
pub struct Run {
    pub order: Vec<usize>,
    /// The same events, by transaction.
    pub batches: Vec<Vec<usize>>,
    pub got: Found,
    pub unapplied: Vec<Unapplied>,
}

#[derive(Serialize)]
pub struct Cure {
    pub handler: Option<String>,
    pub cause: String,
    pub fix: String,
}

fn as_they_are<S: Serializer>(rows: &[String], serializer: S) -> Result<S::Ok, S::Error> {
    let raw = rows.iter().map(|row| RawValue::from_string(row.clone()));
    let raw: Result<Vec<_>, _> = raw.collect();
    raw.map_err(serde::ser::Error::custom)?
        .serialize(serializer)
}
