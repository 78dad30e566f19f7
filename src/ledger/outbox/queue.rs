//! Leases the messages that wait.

use std::time::Duration;

use jiff::Timestamp;
use tokio_postgres::Row;

use super::dead_letters::COLUMNS as DEAD_LETTER;
use super::message::{MESSAGE_COLUMNS, Message, read_message};
use crate::model::pause::Pause;
use crate::pg::Db;

const MAX_LEASED_BYTES: usize = 4 << 20;

pub struct Leased {
    pub message: Message,
    /// How many attempts have failed.
    pub attempts: i32,
    pub has_expired: bool,
    /// Whether a relay leased it before, and never said what became of it.
    pub was_abandoned: bool,
    /// Tells this lease from any later one.
    pub until: Timestamp,
}

/// Takes the oldest messages that are due, and that no one else is sending.
pub async fn lease(
    db: Db<'_>,
    destination: i64,
    most: usize,
    lasting: Duration,
) -> Result<Vec<Leased>, Pause> {
    // The table swings between empty and huge, so its statistics must not choose the plan.
    db.client
        .batch_execute("SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off")
        .await?;
    let sql = format!(
        "WITH due AS (
             SELECT ctid, number, turn, bytes, leased_until FROM {0}.unsent
             WHERE destination = $1 AND turn <= now() AND coalesce(leased_until < now(), true)
               AND coalesce((SELECT resume_at <= now() FROM {0}.destination WHERE id = $1), true)
             ORDER BY turn, number LIMIT {most} FOR NO KEY UPDATE SKIP LOCKED
         ), sized AS (SELECT *, sum(bytes) OVER (ORDER BY turn, number ROWS UNBOUNDED PRECEDING) - bytes AS bytes_before FROM due),
         leased AS (
             UPDATE {0}.unsent SET leased_until = now() + $2 * interval '1 millisecond'
             WHERE ctid = ANY (ARRAY(SELECT ctid FROM sized WHERE bytes_before < {MAX_LEASED_BYTES})) RETURNING number, turn, attempts, leased_until
         )
         SELECT {MESSAGE_COLUMNS}, coalesce(convert_to(m.body, 'UTF8'), m.record_body), l.attempts, coalesce(m.expires_at < now(), false),
                l.number IN (SELECT number FROM due WHERE leased_until IS NOT NULL), l.leased_until, {DEAD_LETTER}
         FROM (SELECT * FROM leased ORDER BY turn, number) AS l, LATERAL (SELECT * FROM {0}.message WHERE number = l.number OFFSET 0) AS m",
        db.schema
    );
    let lasting_millis = lasting.as_millis() as i64;
    let rows = db.query(&sql, &[&destination, &lasting_millis]).await?;
    rows.into_iter().map(read_leased).collect()
}

/// Takes the row, so that each is freed once its body has been copied.
fn read_leased(row: Row) -> Result<Leased, Pause> {
    Ok(Leased {
        message: read_message(&row)?,
        attempts: row.try_get(10)?,
        has_expired: row.try_get(11)?,
        was_abandoned: row.try_get(12)?,
        until: row.try_get(13)?,
    })
}

/// Keeps every replica from the destination for a while.
pub async fn rest(db: Db<'_>, destination: i64, wait: Duration) -> Result<(), Pause> {
    let sql = format!(
        "UPDATE {}.destination SET resume_at = now() + $2 * interval '1 millisecond' WHERE id = $1",
        db.schema
    );
    db.execute(&sql, &[&destination, &(wait.as_millis() as i64)])
        .await?;
    Ok(())
}

/// Whether any message that was added up to the number `last` is due, or is being sent.
pub async fn has_due(db: Db<'_>, destinations: Vec<i64>, last: i64) -> Result<bool, Pause> {
    let sql = format!(
        "SELECT FROM {}.unsent WHERE destination = ANY ($1) AND turn <= now() AND number <= $2 LIMIT 1",
        db.schema
    );
    Ok(db.execute(&sql, &[&destinations, &last]).await? > 0)
}

pub async fn last_number(db: Db<'_>) -> Result<i64, Pause> {
    let sql = format!("SELECT coalesce(max(number), 0) FROM {}.message", db.schema);
    Ok(db.query_one(&sql, &[]).await?.try_get(0)?)
}
