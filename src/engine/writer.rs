//! Applies one batch after another, each in as few transactions as its bad events allow.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_postgres::error::SqlState;

use super::batch::{Batch, Right};
use super::breaker::Windows;
use super::handlers::{Fault, screen};
use super::pace::Pace;
use super::search::Search;
use super::transaction::{Attempt, Done, Refusal, Retried};
use super::{Decoder, Engine, Entry};
use crate::ledger::{receipts, streams};
use crate::model::outcome::Failure;
use crate::model::pause::{Pause, PauseReason};
use crate::pg::Db;
use crate::telemetry::{Tally, traces};

/// How long a writer keeps to itself after a deadlock.
const ALONE_FOR: Duration = Duration::from_secs(60);
/// The same, after it has given way on a lock that another of the pipeline's writers may have held.
const ALONE_AFTER_LOCK: Duration = Duration::from_secs(10);
/// A turn holds up every writer of the pipeline, so while one lock lasts they are this far apart.
const TURNS_APART: Duration = Duration::from_secs(300);
/// How long a patient writer keeps coming back to a lock.
const PATIENCE: Duration = Duration::from_secs(10);
/// Transactions that look for their receipts after one has met a known event. A lost bet costs a
/// transaction, and duplicates come in runs.
const LOOKUPS_AFTER_DUPLICATE: u32 = 8;
const SCREENINGS_AFTER_REFUSAL: u32 = 8;
/// A shorter batch finds its bad events quickly enough by being tried.
const SCREEN_FROM: usize = 64;
/// Deadlocks and races for receipts are tried again at once, this many times in a row.
const MAX_CLASHES: u32 = 8;

/// Why a batch was not finished. Its front may have committed, so the source reads the stored
/// offsets again and goes on from there.
#[derive(Debug)]
pub enum Stop {
    Paused(Pause),
    /// Another owner has moved an offset, or the database has gone back in time.
    Moved,
    /// The tables have changed since the entries were decoded.
    Refitted,
    /// An event fails, and the batch lacks the bytes to park it with. See [`Decoder::decode_and_shed`].
    Shed,
}

pub struct Writer {
    engine: Arc<Engine>,
    /// How many more transactions look for receipts before one bets that there are none.
    lookups_left: u32,
    /// How many more batches are screened before they are tried.
    screenings_left: u32,
    alone_until: Option<Instant>,
    pace: Pace,
    /// Since when every transaction has met a lock.
    blocked_since: Option<Instant>,
    /// When it last found that a lock was not one of the pipeline's own.
    outsider_seen_at: Option<Instant>,
    is_patient: bool,
    /// A commit whose answer was lost. It is counted once Postgres says that it happened.
    uncertain: Option<Box<Done>>,
    breaker: Option<Windows>,
    retried: Vec<Retried>,
    tally: Tally,
}

impl Writer {
    pub fn new(engine: &Arc<Engine>) -> Self {
        // A consumer that has just started is the likeliest to meet events again.
        Self {
            engine: engine.clone(),
            lookups_left: 1,
            screenings_left: 0,
            alone_until: None,
            pace: Pace::new(engine.pipeline.batch, engine.folds()),
            blocked_since: None,
            outsider_seen_at: None,
            is_patient: false,
            uncertain: None,
            breaker: Windows::new(&engine.pipeline),
            retried: Vec::new(),
            tally: Tally::new(&engine.pipeline),
        }
    }

    /// For a caller that has nothing else to do, and would not try again. It still lets go of its
    /// locks between tries.
    pub fn patient(engine: &Arc<Engine>) -> Self {
        Self {
            is_patient: true,
            ..Self::new(engine)
        }
    }

    /// For a writer that takes over a batch on which another has given way, and so has had its turn.
    pub fn expect_outsider(&mut self) {
        let now = Instant::now();
        self.blocked_since = Some(now);
        self.outsider_seen_at = Some(now);
    }

