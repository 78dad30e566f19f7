//! Decides when to look for all of a transaction's failing events at once, and with which sieve.

use crate::engine::handlers::sift::Sieve;

/// A shorter transaction finds its bad events as quickly by being tried.
const SIFT_FROM: usize = 16;
/// For one transaction. Each round can uncover events that those found before have hidden.
const MOST_SCREENS: u32 = 3;
const MOST_TRIALS: u32 = 2;
/// Failures come in runs, so this many transactions are screened beforehand after one that had some.
const SCREENS_AHEAD: u32 = 8;
/// Failures that are searched for one by one, after a trial has found nothing. It doubles each time.
const FIRST_REST: u32 = 4;

#[derive(Default)]
pub struct Sieves {
    /// What has lately found failures, and for how many more transactions it runs beforehand.
    habit: Option<(Sieve, u32)>,
    /// How often each has run for the next transaction.
    screens: u32,
    trials: u32,
    rest: u32,
    rest_left: u32,
}

impl Sieves {
    pub fn before_transaction(&mut self, events: usize) -> Option<Sieve> {
        self.screens = 0;
        self.trials = 0;
        let (sieve, left) = self.habit.filter(|_| events >= SIFT_FROM)?;
        self.habit = (left > 1).then_some((sieve, left - 1));
        Some(sieve)
    }

    /// `None` if the failing event must be searched for.
    pub fn after_failure(&mut self, events: usize) -> Option<Sieve> {
        if events < SIFT_FROM {
            None
        } else if self.rest_left > 0 {
            self.rest_left -= 1;
            None
        } else if self.screens < MOST_SCREENS {
            Some(Sieve::Screen)
        } else {
            (self.trials < MOST_TRIALS).then_some(Sieve::Trial)
        }
    }

    /// `has_failed` is whether a transaction has shown that there is something to find.
    pub fn ran(&mut self, sieve: Sieve, has_found: bool, has_failed: bool) {
        match (sieve, has_found) {
            (Sieve::Screen, true) => {
                self.screens += 1;
                self.habit = Some((sieve, SCREENS_AHEAD));
            }
            (Sieve::Screen, false) => self.screens = MOST_SCREENS,
            (Sieve::Trial, true) => {
                self.screens = MOST_SCREENS;
                self.trials += 1;
                self.rest = 0;
                // A trial costs more than a transaction that fails.
                self.habit = Some((sieve, 1));
            }
            (Sieve::Trial, false) if has_failed => {
                self.trials = MOST_TRIALS;
                self.rest = self.rest.saturating_mul(2).clamp(FIRST_REST, 1024);
                self.rest_left = self.rest;
            }
            (Sieve::Trial, false) => {}
        }
    }
}
