//! Leases waiting messages, and records what became of them.

use std::time::Duration;

use jiff::Timestamp;
use tokio_postgres::Row;
use uuid::Uuid;

use crate::ledger::inbox::Filter;
use crate::model::outcome::Failure;
use crate::model::pause::Pause;
use crate::pg::Db;

const MAX_LEASED_BYTES: usize = 4 << 20;
const PARTS: &str = "m.number, m.id, m.occurred_at, m.type, m.key, m.tenant, m.correlation, m.causation, m.headers::text";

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
}

pub struct Leased {
    pub message: Message,
    /// Those that have failed.
    pub attempts: i32,
    pub has_expired: bool,
    /// Whether a relay leased it before, and never said what became of it.
    pub was_abandoned: bool,
    /// Tells this lease from any later one.
    pub until: Timestamp,
}

/// What became of a message.
#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Sent,
    Expired,
    /// It keeps its turn, and has spent no attempt.
    Untried,
    /// The same, but it goes behind the others that are due.
    Postponed,
    TryAgainIn(Duration),
    Dead(Box<Failure>),
}

fn message(row: &Row) -> Result<Message, Pause> {
    let headers: serde_json::Map<_, _> = row
        .try_get::<_, Option<&str>>(8)?
        .and_then(|json| serde_json::from_str(json).ok())
        .unwrap_or_default();
    let header = |(name, value)| match value {
        serde_json::Value::Null => None,
        serde_json::Value::String(text) => Some((name, text)),
        other => Some((name, other.to_string())),
    };
    Ok(Message {
        number: row.try_get(0)?,
        id: row.try_get(1)?,
        occurred_at: row.try_get(2)?,
        kind: row.try_get(3)?,
        key: row.try_get(4)?,
        tenant: row.try_get(5)?,
        correlation: row.try_get(6)?,
        causation: row.try_get(7)?,
        headers: headers.into_iter().filter_map(header).collect(),
        body: row.try_get(9)?,
    })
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
         SELECT {PARTS}, convert_to(m.body, 'UTF8'), l.attempts, coalesce(m.expires_at < now(), false),
                l.number IN (SELECT number FROM due WHERE leased_until IS NOT NULL), l.leased_until
         FROM (SELECT * FROM leased ORDER BY turn, number) AS l, LATERAL (SELECT * FROM {0}.message WHERE number = l.number OFFSET 0) AS m",
        db.schema
    );
    let leased = |row: Row| {
        Ok(Leased {
            message: message(&row)?,
            attempts: row.try_get(10)?,
            has_expired: row.try_get(11)?,
            was_abandoned: row.try_get(12)?,
            until: row.try_get(13)?,
        })
    };
    db.query(&sql, &[&destination, &(lasting.as_millis() as i64)])
        .await?
        .into_iter()
        .map(leased)
        .collect()
}

