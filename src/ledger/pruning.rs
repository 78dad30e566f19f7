//! The statements of retention. Receipts have no index but their key, so a sweep walks a table's
//! pages, a few in each transaction.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;

use super::receipts::ENTRY_BITS;
use super::{inbox, streams};
use crate::config::Kept;
use crate::model::pause::Pause;
use crate::model::record::StoredOffset;
use crate::pg::{Db, Param};

/// The part whose horizon is that of other pipelines' delete markers.
pub const MARKERS: &str = "markers";
const ROWS_AT_ONCE: usize = 5000;
const SKIPPED_AT_ONCE: usize = 20_000;
/// Rows on the pages from `$1` up to `$2`.
pub(super) const IN_PAGES: &str =
    "ctid >= format('(%s,0)', $1)::tid AND ctid < format('(%s,0)', $2)::tid";

/// The ledger may have forgotten events whose time is at or before these, in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Horizons {
    pub receipts: Option<i64>,
    pub business_keys: Option<i64>,
    pub guards: Option<i64>,
    /// Of the guards of other pipelines, which share delete markers with this one.
    pub markers: Option<i64>,
}

/// A table's pages, and the file that they are in, which `VACUUM FULL` replaces.
pub struct Extent {
    pub pages: i64,
    pub file: u32,
}

/// What a run of batches holds that has expired.
pub struct Expired {
    /// The last batch looked at; `None` once the rest are too young.
    pub go_on_after: Option<i64>,
    pub last_batch: Option<i64>,
    pub newest_event: Option<Timestamp>,
}

/// What a search of the next batches came to.
pub enum NextExpired {
    /// The first that has expired is the one after this id.
    Found { after: i64 },
    /// None has, but a later one may have.
    NotYet { go_on_after: i64 },
    /// None has, and the rest are too young.
    NoMore,
}

pub fn table(kept: Kept) -> &'static str {
    match kept {
        Kept::Receipts => "receipt",
        Kept::BusinessKeys => "business_key",
        Kept::Guards => "guard",
        Kept::Failures => "inbox",
        Kept::Outbox => "message",
    }
}

/// Batches of the pipeline `$1` that were applied, and whose events all happened, before `$2`.
fn is_expired(db: Db) -> String {
    format!(
        "layout IN (SELECT id FROM {}.layout WHERE pipeline = $1) AND applied_at < $2 AND newest_event < $2",
        db.schema
    )
}

/// A writer reads these after it has taken the pipeline's lock.
pub async fn horizons(db: Db<'_>) -> Result<Horizons, Pause> {
    let sql = format!(
        "SELECT part, horizon FROM {}.pruned WHERE pipeline = $1 AND horizon IS NOT NULL",
        db.schema
    );
    let mut horizons = Horizons::default();
    for row in db.query(&sql, &[&db.pipeline]).await? {
        let micros = Some(row.try_get::<_, Timestamp>(1)?.as_microsecond());
        let part = row.try_get(0)?;
        match Kept::named(part) {
            Some(Kept::Receipts) => horizons.receipts = micros,
            Some(Kept::BusinessKeys) => horizons.business_keys = micros,
            Some(Kept::Guards) => horizons.guards = micros,
            None if part == MARKERS => horizons.markers = micros,
            _ => {}
        }
    }
    Ok(horizons)
}

/// `part` is a key of `retention`, or `MARKERS`.
pub async fn raise_horizon(db: Db<'_>, part: &str, horizon: Timestamp) -> Result<(), Pause> {
    let sql = format!(
        "INSERT INTO {}.pruned AS p (pipeline, part, horizon) VALUES ($1, $2, $3)
         ON CONFLICT (pipeline, part) DO UPDATE SET horizon = $3 WHERE p.horizon IS NULL OR p.horizon < $3",
        db.schema
    );
    db.execute(&sql, &[&db.pipeline, &part, &horizon]).await?;
    Ok(())
}

/// The other pipelines that heed this one's delete markers, each with its horizon for guards.
pub async fn sharing_markers(db: Db<'_>) -> Result<Vec<(String, Option<Timestamp>)>, Pause> {
    let sql = format!(
        "SELECT DISTINCT theirs.pipeline, horizon
         FROM {0}.marked_table ours JOIN {0}.marked_table theirs USING (space)
         LEFT JOIN {0}.pruned p ON p.pipeline = theirs.pipeline AND part = $2
         WHERE ours.pipeline = $1 AND theirs.pipeline <> $1",
        db.schema
    );
    let rows = db
        .query(&sql, &[&db.pipeline, &Kept::Guards.name()])
        .await?;
    rows.iter()
        .map(|row| Ok((row.try_get(0)?, row.try_get(1)?)))
        .collect()
}

