//! Decides when a writer takes an exclusive turn, which keeps the pipeline's other writers out.

use std::time::{Duration, Instant};

/// How long a writer keeps to itself after a deadlock.
const ALONE_AFTER_DEADLOCK: Duration = Duration::from_secs(60);
/// The same, after it has given way on a lock that another of the pipeline's writers may have held.
const ALONE_AFTER_LOCK: Duration = Duration::from_secs(10);
/// A turn holds up every writer of the pipeline, so while one lock lasts they are this far apart.
const TURNS_APART: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Turns {
    alone_until: Option<Instant>,
    /// Since when every transaction has met a lock.
    blocked_since: Option<Instant>,
    /// When it last found that a lock was not one of the pipeline's own.
    outsider_seen_at: Option<Instant>,
}

/// Who holds a lock that a transaction has met.
pub enum Holder {
    /// A turn will show it, and ends the clash if it is another of the pipeline's writers.
    Unknown,
    Outsider {
        blocked_for: Duration,
    },
}

impl Turns {
    pub fn is_alone(&self, now: Instant) -> bool {
        self.alone_until.is_some_and(|until| now < until)
    }

    pub fn deadlocked(&mut self, now: Instant) {
        self.alone_until = Some(now + ALONE_AFTER_DEADLOCK);
    }

    pub fn expect_outsider(&mut self, now: Instant) {
        self.blocked_since = Some(now);
        self.outsider_seen_at = Some(now);
    }

    pub fn met_lock(&mut self, ran_alone: bool, now: Instant) -> Holder {
        let blocked_since = *self.blocked_since.get_or_insert(now);
        let is_outdated = |seen_at| match seen_at >= blocked_since {
            true => now - seen_at > TURNS_APART,
            false => now - seen_at > ALONE_AFTER_LOCK,
        };
        // The wait for a turn is long enough for the watchdog to end a writer that is frozen.
        if !ran_alone && self.outsider_seen_at.is_none_or(is_outdated) {
            self.alone_until = Some(now + ALONE_AFTER_LOCK);
            return Holder::Unknown;
        }
        // The lock is an outsider's, so the pipeline's other writers need not wait for it too.
        if ran_alone {
            self.alone_until = None;
            self.outsider_seen_at = Some(now);
        }
        Holder::Outsider {
            blocked_for: now - blocked_since,
        }
    }

    /// Returns whether a turn has ended a clash with the pipeline's own writers. That is a deadlock
    /// which Postgres had no time to see.
    pub fn committed(&mut self) -> bool {
        let Some(blocked_since) = self.blocked_since.take() else {
            return false;
        };
        let was_outsider = self.outsider_seen_at >= Some(blocked_since);
        !was_outsider && self.alone_until.is_some()
    }
}
