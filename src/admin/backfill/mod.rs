//! Runs a handler over the events that it has not seen, once each, while the pipeline runs.

mod checks;
mod work;

use std::path::PathBuf;

use foldhash::HashSet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::work::Backfill;
use super::job::logs::{Cut, Scope};
use super::job::replay::{Replayer, at_rate};
use super::job::{Held, Kind};
use super::{Error, Ledger, Progress};
use crate::engine::{self, Engine, Role};
use crate::ledger::handlers::{self, Backfilled};
use crate::ledger::journal::Cursor;
use crate::ledger::locks::{self, Mode};
use crate::ledger::{migrate, pipelines};
use crate::pg::Db;

/// A queued job stores it, so do not rename its fields.
#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub handler: String,
    /// `None` is the earliest.
    pub from: Option<Timestamp>,
    pub rate: Option<usize>,
    /// Lets an `emit` handler send messages for old events.
    pub emit: bool,
    /// Vouches that its SQL or code gives one result in any order.
    pub any_order: bool,
    /// Vouches that it is no earlier handler under a new name.
    pub not_renamed: bool,
    /// Vouches that it has not seen events whose receipts were pruned or imported, and goes without
    /// those that are gone.
    pub force: bool,
    pub files: Vec<PathBuf>,
}

pub struct Preview {
    request: Request,
    handler: usize,
    scope: Scope,
    tables: Vec<String>,
    /// Where an earlier backfill has ended.
    start: Cursor,
    rebuilt_before: i64,
    /// Whether that rebuild may have wanted other events than this file does.
    was_rebuilt_otherwise: bool,
    /// Whether the handler gets no live event until this has caught up.
    is_off: bool,
    /// Whether a failure must stop it.
    keeps_order: bool,
    /// The batches in which other handlers' backfills have applied events that were ignored at first.
    backfills: HashSet<i64>,
    /// If order matters to it, the entry of the last event that it has had live.
    last_live: Option<i64>,
    /// Those that other handlers have applied without it. Ignored ones come on top.
    pub events: u64,
    /// What a person should know of the result, such as what it goes without under `force`.
    pub notes: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Outcome {
    pub handler: String,
    /// By this process. One that was killed has counted its own.
    pub applied: u64,
    pub failed: u64,
    /// Their records are gone.
    pub lost: u64,
    /// If not, the pipeline goes on without the handler until this file is deployed.
    pub is_file_current: bool,
}

impl Request {
    fn options(&self) -> Vec<String> {
        let flags = [
            (self.emit, "--emit"),
            (self.any_order, "--any-order"),
            (self.not_renamed, "--not-renamed"),
            (self.force, "--force"),
        ];
        let flags = flags.into_iter().filter(|(is_set, _)| *is_set);
        let from = self.from.map(|from| format!("--from {from}"));
        flags.map(|(_, flag)| flag.to_owned()).chain(from).collect()
    }
}

/// `None` if an earlier backfill has left nothing to do. Upgrades the ledger, and changes nothing else.
pub async fn preview(ledger: &Ledger, request: Request) -> Result<Option<Preview>, Error> {
    let Ledger { pipeline, store } = ledger;
    let index = ledger.handler_index(&request.handler)?;
    let handler = &pipeline.handlers[index];
    checks::refuse_split(pipeline, handler)?;
    let plan = ledger.engine(Role::Observer).await?.plan();
    migrate::migrate(store).await?;
    let standing = store
        .transact(async |db| handlers::standing(db, &handler.name).await)
        .await?;
    let covers =
        |done: &Backfilled| done.from <= request.from && done.filters == engine::filters(pipeline);
    let was_rebuilt_otherwise = standing
        .rebuilt_filters
        .is_some_and(|then| then != engine::filters_of(pipeline, handler));
    let earlier = standing
        .backfilled
        .filter(|done| covers(done) && !was_rebuilt_otherwise);
    if earlier.is_some() && standing.is_active && !standing.lacks_events {
        return Ok(None);
    }

    checks::require_consent_to_emit(handler, &request)?;
    let is_off = handler.awaits_backfill && (standing.lacks_events || !standing.is_active);
    let order = checks::order(pipeline, &plan, index, &request);
    let is_ordered = |&source: &usize| pipeline.sources[source].is_ordered();
    let footprint = plan.handlers[index].work.action().footprint(handler);
    let written = footprint.tables.iter().filter(|touch| touch.writes);
    let mut preview = Preview {
        handler: index,
        scope: Scope {
            handlers: vec![handler.name.clone()],
            sources: handler.sources.clone(),
            from: request.from,
            reads_ignored: true,
            files: request.files.clone(),
        },
        tables: written.map(|touch| touch.table.name.clone()).collect(),
        start: earlier.map(|done| done.to).unwrap_or_default(),
        rebuilt_before: standing.rebuilt_before,
        keeps_order: order.is_some() && handler.sources.iter().any(is_ordered),
        events: 0,
        backfills: HashSet::default(),
        last_live: None,
        notes: Vec::new(),
        was_rebuilt_otherwise,
        is_off,
        request,
    };
    checks::history(ledger, &plan, &mut preview, order.as_deref()).await?;
    Ok(Some(preview))
}

pub async fn carry_out(
    ledger: &Ledger,
    preview: Preview,
    progress: impl Fn(Progress),
) -> Result<Outcome, Error> {
    let about = (preview.scope.handlers.clone(), preview.tables.clone());
    let options = preview.request.options();
    let job = Held::start(ledger, Kind::Backfill, about, &options, &progress).await?;
    let work = Backfill::new(ledger, &preview);
    match job
        .persist(async || attempt(ledger, &preview, &job, &work).await)
        .await
    {
        Ok(is_file_current) => {
            job.remove(None).await?;
            Ok(work.outcome(is_file_current))
        }
        Err(error) => Err(job.give_up(error).await),
    }
}

/// Returns whether the file is the current one.
async fn attempt(
    ledger: &Ledger,
    preview: &Preview,
    job: &Held<'_>,
    work: &Backfill<'_>,
) -> Result<bool, Error> {
    let Ledger { pipeline, store } = ledger;
    let cursor = job.cursor().await?.unwrap_or_else(|| preview.start.clone());
    let rate = preview.request.rate;
    let engine = ledger
        .engine_of(&at_rate(pipeline, rate), Role::Command)
        .await?;
    // It would take a failure of the backfill for a repeat, and close it.
    store
        .transact(async |db| pipelines::shut_out_first_release(db).await)
        .await?;
    work.begin();
    let mut replayer = Replayer::open(ledger, &preview.scope, job, &engine, cursor, rate).await?;
    if pipeline.handlers[preview.handler].awaits_backfill {
        replayer.catch_up(work).await?;
        engine.recompile().await?;
        let switch_on = async |db: Db<'_>| {
            let cut = last_round(db, &engine, &mut replayer, work).await?;
            finish(db, ledger, preview, job, work, replayer.cursor()).await?;
            pipelines::revise(db).await?;
            Ok(cut.is_file_current)
        };
        return store.transact_at_length(switch_on).await;
    }
    loop {
        let cut = replayer.round(work).await?;
        // Under another file in between, events may have been applied without the handler.
        let finish_unless_changed = async |db: Db<'_>| {
            locks::pipeline(db, Mode::Exclusive).await?;
            if pipelines::standing(db, pipeline).await?.revision != cut.revision {
                return Ok::<_, Error>(false);
            }
            finish(db, ledger, preview, job, work, replayer.cursor()).await?;
            Ok(true)
        };
        if store.transact_or(finish_unless_changed).await? {
            return Ok(cut.is_file_current);
        }
    }
}

/// The job writes on other connections while `db` keeps the replicas from doing so.
async fn last_round(
    db: Db<'_>,
    engine: &Engine,
    replayer: &mut Replayer<'_>,
    work: &Backfill<'_>,
) -> Result<Cut, Error> {
    engine.shelter(true);
    let cut = replayer.last_round(db, work).await;
    engine.shelter(false);
    cut
}

async fn finish(
    db: Db<'_>,
    ledger: &Ledger,
    preview: &Preview,
    job: &Held<'_>,
    work: &Backfill<'_>,
    cursor: &Cursor,
) -> Result<(), Error> {
    work.require_no_failure(db).await?;
    let covered = Backfilled {
        from: preview.request.from,
        to: cursor.clone(),
        filters: engine::filters(&ledger.pipeline),
    };
    handlers::note_backfill(db, &preview.request.handler, &covered).await?;
    job.finish(db, "done").await
}
