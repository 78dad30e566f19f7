//! Takes a batch through its transactions, by doing what `recovery` says.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::admission::Attempt;
use super::batch::{Batch, Fence};
use super::breaker::Windows;
use super::handlers::Fault;
use super::handlers::sift::Sieve;
use super::records::Records;
use super::recovery::{Next, Recovery, Shape, is_deadlock};
use super::results::{Done, Refusal, Retried, Stop};
use super::{Decoder, Engine, Entry, tables};
use crate::ledger::{receipts, throttle};
use crate::model::key::Key;
use crate::model::pause::{Pause, PauseReason};
use crate::pg::Db;
use crate::telemetry::{Tally, traces};

pub struct Driver {
    engine: Arc<Engine>,
    recovery: Recovery,
    /// The id and the counts of a commit whose answer was lost. They are added once Postgres says
    /// that it happened.
    uncertain: Option<(i64, Tally)>,
    breaker: Option<Windows>,
    retried: Vec<Retried>,
    released: Vec<Key>,
    tally: Tally,
    /// How many of the batch's entries have had their share of `limits.events_per_second`.
    allowed: usize,
    records: Records,
    /// The entry that the last refusal has named.
    culprit: Option<usize>,
}

impl Driver {
    pub fn new(engine: &Arc<Engine>) -> Self {
        Self {
            engine: engine.clone(),
            recovery: Recovery::new(engine.pipeline.batch, engine.folds()),
            uncertain: None,
            breaker: Windows::new(&engine.pipeline),
            retried: Vec::new(),
            released: Vec::new(),
            tally: Tally::new(&engine.pipeline),
            allowed: 0,
            records: Records::default(),
            culprit: None,
        }
    }

    pub fn be_patient(&mut self) {
        self.recovery.be_patient();
    }

    pub fn expect_outsider(&mut self) {
        self.recovery.expect_outsider(Instant::now());
    }

    pub async fn begin(&mut self, batch: &mut Batch) -> Result<Next, Stop> {
        self.prepare(batch).await?;
        self.allowed = 0;
        self.records = Records::of(batch);
        Ok(self.recovery.begin(Shape {
            events: self.records.holding(batch.entries.len()),
            is_dry_run: batch.fence.is_dry_run(),
            comes_back: matches!(batch.fence, Fence::Offsets(_)),
        }))
    }

    /// Does `next`, and returns what follows; `None` once the batch is finished.
    pub async fn step(&mut self, batch: &mut Batch, next: Next) -> Result<Option<Next>, Stop> {
        Ok(Some(match next {
            Next::Try => {
                self.keep_to_rate(batch).await?;
                self.try_once(batch).await
            }
            Next::Wait(time) => {
                tokio::time::sleep(time).await;
                Next::Try
            }
            Next::RecheckCatalog => {
                self.recheck_catalog(batch).await?;
                self.recovery.catalog_fits()
            }
            Next::Sift(sieve) => self.sift(batch, sieve).await,
            Next::CatchUp => return Err(self.catch_up(batch).await),
            Next::Stop(stop) => return Err(stop),
            Next::Finished => return Ok(None),
        }))
    }

    /// The entities whose held events were released since the last call.
    pub fn take_released(&mut self) -> Vec<Key> {
        std::mem::take(&mut self.released)
    }

    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    /// What became of the inbox rows that were applied since the last call.
    pub fn take_retried(&mut self) -> Vec<Retried> {
        std::mem::take(&mut self.retried)
    }

    /// Counts a commit whose answer was lost, if it happened.
    pub async fn settle(&mut self) -> Result<(), Pause> {
        let Some((id, _)) = self.uncertain else {
            return Ok(());
        };
        let committed = self
            .engine
            .store
            .transact(async |db| receipts::has_committed(db, id).await)
            .await?;
        if let Some((_, tally)) = self
            .uncertain
            .take_if(|_| committed.is_some())
            .filter(|_| committed == Some(true))
        {
            self.engine.metrics.add(&tally);
        }
        Ok(())
    }

    async fn prepare(&mut self, batch: &mut Batch) -> Result<(), Stop> {
        self.settle().await?;
        if batch.entries.iter().any(Entry::lacks_schema) {
            let mut decoder = Decoder::new(&self.engine);
            decoder.complete(&mut batch.entries).await?;
        }
        // Only a failure within a handler depends on the tables.
        let fails_in_handler = |entry: &Entry| {
            let failure = entry.steps.as_ref().err();
            failure.is_some_and(|failure| failure.handler.is_some())
        };
        self.require_current(batch)?;
        if !batch.entries.iter().any(fails_in_handler) {
            return Ok(());
        }
        self.recheck_catalog(batch).await?;
        let is_for_good = !batch.fence.is_dry_run() && !self.engine.store.is_sandbox();
        if is_for_good && tables::provide(&self.engine, &mut batch.entries).await? {
            self.recheck_catalog(batch).await?;
        }
        Ok(())
    }

    /// Waits, with no transaction open, until the next one's entries are within the pipeline's rate.
    async fn keep_to_rate(&mut self, batch: &Batch) -> Result<(), Pause> {
        let Some(rate) = self.engine.pipeline.limits.events_per_second else {
            return Ok(());
        };
        let entries = self.records.entries(&(0..self.recovery.next_end()));
        let events = entries.end.saturating_sub(self.allowed);
        if events == 0 || batch.fence.is_dry_run() {
            return Ok(());
        }
        let reserve = async |db: Db<'_>| throttle::reserve(db, events, rate).await;
        tokio::time::sleep(self.engine.store.transact(reserve).await?).await;
        self.allowed += events;
        Ok(())
    }

