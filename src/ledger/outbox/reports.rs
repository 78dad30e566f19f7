//! Reads the outbox, for people and for the metrics.

use jiff::Timestamp;
use serde::Serialize;
use tokio_postgres::Row;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::model::pause::Pause;
use crate::pg::{Db, Param};

#[derive(Debug, Serialize, Clone, ToSchema)]
#[schema(as = OutboxDepth)]
pub struct Depth {
    pub destination: String,
    pub state: String,
    pub messages: i64,
    pub oldest_seconds: f64,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Message)]
pub struct Listed {
    pub id: String,
    pub pipeline: String,
    pub destination: String,
    pub state: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub handler: Option<String>,
    pub tenant: Option<String>,
    pub correlation: Option<String>,
    pub causation: Option<String>,
    pub occurred_at: Timestamp,
}

/// Which messages to list. They may be any pipeline's.
pub enum Wanted<'a> {
    WithId(Uuid),
    EmittedFor(Vec<Uuid>),
    CausedBy {
        id: &'a str,
        tenant: Option<&'a str>,
    },
}

/// For each destination's waiting and dead messages, even when there are none.
pub async fn depths(db: Db<'_>) -> Result<Vec<Depth>, Pause> {
    let sql = format!(
        "SELECT name, state, messages, coalesce(extract(epoch FROM now() - oldest), 0)::float8 FROM {0}.destination d, LATERAL (
             SELECT 'waiting', count(*), (SELECT created_at FROM {0}.message WHERE number = min(u.number)) FROM {0}.unsent u WHERE destination = d.id
             UNION ALL SELECT 'dead', count(*), min(received_at) FROM {0}.inbox WHERE stream = d.id AND state = 'dead'
         ) AS depth (state, messages, oldest) WHERE pipeline = $1 ORDER BY 1, 2 DESC",
        db.schema
    );
    let rows = db.query(&sql, &[&db.pipeline]).await?;
    rows.iter().map(read_depth).collect()
}

fn read_depth(row: &Row) -> Result<Depth, Pause> {
    Ok(Depth {
        destination: row.try_get(0)?,
        state: row.try_get(1)?,
        messages: row.try_get(2)?,
        oldest_seconds: row.try_get(3)?,
    })
}

/// The first hundred.
pub async fn list(db: Db<'_>, wanted: Wanted<'_>) -> Result<Vec<Listed>, Pause> {
    match wanted {
        Wanted::WithId(id) => list_where(db, "id = $1", &[&id]).await,
        Wanted::EmittedFor(keys) => list_where(db, "receipt_key = ANY ($1)", &[&keys]).await,
        Wanted::CausedBy { id, tenant } => {
            let condition = "causation = $1 AND coalesce(tenant = $2, true)";
            list_where(db, condition, &[&id, &tenant]).await
        }
    }
}

/// All that handlers have emitted for these receipts, each with its receipt.
pub async fn emitted_for(db: Db<'_>, receipts: Vec<Uuid>) -> Result<Vec<(Uuid, Listed)>, Pause> {
    let sql = format!(
        "SELECT o.id::text, o.*, receipt_key FROM {0}.message m, LATERAL (SELECT * FROM {0}.outbox WHERE id = m.id OFFSET 0) AS o
         WHERE receipt_key = ANY ($1) ORDER BY number",
        db.schema
    );
    let rows = db.query(&sql, &[&receipts]).await?;
    rows.iter()
        .map(|row| Ok((row.try_get("receipt_key")?, read_listed(row)?)))
        .collect()
}

async fn list_where(
    db: Db<'_>,
    condition: &str,
    params: &[&dyn Param],
) -> Result<Vec<Listed>, Pause> {
    let sql = format!(
        "SELECT o.id::text, o.* FROM (SELECT id, number FROM {0}.message WHERE {condition} LIMIT 100) AS m
         JOIN {0}.outbox o USING (id) ORDER BY number",
        db.schema
    );
    let rows = db.query(&sql, params).await?;
    rows.iter().map(read_listed).collect()
}

fn read_listed(row: &Row) -> Result<Listed, Pause> {
    Ok(Listed {
        id: row.try_get(0)?,
        pipeline: row.try_get("pipeline")?,
        destination: row.try_get("destination")?,
        state: row.try_get("state")?,
        kind: row.try_get("type")?,
        handler: row.try_get("handler")?,
        tenant: row.try_get("tenant")?,
        correlation: row.try_get("correlation")?,
        causation: row.try_get("causation")?,
        occurred_at: row.try_get("occurred_at")?,
    })
}
