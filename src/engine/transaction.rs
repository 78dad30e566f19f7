//! One transaction: offsets, receipts, guards, handlers and inbox.

use std::collections::BTreeMap;
use std::time::Instant;

use tokio_postgres::error::SqlState;

use super::admit::{Known, keys_of};
use super::batch::Fence;
use super::breaker::Windows;
use super::decode::labels;
use super::handlers::{self, Arrival, Context, Fault, Task};
use super::queues::Queues;
use super::recovery::Try;
use super::results::{Done, Refusal, Retried};
use super::verdicts::{Candidate, Judged, TOO_OLD, judge_all, new_receipt};
use super::{Compiled, Engine, Entry, accounting, stops};
use crate::ledger::inbox::{self, Claim, Parked};
use crate::ledger::locks::{self, Mode};
use crate::ledger::receipts::{self, Opened};
use crate::ledger::{batches, migrate, outbox, pipelines, pruning, streams};
use crate::model::outcome::Outcome;
use crate::model::pause::{Pause, PauseReason};
use crate::model::planted::Planted;
use crate::pg::{Connection, Db, Transaction, Watchdog};
use crate::telemetry::Tally;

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
    pub judged: Vec<Judged<'a>>,
    /// Of the events that are new.
    pub tasks: Vec<Task<'a>>,
    /// See [`judge_all`].
    renewals: BTreeMap<i64, i64>,
    met_receipts: bool,
}

impl<'a> Attempt<'a> {
    pub async fn run(&self) -> Result<Done, Refusal> {
        let mut connection = self.engine.store.connect().await?;
        let watchdog = connection.watchdog;
        let result = match watchdog.guard(self.write(&mut connection)).await {
            Ok((transaction, done, _)) if self.fence.is_dry_run() => watchdog
                .guard(check_deferred(transaction.db()))
                .await
                .map(|()| done),
            Ok((transaction, done, parked)) => commit(transaction, watchdog, done)
                .await
                .inspect(|_| accounting::log_parked(&parked)),
            Err(refusal) => Err(refusal),
        };
        if !matches!(
            result,
            Err(Refusal::Fault(Fault::Pause(_)) | Refusal::Uncertain(..) | Refusal::Slow)
        ) {
            connection.release();
        }
        result
    }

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
        let ((), opened, is_unchanged, horizons, has_failures, candidates) = tokio::try_join!(
            biased;
            self.lock_markers(db),
            self.open(db),
            self.is_unchanged(db),
            pruning::horizons(db),
            self.has_failures(db),
            self.take_fence(db),
        )?;
        if !is_unchanged {
            return Err(Refusal::Outdated);
        }
        let mut candidates = candidates.ok_or(Refusal::Moved)?;
        number_arrivals(db, opened, &mut candidates, has_failures).await?;
        for candidate in candidates
            .iter_mut()
            .filter(|candidate| candidate.is_behind(horizons, &self.compiled.plan))
        {
            candidate.failure = Some(&TOO_OLD);
        }

