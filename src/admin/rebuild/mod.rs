//! Recomputes some handlers' tables from their events, aside, and makes the real tables equal.
//!
//! `targets` finds the tables, `checks` refuses what would be wrong, `aside` makes the copies, `work`
//! replays the events into them, and `switch` compares and writes while the pipeline stands still.

mod aside;
mod checks;
mod report;
mod switch;
mod targets;
mod work;

use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashSet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::report::{Difference, Row};

use self::aside::Aside;
use self::switch::Comparison;
use self::targets::Targets;
use self::work::Rebuild;
use super::job::logs::Scope;
use super::job::replay::Replayer;
use super::job::{Held, Kind};
use super::{Error, Ledger, Progress};
use crate::engine;
use crate::ledger::migrate;
use crate::pg::comparison::Pair;
use crate::plan::Plan;

/// A queued job stores it, so do not rename its fields.
#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub handlers: Vec<String>,
    pub dry_run: bool,
    /// Repairs only the rows whose newest event is still there.
    pub partial: bool,
    /// With `partial`, only the events that were applied since then.
    pub from: Option<Timestamp>,
    pub rate: Option<usize>,
    /// Vouches for handlers whose result depends on order, or cannot be judged.
    pub any_order: bool,
    /// Also deletes the rows that no event explains.
    pub delete_extra: bool,
    pub fire_triggers: bool,
    pub files: Vec<PathBuf>,
}

pub struct Preview {
    request: Request,
    /// Indexes into the pipeline's handlers, in its order.
    handlers: Vec<usize>,
    scope: Scope,
    /// For the real tables.
    plan: Arc<Plan>,
    targets: Targets,
    /// The handlers whose `once_per` has changed, so that what was recorded of it no longer holds.
    new_business_keys: Vec<String>,
    /// The batches in which backfills have applied ignored events. Those are replayed where they first came.
    backfills: HashSet<i64>,
    pub events: u64,
    /// What a person should know of the result.
    pub notes: Vec<String>,
}

/// Says whether a person agrees to the difference.
pub type Confirm<'a> = &'a dyn Fn(&[Difference]) -> bool;

/// A rebuild whose copies have caught up with the pipeline. It must be ended with `close`.
pub struct Built<'a> {
    job: Held<'a>,
    pairs: Vec<Pair>,
    ledger: &'a Ledger,
    pub differences: Vec<Difference>,
    pub has_switched: bool,
    /// Whether the replicas, if any, have another file, and now stand by.
    pub displaces_file: bool,
}

impl Request {
    fn options(&self) -> Vec<String> {
        let flags = [
            (self.partial, "--partial"),
            (self.any_order, "--any-order"),
            (self.delete_extra, "--delete-extra"),
            (self.fire_triggers, "--triggers fire"),
        ];
        let flags = flags.into_iter().filter(|(is_set, _)| *is_set);
        let from = self.from.map(|from| format!("--from {from}"));
        flags.map(|(_, flag)| flag.to_owned()).chain(from).collect()
    }
}

impl Preview {
    pub fn tables(&self) -> Vec<String> {
        self.targets
            .names()
            .into_iter()
            .map(str::to_owned)
            .collect()
    }
}

/// Upgrades the ledger, and changes nothing else.
pub async fn preview(ledger: &Ledger, request: Request) -> Result<Preview, Error> {
    let Ledger { pipeline, store } = ledger;
    let named = request
        .handlers
        .iter()
        .map(|name| ledger.handler_index(name));
    let mut handlers = named.collect::<Result<Vec<_>, _>>()?;
    handlers.sort_unstable();
    handlers.dedup();
    let plan = engine::plan(store, pipeline)
        .await
        .map_err(|error| ledger.plan_error(error))?;
    migrate::migrate(store).await?;
    let targets = store
        .transact_or(async |db| Targets::find(db, pipeline, &plan, &handlers).await)
        .await?;
    let chosen = || handlers.iter().map(|&index| &pipeline.handlers[index]);
    let mut preview = Preview {
        scope: Scope {
            handlers: chosen().map(|handler| handler.name.clone()).collect(),
            sources: chosen()
                .flat_map(|handler| handler.sources.clone())
                .collect(),
            from: request.from,
            reads_ignored: false,
            files: request.files.clone(),
        },
        request,
        handlers,
        plan: Arc::new(plan),
        targets,
        new_business_keys: Vec::new(),
        backfills: HashSet::default(),
        events: 0,
        notes: Vec::new(),
    };
    checks::all(ledger, &mut preview).await?;
    Ok(preview)
}

