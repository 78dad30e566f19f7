//! Which file is a pipeline's current one, and which releases may write for it.

use uuid::Uuid;

use super::locks::{self, Mode};
use super::{Db, definitions, migrate};
use crate::config::Pipeline;
use crate::key::Key;
use crate::pause::{Pause, PauseReason};

/// What the ledger knows of a pipeline's current file.
#[derive(Clone, Debug, Default)]
pub struct Current {
    /// `None` for a pipeline that this release has not written for yet.
    pub revision: Option<Uuid>,
    /// Its [`Pipeline::digest`].
    pub file: Option<i64>,
    inputs: Vec<String>,
    /// Whether `run` has ever used the pipeline, with any file.
    pub has_run: bool,
    /// Whether a replica with this file is reporting.
    pub is_running: bool,
}

impl Current {
    /// Whether it is another file, which takes some of the same events as `pipeline`.
    pub fn supersedes(&self, pipeline: &Pipeline) -> bool {
        let shares_input = inputs(pipeline).iter().any(|input| self.inputs.contains(input));
        self.file.is_some_and(|file| file != pipeline.digest) && shares_input
    }
}

fn inputs(pipeline: &Pipeline) -> Vec<String> {
    let topics = pipeline.topics().map(|topic| format!("topic {topic}"));
    let sources = pipeline.sources.iter().map(|source| format!("source {}", source.name));
    let relay = pipeline.sources.is_empty().then(|| "the outbox".to_owned());
    topics.chain(sources).chain(relay).collect()
}

/// Fails if a later release has shut this one out of the pipeline.
pub async fn current(db: Db<'_>) -> Result<Current, Pause> {
    let sql = format!(
        "SELECT revision, file, coalesce(inputs, '{{}}'), coalesce(usable_from, 1), {0}.runs_current_file($1),
                has_run IS TRUE OR EXISTS (SELECT FROM {0}.replicas WHERE pipeline = $1)
         FROM (SELECT) AS always LEFT JOIN {0}.pipeline ON name = $1",
        db.schema
    );
    let row = db.query_one(&sql, &[&db.pipeline]).await?;
    let usable_from: i32 = row.try_get(3)?;
    if usable_from as usize > migrate::FORMAT {
        let cause = format!("the pipeline uses what only a release that knows format {usable_from} can read");
        return Err(Pause::new(PauseReason::LedgerTooNew, cause));
    }
    Ok(Current {
        revision: row.try_get(0)?,
        file: row.try_get(1)?,
        inputs: row.try_get(2)?,
        is_running: row.try_get(4)?,
        has_run: row.try_get(5)?,
    })
}

/// Gives the pipeline a row, if it has none.
pub async fn add(db: Db<'_>) -> Result<(), Pause> {
    let sql = format!("INSERT INTO {}.pipeline (name) VALUES ($1) ON CONFLICT DO NOTHING", db.schema);
    db.execute(&sql, &[&db.pipeline]).await?;
    Ok(())
}

/// Once this commits, no transaction of the pipeline writes without having seen it.
pub async fn make_current(db: Db<'_>, pipeline: &Pipeline) -> Result<(), Pause> {
    locks::pipeline(db, Mode::Exclusive).await?;
    let sql = format!(
        "INSERT INTO {}.pipeline (name, file, inputs) VALUES ($1, $2, $3)
         ON CONFLICT (name) DO UPDATE SET file = $2, inputs = $3, revision = excluded.revision",
        db.schema
    );
    db.execute(&sql, &[&db.pipeline, &pipeline.digest, &inputs(pipeline)]).await?;
    Ok(())
}

pub async fn note_run(db: Db<'_>) -> Result<(), Pause> {
    let sql = format!("UPDATE {}.pipeline SET has_run = true WHERE name = $1 AND NOT has_run", db.schema);
    db.execute(&sql, &[&db.pipeline]).await?;
    Ok(())
}

/// Whether the pipeline is still at `revision`, open to this release, and none of the spaces
/// `unmarked` has got delete markers. It must be a later statement than the one that takes the locks.
pub async fn is_unchanged(db: Db<'_>, revision: Option<Uuid>, unmarked: &[Key]) -> Result<bool, Pause> {
    let sql = format!(
        "SELECT EXISTS (SELECT FROM {0}.pipeline WHERE name = $1 AND revision = $2 AND usable_from <= $4)
                AND NOT EXISTS (SELECT FROM {0}.marked_table WHERE space = ANY ($3))
                AND NOT EXISTS (SELECT FROM {0}.migration WHERE usable_from > $4)",
        db.schema
    );
    let spaces: Vec<Uuid> = unmarked.iter().map(|&space| space.into()).collect();
    let format = migrate::FORMAT as i32;
    Ok(db.query_one(&sql, &[&db.pipeline, &revision, &spaces, &format]).await?.try_get(0)?)
}

/// Makes Postgres refuse the first release's transactions for this pipeline, from this commit on.
/// That release's own `accept change` lets it in again.
pub async fn shut_out_first_release(db: Db<'_>) -> Result<(), Pause> {
    locks::pipeline(db, Mode::Exclusive).await?;
    add(db).await?;
    let sql = format!("UPDATE {}.pipeline SET usable_from = greatest(usable_from, 2) WHERE name = $1", db.schema);
    db.execute(&sql, &[&db.pipeline]).await?;
    definitions::mark_for_first_release(db).await
}

/// `None` for a ledger that the first release made, or none at all.
pub async fn salt(db: Db<'_>) -> Result<Option<Uuid>, Pause> {
    if migrate::current_version(db).await? < 2 {
        return Ok(None);
    }
    let rows = db.query(&format!("SELECT value FROM {}.salt", db.schema), &[]).await?;
    Ok(rows.first().map(|row| row.try_get(0)).transpose()?)
}

/// Whether the pipeline still has receipts from before the ledger noted whose each one is.
pub async fn has_unattributed_receipts(db: Db<'_>) -> Result<bool, Pause> {
    let sql = format!(
        "SELECT applied_at < coalesce((SELECT applied_at FROM {0}.migration WHERE version = 2), 'infinity')
         FROM {0}.batch WHERE layout IN (SELECT id FROM {0}.layout WHERE pipeline = $1) ORDER BY id LIMIT 1",
        db.schema
    );
    let rows = db.query(&sql, &[&db.pipeline]).await?;
    Ok(rows.first().map(|row| row.try_get(0)).transpose()?.unwrap_or(false))
}