        let known = self.look_up(db, &candidates).await?;
        let met_receipts = !known.0.is_empty();
        let retried = candidates
            .iter()
            .filter_map(|candidate| Some(candidate.claim?.id))
            .collect();
        let queues = Queues::load(db, self.entries, retried).await?;
        let (judged, renewals) = judge_all(pipeline, candidates, known, queues, opened.batch);
        let may_be_retried =
            has_failures || judged.iter().any(|(_, verdict)| verdict.failure.is_some());
        Ok(Admitted {
            opened,
            tasks: tasks(&judged, may_be_retried),
            judged,
            renewals,
            met_receipts,
        })
    }

    pub(super) fn context<'c>(&'c self, db: Db<'c>, opened: Opened) -> Context<'c> {
        let is_retry = matches!(self.fence, Fence::Rows { claims, .. } if claims.iter().any(Claim::has_failed));
        Context {
            db,
            pipeline: &self.engine.pipeline,
            plan: &self.compiled.plan,
            now: opened.now,
            is_retry,
            is_past_first_release: self.compiled.registration.is_past_first_release,
        }
    }

    /// Everything but the commit. Also returns the events that are newly parked.
    async fn write<'c>(
        &self,
        connection: &'c mut Connection<'_>,
    ) -> Result<(Transaction<'c>, Done, Vec<Parked<'a>>), Refusal> {
        let transaction = connection.begin().await?;
        let db = transaction.db();
        let pipeline = &self.engine.pipeline;
        let Admitted {
            opened,
            judged,
            mut tasks,
            renewals,
            met_receipts,
        } = self.admit(db).await?;
        if judged.iter().any(|(candidate, verdict)| {
            verdict.failure.is_some() && candidate.entry.record.is_none()
        }) {
            return Err(Refusal::BytesDropped);
        }
        // Only a topic has no end. Other events are in the inbox already, or in a file.
        let breaker = match self.fence {
            Fence::Offsets(_) => stops::check(db, pipeline, self.breaker.cloned(), &judged).await?,
            _ => None,
        };

        let new = judged.iter().filter_map(new_receipt);
        match self
            .within(db, Planted::ReceiptApart, async |db| {
                receipts::insert(db, opened.batch, new).await
            })
            .await
        {
            Err(pause) if pause.has_code(&SqlState::UNIQUE_VIOLATION) => {
                return Err(Refusal::Known);
            }
            other => other?,
        }
        let mut done = Done {
            transaction_id: opened.transaction_id,
            tally: Tally::new(pipeline),
            met_receipts,
            breaker,
            retried: Vec::new(),
            handlers_began: Instant::now(),
        };
        let mut parked = accounting::count(self.engine, judged, &mut done);

        let context = self.context(db, opened);
        self.run_handlers(context, &mut tasks).await?;
        let details = accounting::details(self.engine, self.entries, &tasks, &mut done.tally);
        if self.fence.is_dry_run() {
            return Ok((transaction, done, parked));
        }
        details
            .insert(db, opened.batch, self.compiled.registration.layout)
            .await?;
        let mut closed: Vec<i64> = done.retried.iter().filter_map(Retried::cured).collect();
        // The first release's `audit` expects a row for each record that has failed.
        if self.compiled.registration.is_past_first_release {
            closed.extend(inbox::park_once(db, &mut parked).await?);
        } else {
            inbox::park(db, &parked).await?;
        }
        if !closed.is_empty() {
            inbox::resolve(db, closed).await?;
        }
        parked.retain(|parked| !context.is_retry || parked.retry_in.is_none());
        batches::renew(db, renewals).await?;
        Ok((transaction, done, parked))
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

    /// From here on the transaction holds locks that an application may need, so it does not linger.
    async fn run_handlers(
        &self,
        context: Context<'_>,
        tasks: &mut [Task<'_>],
    ) -> Result<(), Refusal> {
        let limit_waits =
            async { Ok(locks::give_way_after(context.db, self.how.lock_wait).await?) };
        let run = handlers::run(context, tasks, self.how.one_at_a_time);
        let work = async { tokio::try_join!(biased; limit_waits, run) };
        match self.how.deadline {
            Some(deadline) => tokio::time::timeout(deadline, work)
                .await
                .map_err(|_| Refusal::Slow)??,
            None => work.await?,
        };
        Ok(())
    }

    /// Runs `work` in this transaction, unless the fault is planted.
    async fn within<T>(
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
                arrival: 0,
                came_before: false,
                lacks_handler: None,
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
                        .left_out(candidate.entry, past.handlers)
                        .filter(|_| !claim.may_lack_handlers && !Planted::NoFileCheck.is_on());
                    Some(Candidate {
                        claim: Some(claim),
                        arrival: past.arrival,
                        lacks_handler,
                        ..candidate
                    })
                };
                Ok(Some(candidates.zip(claims).filter_map(claimed).collect()))
            }
        }
    }

    /// The first of the handlers that once `wanted` the entry which this file does not run for it.
    fn left_out(&self, entry: &Entry, wanted: Vec<String>) -> Option<String> {
        let pipeline = &self.engine.pipeline;
        let record = entry
            .record
            .as_deref()
            .filter(|_| !wanted.is_empty() && !entry.is_unwanted())?;
        let wanting = match &entry.steps {
            Ok(steps) => steps
                .iter()
                .map(|step| pipeline.handlers[step.handler].name.clone())
                .collect(),
            Err(_) => labels(pipeline, &self.engine.translators[entry.source], record).handlers,
        };
        wanted.into_iter().find(|name| !wanting.contains(name))
    }

    /// An event that may be parked writes no receipt, so the index cannot speak for it: it is always looked up.
    async fn look_up(&self, db: Db<'_>, candidates: &[Candidate<'_>]) -> Result<Known, Pause> {
        let wanted = candidates.iter().filter(|candidate| {
            !self.how.assumes_new
                || candidate.failure.is_some()
                || candidate.entry.builds_on_earlier
        });
        let keys = wanted.filter_map(|candidate| {
            Some(keys_of(
                candidate.entry.receipt?,
                candidate.conflicts(&self.engine.pipeline),
            ))
        });
        let mut all = Vec::with_capacity(if self.how.assumes_new {
            0
        } else {
            candidates.len()
        });
        all.extend(keys.flatten());
        let renamed = || {
            candidates
                .iter()
                .filter_map(|own| own.entry.receipt.zip(own.entry.former_key()))
        };
        all.extend(renamed().map(|(_, former_key)| former_key));
        let mut known = Known(receipts::find(db, all).await?);
        for (receipt, former_key) in renamed() {
            if let Some(batch) = known.0.get(&former_key).map(|found| found.batch) {
                known.add_former(receipt, batch);
            }
        }
        Ok(known)
    }
}