/// When the pipeline last applied anything, or accepted the oldest webhook that it has yet to try.
pub async fn last_applied(db: Db<'_>) -> Result<(Option<Timestamp>, Option<Timestamp>), Pause> {
    let sql = format!(
        "SELECT (SELECT applied_at FROM {0}.batch WHERE layout IN (SELECT id FROM {0}.layout WHERE pipeline = $1) ORDER BY id DESC LIMIT 1),
                (SELECT min(received_at) FROM {0}.inbox WHERE pipeline = $1 AND state = 'accepted')",
        db.schema
    );
    let row = db.query_one(&sql, &[&db.pipeline]).await?;
    Ok((row.try_get(0)?, row.try_get(1)?))
}

/// True for only one replica in each period.
pub async fn take_turn(db: Db<'_>, kept: Kept, period: Duration) -> Result<bool, Pause> {
    let sql = format!(
        "INSERT INTO {}.pruned AS p (pipeline, part, swept_at) VALUES ($1, $2, now())
         ON CONFLICT (pipeline, part) DO UPDATE SET swept_at = now()
         WHERE p.swept_at IS NULL OR p.swept_at <= now() - $3 * interval '1 millisecond'",
        db.schema
    );
    let period_millis = period.as_millis() as i64;
    let params: &[&dyn Param] = &[&db.pipeline, &kept.name(), &period_millis];
    Ok(db.execute(&sql, params).await? > 0)
}

pub async fn extent(db: Db<'_>, table: &str) -> Result<Extent, Pause> {
    let sql = "SELECT pg_relation_size($1::regclass) / current_setting('block_size')::int, pg_relation_filenode($1::regclass)";
    let table = format!("{}.{table}", db.schema);
    let row = db.query_one(sql, &[&table]).await?;
    Ok(Extent {
        pages: row.try_get(0)?,
        file: row.try_get(1)?,
    })
}

/// Skips the batches that have not expired, which may be other pipelines'.
pub async fn next_expired(db: Db<'_>, cutoff: Timestamp, after: i64) -> Result<NextExpired, Pause> {
    let sql = format!(
        "SELECT min(id) FILTER (WHERE {1}) - 1, CASE WHEN count(*) = {SKIPPED_AT_ONCE} AND min(applied_at) < $2 THEN max(id) END
         FROM (SELECT id, layout, applied_at, newest_event FROM {0}.batch WHERE id > $3 ORDER BY id LIMIT {SKIPPED_AT_ONCE}) AS page",
        db.schema,
        is_expired(db)
    );
    let row = db.query_one(&sql, &[&db.pipeline, &cutoff, &after]).await?;
    let before_expired: Option<i64> = row.try_get(0)?;
    let go_on_after: Option<i64> = row.try_get(1)?;
    Ok(match (before_expired, go_on_after) {
        (Some(after), _) => NextExpired::Found { after },
        (None, Some(go_on_after)) => NextExpired::NotYet { go_on_after },
        (None, None) => NextExpired::NoMore,
    })
}

/// Looks at the next batches, and notes in their streams how far the expired ones reach. The
/// caller holds the pipeline's lock alone.
pub async fn mark_expired(db: Db<'_>, cutoff: Timestamp, after: i64) -> Result<Expired, Pause> {
    streams::lock_all(db).await?;
    let sql = format!(
        "WITH page AS (SELECT id, layout, applied_at, newest_event, streams, ends FROM {0}.batch WHERE id > $3 ORDER BY id LIMIT {ROWS_AT_ONCE}),
         expired AS (SELECT * FROM page WHERE {1}),
         marked AS (
             UPDATE {0}.stream s SET receipts_pruned_before = greatest(receipts_pruned_before, reached)
             FROM (SELECT e.stream, max(e.reached) FROM expired, unnest(streams, ends) AS e (stream, reached) GROUP BY 1) AS r (id, reached)
             WHERE s.id = r.id
         )
         SELECT (SELECT max(id) FROM page HAVING count(*) = {ROWS_AT_ONCE} AND min(applied_at) < $2), max(id), max(newest_event) FROM expired",
        db.schema,
        is_expired(db)
    );
    let row = db.query_one(&sql, &[&db.pipeline, &cutoff, &after]).await?;
    Ok(Expired {
        go_on_after: row.try_get(0)?,
        last_batch: row.try_get(1)?,
        newest_event: row.try_get(2)?,
    })
}

/// Deletes the receipts on these pages whose batches, up to `last_batch`, have expired.
pub async fn delete_receipts(
    db: Db<'_>,
    pages: Range<i64>,
    cutoff: Timestamp,
    last_batch: i64,
) -> Result<u64, Pause> {
    let schema = db.schema;
    let sql = format!(
        "SELECT ARRAY(SELECT DISTINCT entry >> {ENTRY_BITS} FROM {schema}.receipt WHERE {IN_PAGES} AND entry >> {ENTRY_BITS} BETWEEN 1 AND $3)"
    );
    let params: &[&dyn Param] = &[&pages.start, &pages.end, &last_batch];
    let batches: Vec<i64> = db.query_one(&sql, params).await?.try_get(0)?;
    let expired = expired_among(db, cutoff, batches).await?;
    if expired.is_empty() {
        return Ok(0);
    }

    let sql = format!(
        "DELETE FROM {schema}.receipt WHERE {IN_PAGES} AND entry >> {ENTRY_BITS} = ANY ($3)"
    );
    let params: &[&dyn Param] = &[&pages.start, &pages.end, &expired];
    Ok(db.execute(&sql, params).await?)
}

