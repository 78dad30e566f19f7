//! Lists and counts the rows of the inbox, for people.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use tokio_postgres::Row;
use utoipa::ToSchema;

use super::filter::{Filter, PAGE_ROWS};
use super::headers::unpack_headers;
use crate::ledger::migrate;
use crate::model::outcome::InboxState;
use crate::model::pause::Pause;
use crate::model::record::{Header, Origin, StoredOffset, Stream};
use crate::pg::Db;

/// The columns that `listed` reads, but for those of the entity.
pub(super) const LISTED: &str = r#"id, state, reason, message, handler, sqlstate, subject, event_id, event_type, tenant, source, topic,
    nullif(partition, -1) AS partition, "offset", received_at, attempts, next_attempt_at, changed_by, changed_at"#;

/// A row of the inbox, without its bytes.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Failure)]
pub struct Listed {
    pub id: i64,
    pub state: String,
    pub reason: String,
    pub message: String,
    pub handler: Option<String>,
    pub sqlstate: Option<String>,
    #[serde(skip)]
    pub subject: Option<String>,
    pub event_id: Option<String>,
    pub event_type: Option<String>,
    pub tenant: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entity: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence: Option<i64>,
    #[serde(skip)]
    pub event_micros: Option<i64>,
    pub source: String,
    pub topic: String,
    /// `None` outside Kafka.
    pub partition: Option<i32>,
    pub offset: i64,
    /// Its index in the record, if that was split.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub element: Option<u16>,
    pub received_at: Timestamp,
    pub attempts: i32,
    pub next_attempt_at: Option<Timestamp>,
    pub changed_by: Option<String>,
    pub changed_at: Option<Timestamp>,
}

/// The rows that share a cause.
#[derive(Debug, Serialize)]
pub struct Cause {
    pub events: i64,
    pub state: String,
    pub reason: String,
    pub handler: Option<String>,
    pub subject: Option<String>,
    #[serde(skip)]
    pub sqlstate: Option<String>,
    pub oldest: Timestamp,
    pub example_id: i64,
    pub example_message: String,
}

#[derive(Debug, Serialize, Clone, ToSchema)]
#[schema(as = InboxDepth)]
pub struct Depth {
    pub state: &'static str,
    pub events: i64,
    pub oldest_seconds: f64,
}

impl Listed {
    pub fn origin(&self) -> String {
        let stream = Stream {
            id: 0,
            topic: self.topic.clone(),
            partition: self.partition.unwrap_or(Stream::UNPARTITIONED),
        };
        Origin {
            stream: Arc::new(stream),
            offset: self.offset,
            element: self.element,
            epoch: None,
        }
        .to_string()
    }
}

impl Filter {
    /// The next page of rows whose ids follow `after`, oldest first.
    pub async fn list(&self, db: Db<'_>, after: i64) -> Result<Vec<Listed>, Pause> {
        let of_entity = match migrate::current_version(db).await? {
            ..2 => "NULL AS entity_name, NULL::bigint AS sequence, NULL::bigint AS event_time",
            _ => "entity_name, sequence, event_time",
        };
        let sql = format!(
            "SELECT {LISTED}, {of_entity} FROM INBOX WHERE MATCHES AND id > $15 ORDER BY id LIMIT {PAGE_ROWS}"
        );
        self.query(db, &sql, &after)
            .await?
            .iter()
            .map(listed)
            .collect()
    }

    /// The commonest first.
    pub async fn causes(&self, db: Db<'_>) -> Result<Vec<Cause>, Pause> {
        let sql = "SELECT causes.*, (SELECT message FROM INBOX WHERE id = example) FROM (
                       SELECT count(*), state, reason, handler, subject, min(received_at), min(id) AS example, sqlstate
                       FROM INBOX WHERE MATCHES GROUP BY state, reason, handler, subject, sqlstate
                   ) AS causes ORDER BY 1 DESC, example";
        let cause = |row: &Row| {
            Ok(Cause {
                events: row.try_get(0)?,
                state: row.try_get(1)?,
                reason: row.try_get(2)?,
                handler: row.try_get(3)?,
                subject: row.try_get(4)?,
                oldest: row.try_get(5)?,
                example_id: row.try_get(6)?,
                sqlstate: row.try_get(7)?,
                example_message: row.try_get(8)?,
            })
        };
        self.query(db, sql, &0).await?.iter().map(cause).collect()
    }
}

