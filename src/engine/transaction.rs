//! One transaction: once its events are admitted, their receipts, handlers and inbox rows.

use std::time::Instant;

use tokio_postgres::error::SqlState;

use super::admission::{Admitted, Attempt};
use super::batch::Fence;
use super::candidate::Judged;
use super::handlers::{self, Context, Fault, Task};
use super::results::{Done, Refusal, Retried};
use super::{accounting, ordering, stops};
use crate::ledger::entities::Locked;
use crate::ledger::inbox::{self, Parked};
use crate::ledger::receipts::{self, Opened};
use crate::ledger::{batches, erasure, locks, outbox};
use crate::model::outcome::InboxState;
use crate::model::pause::PauseReason;
use crate::model::planted::Planted;
use crate::pg::{Connection, Db, Transaction, Watchdog};
use crate::telemetry::Tally;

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
            entities,
            fullness,
        } = self.admit(db).await?;
        if judged
            .iter()
            .any(|(candidate, verdict)| verdict.is_for_inbox() && candidate.entry.record.is_none())
        {
            return Err(Refusal::BytesDropped);
        }
        ordering::heed_limit(db, pipeline, self.fence, fullness, &judged).await?;
        stops::keep_replay_in_order(db, pipeline, &judged).await?;
        // Only a topic has no end. Other events are in the inbox already, or in a file.
        let breaker = match self.fence {
            Fence::Offsets(_) => stops::check(db, pipeline, self.breaker.cloned(), &judged).await?,
            _ => None,
        };

        self.write_receipts(db, opened, &judged).await?;
        let mut done = Done {
            transaction_id: opened.transaction_id,
            tally: Tally::new(pipeline),
            met_receipts,
            breaker,
            retried: Vec::new(),
            released: Vec::new(),
            handlers_began: Instant::now(),
        };
        let (receipted, mut parked) = accounting::count(self.engine, judged, opened, &mut done);
        let context = self.context(db, opened);
        self.run_handlers(context, &mut tasks)
            .await
            .map_err(|refusal| receipted.in_range(refusal))?;
        let (details, timeline) = receipted.details(self.compiled, &tasks, &mut done.tally);
        drop(tasks);
        if self.fence.is_dry_run() {
            return Ok((transaction, done, parked));
        }
        let layout = self.compiled.registration.layout;
        tokio::try_join!(
            biased;
            details.insert(db, opened.batch, layout, context.is_retry),
            timeline.insert(db, opened.batch),
            batches::renew(db, renewals),
        )?;
        self.write_inbox(db, opened, entities, &mut parked, &mut done)
            .await?;
        let is_retry = self.fence.claims().iter().any(|claim| claim.has_failed());
        parked.retain(|parked| !parked.is_held() && (!is_retry || parked.retry_in.is_none()));
        Ok((transaction, done, parked))
    }

    async fn write_receipts(
        &self,
        db: Db<'_>,
        opened: Opened,
        judged: &[Judged<'_>],
    ) -> Result<(), Refusal> {
        let new = judged.iter().filter_map(|(_, verdict)| verdict.receipt);
        let insert = async |db: Db<'_>| receipts::insert(db, opened.batch, new).await;
        match self.within(db, Planted::ReceiptApart, insert).await {
            Err(pause) if pause.has_code(&SqlState::UNIQUE_VIOLATION) => Err(Refusal::Known),
            other => Ok(other?),
        }
    }

    /// Parks, holds and closes rows, and then stores where that leaves their entities.
    async fn write_inbox(
        &self,
        db: Db<'_>,
        opened: Opened,
        mut entities: Locked,
        parked: &mut Vec<Parked<'a>>,
        done: &mut Done,
    ) -> Result<(), Refusal> {
        let mut closed: Vec<i64> = done.retried.iter().filter_map(Retried::cured).collect();
        if self.engine.pipeline.has_entities() {
            erasure::strip_repeats(db, parked).await?;
        }
        // The first release's `audit` expects a row for each record that has failed.
        if self.compiled.registration.is_past_first_release {
            let stored = inbox::park_once(db, parked).await?;
            closed.extend(stored.needless);
            for source in stored.repeats_of_held {
                done.tally.recount_as_duplicate(source);
            }
            for entity in stored.held {
                entities.line(entity).held += 1;
            }
        } else {
            inbox::park(db, parked).await?;
        }
        if let Some(destination) = &self.engine.pipeline.dead_letters {
            let dead = parked
                .iter()
                .filter(|event| event.state() == InboxState::Dead);
            let origins: Vec<_> = dead.map(|event| &event.record.origin).collect();
            if !origins.is_empty() {
                outbox::add_dead_letters(db, destination, &origins).await?;
            }
        }
        if !closed.is_empty() {
            inbox::resolve(db, closed).await?;
        }
        done.released = entities.store(db, opened.now).await?;
        Ok(())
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
