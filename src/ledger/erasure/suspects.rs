//! Finds what may be an entity's, although the ledger has not noted that it is.

use jiff::Timestamp;
use tokio_postgres::Row;
use uuid::Uuid;

use crate::config::Pipeline;
use crate::ledger::inbox::{LATER, RETAINED, retained};
use crate::model::key::Key;
use crate::model::pause::Pause;
use crate::model::record::Record;
use crate::model::value::parse_uuid;
use crate::pg::Db;

/// Each statement looks at this many rows, so that none takes long.
const SEARCHED_AT_ONCE: i64 = 500;
const MESSAGES_AT_ONCE: i64 = 5000;

/// A row of the inbox that has no entity, was corrected, or mentions the one that is looked for.
pub struct SuspectEvent {
    pub id: i64,
    /// `None` if the pipeline no longer has its source.
    pub record: Option<Record>,
    pub original_payload: Option<Vec<u8>>,
    /// Its key, headers, payload and message.
    pub text: Vec<u8>,
    pub has_entity: bool,
}

/// A message that mentions it.
pub struct SuspectMessage {
    pub number: i64,
    pub id: Uuid,
    pub text: String,
    /// Whether it is known to come from an event of another entity, or of none.
    pub is_attributed: bool,
}

/// Of the rows that follow the id `after`. Also returns where to go on, unless those were the last.
pub async fn suspect_events(
    db: Db<'_>,
    pipeline: &Pipeline,
    own: &[Key],
    word: &str,
    after: i64,
) -> Result<(Vec<SuspectEvent>, Option<i64>), Pause> {
    let last = last_of_page(db, "inbox", "id", after, SEARCHED_AT_ONCE).await?;
    // A message that was not sent has a row here too, and goes with the message.
    let sql = format!(
        "SELECT {RETAINED}, {LATER}, original_payload, text FROM {}.inbox,
             LATERAL (SELECT coalesce(key, '') || ' ' || headers || ' ' || coalesce(payload, '') || ' ' || convert_to(concat(message, ' ', event_id), 'UTF8')) AS t (text)
         WHERE id > $2 AND id <= $3 AND pipeline = $1 AND reason NOT IN ('refused', 'unknown') AND coalesce(entity <> ALL ($4), true)
           AND (entity IS NULL AND payload IS NOT NULL OR original_payload IS NOT NULL OR position($5 IN text) > 0 OR position($6 IN text) > 0)",
        db.schema
    );
    let own: Vec<Uuid> = own.iter().map(|&key| key.into()).collect();
    let rows = db
        .query(
            &sql,
            &[
                &db.pipeline,
                &after,
                &last,
                &own,
                &word.as_bytes(),
                &shouted(word).into_bytes(),
            ],
        )
        .await?;
    let suspect = |row: &Row| {
        Ok(SuspectEvent {
            id: row.try_get("id")?,
            record: retained(row, pipeline)?.map(|retained| retained.record),
            original_payload: row.try_get("original_payload")?,
            text: row.try_get("text")?,
            has_entity: row.try_get::<_, Option<Uuid>>("entity")?.is_some(),
        })
    };
    Ok((
        rows.iter().map(suspect).collect::<Result<_, Pause>>()?,
        last,
    ))
}

/// Of the pipeline's messages that follow the number `after`. The timeline accounts for those that
/// handlers have emitted since `known_from`.
pub async fn suspect_messages(
    db: Db<'_>,
    word: &str,
    known_from: Option<Timestamp>,
    after: i64,
) -> Result<(Vec<SuspectMessage>, Option<i64>), Pause> {
    let last = last_of_page(db, "message", "number", after, MESSAGES_AT_ONCE).await?;
    let sql = format!(
        "SELECT number, id, text, coalesce(created_at >= $5 AND EXISTS (SELECT FROM {0}.receipt WHERE key = receipt_key), false)
         FROM {0}.message, concat_ws(' ', key, headers, body, correlation, causation, tenant) AS text
         WHERE number > $2 AND number <= $3 AND destination IN (SELECT id FROM {0}.destination WHERE pipeline = $1)
           AND body IS NOT NULL AND strpos(text, $4) + strpos(text, $6) > 0",
        db.schema
    );
    let rows = db
        .query(
            &sql,
            &[
                &db.pipeline,
                &after,
                &last,
                &word,
                &known_from,
                &shouted(word),
            ],
        )
        .await?;
    let suspect = |row: &Row| {
        Ok(SuspectMessage {
            number: row.try_get(0)?,
            id: row.try_get(1)?,
            text: row.try_get(2)?,
            is_attributed: row.try_get(3)?,
        })
    };
    Ok((
        rows.iter().map(suspect).collect::<Result<_, Pause>>()?,
        last,
    ))
}

/// How many partial rows hold values of the entity, or its name, beside those of others.
pub async fn shared_partial_rows(db: Db<'_>, own: &[Key], word: &str) -> Result<i64, Pause> {
    let sql = format!(
        "SELECT count(*) FROM {0}.partial_row JOIN {0}.guard USING (key)
         WHERE pipeline = $1 AND NOT entities <@ $2 AND (entities && $2 OR strpos(rank[1], to_json($3)::text) > 0)",
        db.schema
    );
    let own: Vec<Uuid> = own.iter().map(|&key| key.into()).collect();
    Ok(db
        .query_one(&sql, &[&db.pipeline, &own, &word])
        .await?
        .try_get(0)?)
}

/// A UUID means the same in capitals.
fn shouted(word: &str) -> String {
    match parse_uuid(word) {
        Some(_) => word.to_ascii_uppercase(),
        None => word.to_owned(),
    }
}

async fn last_of_page(
    db: Db<'_>,
    table: &str,
    id: &str,
    after: i64,
    rows: i64,
) -> Result<Option<i64>, Pause> {
    let sql = format!(
        "SELECT max({id}) FROM (SELECT {id} FROM {}.{table} WHERE {id} > $1 ORDER BY 1 LIMIT {rows}) AS page",
        db.schema
    );
    Ok(db.query_one(&sql, &[&after]).await?.try_get(0)?)
}