    /// Runs one transaction, and tells `recovery` what came of it.
    async fn try_once(&mut self, batch: &mut Batch) -> Next {
        let started = Instant::now();
        if self.records.are_split() {
            self.fail_culprit(batch, started);
        }
        let how = self.recovery.next_try(started);
        let records = how.range.clone();
        let range = self.records.entries(&records);
        let fence = batch.fence_for(&range);
        let entries = &batch.entries[range];
        let attempt = Attempt {
            engine: &self.engine,
            compiled: &batch.compiled,
            entries,
            fence: &fence,
            breaker: self.breaker.as_ref(),
            how,
        };
        match attempt.run().await {
            Ok(done) => {
                let next = self.committed(done, entries, started);
                batch.note_committed(&fence);
                next
            }
            Err(refusal) => {
                let refusal = self.by_record(refusal, &records);
                self.refused(refusal, entries)
            }
        }
    }

    /// If the next transaction's last record is known to fail, fails the event that was named, or
    /// else all of them. Its other events are then tried with it.
    fn fail_culprit(&mut self, batch: &mut Batch, now: Instant) {
        let how = self.recovery.next_try(now);
        let Some(failure) = how.culprit else {
            return;
        };
        let last = self.records.entries(&(how.range.end - 1..how.range.end));
        let failing = match self.culprit.filter(|entry| last.contains(entry)) {
            Some(entry) => entry..entry + 1,
            None => last,
        };
        for entry in &mut batch.entries[failing] {
            if !entry.steps().is_empty() {
                entry.steps = Err(Box::new(failure.clone()));
            }
        }
        self.recovery.culprit_has_failed();
    }

    /// A refusal counts entries, and `recovery` counts records.
    fn by_record(&mut self, mut refusal: Refusal, records: &Range<usize>) -> Refusal {
        let holding = |entry| self.records.holding_within(records, entry);
        match &mut refusal {
            Refusal::Fault(Fault::Event { culprit, .. }) => {
                self.culprit = culprit.map(|entry| self.records.entries(records).start + entry);
                *culprit = culprit.map(holding);
            }
            Refusal::Tripped { good, .. } => *good = holding(*good),
            _ => {}
        }
        refusal
    }

    fn committed(&mut self, done: Done, entries: &[Entry], started: Instant) -> Next {
        let Engine {
            pipeline, metrics, ..
        } = &*self.engine;
        let took = started.elapsed();
        let records = entries.iter().map(|entry| entry.record.as_deref());
        traces::committed(&pipeline.name, records, &done.tally, took);
        metrics.add(&done.tally);
        metrics.observe_transaction(entries.len(), took);
        self.tally.add(&done.tally);
        self.retried.extend(done.retried);
        self.released.extend(done.released);
        self.breaker = done.breaker.or(self.breaker.take());

        let held_locks = done.handlers_began.elapsed();
        let (next, has_ended_deadlock) = self.recovery.committed(done.met_receipts, held_locks);
        if has_ended_deadlock {
            metrics.count_deadlock();
        }
        next
    }

    fn refused(&mut self, refusal: Refusal, entries: &[Entry]) -> Next {
        let lacks_bytes = || entries.iter().any(|entry| entry.record.is_none());
        let refusal = match refusal {
            Refusal::Fault(Fault::Event { .. }) if lacks_bytes() => Refusal::BytesDropped,
            Refusal::Uncertain(_, ref done) => {
                self.uncertain = Some((done.transaction_id, done.tally.clone()));
                refusal
            }
            Refusal::Fault(Fault::Pause(pause)) if is_deadlock(&pause) => {
                tracing::info!(
                    "deadlock; trying again, and taking turns with the pipeline's other writers for a minute"
                );
                self.engine.metrics.count_deadlock();
                pause.into()
            }
            other => other,
        };
        self.recovery.refused(refusal, Instant::now())
    }

    /// Fails those of the next transaction's entries that Postgres would refuse.
    async fn sift(&mut self, batch: &mut Batch, sieve: Sieve) -> Next {
        let how = self.recovery.next_sift(Instant::now());
        let records = how.range.clone();
        let range = self.records.entries(&records);
        let attempt = Attempt {
            engine: &self.engine,
            compiled: &batch.compiled,
            entries: &batch.entries[range.clone()],
            fence: &batch.fence_for(&range),
            breaker: None,
            how,
        };
        let sifted = attempt.sift(sieve).await;
        let has_found = !sifted.refused.is_empty();
        for (event, failure) in sifted.refused {
            batch.entries[range.start + event].steps = Err(Box::new(failure));
        }
        let holding = |entry| self.records.holding_within(&records, entry);
        self.recovery
            .sifted(sieve, has_found, sifted.stopped_at.map(holding))
    }

    /// After a transaction has found that the ledger has moved on from what the batch was decoded for.
    async fn catch_up(&self, batch: &Batch) -> Stop {
        match self.engine.recompile().await {
            Err(pause) => pause.into(),
            Ok(()) if Arc::ptr_eq(&batch.compiled, &self.engine.compiled()) => Pause::new(
                PauseReason::DatabaseBusy,
                "a table has got delete markers, and one is locked",
            )
            .into(),
            Ok(()) => Stop::Recompiled,
        }
    }

    /// A table that no longer fits must pause the pipeline, not park its events.
    async fn recheck_catalog(&self, batch: &Batch) -> Result<(), Stop> {
        self.engine.recompile().await?;
        self.require_current(batch)
    }

    fn require_current(&self, batch: &Batch) -> Result<(), Stop> {
        if let Some(pause) = self.engine.outdated() {
            return Err(pause.into());
        }
        if batch.entries.is_empty() || Arc::ptr_eq(&batch.compiled, &self.engine.compiled()) {
            Ok(())
        } else {
            Err(Stop::Recompiled)
        }
    }
}
