//! Decides what becomes of each event of a transaction, before any handler runs.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use super::Entry;
use super::admit::{Known, Standing};
use super::backoff::wait_after;
use super::breaker::{Watched, Windows};
use super::queues::Queues;
use crate::config::{Conflicts, Pipeline};
use crate::decode::event::identity::Receipt;
use crate::ledger::inbox::Claim;
use crate::ledger::pruning::Horizons;
use crate::model::outcome::{Failure, FailureReason, Outcome};
use crate::plan::{Plan, Step};

pub static TOO_OLD: LazyLock<Failure> = LazyLock::new(|| {
    let message = "the event is older than what `retention` has pruned, so it may be a repeat, or older than a rank or a delete \
                   that is forgotten; look at its rows, then retry it by its id or discard it";
    Failure::new(FailureReason::TooOld, message)
});

/// An entry, as one attempt at a transaction sees it.
pub struct Candidate<'a> {
    /// Its place in the transaction's range.
    pub index: usize,
    pub entry: &'a Entry,
    /// Known from decoding, or from an earlier attempt.
    pub failure: Option<&'a Failure>,
    /// Its inbox row, if this is a retry.
    pub claim: Option<&'a Claim>,
    /// Its number among all that the ledger has seen. A retry keeps the one that it first had.
    pub arrival: i64,
    /// Whether that was in an earlier transaction.
    pub came_before: bool,
    /// A handler that wanted it when it was parked, and that this file would leave out.
    pub lacks_handler: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub outcome: Outcome,
    /// Whether it is applied although its id is known, under a receipt of its own.
    pub overrides: bool,
    /// Why it goes to the inbox, or stays there.
    pub failure: Option<Box<Failure>>,
    /// `None` for a failure that is dead.
    pub retry_in: Option<Duration>,
}

pub type Judged<'a> = (Candidate<'a>, Verdict);

/// The receipt to write.
pub fn new_receipt((candidate, verdict): &Judged) -> Option<Receipt> {
    let receipt = candidate
        .entry
        .receipt
        .filter(|_| verdict.outcome == Outcome::Applied)?;
    Some(if verdict.overrides {
        receipt.of_conflict()
    } else {
        receipt
    })
}

/// Also returns, for each batch whose receipts an event has met, the latest time of such an event.
pub fn judge_all<'a>(
    pipeline: &Pipeline,
    candidates: Vec<Candidate<'a>>,
    mut known: Known,
    mut queues: Queues<'a>,
    batch: i64,
) -> (Vec<Judged<'a>>, BTreeMap<i64, i64>) {
    let mut judged = Vec::with_capacity(candidates.len());
    let mut renewals = BTreeMap::new();
    known
        .0
        .reserve(candidates.len().saturating_sub(known.0.len()));
    for mut candidate in candidates {
        candidate.failure = candidate.failure.or_else(|| queues.holds(candidate.entry));
        let verdict = candidate.judge(pipeline, &mut known, batch);
        let entry = candidate.entry;
        if verdict.outcome == Outcome::Failed {
            queues.note_parked(entry);
        } else if let Some((receipt, time)) = entry.receipt.zip(entry.time_micros)
            && (verdict.outcome != Outcome::Applied || verdict.overrides)
        {
            for met in known.batches_behind(receipt, candidate.conflicts(pipeline)) {
                renewals
                    .entry(met)
                    .and_modify(|latest: &mut i64| *latest = time.max(*latest))
                    .or_insert(time);
            }
        }
        judged.push((candidate, verdict));
    }
    (judged, renewals)
}

impl Candidate<'_> {
    /// A webhook's first try is none.
    pub fn is_retry(&self) -> bool {
        self.claim.is_some_and(Claim::has_failed)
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
        let is_behind = |horizon: Option<i64>| horizon.is_some_and(|horizon| time <= horizon);
        let is_unguarded = |step: &Step| {
            is_behind(horizons.receipts)
                || is_behind(horizons.business_keys) && plan.has_business_key(step.handler)
                || is_behind(horizons.guards) && plan.uses_guard_table(step.handler)
                || is_behind(horizons.guards)
                    && self.is_retry()
                    && plan.writes_unranked(step.handler)
                || is_behind(horizons.markers) && plan.heeds_markers(step.handler)
        };
        steps.iter().any(is_unguarded) && !self.claim.is_some_and(|claim| claim.is_age_accepted)
    }

    /// Adds its receipt, if it gets one, to `known`.
    fn judge(&self, pipeline: &Pipeline, known: &mut Known, batch: i64) -> Verdict {
        let conflicts = self.conflicts(pipeline);
        let left_out = self.lacks_handler.as_deref().map(without_handler);
        let (outcome, failure) = match (
            self.entry
                .receipt
                .map(|receipt| known.standing(receipt, conflicts)),
            left_out.as_ref().or(self.failure),
        ) {
            (Some(Standing::New(receipt)), None) => {
                known.add(receipt, batch);
                let overrides = self.entry.receipt != Some(receipt);
                return Verdict {
                    outcome: Outcome::Applied,
                    overrides,
                    failure: None,
                    retry_in: None,
                };
            }
            (Some(Standing::Duplicate), _) => (Outcome::Duplicate, None),
            (Some(Standing::Conflict), _) => (
                Outcome::Conflict,
                (conflicts == Conflicts::Park).then(|| conflict().into()),
            ),
            (Some(Standing::Taken), _) => (Outcome::Conflict, Some(taken().into())),
            // This process may have an older file than the one that parked it.
            (None, None) if self.is_retry() => (Outcome::Failed, Some(unwanted().into())),
            (None, None) => (Outcome::Ignored, None),
            (_, Some(failure)) => (Outcome::Failed, Some(Box::new(failure.clone()))),
        };
        let attempts = self.claim.map_or(1, |claim| {
            claim.attempts as usize + usize::from(!claim.is_woken)
        });
        let retry_in = failure
            .as_ref()
            .and_then(|failure| wait_after(&pipeline.retry, failure, attempts, fastrand::f64()));
        Verdict {
            outcome,
            overrides: false,
            failure,
            retry_in,
        }
    }

    /// Shows the event to the breaker, and returns what it trips. One that waits says nothing yet,
    /// and neither does one that no handler wanted.
    pub fn show(&self, verdict: &Verdict, windows: &mut Windows) -> Option<Watched> {
        if verdict.retry_in.is_some() || verdict.outcome == Outcome::Ignored {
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

fn unwanted() -> Failure {
    Failure::new(
        FailureReason::Unwanted,
        "no handler of the file that retried this event wants it; retry with one that does, or discard it",
    )
}

fn without_handler(name: &str) -> Failure {
    let message = format!(
        "the handler `{name}` wanted this event, and the file that retried it would leave that out; \
         retry with a file that has it, or retry the event by its id to apply it without"
    );
    Failure::new(FailureReason::Unwanted, message).about(name)
}

fn taken() -> Failure {
    let message = "an event of another tenant, scope or pipeline holds this one's receipt, so its producer has forged \
                   an id; find that producer, then retry this event by its id";
    Failure::new(FailureReason::Conflict, message).about("forged id")
}

fn conflict() -> Failure {
    let message = "an event with this id and other content has been applied; choose an id that is unique, \
                   or name the fields that must match with `event.compare`";
    Failure::new(FailureReason::Conflict, message)
}