    pub async fn apply(&mut self, batch: &mut Batch) -> Result<(), Stop> {
        self.settle().await?;
        if batch.entries.iter().any(Entry::lacks_schema) {
            Decoder::new(&self.engine)
                .complete(&mut batch.entries)
                .await?;
        }
        self.require_current(batch)?;
        let mut is_screened = self.screenings_left > 0;
        if is_screened {
            self.screen(batch, 0).await;
        }
        // Only a failure within a handler depends on the tables.
        if batch.entries.iter().any(|entry| {
            entry
                .steps
                .as_ref()
                .is_err_and(|failure| failure.handler.is_some())
        }) {
            self.recheck_catalog(batch).await?;
        }
        let mut search = Search::new(batch.entries.len());
        let mut last_failure = None;
        let mut rechecked = Vec::new();
        let mut clashes = 0;
        let mut has_retried = false;
        let mut has_timed_out = false;
        loop {
            // A dry run's transactions do not see each other, so cutting it would change its report.
            let is_paced = !batch.right.is_dry_run() || has_timed_out;
            if is_paced {
                search.limit(self.pace.events());
            }
            let range = search.range();
            let started = Instant::now();
            let right = batch.right_to(&range);
            let attempt = Attempt {
                engine: &self.engine,
                fitted: &batch.fitted,
                entries: &batch.entries[range.clone()],
                right: &right,
                breaker: self.breaker.as_ref(),
                culprit: last_failure.as_ref().filter(|_| search.last_is_culprit()),
                bets_on_new: self.lookups_left == 0,
                runs_alone: self.alone_until.is_some_and(|until| started < until),
                one_at_a_time: search.runs_one_at_a_time(),
                lock_wait: self.pace.lock_wait(),
                deadline: (is_paced && range.len() > 1).then(|| self.pace.deadline()),
            };
            let ran_alone = attempt.runs_alone;
            match attempt.run().await {
                Ok(done) => {
                    let records = batch.entries[range.clone()]
                        .iter()
                        .map(|entry| entry.record.as_deref());
                    traces::committed(
                        &self.engine.pipeline.name,
                        records,
                        &done.tally,
                        started.elapsed(),
                    );
                    self.learn_from(done, range.len(), started.elapsed());
                    batch.note_committed(&right);
                    (clashes, has_retried) = (0, false);
                    if !search.committed() {
                        return Ok(());
                    }
                }
                Err(Refusal::Fault(Fault::Event { culprit, failure }))
                    if range.len() > usize::from(search.last_is_culprit()) =>
                {
                    let cause = (
                        failure.handler,
                        failure.sqlstate.clone(),
                        failure.subject.clone(),
                    );
                    if !rechecked.contains(&cause) {
                        self.recheck_catalog(batch).await?;
                        rechecked.push(cause);
                    }
                    if batch.entries[range.clone()]
                        .iter()
                        .any(|entry| entry.record.is_none())
                    {
                        return Err(Stop::Shed);
                    }
                    if screen::could_find(&failure)
                        && !std::mem::replace(&mut is_screened, true)
                        && self.screen(batch, range.start).await
                    {
                        continue;
                    }
                    // Two transactions can race for a unique index, so such a fault must repeat.
                    if !is_unique_violation(&failure) || std::mem::replace(&mut has_retried, true) {
                        search.failed(culprit);
                        last_failure = Some(*failure);
                    }
                }
                Err(Refusal::Tripped { good, .. }) if good > 0 && good < range.len() => {
                    search.limit(good)
                }
                Err(Refusal::Outdated) => return Err(self.catch_up(batch).await),
                Err(Refusal::Slow) => self.pace.ran_out_of_time(range.len()),
                Err(Refusal::Fault(Fault::Pause(pause)))
                    if pause.has_code(&SqlState::QUERY_CANCELED) =>
                {
                    self.pace.ran_out_of_time(range.len());
                    has_timed_out = true;
                    // Only a lane is sure to come back with this writer, and so with the smaller limit.
                    if range.len() <= 1 || matches!(right, Right::Offsets(_)) {
                        return Err(pause.into());
                    }
                }
                Err(Refusal::Fault(Fault::Pause(pause)))
                    if pause.has_code(&SqlState::LOCK_NOT_AVAILABLE) =>
                {
                    self.give_way(pause, range.len(), ran_alone).await?;
                }
                Err(refusal) => {
                    clashes += 1;
                    self.recover(refusal, clashes)?;
                }
            }
        }
    }