/// Builds the copies, and compares them. Unless it is a dry run, it then switches: at once without
/// `confirm`, and otherwise if that agrees to the difference. The pipeline runs on meanwhile.
pub async fn carry_out<'a>(
    ledger: &'a Ledger,
    preview: &Preview,
    progress: &'a dyn Fn(Progress),
    confirm: Option<Confirm<'_>>,
) -> Result<Built<'a>, Error> {
    let request = &preview.request;
    let kind = if request.dry_run {
        Kind::Comparison
    } else {
        Kind::Rebuild
    };
    let about = (preview.scope.handlers.clone(), preview.tables());
    let job = Held::start(ledger, kind, about, &request.options(), progress).await?;
    match job
        .persist(async || attempt(ledger, preview, &job, confirm).await)
        .await
    {
        Ok(comparison) => Ok(Built {
            job,
            ledger,
            pairs: comparison.pairs,
            differences: comparison.differences,
            has_switched: comparison.has_switched,
            displaces_file: comparison.displaces_file,
        }),
        Err(error) => Err(job.give_up(error).await),
    }
}

async fn attempt(
    ledger: &Ledger,
    preview: &Preview,
    job: &Held<'_>,
    confirm: Option<Confirm<'_>>,
) -> Result<Comparison, Error> {
    let aside = Aside::open(ledger, preview, job).await?;
    let cursor = job.cursor().await?.unwrap_or_default();
    let rate = preview.request.rate;
    let mut replayer =
        Replayer::open(ledger, &preview.scope, job, &aside.engine, cursor, rate).await?;
    let work = Rebuild::new(ledger, preview, &aside);
    let mut comparison = Comparison::default();

    // The first comparison reads the tables whole, and the pipeline gets ahead meanwhile.
    replayer.catch_up(&work).await?;
    comparison.refresh(&work).await?;
    let dry_run = preview.request.dry_run;
    if dry_run || confirm.is_some() {
        replayer.catch_up(&work).await?;
        comparison.settle(&mut replayer, &work, None).await?;
        if dry_run || confirm.is_some_and(|confirm| !confirm(&comparison.differences)) {
            return Ok(comparison);
        }
        replayer.catch_up(&work).await?;
        comparison.refresh(&work).await?;
    }
    replayer.catch_up(&work).await?;
    comparison.settle(&mut replayer, &work, Some(job)).await?;
    Ok(comparison)
}

impl Built<'_> {
    /// Hands over every row that differs, or did.
    pub async fn rows<E: From<Error>>(
        &self,
        mut take: impl FnMut(Row) -> Result<(), E>,
    ) -> Result<(), E> {
        for pair in &self.pairs {
            let mut after = 0;
            loop {
                let page = self
                    .ledger
                    .store
                    .transact(async |db| pair.rows(db, after).await);
                let page = page.await.map_err(Error::from)?;
                let Some(last) = page.last() else { break };
                after = last.number;
                page.into_iter()
                    .try_for_each(|row| take(Row::of(pair, row)))?;
            }
        }
        Ok(())
    }

    /// Drops the copies.
    pub async fn close(self) -> Result<(), Error> {
        let outcome = (!self.has_switched).then_some("declined");
        self.job.remove(outcome).await
    }
}
