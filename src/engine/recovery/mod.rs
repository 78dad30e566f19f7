//! Decides what a writer does next, from what has just happened: sift, bisect, give way, shrink,
//! or stop. It does no I/O and reads no clock, so `tests` can walk it through a table.

mod hot_rows;
mod pace;
mod search;
mod sieves;
#[cfg(test)]
mod tests;
mod turns;

use std::mem::replace;
use std::ops::Range;
use std::time::{Duration, Instant};

use tokio_postgres::error::SqlState;

use self::pace::Pace;
use self::search::Search;
use self::sieves::Sieves;
use self::turns::{Holder, Turns};
use super::handlers::Fault;
use super::handlers::sift::Sieve;
use super::results::{Refusal, Stop};
use crate::config::BatchLimits;
use crate::model::outcome::Failure;
use crate::model::pause::{Pause, PauseReason};

/// How long a patient writer keeps coming back to a lock.
const PATIENCE: Duration = Duration::from_secs(10);
/// Transactions that look for their receipts after one has met a known event. Not looking costs a
/// transaction when a receipt is there, and duplicates come in runs.
const LOOKUPS_AFTER_DUPLICATE: u32 = 8;
/// Enough events to be worth a transaction of their own.
const MANY: usize = 256;
/// Deadlocks and races for receipts are tried again at once, this many times in a row.
const MAX_CLASHES: u32 = 8;

/// What the writer is to do. It answers with the method that is named.
#[derive(Debug)]
pub enum Next {
    /// Run the transaction that `next_try` describes: `committed` or `refused`.
    Try,
    /// The same, after this long.
    Wait(Duration),
    /// See whether the tables have changed, which must pause and not park: `catalog_fits`.
    RecheckCatalog,
    /// Find which events of `next_sift` Postgres would refuse: `sifted`.
    Sift(Sieve),
    /// Load the pipeline's current file and markers, and stop.
    CatchUp,
    Stop(Stop),
    Finished,
}

/// One transaction, and how to run it.
pub struct Try<'a> {
    pub range: Range<usize>,
    /// Why the last entry is to be parked, once an earlier try has shown that it fails.
    pub culprit: Option<&'a Failure>,
    /// Writes receipts without looking for them first, and lets the unique index refuse.
    pub assumes_new: bool,
    pub runs_alone: bool,
    pub one_at_a_time: bool,
    /// How long a handler's statement waits for a lock.
    pub lock_wait: Duration,
    /// How long the handlers may take in all.
    pub deadline: Option<Duration>,
}

/// What recovery needs to know of a batch.
#[derive(Clone, Copy, Default)]
pub struct Shape {
    pub events: usize,
    pub is_dry_run: bool,
    /// Whether its source comes back to this writer after a pause, as a Kafka lane does.
    pub comes_back: bool,
}

/// What a writer has learnt over all its batches, and where it is in the present one.
pub struct Recovery {
    pace: Pace,
    turns: Turns,
    is_patient: bool,
    /// How many more transactions look for receipts before one assumes that there are none.
    lookups_left: u32,
    sieves: Sieves,
    batch: Progress,
}

struct Progress {
    shape: Shape,
    search: Search,
    ran_alone: bool,
    /// A failure that waits for the answer to `RecheckCatalog` or `Sift`.
    pending: Option<Suspect>,
    last_failure: Option<Failure>,
    /// The failures for which the catalog has been read again.
    rechecked: Vec<Cause>,
    clashes: u32,
    has_rechecked: bool,
    has_retried: bool,
    has_timed_out: bool,
}

struct Suspect {
    culprit: Option<usize>,
    failure: Failure,
}

/// A failure's handler, SQLSTATE and subject.
type Cause = (Option<usize>, Option<String>, Option<String>);

impl Progress {
    fn new(shape: Shape) -> Self {
        Self {
            shape,
            search: Search::new(shape.events),
            ran_alone: false,
            pending: None,
            last_failure: None,
            rechecked: Vec::new(),
            clashes: 0,
            has_rechecked: false,
            has_retried: false,
            has_timed_out: false,
        }
    }
}

impl Recovery {
    pub fn new(limits: BatchLimits, is_set_based: bool) -> Self {
        Self {
            pace: Pace::new(limits, is_set_based),
            turns: Turns::default(),
            is_patient: false,
            // A consumer that has just started is the likeliest to meet events again.
            lookups_left: 1,
            sieves: Sieves::default(),
            batch: Progress::new(Shape::default()),
        }
    }

