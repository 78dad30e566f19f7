//! One transaction: offsets, receipts, guards, handlers and inbox.

use std::time::Instant;

use tokio_postgres::error::SqlState;

use super::admit::{Known, keys_of};
use super::batch::Right;
use super::breaker::{Watched, Windows};
use super::decode::labels;
use super::handlers::{self, Arrival, Context, Fault, Task};
use super::queues::Queues;
use super::recovery::Try;
use super::results::{Done, Refusal, Retried};
use super::verdicts::{Candidate, Judged, TOO_OLD, Verdict, judge_all, new_receipt};
use super::{Engine, Entry, Fitted};
use crate::ledger::batches::{self, Details};
use crate::ledger::inbox::{self, Claim, Parked};
use crate::ledger::locks::{self, Mode};
use crate::ledger::receipts::{self, Opened};
use crate::ledger::{migrate, outbox, pipelines, pruning, streams};
use crate::model::outcome::{Effect, Failure, Outcome};
use crate::model::pause::{Pause, PauseReason};
use crate::model::planted::Planted;
use crate::pg::{Connection, Db, Transaction, Watchdog};
use crate::telemetry::Tally;

/// What to do in a transaction, and how.
pub struct Attempt<'a> {
    pub engine: &'a Engine,
    pub fitted: &'a Fitted,
    pub entries: &'a [Entry],
    pub right: &'a Right,
    pub breaker: Option<&'a Windows>,
    pub how: Try<'a>,
}

