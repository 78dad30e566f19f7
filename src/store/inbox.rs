//! The inbox: events that were not applied, kept with their bytes.

use bytes::BufMut;
use jiff::Timestamp;
use serde::Serialize;
use tokio_postgres::Row;
use uuid::Uuid;

use super::Db;
use crate::key::Key;
use crate::outcome::{Failure, InboxState};
use crate::pause::Pause;
use crate::record::{Header, Record};

/// Longer text is cut in the inbox's own columns. The payload keeps all of it.
const MAX_TEXT_BYTES: usize = 2000;

/// An event on its way into the inbox.
pub struct Parked<'a> {
    pub record: &'a Record,
    pub source: &'a str,
    pub handler: Option<&'a str>,
    pub failure: Failure,
    pub receipt_key: Option<Key>,
    pub labels: Labels,
}

/// What could be read of a parked event.
#[derive(Default)]
pub struct Labels {
    pub id: Option<String>,
    pub kind: Option<String>,
    pub tenant: Option<String>,
}

/// A row of the inbox, without its bytes.
#[derive(Debug, Serialize)]
pub struct Listed {
    pub id: i64,
    pub state: String,
    pub reason: String,
    pub message: String,
    pub handler: Option<String>,
    pub sqlstate: Option<String>,
    pub event_id: Option<String>,
    pub event_type: Option<String>,
    pub tenant: Option<String>,
    pub source: String,
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub received_at: Timestamp,
}

pub struct Depth {
    pub state: InboxState,
    pub events: i64,
    pub oldest_seconds: f64,
}

fn storable(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].replace('\0', "\u{fffd}")
}

fn pack_headers(headers: &[Header]) -> Vec<u8> {
    let mut packed = Vec::new();
    for part in headers.iter().flat_map(|header| [Some(&header.name), header.value.as_ref()]) {
        packed.put_i32(part.map_or(-1, |bytes| bytes.len() as i32));
        packed.extend(part.into_iter().flatten());
    }
    packed
}

/// A record that is there already, from before a replay, keeps its row.
pub async fn park(db: Db<'_>, events: &[Parked<'_>]) -> Result<(), Pause> {
    if events.is_empty() {
        return Ok(());
    }
    let sql = format!(
        r#"INSERT INTO {}.inbox (pipeline, source, topic, state, reason, message, handler, sqlstate, subject, event_id, event_type,
                                 tenant, stream, partition, "offset", record_time, receipt_key, key, headers, payload)
           SELECT $1, * FROM unnest($2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20)
           ON CONFLICT (stream, "offset") DO NOTHING"#,
        db.schema
    );
    let text = |part: for<'p> fn(&'p Parked) -> Option<&'p str>| {
        events.iter().map(|event| part(event).map(storable)).collect::<Vec<_>>()
    };
    let number = |part: fn(&Record) -> Option<i64>| events.iter().map(|event| part(event.record)).collect::<Vec<_>>();
    let bytes = |part: fn(&Record) -> Option<&[u8]>| events.iter().map(|event| part(event.record)).collect::<Vec<_>>();
    db.execute(
        &sql,
        &[
            &db.pipeline,
            &text(|event| Some(event.source)),
            &text(|event| Some(&event.record.origin.stream.topic)),
            &text(|event| Some(event.failure.state().name())),
            &text(|event| Some(event.failure.reason.name())),
            &text(|event| Some(&event.failure.message)),
            &text(|event| event.handler),
            &text(|event| event.failure.sqlstate.as_deref()),
            &text(|event| event.failure.subject.as_deref()),
            &text(|event| event.labels.id.as_deref()),
            &text(|event| event.labels.kind.as_deref()),
            &text(|event| event.labels.tenant.as_deref()),
            &number(|record| Some(record.origin.stream.id)),
            &number(|record| Some(record.origin.stream.partition.into())),
            &number(|record| Some(record.origin.offset)),
            &number(|record| record.time_micros),
            &events.iter().map(|event| event.receipt_key.map(Uuid::from)).collect::<Vec<_>>(),
            &bytes(|record| record.key.as_deref()),
            &events.iter().map(|event| pack_headers(&event.record.headers)).collect::<Vec<_>>(),
            &bytes(|record| record.body.as_deref()),
        ],
    )
    .await?;
    Ok(())
}

/// Up to `limit` rows whose ids follow `after`, oldest first.
pub async fn page(db: Db<'_>, after: i64, limit: i64) -> Result<Vec<Listed>, Pause> {
    let sql = format!(
        r#"SELECT id, state, reason, message, handler, sqlstate, event_id, event_type, tenant, source, topic, partition, "offset", received_at
           FROM {}.inbox WHERE pipeline = $1 AND id > $2 ORDER BY id LIMIT $3"#,
        db.schema
    );
    db.query(&sql, &[&db.pipeline, &after, &limit]).await?.iter().map(listed).collect()
}

fn listed(row: &Row) -> Result<Listed, Pause> {
    Ok(Listed {
        id: row.try_get("id")?,
        state: row.try_get("state")?,
        reason: row.try_get("reason")?,
        message: row.try_get("message")?,
        handler: row.try_get("handler")?,
        sqlstate: row.try_get("sqlstate")?,
        event_id: row.try_get("event_id")?,
        event_type: row.try_get("event_type")?,
        tenant: row.try_get("tenant")?,
        source: row.try_get("source")?,
        topic: row.try_get("topic")?,
        partition: row.try_get("partition")?,
        offset: row.try_get("offset")?,
        received_at: row.try_get("received_at")?,
    })
}

/// One item for each state, empty ones included.
pub async fn depths(db: Db<'_>) -> Result<Vec<Depth>, Pause> {
    let sql = format!(
        "SELECT count(*), coalesce(extract(epoch FROM now() - min(received_at)), 0)::float8
         FROM {}.inbox WHERE pipeline = $1 AND state = $2",
        db.schema
    );
    let mut depths = Vec::new();
    for &state in InboxState::ALL {
        let row = db.query_one(&sql, &[&db.pipeline, &state.name()]).await?;
        depths.push(Depth { state, events: row.try_get(0)?, oldest_seconds: row.try_get(1)? });
    }
    Ok(depths)
}
