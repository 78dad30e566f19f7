//! Sizes transactions so that each holds its locks for about `batch.max_time`, or less.

use std::time::Duration;

use super::hot_rows::HotRows;
use crate::config::BatchLimits;

/// Nothing is known yet of what an event costs. One statement for all of them is seldom slow.
const FIRST_IN_ORDER: usize = 100;
const FIRST_SET_BASED: usize = 2048;
/// The part of the time that a transaction is sized for.
const AIM: f64 = 0.9;
const MAX_GROWTH: usize = 16;
/// Under Postgres's default `deadlock_timeout`, so that an application does not lose a deadlock to us.
const MAX_LOCK_WAIT: Duration = Duration::from_millis(800);

pub struct Pace {
    limits: BatchLimits,
    events: usize,
    /// By how much the next transaction may outgrow the last.
    growth: usize,
    /// `max_time`, or more where a single event takes about as long.
    allowed: Duration,
    hot_rows: HotRows,
}

impl Pace {
    pub fn new(limits: BatchLimits, is_set_based: bool) -> Self {
        let (events, hot_rows) = if is_set_based {
            (FIRST_SET_BASED, HotRows::default())
        } else {
            (FIRST_IN_ORDER, HotRows::expected())
        };
        Self {
            limits,
            events,
            growth: MAX_GROWTH,
            allowed: limits.max_time,
            hot_rows,
        }
    }

    /// The most that the next transaction should take.
    pub fn events(&self) -> usize {
        let events = self.events.min(self.hot_rows.most_events());
        events.clamp(1, self.limits.max_events)
    }

    /// When the handlers of several events are given up, to be run for fewer.
    pub fn deadline(&self) -> Duration {
        self.allowed.saturating_mul(3) / 2
    }

    pub fn lock_wait(&self) -> Duration {
        (self.limits.max_time / 2).min(MAX_LOCK_WAIT)
    }

    /// `took` is how long the transaction held locks on the user's tables.
    pub fn committed(&mut self, events: usize, took: Duration) {
        self.hot_rows.committed(events, took);
        // What a single event takes may be the statement's own time, whatever its events, so more must be tried.
        let is_slow = took > self.limits.max_time.mul_f64(AIM);
        if !is_slow {
            self.allowed = self.limits.max_time;
        } else if events == 1 {
            self.allowed = took.saturating_mul(3);
        }
        let aim = self.allowed.as_secs_f64() * AIM;
        let fitting = (events as f64 * aim / took.as_secs_f64().max(1e-6)) as usize;
        // A short transaction is mostly round trips, and says little of what a long one costs.
        let is_telling = took.as_secs_f64() > aim / 4.0;
        let grown = self
            .events
            .max(events.saturating_mul(self.growth).min(fitting));
        self.events = if is_telling {
            grown.min(fitting)
        } else {
            grown
        };
        self.growth = (self.growth * 2).min(MAX_GROWTH);
    }

    pub fn ran_out_of_time(&mut self, events: usize) {
        self.events = events / 8;
        self.growth = 2;
    }

    /// Closes in on the event that needs the lock, so that those before it commit, and those after
    /// it lock nothing meanwhile.
    pub fn met_lock(&mut self, events: usize) {
        self.events = events / 16;
        self.growth = 2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: BatchLimits = BatchLimits {
        max_events: 40_000,
        max_bytes: 0,
        max_time: Duration::from_secs(2),
    };

    /// The size and the milliseconds of the last of 40 transactions.
    fn settled(pace: &mut Pace, fixed_millis: f64, millis_each: f64) -> (usize, u128) {
        let mut last = (0, 0);
        for _ in 0..40 {
            let events = pace.events();
            let took =
                Duration::from_secs_f64((fixed_millis + millis_each * events as f64) / 1000.0);
            match took > pace.deadline() && events > 1 {
                true => pace.ran_out_of_time(events),
                false => pace.committed(events, took),
            }
            last = (events, took.as_millis());
        }
        last
    }

    #[test]
    fn settles_within_the_time_whatever_an_event_costs() {
        let mut pace = Pace::new(LIMITS, false);
        assert_eq!(settled(&mut pace, 5.0, 0.01).0, 40_000);
        for millis_each in [10.0, 200.0, 1.0, 1200.0, 0.1] {
            let (_, millis) = settled(&mut pace, 5.0, millis_each);
            assert!((1000..=2000).contains(&millis), "{millis_each}: {millis}");
        }
    }

    #[test]
    fn a_statement_that_is_slow_for_any_number_still_gets_many() {
        for fixed_millis in [1600.0, 2500.0, 5000.0] {
            assert!(
                settled(&mut Pace::new(LIMITS, false), fixed_millis, 0.1).0 >= 100,
                "{fixed_millis}"
            );
        }
    }

    /// The seconds that 200,000 events take, if each also costs `per_earlier` for each before it in its transaction.
    fn drain(is_set_based: bool, per_earlier: f64) -> f64 {
        let mut pace = Pace::new(LIMITS, is_set_based);
        let mut left = 200_000;
        let mut total = 0.0;
        while left > 0 {
            let events = pace.events().min(left);
            let count = events as f64;
            let seconds = 0.002 + count * (25e-6 + per_earlier * count / 2.0);
            pace.committed(events, Duration::from_secs_f64(seconds));
            left -= events;
            total += seconds;
        }
        total
    }

    #[test]
    fn one_hot_row_costs_under_twice_what_many_rows_do() {
        for is_set_based in [false, true] {
            let many = drain(is_set_based, 0.0);
            assert!(many < 200_000.0 * 26e-6, "{many}");
            for per_earlier in [10e-9, 30e-9, 80e-9] {
                let hot = drain(is_set_based, per_earlier);
                assert!(hot < 2.0 * many, "{per_earlier}: {hot} against {many}");
            }
        }
    }

    #[test]
    fn closes_in_on_a_lock_and_recovers() {
        let mut pace = Pace::new(LIMITS, true);
        settled(&mut pace, 5.0, 0.01);
        (0..4).for_each(|_| pace.met_lock(pace.events()));
        assert_eq!(pace.events(), 1);
        assert_eq!(settled(&mut pace, 5.0, 0.01).0, 40_000);
    }
}