pub(super) fn listed(row: &Row) -> Result<Listed, Pause> {
    let offset = StoredOffset(row.try_get("offset")?);
    Ok(Listed {
        id: row.try_get("id")?,
        state: row.try_get("state")?,
        reason: row.try_get("reason")?,
        message: row.try_get("message")?,
        handler: row.try_get("handler")?,
        sqlstate: row.try_get("sqlstate")?,
        subject: row.try_get("subject")?,
        event_id: row.try_get("event_id")?,
        event_type: row.try_get("event_type")?,
        tenant: row.try_get("tenant")?,
        entity: row.try_get("entity_name")?,
        sequence: row.try_get("sequence")?,
        event_micros: row.try_get("event_time")?,
        source: row.try_get("source")?,
        topic: row.try_get("topic")?,
        partition: row.try_get("partition")?,
        offset: offset.offset(),
        element: offset.element(),
        received_at: row.try_get("received_at")?,
        attempts: row.try_get("attempts")?,
        next_attempt_at: row.try_get("next_attempt_at")?,
        changed_by: row.try_get("changed_by")?,
        changed_at: row.try_get("changed_at")?,
    })
}

/// The bytes of one row, for a person to read.
pub struct Contents {
    pub key: Option<Vec<u8>>,
    pub headers: Vec<Header>,
    pub payload: Option<Vec<u8>>,
    pub original_payload: Option<Vec<u8>>,
}

pub async fn contents(db: Db<'_>, id: i64) -> Result<Contents, Pause> {
    let row = db
        .query_one(
            &format!(
                "SELECT key, headers, payload, original_payload FROM {}.inbox WHERE id = $1",
                db.schema
            ),
            &[&id],
        )
        .await?;
    Ok(Contents {
        key: row.try_get(0)?,
        headers: unpack_headers(row.try_get(1)?),
        payload: row.try_get(2)?,
        original_payload: row.try_get(3)?,
    })
}

/// Whether a stream's first row waits, and its message.
pub async fn first_of(db: Db<'_>, stream: i64) -> Result<(bool, String), Pause> {
    let sql = format!(
        "SELECT state = 'waiting', message FROM {}.inbox WHERE stream = $1 ORDER BY id LIMIT 1",
        db.schema
    );
    let row = db.query_one(&sql, &[&stream]).await?;
    Ok((row.try_get(0)?, row.try_get(1)?))
}

/// Those of the offsets that have a row, each with its state.
pub async fn holding(
    db: Db<'_>,
    stream: i64,
    offsets: Vec<i64>,
) -> Result<BTreeMap<i64, Option<InboxState>>, Pause> {
    let sql = format!(
        r#"SELECT "offset", state FROM {}.inbox WHERE stream = $1 AND detached = 0 AND "offset" = ANY ($2)"#,
        db.schema
    );
    db.query(&sql, &[&stream, &offsets])
        .await?
        .iter()
        .map(|row| Ok((row.try_get(0)?, InboxState::named(row.try_get(1)?))))
        .collect()
}

/// For each state that is open, even when there are none.
pub async fn depths(db: Db<'_>) -> Result<Vec<Depth>, Pause> {
    let sql = format!(
        "SELECT count(*), coalesce(extract(epoch FROM now() - min(received_at)), 0)::float8
         FROM {}.inbox WHERE pipeline = $1 AND state = $2",
        db.schema
    );
    let mut depths = Vec::new();
    for state in [InboxState::Waiting, InboxState::Dead, InboxState::Accepted].map(InboxState::name)
    {
        let row = db.query_one(&sql, &[&db.pipeline, &state]).await?;
        depths.push(Depth {
            state,
            events: row.try_get(0)?,
            oldest_seconds: row.try_get(1)?,
        });
    }
    Ok(depths)
}