/// Records each message's fate, unless another relay has leased it since. It may be called again
/// after an error.
pub async fn settle(db: Db<'_>, lease: Timestamp, fates: &[(i64, Fate)]) -> Result<(), Pause> {
    let schema = db.schema;
    let mut sent = Vec::new();
    let mut back = Vec::new();
    let mut waits = Vec::new();
    let mut closed = Vec::new();
    let mut outcomes = Vec::new();
    let mut causes = Vec::new();
    for (number, fate) in fates {
        match fate {
            Fate::Sent => sent.push(*number),
            Fate::Untried | Fate::Postponed | Fate::TryAgainIn(_) => {
                back.push(*number);
                waits.push(if let Fate::TryAgainIn(wait) = fate {
                    Some(wait.as_millis().max(1) as i64)
                } else {
                    (*fate == Fate::Postponed).then_some(0)
                });
            }
            Fate::Expired | Fate::Dead(_) => {
                let failure = if let Fate::Dead(failure) = fate {
                    Some(failure)
                } else {
                    None
                };
                closed.push(*number);
                outcomes.push(failure.map_or("expired", |failure| failure.reason.name()));
                causes.push(failure.map(|failure| failure.message.as_str()));
            }
        }
    }
    db.client
        .batch_execute("SET LOCAL enable_seqscan = off")
        .await?;
    db.execute(
        &format!("DELETE FROM {schema}.unsent WHERE number = ANY ($1)"),
        &[&sent],
    )
    .await?;
    if !back.is_empty() {
        let sql = format!(
            "UPDATE {schema}.unsent u SET leased_until = NULL, attempts = attempts + ((wait > 0) IS TRUE)::int,
                    turn = coalesce(now() + wait * interval '1 millisecond', turn)
             FROM unnest($1, $2) AS b (number, wait) WHERE u.number = b.number AND u.number = ANY ($1) AND leased_until = $3"
        );
        db.execute(&sql, &[&back, &waits, &lease]).await?;
    }
    if !closed.is_empty() {
        let sql = format!(
            r#"WITH ours AS (DELETE FROM {schema}.unsent WHERE number = ANY ($1) AND leased_until = $4 RETURNING number, attempts),
               marked AS (
                   UPDATE {schema}.message m SET outcome = c.outcome FROM unnest($1, $2, $3) AS c (number, outcome, cause) JOIN ours USING (number)
                   WHERE m.number = c.number RETURNING m.*, cause, attempts
               )
               INSERT INTO {schema}.inbox (pipeline, source, stream, topic, partition, "offset", state, reason, message, handler,
                                           event_id, event_type, tenant, key, headers, payload, attempts)
               SELECT $5, d.name, d.id, d.name, -1, number, 'dead', outcome, cause, handler, left(m.id::text, 2000), left(type, 2000),
                      left(tenant, 2000), convert_to(key, 'UTF8'), '', convert_to(body, 'UTF8'), attempts + 1
               FROM marked m JOIN {schema}.destination d ON d.id = m.destination WHERE cause IS NOT NULL ORDER BY number"#
        );
        db.execute(&sql, &[&closed, &outcomes, &causes, &lease, &db.pipeline])
            .await?;
    }
    Ok(())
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
    Ok(db
        .query_one(
            &format!("SELECT coalesce(max(number), 0) FROM {}.message", db.schema),
            &[],
        )
        .await?
        .try_get(0)?)
}

/// Locks the next chosen failures of a destination. Returns each one's id, and its message with the
/// failure's payload, which a person may have corrected. One that has expired must be chosen by its id.
pub async fn failed(
    db: Db<'_>,
    filter: &Filter,
    destination: i64,
    after: i64,
    most: usize,
) -> Result<Vec<(i64, Message)>, Pause> {
    let sql = format!(
        r#"SELECT {PARTS}, i.payload, i.id
           FROM (SELECT id, "offset", payload FROM INBOX WHERE MATCHES AND stream = {destination} AND id > $15
                    AND (cardinality($3) > 0 OR NOT EXISTS (SELECT FROM SCHEMA.message WHERE number = "offset" AND expires_at < now()))
                 ORDER BY id LIMIT {most} FOR UPDATE SKIP LOCKED) AS i JOIN SCHEMA.message m ON m.number = i."offset"
           ORDER BY i.id"#
    );
    filter
        .query(db, &sql, &after)
        .await?
        .iter()
        .map(|row| Ok((row.try_get(10)?, message(row)?)))
        .collect()
}

/// Records a person's retry of a failure: with no `failure`, that its message was sent.
pub async fn retried(
    db: Db<'_>,
    id: i64,
    number: i64,
    failure: Option<&Failure>,
) -> Result<(), Pause> {
    let sql = format!(
        "WITH marked AS (UPDATE {0}.message SET outcome = $3 WHERE number = $2)
         UPDATE {0}.inbox SET reason = $3, message = $4, attempts = attempts + 1, revision = revision + 1 WHERE id = $1 AND $3 IS NOT NULL",
        db.schema
    );
    let (reason, cause) = failure
        .map(|failure| (failure.reason.name(), failure.message.as_str()))
        .unzip();
    db.execute(&sql, &[&id, &number, &reason, &cause]).await?;
    Ok(())
}
