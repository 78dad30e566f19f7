//! An entry, as one attempt at a transaction sees it, and what can become of it.

use std::time::Duration;

use super::Entry;
use super::breaker::{Watched, Windows};
use crate::config::{Conflicts, Pipeline};
use crate::decode::event::identity::Receipt;
use crate::ledger::inbox::{Claim, Place};
use crate::ledger::pruning::Horizons;
use crate::model::outcome::{Failure, Outcome};
use crate::plan::{Plan, Step};

pub struct Candidate<'a> {
    /// Its place in the transaction's range.
    pub index: usize,
    pub entry: &'a Entry,
    /// Known from decoding, or from an earlier attempt.
    pub failure: Option<&'a Failure>,
    /// Its inbox row, if this is a retry.
    pub claim: Option<&'a Claim>,
    /// When it first came, if that was in an earlier transaction.
    pub first_arrival: Option<i64>,
    /// A handler that wanted it when it was parked, and that this file would leave out.
    pub lacks_handler: Option<String>,
    /// Set if its entity's events keep an order.
    pub place: Option<Place>,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub outcome: Outcome,
    /// What is written for it, if anything.
    pub receipt: Option<Receipt>,
    /// Why it goes to the inbox, or stays there, unless it is only held.
    pub failure: Option<Box<Failure>>,
    /// `None` for a failure that is dead.
    pub retry_in: Option<Duration>,
}

pub type Judged<'a> = (Candidate<'a>, Verdict);

impl Verdict {
    pub fn plain(outcome: Outcome) -> Self {
        Self {
            outcome,
            receipt: None,
            failure: None,
            retry_in: None,
        }
    }

    pub fn is_for_inbox(&self) -> bool {
        self.failure.is_some() || self.outcome == Outcome::Held
    }
}

impl Candidate<'_> {
    /// A webhook's first try is none, and neither is a held event's.
    pub fn is_retry(&self) -> bool {
        self.claim.is_some_and(Claim::has_failed)
    }

    /// When a retried or a replayed event came.
    pub fn earlier_arrival(&self) -> Option<i64> {
        self.first_arrival.or_else(|| self.entry.replay()?.arrival)
    }

    pub fn was_held(&self) -> bool {
        self.claim.is_some_and(|claim| claim.is_held)
    }

    pub fn conflicts(&self, pipeline: &Pipeline) -> Conflicts {
        match self.claim {
            // Only a person retries a conflict, and means that it is to be applied.
            Some(Claim {
                is_conflict: true, ..
            }) => Conflicts::Apply,
            _ if self.entry.has_occurrences => Conflicts::Apply,
            _ => pipeline.sources[self.entry.source].conflicts,
        }
    }

    /// Whether retention may have taken what would stop this event, were it a repeat or stale.
    pub fn is_behind(&self, horizons: Horizons, plan: &Plan) -> bool {
        let (Ok(steps), Some(time)) = (&self.entry.steps, self.entry.time_micros) else {
            return false;
        };
        // A job has looked at what is pruned before it began.
        if self.entry.replay().is_some() && self.claim.is_none() {
            return false;
        }
        let is_behind = |horizon: Option<i64>| horizon.is_some_and(|horizon| time <= horizon);
        // A held event was found to be new when it came, and no repeat can have passed it.
        let is_unguarded = |step: &Step| {
            is_behind(horizons.receipts) && !self.was_held() && self.entry.replay().is_none()
                || is_behind(horizons.business_keys) && plan.has_business_key(step.handler)
                || is_behind(horizons.guards) && plan.uses_guard_table(step.handler)
                || is_behind(horizons.guards)
                    && self.is_retry()
                    && plan.writes_unranked(step.handler)
                || is_behind(horizons.markers) && plan.heeds_markers(step.handler)
        };
        steps.iter().any(is_unguarded) && !self.claim.is_some_and(|claim| claim.is_age_accepted)
    }

    /// Shows the event to the breaker, and returns what it trips. One that waits says nothing yet,
    /// and neither does one that is held, or that no handler wanted.
    pub fn show(&self, verdict: &Verdict, windows: &mut Windows) -> Option<Watched> {
        if verdict.retry_in.is_some() || matches!(verdict.outcome, Outcome::Ignored | Outcome::Held)
        {
            return None;
        }
        let mut note = |watched| {
            windows
                .note(watched, verdict.failure.is_some())
                .then_some(watched)
        };
        let by_source = note(Watched::Source(self.entry.source));
        let by_handler = match &verdict.failure {
            Some(failure) => failure
                .handler
                .and_then(|handler| note(Watched::Handler(handler))),
            None => self
                .entry
                .steps
                .iter()
                .flatten()
                .find_map(|step| note(Watched::Handler(step.handler))),
        };
        by_handler.or(by_source)
    }
}