    pub fn be_patient(&mut self) {
        self.is_patient = true;
    }

    pub fn expect_outsider(&mut self, now: Instant) {
        self.turns.expect_outsider(now);
    }

    pub fn begin(&mut self, shape: Shape) -> Next {
        self.batch = Progress::new(shape);
        self.start_transaction()
    }

    /// Where the next transaction ends, at the latest.
    pub fn next_end(&self) -> usize {
        self.batch.search.range().end
    }

    /// The next transaction, as far as it is known. A repeat must not be taken for a new event.
    pub fn next_sift(&mut self, now: Instant) -> Try<'_> {
        Try {
            assumes_new: false,
            ..self.next_try(now)
        }
    }

    pub fn next_try(&mut self, now: Instant) -> Try<'_> {
        let is_paced = self.keep_pace();
        let batch = &mut self.batch;
        batch.ran_alone = self.turns.is_alone(now);
        let range = batch.search.range();
        let has_culprit = batch.search.last_is_culprit();
        Try {
            culprit: batch.last_failure.as_ref().filter(|_| has_culprit),
            assumes_new: self.lookups_left == 0,
            runs_alone: batch.ran_alone,
            one_at_a_time: batch.search.runs_one_at_a_time(),
            lock_wait: self.pace.lock_wait(),
            deadline: (is_paced && range.len() > 1).then(|| self.pace.deadline()),
            range,
        }
    }

    /// `held_locks` is how long the transaction held locks on the user's tables. Also returns
    /// whether it has ended a deadlock.
    pub fn committed(&mut self, met_receipts: bool, held_locks: Duration) -> (Next, bool) {
        self.lookups_left = match met_receipts {
            true => LOOKUPS_AFTER_DUPLICATE,
            false => self.lookups_left.saturating_sub(1),
        };
        self.pace.committed(self.tried(), held_locks);
        self.batch.clashes = 0;
        self.batch.has_retried = false;
        let next = if self.batch.search.committed() {
            self.start_transaction()
        } else {
            Next::Finished
        };
        (next, self.turns.committed())
    }

    pub fn refused(&mut self, refusal: Refusal, now: Instant) -> Next {
        match refusal {
            Refusal::Moved => Next::Stop(Stop::Moved),
            Refusal::BytesDropped => Next::Stop(Stop::BytesDropped),
            Refusal::Outdated => Next::CatchUp,
            Refusal::Slow => {
                self.pace.ran_out_of_time(self.tried());
                Next::Try
            }
            Refusal::Tripped { good, .. } if good > 0 && good < self.tried() => {
                self.batch.search.limit(good);
                Next::Try
            }
            Refusal::Tripped { pause, .. } => stop(pause),
            Refusal::Known => {
                self.lookups_left = LOOKUPS_AFTER_DUPLICATE;
                let cause = "another consumer keeps writing receipts for the same events";
                self.clashed(Pause::new(PauseReason::DatabaseBusy, cause), now)
            }
            Refusal::Fault(Fault::Event { culprit, failure }) => self.failed(culprit, *failure),
            Refusal::Uncertain(pause, _) => stop(pause),
            Refusal::Fault(Fault::Pause(pause)) => self.paused(pause, now),
        }
    }

    /// The writer has marked the culprit itself, so the next transaction is an ordinary one.
    pub fn culprit_has_failed(&mut self) {
        self.batch.search.forget_culprit();
    }

    pub fn catalog_fits(&mut self) -> Next {
        self.batch.has_rechecked = true;
        self.sift_or_narrow()
    }

    /// `stopped_at` is the first event of the transaction that the sieve says nothing of.
    pub fn sifted(&mut self, sieve: Sieve, has_found: bool, stopped_at: Option<usize>) -> Next {
        // A trial that ran out of time has still cleared the events that it got through.
        let cleared =
            stopped_at.filter(|&events| sieve == Sieve::Trial && (has_found || events >= MANY));
        let has_failed = self.batch.pending.is_some();
        self.sieves
            .ran(sieve, has_found || cleared.is_some(), has_failed);
        if let Some(events) = cleared {
            self.batch.search.shorten(events);
        } else if !has_found {
            return self.sift_or_narrow();
        }
        self.batch.pending = None;
        if self.batch.has_rechecked {
            Next::Try
        } else {
            Next::RecheckCatalog
        }
    }

    /// Returns whether the next transaction is cut to the pace.
    fn keep_pace(&mut self) -> bool {
        // A dry run's transactions do not see each other, so cutting it would change its report.
        let is_paced = !self.batch.shape.is_dry_run || self.batch.has_timed_out;
        if is_paced {
            self.batch.search.limit(self.pace.events());
        }
        is_paced
    }

    fn start_transaction(&mut self) -> Next {
        self.keep_pace();
        let sieve = self.sieves.before_transaction(self.tried());
        sieve.map_or(Next::Try, Next::Sift)
    }

    /// How many events the last transaction had.
    fn tried(&self) -> usize {
        self.batch.search.range().len()
    }

    fn sift_or_narrow(&mut self) -> Next {
        if self.batch.pending.is_some()
            && !self.batch.search.last_is_culprit()
            && let Some(sieve) = self.sieves.after_failure(self.tried())
        {
            return Next::Sift(sieve);
        }
        self.narrow()
    }

    fn failed(&mut self, culprit: Option<usize>, failure: Failure) -> Next {
        let ran_no_handler = self.tried() <= usize::from(self.batch.search.last_is_culprit());
        if ran_no_handler {
            let sqlstate = failure.sqlstate.unwrap_or_default();
            let cause =
                format!("Postgres refused a commit in which no handler ran (SQLSTATE {sqlstate})");
            return stop(Pause::new(PauseReason::DatabaseError, cause));
        }
        let cause = (
            failure.handler,
            failure.sqlstate.clone(),
            failure.subject.clone(),
        );
        self.batch.pending = Some(Suspect { culprit, failure });
        if self.batch.rechecked.contains(&cause) {
            return self.sift_or_narrow();
        }
        self.batch.rechecked.push(cause);
        Next::RecheckCatalog
    }

    /// Closes in on the pending failure's event.
    fn narrow(&mut self) -> Next {
        let batch = &mut self.batch;
        if let Some(Suspect { culprit, failure }) = batch.pending.take() {
            // Two transactions can race for a unique index, so such a fault must repeat.
            let may_be_race =
                failure.sqlstate.as_deref() == Some(SqlState::UNIQUE_VIOLATION.code());
            if !may_be_race || replace(&mut batch.has_retried, true) {
                batch.search.failed(culprit);
                batch.last_failure = Some(failure);
            }
        }
        Next::Try
    }

    fn paused(&mut self, pause: Pause, now: Instant) -> Next {
        if pause.has_code(&SqlState::QUERY_CANCELED) {
            self.timed_out(pause)
        } else if pause.has_code(&SqlState::LOCK_NOT_AVAILABLE) {
            self.met_lock(pause, now)
        } else if is_deadlock(&pause) {
            self.clashed(pause, now)
        } else {
            stop(pause)
        }
    }

    fn timed_out(&mut self, pause: Pause) -> Next {
        self.pace.ran_out_of_time(self.tried());
        self.batch.has_timed_out = true;
        // A source that comes back finds the smaller limit then, and shows the pause meanwhile.
        match self.tried() <= 1 || self.batch.shape.comes_back {
            true => stop(pause),
            false => Next::Try,
        }
    }

    fn met_lock(&mut self, pause: Pause, now: Instant) -> Next {
        let Holder::Outsider { blocked_for } = self.turns.met_lock(self.batch.ran_alone, now)
        else {
            return Next::Try;
        };
        self.pace.met_lock(self.tried());
        match self.is_patient && blocked_for <= PATIENCE {
            true => Next::Wait(self.pace.lock_wait()),
            false => stop(pause),
        }
    }

    fn clashed(&mut self, pause: Pause, now: Instant) -> Next {
        self.batch.clashes += 1;
        if is_deadlock(&pause) || self.batch.clashes > 2 {
            self.turns.deadlocked(now);
        }
        match self.batch.clashes < MAX_CLASHES {
            true => Next::Try,
            false => stop(pause),
        }
    }
}

pub fn is_deadlock(pause: &Pause) -> bool {
    pause.has_code(&SqlState::T_R_DEADLOCK_DETECTED)
        || pause.has_code(&SqlState::T_R_SERIALIZATION_FAILURE)
}

fn stop(pause: Pause) -> Next {
    Next::Stop(Stop::Paused(pause))
}
