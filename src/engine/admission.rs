//! The first half of a transaction: it takes its fence and its locks, and finds which events are new.

use std::collections::BTreeMap;

use super::batch::Fence;
use super::breaker::Windows;
use super::candidate::{Candidate, Judged};
use super::decode::labels;
use super::handlers::{Arrival, Context, Task};
use super::known::{Known, keys_of};
use super::lines::{Lines, Turn};
use super::queues::Queues;
use super::recovery::Try;
use super::results::Refusal;
use super::verdicts::{Judge, TOO_OLD, Verdicts};
use super::{Compiled, Engine, Entry, ordering};
use crate::config::Pipeline;
use crate::ledger::entities::{Fullness, Locked};
use crate::ledger::inbox::{self, Claim};
use crate::ledger::locks::{self, Mode};
use crate::ledger::receipts::{self, Opened};
use crate::ledger::{migrate, outbox, pipelines, pruning, streams};
use crate::model::outcome::Outcome;
use crate::model::pause::Pause;
use crate::model::planted::Planted;
use crate::pg::Db;

/// What to do in a transaction, and how.
pub struct Attempt<'a> {
    pub engine: &'a Engine,
    pub compiled: &'a Compiled,
    pub entries: &'a [Entry],
    pub fence: &'a Fence,
    pub breaker: Option<&'a Windows>,
    pub how: Try<'a>,
}

/// A transaction's events, before anything is written for them.
pub(super) struct Admitted<'a> {
    pub opened: Opened,
    /// In the order in which they apply. A task's `event` is a place in this list.
    pub judged: Vec<Judged<'a>>,
    /// Of the events that are new.
    pub tasks: Vec<Task<'a>>,
    /// See [`Verdicts`].
    pub renewals: BTreeMap<i64, i64>,
    pub met_receipts: bool,
    /// The entities that keep an order, as these events leave them.
    pub entities: Locked,
    pub fullness: Fullness,
}