    /// What this writer has applied.
    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    /// What became of the inbox rows that were applied since the last call.
    pub fn take_retried(&mut self) -> Vec<Retried> {
        std::mem::take(&mut self.retried)
    }

    /// Checks that streams which are not moving are still where this process left them.
    pub async fn verify(&mut self, offsets: &[(i64, i64)]) -> Result<(), Stop> {
        self.settle().await?;
        let stored = self
            .engine
            .store
            .transact(async |db| streams::all(db).await)
            .await?;
        let is_stored = |&(id, offset): &(i64, i64)| {
            stored
                .iter()
                .any(|stream| stream.id == id && stream.next_offset == offset)
        };
        if offsets.iter().all(is_stored) {
            Ok(())
        } else {
            Err(Stop::Moved)
        }
    }

    /// Counts a commit whose answer was lost, if it happened.
    pub async fn settle(&mut self) -> Result<(), Pause> {
        let Some(id) = self.uncertain.as_ref().map(|done| done.transaction_id) else {
            return Ok(());
        };
        let committed = self
            .engine
            .store
            .transact(async |db| receipts::has_committed(db, id).await)
            .await?;
        if let Some(done) = self
            .uncertain
            .take_if(|_| committed.is_some())
            .filter(|_| committed == Some(true))
        {
            self.engine.metrics.add(&done.tally);
        }
        Ok(())
    }