impl<'a> Attempt<'a> {
    pub async fn run(&self) -> Result<Done, Refusal> {
        let mut connection = self.engine.store.connect().await?;
        let watchdog = connection.watchdog;
        let result = match watchdog.guard(self.write(&mut connection)).await {
            Ok((transaction, done, _)) if self.right.is_dry_run() => watchdog
                .guard(check_deferred(transaction.db()))
                .await
                .map(|()| done),
            Ok((transaction, done, parked)) => commit(transaction, watchdog, done)
                .await
                .inspect(|_| log_parked(&parked)),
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

    /// Everything but the commit. Also returns the events that are newly parked.
    async fn write<'c>(
        &self,
        connection: &'c mut Connection<'_>,
    ) -> Result<(Transaction<'c>, Done, Vec<Parked<'a>>), Refusal> {
        let transaction = connection.begin().await?;
        let db = transaction.db();
        let pipeline = &self.engine.pipeline;
        if self.right.is_dry_run() {
            // An observer has not done this for good.
            migrate::upgrade_if_behind(db).await?;
            outbox::register(db, pipeline, false).await?;
        }
        // The right comes before any work, so that a stale owner does none. Each of these sends its
        // statement at once, so they are one round trip, and the later ones see past the locks.
        let ((), opened, is_unchanged, horizons, has_failures, candidates) = tokio::try_join!(
            biased;
            self.lock_markers(db),
            self.open(db),
            self.is_unchanged(db),
            pruning::horizons(db),
            self.has_failures(db),
            self.take_right(db),
        )?;
        if !is_unchanged {
            return Err(Refusal::Outdated);
        }
        let mut candidates = candidates.ok_or(Refusal::Moved)?;
        number_arrivals(db, opened, &mut candidates, has_failures).await?;
        for candidate in candidates
            .iter_mut()
            .filter(|candidate| candidate.is_behind(horizons, &self.fitted.plan))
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
        if judged.iter().any(|(candidate, verdict)| {
            verdict.failure.is_some() && candidate.entry.record.is_none()
        }) {
            return Err(Refusal::Shed);
        }
        let breaker = self.look_for_a_stop(db, &judged).await?;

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
        let may_be_retried =
            has_failures || judged.iter().any(|(_, verdict)| verdict.failure.is_some());
        let mut tasks = tasks(&judged, may_be_retried);
        let mut parked = self.account(judged, &mut done);

        let is_retry = matches!(self.right, Right::Rows { claims, .. } if claims.iter().any(Claim::has_failed));
        let context = Context {
            db,
            pipeline,
            plan: &self.fitted.plan,
            now: opened.now,
            is_retry,
        };
        self.run_handlers(context, &mut tasks).await?;
        let details = self.details(&tasks, &mut done.tally);
        if self.right.is_dry_run() {
            return Ok((transaction, done, parked));
        }
        details
            .insert(db, opened.batch, self.fitted.registration.layout)
            .await?;
        inbox::park(db, &parked).await?;
        if matches!(self.right, Right::Rows { .. }) {
            inbox::resolve(
                db,
                done.retried
                    .iter()
                    .filter(|retried| retried.failure.is_none())
                    .map(|retried| retried.id)
                    .collect(),
            )
            .await?;
            parked.retain(|parked| !is_retry || parked.retry_in.is_none());
        }
        batches::renew(db, renewals).await?;
        Ok((transaction, done, parked))
    }

    /// Keeps another pipeline from announcing markers that this transaction would not heed.
    async fn lock_markers(&self, db: Db<'_>) -> Result<(), Pause> {
        if self.fitted.plan.unmarked().is_empty() {
            Ok(())
        } else {
            locks::markers(db, Mode::Shared).await
        }
    }

    async fn open(&self, db: Db<'_>) -> Result<Opened, Pause> {
        match self.right.is_dry_run() {
            true => receipts::open_dry_run(db).await,
            false => receipts::open(db, self.how.runs_alone).await,
        }
    }

    async fn is_unchanged(&self, db: Db<'_>) -> Result<bool, Pause> {
        if self.right.is_dry_run() || Planted::NoFileCheck.is_on() {
            return Ok(true);
        }
        pipelines::is_unchanged(
            db,
            self.fitted.registration.revision,
            self.fitted.plan.unmarked(),
        )
        .await
    }

    /// Only handlers that write without a rank need to know.
    async fn has_failures(&self, db: Db<'_>) -> Result<bool, Pause> {
        Ok(self.fitted.plan.has_unranked_writes() && inbox::has_failures(db).await?)
    }

    /// From here on the transaction holds locks that an application may need, so it does not linger.
    async fn run_handlers(
        &self,
        context: Context<'_>,
        tasks: &mut [Task<'_>],
    ) -> Result<(), Refusal> {
        let limit_waits =
            async { Ok(locks::give_way_after(context.db, self.how.lock_wait).await?) };
        let run = handlers::run(context, tasks, self.how.one_at_a_time || context.is_retry);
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
    async fn take_right(&self, db: Db<'_>) -> Result<Option<Vec<Candidate<'a>>>, Pause> {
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
        match self.right {
            Right::Offsets(advances) => {
                let advance =
                    async |db: Db<'_>| streams::advance(db, advances, self.fitted.filters).await;
                Ok(self
                    .within(db, Planted::OffsetFirst, advance)
                    .await?
                    .then(|| candidates.collect()))
            }
            Right::Unfenced { .. } => Ok(Some(candidates.collect())),
            Right::Rows { claims, .. } => {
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

    /// Stops before a failure that holds its topic, or trips the breaker, unless a person has accepted it.
    async fn look_for_a_stop(
        &self,
        db: Db<'_>,
        judged: &[Judged<'_>],
    ) -> Result<Option<Windows>, Refusal> {
        // Only a topic has no end. Other events are in the inbox already, or in a file.
        let (Right::Offsets(_), mut windows) = (self.right, self.breaker.cloned()) else {
            return Ok(None);
        };
        let has_failures = judged.iter().any(|(_, verdict)| verdict.failure.is_some());
        let streams = if has_failures {
            streams::all(db).await?
        } else {
            Vec::new()
        };
        for (candidate, verdict) in judged {
            let origin = &candidate.entry.origin;
            let is_accepted = || {
                streams.iter().any(|stream| {
                    stream.id == origin.stream.id && origin.offset < stream.failures_accepted_before
                })
            };
            if verdict.failure.is_some() && is_accepted() {
                continue;
            }
            if let Some(Failure {
                hold: Some(hold),
                message,
                ..
            }) = verdict.failure.as_deref()
            {
                return Err(Refusal::Tripped {
                    good: candidate.index,
                    pause: Pause::new((*hold).into(), format!("at {origin}, {message}")),
                });
            }
            if let Some((watched, failure)) = windows
                .as_mut()
                .and_then(|windows| candidate.show(verdict, windows))
                .zip(verdict.failure.as_deref())
            {
                let pipeline = &self.engine.pipeline;
                let whose = match watched {
                    Watched::Source(source) => {
                        format!("the source {}", pipeline.sources[source].name)
                    }
                    Watched::Handler(handler) => {
                        format!("the handler {}", pipeline.handlers[handler].name)
                    }
                };
                let subject = failure
                    .subject
                    .as_ref()
                    .map(|subject| format!(" ({subject})"))
                    .unwrap_or_default();
                let cause = format!(
                    "nearly all recent events of {whose} fail, such as {origin} with {}{subject}",
                    failure.reason.name()
                );
                let good = (candidate.index + 1)
                    .saturating_sub(pipeline.breaker.map_or(0, |breaker| breaker.of_last));
                return Err(Refusal::Tripped {
                    good,
                    pause: Pause::new(PauseReason::Breaker, cause),
                });
            }
        }
        Ok(windows)
    }

    /// Counts the events, and returns those for the inbox.
    fn account(&self, judged: Vec<Judged<'a>>, done: &mut Done) -> Vec<Parked<'a>> {
        let pipeline = &self.engine.pipeline;
        let mut parked = Vec::new();
        for (
            Candidate {
                entry,
                claim,
                arrival,
                ..
            },
            Verdict {
                outcome,
                failure,
                retry_in,
                ..
            },
        ) in judged
        {
            // An event that fails again has been counted as failed.
            if !claim.is_some_and(Claim::has_failed) || failure.is_none() {
                done.tally.count_event(entry.source, outcome);
            }
            failure.iter().for_each(|failure| {
                done.tally
                    .note_failure(entry.origin.offset, &failure.message)
            });
            done.retried.extend(claim.map(|claim| Retried {
                id: claim.id,
                outcome,
                failure: failure.clone(),
            }));
            let Some(failure) = failure.filter(|_| !claim.is_some_and(|claim| claim.is_extra))
            else {
                continue;
            };
            parked.extend(entry.record.as_deref().map(|record| {
                Parked {
                    record,
                    source: &pipeline.sources[entry.source].name,
                    handler: failure
                        .handler
                        .map(|handler| pipeline.handlers[handler].name.as_str()),
                    receipt_key: entry.receipt.map(|receipt| receipt.key),
                    labels: labels(pipeline, &self.engine.translators[entry.source], record),
                    failure: *failure,
                    retry_in,
                    claim: claim.copied(),
                    arrival,
                }
            }));
        }
        parked
    }

    fn details(&self, tasks: &[Task], tally: &mut Tally) -> Details {
        let mut details = Details::default();
        let mut effects = vec![Effect::Unmatched; self.engine.pipeline.handlers.len()];
        for of_event in tasks.chunk_by(|a, b| a.event == b.event) {
            effects.fill(Effect::Unmatched);
            for task in of_event {
                effects[task.step.handler] = task.effect;
                tally.count_effect(task.step.handler, task.effect, task.tied);
                if let Some(rank) = &task.beaten_by {
                    details.note_winner(task.step.handler, rank);
                }
            }
            let entry = &self.entries[of_event[0].event];
            details.push(&entry.origin, entry.time_micros, &effects);
        }
        details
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
        let task = |step| Task {
            arrival,
            ..Task::new(*index, step, entry.time_micros)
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

/// Names no value: the failure's message may quote the payload.
fn log_parked(parked: &[Parked]) {
    if let Some(Parked {
        record,
        handler,
        failure,
        ..
    }) = parked.first()
    {
        let first = &record.origin;
        let reason = failure.reason.name();
        let sqlstate = failure.sqlstate.as_deref();
        tracing::warn!(events = parked.len(), %first, reason, handler, sqlstate, "parked; see `counterfoil failures list`");
    }
}
