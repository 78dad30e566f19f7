//! Which file is a pipeline's current one, and which releases may write for it.

use uuid::Uuid;

use super::locks::{self, Mode};
use super::{definitions, migrate};
use crate::config::{Pipeline, matches_topic};
use crate::decode::event::keep::KeptOfWebhooks;
use crate::model::key::Key;
use crate::model::pause::{Pause, PauseReason};
use crate::pg::{Db, Param};

/// A replica that has not reported for this long counts as gone.
const SILENT_FOR: &str = "interval '6 seconds'";

/// How a file stands among its pipeline's current ones.
#[derive(Clone, Debug, Default)]
pub struct Standing {
    /// `None` for a pipeline that this release has not written for yet.
    pub revision: Option<Uuid>,
    /// Whether `run` has ever used the pipeline, with any file.
    pub has_run: bool,
    pub is_current: bool,
    pub shuts_out_first_release: bool,
    /// The other current files that take some of its events.
    rivals: Vec<i64>,
    /// Whether a replica of one of those is reporting, or is awaited after a rebuild.
    pub is_rival_running: bool,
}

impl Standing {
    pub fn is_superseded(&self) -> bool {
        !self.rivals.is_empty()
    }
}

/// Files that only relay have the outbox for their source.
fn source_names(pipeline: &Pipeline) -> Vec<&str> {
    if pipeline.sources.is_empty() {
        return vec!["the outbox"];
    }
    pipeline
        .sources
        .iter()
        .flat_map(|source| [source.name.as_str(), &source.event.scope])
        .collect()
}

/// Whether the file reads any of another file's topics or sources.
fn shares_input(pipeline: &Pipeline, topics: &[&str], sources: &[&str]) -> bool {
    let shares_topic = |own: &str| topics.iter().any(|other| topics_overlap(own, other));
    let shares_source = |own: &&str| sources.contains(own);
    pipeline.topics().any(shares_topic) || source_names(pipeline).iter().any(shares_source)
}

/// Either may be a pattern.
fn topics_overlap(one: &str, other: &str) -> bool {
    matches_topic(one, other) || matches_topic(other, one)
}

/// Fails if a later release has shut this one out of the pipeline.
pub async fn standing(db: Db<'_>, pipeline: &Pipeline) -> Result<Standing, Pause> {
    let sql = format!(
        "SELECT revision, coalesce(usable_from, 1) AS usable_from, file, topics, sources,
                has_run IS TRUE OR EXISTS (SELECT FROM {0}.replicas WHERE pipeline = $1) AS has_run,
                is_awaited OR EXISTS (SELECT FROM {0}.replica r WHERE (r.pipeline, r.file) = ($1, f.file) AND seen_at > now() - {SILENT_FOR}) AS is_running
         FROM (SELECT) AS always LEFT JOIN {0}.pipeline ON name = $1 LEFT JOIN {0}.current_file f ON f.pipeline = $1",
        db.schema
    );
    let mut standing = Standing::default();
    for row in db.query(&sql, &[&db.pipeline]).await? {
        let usable_from: i32 = row.try_get("usable_from")?;
        if usable_from as usize > migrate::FORMAT {
            let cause = format!(
                "the pipeline uses what only a release that knows format {usable_from} can read"
            );
            return Err(Pause::new(PauseReason::LedgerTooNew, cause));
        }
        standing.revision = row.try_get("revision")?;
        standing.shuts_out_first_release = usable_from > 1;
        standing.has_run = row.try_get("has_run")?;
        let Some(file) = row.try_get("file")? else {
            continue;
        };
        if file == pipeline.digest {
            standing.is_current = true;
            continue;
        }
        let topics: Vec<&str> = row.try_get("topics")?;
        let sources: Vec<&str> = row.try_get("sources")?;
        if shares_input(pipeline, &topics, &sources) {
            standing.rivals.push(file);
            standing.is_rival_running |= row.try_get::<_, bool>("is_running")?;
        }
    }
    Ok(standing)
}

/// Something that a current file needs of a webhook, and that `kept` would throw away.
pub async fn unkept(db: Db<'_>, kept: &KeptOfWebhooks) -> Result<Option<String>, Pause> {
    let sql = format!(
        "SELECT unnest(kept) FROM {}.current_file WHERE pipeline = $1",
        db.schema
    );
    let rows = db.query(&sql, &[&db.pipeline]).await?;
    let needed = rows
        .iter()
        .map(|row| row.try_get(0))
        .collect::<Result<Vec<String>, _>>()?;
    Ok(needed.into_iter().find(|part| kept.loses(part)))
}

/// Gives the pipeline a row, if it has none.
pub async fn add(db: Db<'_>) -> Result<(), Pause> {
    let sql = format!(
        "INSERT INTO {}.pipeline (name) VALUES ($1) ON CONFLICT DO NOTHING",
        db.schema
    );
    db.execute(&sql, &[&db.pipeline]).await?;
    Ok(())
}

/// Puts the file in the place of its rivals. Once this commits, no transaction of the pipeline
/// writes without having seen it.
pub async fn make_current(db: Db<'_>, pipeline: &Pipeline) -> Result<(), Pause> {
    locks::pipeline(db, Mode::Exclusive).await?;
    let rivals = standing(db, pipeline).await?.rivals;
    let sql = format!(
        "WITH displaced AS (DELETE FROM {0}.current_file WHERE pipeline = $1 AND file = ANY ($2)),
              added AS (INSERT INTO {0}.current_file VALUES ($1, $3, $4, $5, $6) ON CONFLICT DO NOTHING)
         INSERT INTO {0}.pipeline (name) VALUES ($1) ON CONFLICT (name) DO UPDATE SET revision = excluded.revision",
        db.schema
    );
    let topics: Vec<&str> = pipeline.topics().collect();
    let sources = source_names(pipeline);
    let kept = KeptOfWebhooks::new(pipeline).parts;
    let file = pipeline.digest;
    let params: &[&dyn Param] = &[&db.pipeline, &rivals, &file, &topics, &sources, &kept];
    db.execute(&sql, params).await?;
    Ok(())
}