pub(super) async fn expired_among(
    db: Db<'_>,
    cutoff: Timestamp,
    batches: Vec<i64>,
) -> Result<Vec<i64>, Pause> {
    let sql = format!(
        "SELECT ARRAY(SELECT id FROM {}.batch WHERE id = ANY ($3) AND {})",
        db.schema,
        is_expired(db)
    );
    Ok(db
        .query_one(&sql, &[&db.pipeline, &cutoff, &batches])
        .await?
        .try_get(0)?)
}

/// Deletes some expired batches whose ids are in the range, and returns the last one's.
pub async fn delete_batches(
    db: Db<'_>,
    cutoff: Timestamp,
    after: i64,
    last: i64,
) -> Result<Option<i64>, Pause> {
    // One batch's entries can fill hundreds of kilobytes.
    let sql = format!(
        "WITH deleted AS (
             DELETE FROM {0}.batch WHERE id = ANY (ARRAY(SELECT id FROM {0}.batch WHERE id > $3 AND id <= $4 AND {1} ORDER BY id LIMIT 500))
             RETURNING id
         ) SELECT max(id) FROM deleted",
        db.schema,
        is_expired(db)
    );
    let params: &[&dyn Param] = &[&db.pipeline, &cutoff, &after, &last];
    Ok(db.query_one(&sql, params).await?.try_get(0)?)
}

/// Deletes the expired business keys or guards on these pages, but for those in use. Unless
/// `may_forget`, only guards that hold no rank go, and `None` says that there are others.
pub async fn delete_keys(
    db: Db<'_>,
    kept: Kept,
    pages: Range<i64>,
    cutoff: Timestamp,
    may_forget: bool,
) -> Result<Option<u64>, Pause> {
    let table = format!("{}.{}", db.schema, table(kept));
    let owner = db.owner();
    // The values of a partial row are nowhere else.
    let expired = format!(
        "FROM {table} AS own WHERE {IN_PAGES} AND owner = $3 AND as_of < $4
         AND NOT EXISTS (SELECT FROM {}.partial_row AS partial WHERE partial.key = own.key)",
        db.schema
    );
    let params: &[&dyn Param] = &[&pages.start, &pages.end, &owner, &cutoff];
    let remembers = if kept == Kept::Guards {
        "rank IS NOT NULL"
    } else {
        "true"
    };
    if !may_forget {
        let sql = format!("SELECT {expired} AND {remembers} LIMIT 1");
        if db.execute(&sql, params).await? > 0 {
            return Ok(None);
        }
    }
    let delete = format!(
        "DELETE FROM {table} WHERE ctid = ANY (ARRAY(SELECT ctid {expired} AND ({may_forget} OR NOT {remembers}) FOR UPDATE SKIP LOCKED))"
    );
    Ok(Some(db.execute(&delete, params).await?))
}

/// Deletes some failures that no longer wait, hold no one, and have not been touched since `cutoff`.
/// The caller holds the pipeline's lock alone.
pub async fn delete_failures(db: Db<'_>, cutoff: Timestamp) -> Result<u64, Pause> {
    streams::lock_all(db).await?;
    let sql = format!(
        r#"WITH deleted AS (
               DELETE FROM {0}.inbox WHERE id = ANY (ARRAY(
                   SELECT id FROM {0}.inbox WHERE pipeline = $1 AND state IN ('dead', 'discarded', 'resolved') AND received_at < $2
                   AND coalesce(changed_at < $2, true) AND (turn IS NULL OR NOT {1}) LIMIT {ROWS_AT_ONCE} FOR UPDATE SKIP LOCKED
               )) RETURNING stream, "offset", detached, repeats
           ), ends (stream, reached) AS (
               SELECT stream, greatest("offset", ~"offset" >> {ELEMENT_BITS}) + 1 FROM deleted WHERE detached = 0
               UNION ALL SELECT key::bigint, value::bigint FROM deleted, jsonb_each_text(repeats) WHERE detached = 0
           ), marked AS (
               UPDATE {0}.stream s SET failures_pruned_before = greatest(failures_pruned_before, reached)
               FROM (SELECT stream, max(reached) FROM ends GROUP BY 1) AS r (id, reached) WHERE s.id = r.id
           ) SELECT count(*) FROM deleted"#,
        db.schema,
        inbox::holding_failure("sequence IS NOT NULL"),
        ELEMENT_BITS = StoredOffset::ELEMENT_BITS
    );
    let row = db.query_one(&sql, &[&db.pipeline, &cutoff]).await?;
    let deleted: i64 = row.try_get(0)?;
    Ok(deleted as u64)
}
