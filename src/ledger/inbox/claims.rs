//! Takes rows for a retry, and closes those whose events no longer fail.

use foldhash::HashMap;
use uuid::Uuid;

use crate::model::key::Key;
use crate::model::pause::Pause;
use crate::model::record::Record;
use crate::pg::Db;

/// When a row's event first came. The first release did not note it, so its failures count as
/// earlier than all others, in the order of their ids.
const ARRIVAL: &str = "coalesce(arrival, id - (1::bigint << 62))";

/// A row's record, to try again.
pub struct Retained {
    pub claim: Claim,
    pub record: Record,
    pub receipt_key: Option<Key>,
    pub part: Option<Part>,
}

/// What a job wanted done with an event that has failed.
pub struct Part {
    pub handlers: Vec<String>,
    /// Whether the event has a receipt apart from the row's.
    pub is_addition: bool,
}

impl Part {
    /// The event may have a row of its own at the same offset, and one for each other backfill.
    pub(super) fn detached(&self) -> i64 {
        let names = self.handlers.join(" ");
        match self.is_addition {
            true => -1 - Key::digest("addition", &[names.as_bytes()]).short(),
            false => 0,
        }
    }
}

/// A row as it was read.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub id: i64,
    pub(super) revision: i32,
    pub(super) detached: i64,
    pub attempts: i32,
    pub is_conflict: bool,
    /// Only a person retries an event that is too old, and means that it is to be applied.
    pub is_age_accepted: bool,
    /// The same, for one whose number is used up.
    pub may_be_out_of_turn: bool,
    /// Whether its `update` found no row.
    pub waits_for_row: bool,
    /// Whether a person means it to apply even without a handler that wanted it.
    pub may_lack_handlers: bool,
    /// An extra try spends no attempt, and leaves the row as it is if it fails.
    pub is_extra: bool,
    /// Whether it is tried early, because the row that it waits for has come. That spends no attempt either.
    pub is_woken: bool,
    /// Set if its source is ordered.
    pub place: Option<Place>,
    pub is_held: bool,
    /// Whether no later event of its entity can have passed it.
    pub is_in_line: bool,
}

/// Where an event stands among those of its entity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub entity: Key,
    /// Its number; or, under `order: arrival`, when it came.
    pub turn: i64,
}

/// What a row remembers of the time when it was parked.
pub struct Past {
    pub handlers: Vec<String>,
    pub arrival: i64,
}

impl Claim {
    /// False for a webhook or a held event that has not been tried yet.
    pub fn has_failed(&self) -> bool {
        self.attempts > 0
    }

    /// Whether later events may have been applied since it failed.
    pub fn was_overtaken(&self) -> bool {
        self.has_failed() && !self.is_in_line
    }
}

/// For each stream and key that has an event which failed, its place in `keys` and the first such
/// offset. The rows `apart_from` do not count.
pub async fn first_parked(
    db: Db<'_>,
    keys: &[(i64, &[u8])],
    apart_from: Vec<i64>,
) -> Result<Vec<(usize, i64)>, Pause> {
    let (streams, keys): (Vec<i64>, Vec<&[u8]>) = keys.iter().copied().unzip();
    let sql = format!(
        r#"SELECT place - 1, min("offset") FROM unnest($2, $3) WITH ORDINALITY AS k (stream, key, place) JOIN {}.inbox USING (stream, key)
           WHERE pipeline = $1 AND state IN ('waiting', 'dead') AND reason <> 'conflict' AND id <> ALL ($4) GROUP BY place"#,
        db.schema
    );
    let rows = db
        .query(&sql, &[&db.pipeline, &streams, &keys, &apart_from])
        .await?;
    rows.iter()
        .map(|row| Ok((row.try_get::<_, i64>(0)? as usize, row.try_get(1)?)))
        .collect()
}

/// Locks those rows that are as they were read, and that no one else has locked. Returns them by id.
pub async fn claim(db: Db<'_>, claims: &[Claim]) -> Result<HashMap<i64, Past>, Pause> {
    let (ids, revisions): (Vec<i64>, Vec<i32>) = claims
        .iter()
        .map(|claim| (claim.id, claim.revision))
        .unzip();
    let sql = format!(
        "SELECT id, coalesce(handlers, array_remove(ARRAY[handler], NULL)), {ARRIVAL} FROM {}.inbox
         WHERE id = ANY ((SELECT $1)::bigint[]) AND (id, revision) IN (SELECT * FROM unnest($1, $2)) FOR UPDATE SKIP LOCKED",
        db.schema
    );
    let rows = db.query(&sql, &[&ids, &revisions]).await?;
    rows.iter()
        .map(|row| {
            Ok((
                row.try_get(0)?,
                Past {
                    handlers: row.try_get(1)?,
                    arrival: row.try_get(2)?,
                },
            ))
        })
        .collect()
}

/// When each of these events first came, if it is waiting or dead.
pub async fn arrivals(db: Db<'_>, keys: Vec<Key>) -> Result<HashMap<Key, i64>, Pause> {
    let sql = format!(
        "SELECT receipt_key, min({ARRIVAL}) FROM {}.inbox
         WHERE receipt_key = ANY ($1) AND state IN ('waiting', 'dead') AND reason <> 'conflict' GROUP BY 1",
        db.schema
    );
    let rows = db
        .query(
            &sql,
            &[&keys.into_iter().map(Uuid::from).collect::<Vec<_>>()],
        )
        .await?;
    rows.iter()
        .map(|row| Ok((row.try_get::<_, Uuid>(0)?.into(), row.try_get(1)?)))
        .collect()
}

/// Whether any event of the pipeline is waiting or dead, and so may yet be retried.
pub async fn has_failures(db: Db<'_>) -> Result<bool, Pause> {
    // The order keeps it to the index, whatever the statistics say.
    let sql = format!(
        "SELECT FROM {}.inbox WHERE pipeline = $1 AND state IN ('dead', 'waiting') ORDER BY state, received_at LIMIT 1",
        db.schema
    );
    Ok(!db.query(&sql, &[&db.pipeline]).await?.is_empty())
}

/// The id of the oldest failure of the handler's backfill that is waiting or dead.
pub async fn first_of_backfill(db: Db<'_>, handler: &str) -> Result<Option<i64>, Pause> {
    let sql = format!(
        "SELECT min(id) FROM {}.inbox WHERE pipeline = $1 AND state IN ('dead', 'waiting') AND $2 = ANY (only_handlers)",
        db.schema
    );
    let row = db.query_one(&sql, &[&db.pipeline, &handler]).await?;
    Ok(row.try_get(0)?)
}

/// Closes rows whose events no longer fail. One that a person had a hand in stays as a record.
pub async fn resolve(db: Db<'_>, ids: Vec<i64>) -> Result<(), Pause> {
    let sql = format!(
        "WITH removed AS (DELETE FROM {0}.inbox WHERE id = ANY ($1) AND NOT {1})
         UPDATE {0}.inbox SET state = 'resolved', next_attempt_at = NULL, awaited = NULL, revision = revision + 1 WHERE id = ANY ($1) AND {1}",
        db.schema, "(changed_by IS NOT NULL OR reason IN ('conflict', 'too_old', 'sequence_reused', 'sequence_skipped') OR conflict_accepted OR age_accepted)"
    );
    db.execute(&sql, &[&ids]).await?;
    Ok(())
}