/// A replica has this file.
pub async fn note_run(db: Db<'_>, pipeline: &Pipeline) -> Result<(), Pause> {
    let sql = format!(
        "WITH come AS (UPDATE {0}.current_file SET is_awaited = false WHERE pipeline = $1 AND file = $2 AND is_awaited)
         UPDATE {0}.pipeline SET has_run = true WHERE name = $1 AND NOT has_run",
        db.schema
    );
    db.execute(&sql, &[&db.pipeline, &pipeline.digest]).await?;
    Ok(())
}

/// Keeps the replicas of other files from taking over by themselves, until this one has a replica.
pub async fn await_replicas(db: Db<'_>, pipeline: &Pipeline) -> Result<(), Pause> {
    let sql = format!(
        "UPDATE {}.current_file SET is_awaited = true WHERE pipeline = $1 AND file = $2",
        db.schema
    );
    db.execute(&sql, &[&db.pipeline, &pipeline.digest]).await?;
    Ok(())
}

/// Whether a rebuild has made a file current that no replica has yet.
pub async fn awaits_replicas(db: Db<'_>) -> Result<bool, Pause> {
    if migrate::current_version(db).await? < 2 {
        return Ok(false);
    }
    let sql = format!(
        "SELECT FROM {}.current_file WHERE pipeline = $1 AND is_awaited",
        db.schema
    );
    Ok(db.execute(&sql, &[&db.pipeline]).await? > 0)
}

/// Waits for the pipeline's transactions. Once this commits, none writes without having registered again.
pub async fn revise(db: Db<'_>) -> Result<(), Pause> {
    locks::pipeline(db, Mode::Exclusive).await?;
    let sql = format!(
        "INSERT INTO {}.pipeline (name) VALUES ($1) ON CONFLICT (name) DO UPDATE SET revision = excluded.revision",
        db.schema
    );
    db.execute(&sql, &[&db.pipeline]).await?;
    Ok(())
}

/// Whether the pipeline is still at `revision`, open to this release, and none of the spaces
/// `unmarked` has got delete markers. It must be a later statement than the one that takes the locks.
pub async fn is_unchanged(
    db: Db<'_>,
    revision: Option<Uuid>,
    unmarked: &[Key],
) -> Result<bool, Pause> {
    let sql = format!(
        "SELECT EXISTS (SELECT FROM {0}.pipeline WHERE name = $1 AND revision = $2 AND usable_from <= $4)
                AND NOT EXISTS (SELECT FROM {0}.marked_table WHERE space = ANY ($3))
                AND NOT EXISTS (SELECT FROM {0}.migration WHERE usable_from > $4)",
        db.schema
    );
    let spaces: Vec<Uuid> = unmarked.iter().map(|&space| space.into()).collect();
    let format = migrate::FORMAT as i32;
    let params: &[&dyn Param] = &[&db.pipeline, &revision, &spaces, &format];
    Ok(db.query_one(&sql, params).await?.try_get(0)?)
}

/// Makes Postgres refuse the first release's transactions for this pipeline, from this commit on.
/// That release's own `accept change` lets it in again.
pub async fn shut_out_first_release(db: Db<'_>) -> Result<(), Pause> {
    locks::pipeline(db, Mode::Exclusive).await?;
    add(db).await?;
    let sql = format!(
        "UPDATE {}.pipeline SET usable_from = greatest(usable_from, 2) WHERE name = $1",
        db.schema
    );
    db.execute(&sql, &[&db.pipeline]).await?;
    definitions::mark_for_first_release(db).await
}

/// `None` for a ledger that the first release made, or none at all.
pub async fn salt(db: Db<'_>) -> Result<Option<Uuid>, Pause> {
    if migrate::current_version(db).await? < 2 {
        return Ok(None);
    }
    let sql = format!("SELECT value FROM {}.salt", db.schema);
    let rows = db.query(&sql, &[]).await?;
    Ok(rows.first().map(|row| row.try_get(0)).transpose()?)
}

/// Whether the pipeline has a waiting or dead event from before the ledger noted arrivals.
pub async fn has_unplaced_failures(db: Db<'_>) -> Result<bool, Pause> {
    let sql = format!(
        "SELECT FROM {0}.inbox WHERE pipeline = $1 AND state IN ('waiting', 'dead')
           AND received_at < coalesce((SELECT applied_at FROM {0}.migration WHERE version = 2), 'infinity') LIMIT 1",
        db.schema
    );
    Ok(!db.query(&sql, &[&db.pipeline]).await?.is_empty())
}

/// Whether the pipeline still has receipts from before the ledger noted whose each one is.
pub async fn has_unattributed_receipts(db: Db<'_>) -> Result<bool, Pause> {
    let sql = format!(
        "SELECT applied_at < coalesce((SELECT applied_at FROM {0}.migration WHERE version = 2), 'infinity')
         FROM {0}.batch WHERE layout IN (SELECT id FROM {0}.layout WHERE pipeline = $1) ORDER BY id LIMIT 1",
        db.schema
    );
    let rows = db.query(&sql, &[&db.pipeline]).await?;
    match rows.first() {
        Some(oldest_batch) => Ok(oldest_batch.try_get(0)?),
        None => Ok(false),
    }
}