    /// Fails the entries, from `first` on, that a constraint would refuse. Returns whether there are any.
    async fn screen(&mut self, batch: &mut Batch, first: usize) -> bool {
        self.screenings_left = self.screenings_left.saturating_sub(1);
        if batch.entries.len() - first < SCREEN_FROM {
            return false;
        }
        let entries = batch.entries.iter().enumerate().skip(first);
        let steps: Vec<_> = entries
            .flat_map(|(index, entry)| entry.steps.iter().flatten().map(move |step| (index, step)))
            .collect();
        let ask = async |db: Db<'_>| {
            Ok(screen::refused(db, &self.engine.pipeline, &batch.fitted.plan, &steps).await?)
        };
        // Whatever upsets the query will show when the batch is written.
        let refused = self.engine.store.transact(ask).await.unwrap_or_default();
        let has_found = !refused.is_empty();
        // The last to be set is that of the event's first handler.
        for (index, failure) in refused.into_iter().rev() {
            batch.entries[index].steps = Err(Box::new(failure));
            self.screenings_left = SCREENINGS_AFTER_REFUSAL;
        }
        has_found
    }

    /// After a transaction has met a lock. `Ok` if another is worth trying.
    async fn give_way(
        &mut self,
        pause: Pause,
        events: usize,
        ran_alone: bool,
    ) -> Result<(), Pause> {
        let now = Instant::now();
        let blocked_since = *self.blocked_since.get_or_insert(now);
        // Taking turns ends a clash with the pipeline's own writers, and the wait for a turn is long
        // enough for the watchdog to end one that is frozen.
        let is_stale = |seen_at| {
            now - seen_at
                > if seen_at >= blocked_since {
                    TURNS_APART
                } else {
                    ALONE_AFTER_LOCK
                }
        };
        if !ran_alone && self.outsider_seen_at.is_none_or(is_stale) {
            self.alone_until = Some(now + ALONE_AFTER_LOCK);
            return Ok(());
        }
        // The lock is an outsider's, so the pipeline's other writers need not wait for it too.
        if ran_alone {
            self.alone_until = None;
            self.outsider_seen_at = Some(now);
        }
        self.pace.met_lock(events);
        if !self.is_patient || now - blocked_since > PATIENCE {
            return Err(pause);
        }
        tokio::time::sleep(self.pace.lock_wait()).await;
        Ok(())
    }

    /// After a transaction has found that the ledger has moved on from what the batch was decoded for.
    async fn catch_up(&self, batch: &Batch) -> Stop {
        match self.engine.refit().await {
            Err(pause) => pause.into(),
            Ok(()) if Arc::ptr_eq(&batch.fitted, &self.engine.fitted()) => Pause::new(
                PauseReason::DatabaseBusy,
                "a table has got delete markers, and one is locked",
            )
            .into(),
            Ok(()) => Stop::Refitted,
        }
    }

    /// `Ok` if the same transaction is worth trying again at once.
    fn recover(&mut self, refusal: Refusal, clashes: u32) -> Result<(), Stop> {
        let pause = match refusal {
            Refusal::Shed => return Err(Stop::Shed),
            Refusal::Moved => return Err(Stop::Moved),
            Refusal::Outdated | Refusal::Slow => return Err(Stop::Refitted),
            Refusal::Tripped { pause, .. } => return Err(pause.into()),
            Refusal::Known => {
                self.lookups_left = LOOKUPS_AFTER_DUPLICATE;
                Pause::new(
                    PauseReason::DatabaseBusy,
                    "another consumer keeps writing receipts for the same events",
                )
            }
            Refusal::Uncertain(pause, done) => {
                self.uncertain = Some(done);
                return Err(pause.into());
            }
            Refusal::Fault(Fault::Event { failure, .. }) => {
                let cause = format!(
                    "Postgres refused a commit in which no handler ran (SQLSTATE {})",
                    failure.sqlstate.unwrap_or_default()
                );
                return Err(Pause::new(PauseReason::DatabaseError, cause).into());
            }
            Refusal::Fault(Fault::Pause(pause)) => {
                if !pause.has_code(&SqlState::T_R_DEADLOCK_DETECTED)
                    && !pause.has_code(&SqlState::T_R_SERIALIZATION_FAILURE)
                {
                    return Err(pause.into());
                }
                tracing::info!(
                    "deadlock; trying again, and taking turns with the pipeline's other writers for a minute"
                );
                self.engine.metrics.count_deadlock();
                pause
            }
        };
        if pause.sqlstate.is_some() || clashes > 2 {
            self.alone_until = Some(Instant::now() + ALONE_FOR);
        }
        if clashes < MAX_CLASHES {
            Ok(())
        } else {
            Err(pause.into())
        }
    }

    fn learn_from(&mut self, done: Done, events: usize, took: Duration) {
        self.retried.extend(done.retried);
        self.tally.add(&done.tally);
        self.breaker = done.breaker.or(self.breaker.take());
        self.engine.metrics.add(&done.tally);
        self.engine.metrics.observe_transaction(events, took);
        self.lookups_left = if done.met_receipts {
            LOOKUPS_AFTER_DUPLICATE
        } else {
            self.lookups_left.saturating_sub(1)
        };
        self.pace.committed(events, done.handlers_began.elapsed());
        // Giving way ends a deadlock before Postgres would see it, and then the next try goes through.
        if self
            .blocked_since
            .take()
            .is_some_and(|since| self.outsider_seen_at.is_none_or(|seen_at| seen_at < since))
            && self.alone_until.is_some()
        {
            self.engine.metrics.count_deadlock();
        }
    }

    /// A table that no longer fits must pause the pipeline, not park its events.
    async fn recheck_catalog(&self, batch: &Batch) -> Result<(), Stop> {
        self.engine.refit().await?;
        self.require_current(batch)
    }

    fn require_current(&self, batch: &Batch) -> Result<(), Stop> {
        if let Some(pause) = self.engine.outdated() {
            return Err(pause.into());
        }
        if batch.entries.is_empty() || Arc::ptr_eq(&batch.fitted, &self.engine.fitted()) {
            Ok(())
        } else {
            Err(Stop::Refitted)
        }
    }
}

fn is_unique_violation(failure: &Failure) -> bool {
    failure.sqlstate.as_deref() == Some(SqlState::UNIQUE_VIOLATION.code())
}

impl From<Pause> for Stop {
    fn from(pause: Pause) -> Self {
        Self::Paused(pause)
    }
}
