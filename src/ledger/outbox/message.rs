//! A message, as it is read from the outbox.

use jiff::Timestamp;
use serde_json::{Map, Value};
use tokio_postgres::Row;
use uuid::Uuid;

use super::{DeadLetter, dead_letters};
use crate::model::pause::Pause;

/// The first columns that `read_message` needs, of the table `message` as `m`. The body must follow,
/// and those of a dead letter anywhere after it.
pub(super) const MESSAGE_COLUMNS: &str = "m.number, m.id, m.occurred_at, m.type, m.key, m.tenant, m.correlation, m.causation, m.headers::text";

pub struct Message {
    pub number: i64,
    pub id: Uuid,
    pub occurred_at: Timestamp,
    pub kind: String,
    pub key: Option<String>,
    pub tenant: Option<String>,
    pub correlation: Option<String>,
    pub causation: Option<String>,
    pub headers: Vec<(String, String)>,
    pub body: Option<Vec<u8>>,
    pub dead_letter: Option<DeadLetter>,
}

pub(super) fn read_message(row: &Row) -> Result<Message, Pause> {
    let headers: Option<&str> = row.try_get(8)?;
    Ok(Message {
        number: row.try_get(0)?,
        id: row.try_get(1)?,
        occurred_at: row.try_get(2)?,
        kind: row.try_get(3)?,
        key: row.try_get(4)?,
        tenant: row.try_get(5)?,
        correlation: row.try_get(6)?,
        causation: row.try_get(7)?,
        headers: headers.map(parse_headers).unwrap_or_default(),
        body: row.try_get(9)?,
        dead_letter: dead_letters::read(row)?,
    })
}

/// Leaves out a header that is null. A value that is not a string is sent as its JSON.
fn parse_headers(json: &str) -> Vec<(String, String)> {
    let object: Map<String, Value> = serde_json::from_str(json).unwrap_or_default();
    let mut headers = Vec::new();
    for (name, value) in object {
        match value {
            Value::Null => {}
            Value::String(text) => headers.push((name, text)),
            other => headers.push((name, other.to_string())),
        }
    }
    headers
}