/// A parked event keeps its place in line, also when it comes again by a rewind or a repeat.
async fn number_arrivals(
    db: Db<'_>,
    opened: Opened,
    candidates: &mut [Candidate<'_>],
    has_failures: bool,
) -> Result<(), Pause> {
    let keys = candidates
        .iter()
        .filter_map(|candidate| Some(candidate.entry.receipt?.key));
    let parked = if has_failures {
        inbox::arrivals(db, keys.collect()).await?
    } else {
        Default::default()
    };
    for candidate in candidates {
        let first = candidate
            .entry
            .receipt
            .and_then(|receipt| parked.get(&receipt.key).copied());
        candidate.came_before = candidate.is_retry() || first.is_some();
        if !candidate.is_retry() {
            candidate.arrival = first.unwrap_or(opened.arrival(candidate.index));
        }
    }
    Ok(())
}

/// Arrivals are only noted while there is a failure that `may_be_retried`.
fn tasks<'a>(judged: &[Judged<'a>], may_be_retried: bool) -> Vec<Task<'a>> {
    let mut tasks = Vec::with_capacity(judged.len());
    for (candidate, _) in judged
        .iter()
        .filter(|(_, verdict)| verdict.outcome == Outcome::Applied)
    {
        let Candidate {
            index,
            entry,
            claim,
            ..
        } = candidate;
        let arrival = may_be_retried.then(|| Arrival {
            number: candidate.arrival,
            is_retry: candidate.came_before,
            waits_for_row: claim.is_some_and(|claim| claim.waits_for_row),
            is_forced: claim.is_some_and(|claim| claim.is_conflict),
        });
        let task = |step| {
            let mut task = Task::new(*index, step, entry.time_micros);
            task.arrived = candidate.arrival;
            task.arrival = arrival;
            task
        };
        tasks.extend(entry.steps.iter().flatten().map(task));
    }
    tasks
}

/// Meets the constraints that a commit would have.
async fn check_deferred(db: Db<'_>) -> Result<(), Refusal> {
    let checked = db
        .client
        .batch_execute("SET CONSTRAINTS ALL IMMEDIATE")
        .await;
    checked.map_err(|error| Fault::from_statement(error, &[], None, None).into())
}

async fn commit(
    transaction: Transaction<'_>,
    watchdog: Watchdog<'_>,
    done: Done,
) -> Result<Done, Refusal> {
    // A deferred constraint is checked here, so the fault can still be an event's.
    match watchdog
        .guard(async {
            transaction
                .commit()
                .await
                .map_err(|error| Fault::from_statement(error, &[], None, None))
        })
        .await
    {
        Ok(()) => Ok(done),
        Err(Fault::Pause(pause)) if pause.reason == PauseReason::DatabaseUnavailable => {
            Err(Refusal::Uncertain(pause, Box::new(done)))
        }
        Err(fault) => Err(fault.into()),
    }
}