impl<'a> Attempt<'a> {
    /// Takes the fence, and decides which events are new.
    pub(super) async fn admit(&self, db: Db<'_>) -> Result<Admitted<'a>, Refusal> {
        let pipeline = &self.engine.pipeline;
        if self.fence.is_dry_run() {
            // An observer has not done this for good.
            migrate::upgrade_if_behind(db).await?;
            outbox::register(db, pipeline, false).await?;
        }
        // The fence comes before any work, so that a stale owner does none. Each of these sends its
        // statement at once, so they are one round trip, and the later ones see past the locks.
        let ((), opened, is_unchanged, horizons, has_failures, (), candidates, found) = tokio::try_join!(
            biased;
            self.lock_markers(db),
            self.open(db),
            self.is_unchanged(db),
            pruning::horizons(db),
            self.has_failures(db),
            ordering::take_turn_at_webhooks(db, pipeline, self.entries, self.fence),
            self.take_fence(db),
            ordering::lock(db, pipeline, self.entries, self.fence),
        )?;
        if !is_unchanged {
            return Err(Refusal::Outdated);
        }
        let paused = |entry: &Entry| self.compiled.paused(entry.source);
        if let Some(pause) = self.entries.iter().find_map(paused) {
            return Err(pause.clone().into());
        }
        let mut candidates = candidates.ok_or(Refusal::Moved)?;
        let opened = found.renumbered.unwrap_or(opened);
        if has_failures {
            recall_arrivals(db, pipeline, &mut candidates).await?;
        }
        for candidate in &mut candidates {
            if candidate.is_behind(horizons, &self.compiled.plan) {
                candidate.failure = Some(&TOO_OLD);
            }
        }
        let mut lines =
            ordering::line_up(db, pipeline, opened, found.locked, &mut candidates).await?;

        let known = self.look_up(db, &candidates, &lines).await?;
        let met_receipts = !known.0.is_empty();
        let retried = candidates
            .iter()
            .filter_map(|candidate| Some(candidate.claim?.id))
            .collect();
        let judge = Judge {
            pipeline,
            known,
            queues: Queues::load(db, self.entries, retried).await?,
            batch: opened.batch,
        };
        let Verdicts { judged, renewals } = judge.judge_all(candidates, &mut lines);
        let may_be_retried =
            has_failures || judged.iter().any(|(_, verdict)| verdict.failure.is_some());
        Ok(Admitted {
            opened,
            tasks: tasks(&judged, opened, may_be_retried),
            judged,
            renewals,
            met_receipts,
            entities: lines.locked,
            fullness: found.fullness,
        })
    }

    pub(super) fn context<'c>(&'c self, db: Db<'c>, opened: Opened) -> Context<'c> {
        Context {
            db,
            pipeline: &self.engine.pipeline,
            plan: &self.compiled.plan,
            now: opened.now,
            is_retry: self.fence.claims().iter().any(Claim::was_overtaken)
                || self.entries.first().is_some_and(Entry::is_late),
            is_past_first_release: self.compiled.registration.is_past_first_release,
        }
    }

    /// Keeps another pipeline from announcing markers that this transaction would not heed.
    async fn lock_markers(&self, db: Db<'_>) -> Result<(), Pause> {
        if self.compiled.plan.unmarked().is_empty() {
            Ok(())
        } else {
            locks::markers(db, Mode::Shared).await
        }
    }

    async fn open(&self, db: Db<'_>) -> Result<Opened, Pause> {
        match self.fence.is_dry_run() {
            true => receipts::open_dry_run(db).await,
            false if self.engine.is_sheltered() => receipts::renumber(db).await,
            false => receipts::open(db, self.how.runs_alone).await,
        }
    }

    async fn is_unchanged(&self, db: Db<'_>) -> Result<bool, Pause> {
        if self.fence.is_dry_run() || Planted::NoFileCheck.is_on() {
            return Ok(true);
        }
        pipelines::is_unchanged(
            db,
            self.compiled.registration.revision,
            self.compiled.plan.unmarked(),
        )
        .await
    }

    /// Only handlers that write without a rank need to know.
    async fn has_failures(&self, db: Db<'_>) -> Result<bool, Pause> {
        Ok(self.compiled.plan.needs_arrivals() && inbox::has_failures(db).await?)
    }

    /// Runs `work` in this transaction, unless the fault is planted.
    pub(super) async fn within<T>(
        &self,
        db: Db<'_>,
        fault: Planted,
        work: impl AsyncFnOnce(Db<'_>) -> Result<T, Pause>,
    ) -> Result<T, Pause> {
        if fault.is_on() {
            self.engine.store.transact(work).await
        } else {
            work(db).await
        }
    }

    /// Returns the entries that are ours: all of them, but for inbox rows that another has taken.
    /// `None` if an offset has moved.
    async fn take_fence(&self, db: Db<'_>) -> Result<Option<Vec<Candidate<'a>>>, Pause> {
        let candidate = |(index, entry): (usize, &'a Entry)| {
            let condemned = self.how.culprit.filter(|_| index + 1 == self.entries.len());
            let failure = entry.steps.as_ref().err().map(Box::as_ref).or(condemned);
            Candidate {
                index,
                entry,
                failure,
                claim: None,
                first_arrival: None,
                lacks_handler: None,
                place: None,
            }
        };
        let candidates = self.entries.iter().enumerate().map(candidate);
        match self.fence {
            Fence::Offsets(advances) => {
                let advance =
                    async |db: Db<'_>| streams::advance(db, advances, self.compiled.filters).await;
                Ok(self
                    .within(db, Planted::OffsetFirst, advance)
                    .await?
                    .then(|| candidates.collect()))
            }
            Fence::Unfenced { .. } => Ok(Some(candidates.collect())),
            Fence::Rows { claims, .. } => {
                let mut ours = inbox::claim(db, claims).await?;
                let claimed = |(candidate, claim): (Candidate<'a>, &'a Claim)| {
                    let past = ours.remove(&claim.id)?;
                    let lacks_handler = self
                        .left_out(candidate.entry, claim, past.handlers)
                        .filter(|_| !claim.may_lack_handlers && !Planted::NoFileCheck.is_on());
                    Some(Candidate {
                        claim: Some(claim),
                        first_arrival: claim.was_overtaken().then_some(past.arrival),
                        lacks_handler,
                        ..candidate
                    })
                };
                Ok(Some(candidates.zip(claims).filter_map(claimed).collect()))
            }
        }
    }

    /// The first of the handlers that once `wanted` the entry which this file does not run for it.
    fn left_out(&self, entry: &Entry, claim: &Claim, wanted: Vec<String>) -> Option<String> {
        let pipeline = &self.engine.pipeline;
        let record = entry
            .record
            .as_deref()
            .filter(|_| !wanted.is_empty() && (claim.is_held || !entry.is_unwanted()))?;
        let wanting = match &entry.steps {
            Ok(steps) => steps
                .iter()
                .map(|step| pipeline.handlers[step.handler].name.clone())
                .collect(),
            Err(_) => labels(pipeline, &self.engine.translators[entry.source], record).handlers,
        };
        // It will have the event from its own backfill.
        let is_withheld = |name: &String| {
            let index = pipeline.handlers.iter().position(|own| own.name == *name);
            index.is_some_and(|index| self.compiled.withheld_from(entry).has(index))
        };
        wanted
            .into_iter()
            .find(|name| !wanting.contains(name) && !is_withheld(name))
    }

    /// An event that may be parked writes no receipt, so the index cannot speak for it: it is always looked up.
    async fn look_up(
        &self,
        db: Db<'_>,
        candidates: &[Candidate<'_>],
        lines: &Lines<'_>,
    ) -> Result<Known, Pause> {
        let assumes_new = self.how.assumes_new;
        let mut all = Vec::with_capacity(if assumes_new { 0 } else { candidates.len() });
        for (candidate, is_unhindered) in candidates.iter().zip(lines.are_unhindered(candidates)) {
            let entry = candidate.entry;
            let Some(receipt) = entry.receipt else {
                continue;
            };
            if !assumes_new
                || !is_unhindered
                || candidate.failure.is_some()
                || entry.builds_on_earlier
            {
                all.extend(keys_of(receipt, candidate.conflicts(&self.engine.pipeline)));
            }
            if !matches!(lines.turn_of(candidate), Turn::Now | Turn::Early) {
                all.extend(entry.receipt_if_ignored().map(|mark| mark.key));
            }
        }
        let renamed = || {
            candidates
                .iter()
                .filter_map(|own| own.entry.receipt.zip(own.entry.former_key()))
        };
        all.extend(renamed().map(|(_, former_key)| former_key));
        let mut known = Known(receipts::find(db, all).await?);
        for (receipt, former_key) in renamed() {
            if let Some(batch) = known.0.get(&former_key).map(|found| found.batch()) {
                known.add_former(receipt, batch);
            }
        }
        Ok(known)
    }
}

/// A parked event keeps its place among all arrivals, also when it comes again by a rewind or a repeat.
/// One that others wait for has not been overtaken, and counts as new.
async fn recall_arrivals(
    db: Db<'_>,
    pipeline: &Pipeline,
    candidates: &mut [Candidate<'_>],
) -> Result<(), Pause> {
    let key = |candidate: &Candidate| {
        let is_in_line = pipeline.sources[candidate.entry.source].is_numbered()
            || candidate.claim.is_some_and(|claim| claim.is_in_line);
        Some(candidate.entry.receipt.filter(|_| !is_in_line)?.key)
    };
    let parked = inbox::arrivals(db, candidates.iter().filter_map(key).collect()).await?;
    for candidate in candidates {
        let first = key(candidate).and_then(|key| parked.get(&key).copied());
        candidate.first_arrival = candidate.first_arrival.or(first);
    }
    Ok(())
}

/// Arrivals are only noted while there is a failure that `may_be_retried`.
fn tasks<'a>(judged: &[Judged<'a>], opened: Opened, may_be_retried: bool) -> Vec<Task<'a>> {
    let mut tasks = Vec::with_capacity(judged.len());
    for (event, (candidate, verdict)) in judged.iter().enumerate() {
        if verdict.outcome != Outcome::Applied {
            continue;
        }
        let Candidate {
            entry,
            claim,
            first_arrival,
            ..
        } = candidate;
        let arrived = candidate.earlier_arrival().unwrap_or(opened.arrival(event));
        let arrival = may_be_retried.then(|| Arrival {
            number: arrived,
            is_retry: first_arrival.is_some(),
            waits_for_row: claim.is_some_and(|claim| claim.waits_for_row),
            is_forced: claim.is_some_and(|claim| claim.is_conflict),
        });
        let task = |step| {
            let mut task = Task::new(event, step, entry.time_micros);
            task.entity = entry.about.as_ref().map(|about| &about.entity);
            task.arrived = arrived;
            task.arrival = arrival;
            task
        };
        tasks.extend(entry.steps.iter().flatten().map(task));
    }
    tasks
}
