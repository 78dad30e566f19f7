//! The rows that stand in an entity's line: its held events, and the failures that hold them.

use foldhash::HashMap;
use jiff::Timestamp;
use uuid::Uuid;

use super::claims::Retained;
use super::filter::PAGE_BYTES;
use super::records::{LATER, RETAINED, retained};
use crate::config::Pipeline;
use crate::model::key::Key;
use crate::model::outcome::FailureReason;
use crate::model::pause::Pause;
use crate::pg::Db;

/// Asks for the first of an entity's rows that is in line.
pub struct Search {
    pub entity: Key,
    /// None has an earlier turn.
    pub from: i64,
    /// The number that is due. With one, only held rows count, since no event can pass it anyway.
    pub next: Option<i64>,
}

#[derive(Clone, Copy)]
pub struct Front {
    pub turn: i64,
    pub is_held: bool,
    pub received_at: Timestamp,
    /// Whether the event with the number that is due is waiting or dead.
    pub next_has_failed: bool,
}

/// SQL that is true of a failure which later events must not pass. `is_numbered` is SQL too.
pub(in crate::ledger) fn holding_failure(is_numbered: &str) -> String {
    let harmless = FailureReason::HOLDING_NO_ONE
        .map(FailureReason::name)
        .join("', '");
    format!(
        "(state IN ('waiting', 'dead') AND (reason NOT IN ('{harmless}') OR {is_numbered} AND reason = 'missing_parent'))"
    )
}

/// For those entities that have one. The rows `apart_from` do not count.
pub async fn fronts(
    db: Db<'_>,
    searches: &[Search],
    apart_from: Vec<i64>,
) -> Result<HashMap<Key, Front>, Pause> {
    if searches.is_empty() {
        return Ok(HashMap::default());
    }
    let sql = format!(
        "SELECT s.key, i.turn, i.state = 'held', i.received_at,
                coalesce(s.next < i.turn AND EXISTS (SELECT FROM {0}.inbox WHERE entity = s.key AND turn = s.next AND {1} OFFSET 0), false)
         FROM unnest($1, $2, $3) AS s (key, first, next), LATERAL (
             SELECT turn, state, received_at FROM {0}.inbox
             WHERE entity = s.key AND turn >= s.first AND (state = 'held' OR s.next IS NULL AND {2}) AND id NOT IN (SELECT unnest($4))
             ORDER BY turn, id LIMIT 1
         ) AS i",
        db.schema,
        holding_failure("true"),
        holding_failure("false")
    );
    let keys: Vec<Uuid> = searches.iter().map(|search| search.entity.into()).collect();
    let firsts: Vec<i64> = searches.iter().map(|search| search.from).collect();
    let nexts: Vec<Option<i64>> = searches.iter().map(|search| search.next).collect();
    let rows = db
        .query(&sql, &[&keys, &firsts, &nexts, &apart_from])
        .await?;
    let front = |row: &tokio_postgres::Row| {
        let front = Front {
            turn: row.try_get(1)?,
            is_held: row.try_get(2)?,
            received_at: row.try_get(3)?,
            next_has_failed: row.try_get(4)?,
        };
        Ok((row.try_get::<_, Uuid>(0)?.into(), front))
    };
    rows.iter().map(front).collect()
}

/// Up to `most` of the entities' released events, each entity's in their order. It follows a
/// sequence only to its next gap, so the events behind that cost nothing.
pub async fn load_released(
    db: Db<'_>,
    pipeline: &Pipeline,
    entities: &[Key],
    most: usize,
) -> Result<Vec<Retained>, Pause> {
    // The table swings between empty and huge, so its statistics must not choose the plan.
    db.client
        .batch_execute("SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off")
        .await?;
    let sql = format!(
        "WITH RECURSIVE run (entity, next, turn, id, place, bytes) AS (
             SELECT key, next, front, 0::bigint, NULL::tid, 0 FROM {0}.entity WHERE key = ANY ($1) AND waits_for = 'release'
             UNION ALL
             SELECT r.entity, r.next + (i.turn = r.next)::int, i.* FROM run r, LATERAL (
                 SELECT turn, id, ctid, coalesce(length(payload), 0) FROM {0}.inbox
                 WHERE entity = r.entity AND (turn, id) > (r.turn, r.id) AND state = 'held' ORDER BY turn, id LIMIT 1
             ) AS i WHERE r.next IS NULL OR i.turn <= r.next
         ), page AS (
             SELECT place, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS bytes_before FROM (SELECT * FROM run WHERE id > 0 LIMIT {most}) AS found
         )
         SELECT {RETAINED}, {LATER} FROM page, LATERAL (SELECT * FROM {0}.inbox WHERE ctid = place OFFSET 0) AS i WHERE bytes_before < {PAGE_BYTES}",
        db.schema
    );
    let keys: Vec<Uuid> = entities.iter().map(|&key| key.into()).collect();
    let rows = db.query(&sql, &[&keys]).await?;
    rows.iter()
        .filter_map(|row| retained(row, pipeline).transpose())
        .collect()
}

/// How many of a stream's events are held.
pub async fn held_in(db: Db<'_>, stream: i64) -> Result<u64, Pause> {
    let sql = format!(
        "SELECT count(*) FROM {}.inbox WHERE stream = $1 AND state = 'held'",
        db.schema
    );
    Ok(db.query_one(&sql, &[&stream]).await?.try_get::<_, i64>(0)? as u64)
}

/// Takes a source's events out of line, after its order has changed. Those that were held are tried
/// again as they came, and lined up anew. Returns their entities, with how many each has lost.
pub async fn dismiss(db: Db<'_>, source: &str) -> Result<Vec<(Key, i64)>, Pause> {
    let sql = format!(
        "WITH lined_up AS (SELECT id, entity, state = 'held' AS was_held FROM {0}.inbox WHERE pipeline = $1 AND source = $2 AND turn IS NOT NULL),
         dismissed AS (
             UPDATE {0}.inbox i SET turn = NULL, revision = revision + 1, state = CASE WHEN was_held THEN 'waiting' ELSE state END,
                                    next_attempt_at = CASE WHEN was_held THEN now() ELSE next_attempt_at END
             FROM lined_up l WHERE i.id = l.id
         )
         SELECT entity, count(*) FILTER (WHERE was_held) FROM lined_up GROUP BY 1",
        db.schema
    );
    let rows = db.query(&sql, &[&db.pipeline, &source]).await?;
    rows.iter()
        .map(|row| Ok((row.try_get::<_, Uuid>(0)?.into(), row.try_get(1)?)))
        .collect()
}

/// Those of these turns that an event still stands in line for.
pub async fn taken_turns(db: Db<'_>, turns: &[(Key, i64)]) -> Result<Vec<(Key, i64)>, Pause> {
    let sql = format!(
        "SELECT key, number FROM unnest($1, $2) AS t (key, number)
         WHERE EXISTS (SELECT FROM {}.inbox WHERE entity = t.key AND turn = number AND (state = 'held' OR {}) OFFSET 0)",
        db.schema,
        holding_failure("true")
    );
    let (keys, numbers): (Vec<Uuid>, Vec<i64>) = turns
        .iter()
        .map(|&(key, number)| (Uuid::from(key), number))
        .unzip();
    let rows = db.query(&sql, &[&keys, &numbers]).await?;
    rows.iter()
        .map(|row| Ok((row.try_get::<_, Uuid>(0)?.into(), row.try_get(1)?)))
        .collect()
}
