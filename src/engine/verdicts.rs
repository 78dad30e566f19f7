//! Decides what becomes of each event of a transaction, before any handler runs.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::backoff::wait_after;
use super::candidate::{Candidate, Judged, Verdict};
use super::known::{Known, Standing};
use super::lines::{Lines, Turn};
use super::queues::Queues;
use crate::config::{Conflicts, Pipeline};
use crate::model::outcome::{Failure, FailureReason, Outcome};

pub static TOO_OLD: LazyLock<Failure> = LazyLock::new(|| {
    let message = "the event is older than what `retention` has pruned, so it may be a repeat, or older than a rank or a delete \
                   that is forgotten; look at its rows, then retry it by its id or discard it";
    Failure::new(FailureReason::TooOld, message)
});

pub struct Verdicts<'a> {
    /// In the order in which they apply: that of arrival, but an early event follows its predecessor.
    pub judged: Vec<Judged<'a>>,
    /// For each batch whose receipts an event has met, the latest time of such an event.
    pub renewals: BTreeMap<i64, i64>,
}

pub struct Judge<'a> {
    pub pipeline: &'a Pipeline,
    pub known: Known,
    pub queues: Queues<'a>,
    pub batch: i64,
}

impl<'a> Judge<'a> {
    pub fn judge_all(
        mut self,
        candidates: Vec<Candidate<'a>>,
        lines: &mut Lines<'a>,
    ) -> Verdicts<'a> {
        let mut verdicts = Verdicts {
            judged: Vec::with_capacity(candidates.len()),
            renewals: BTreeMap::new(),
        };
        let unknown = candidates.len().saturating_sub(self.known.0.len());
        self.known.0.reserve(unknown);
        for candidate in candidates {
            let mut next = Some(candidate);
            while let Some(candidate) = next {
                let place = candidate.place;
                match lines.turn_of(&candidate) {
                    Turn::Early => lines.put_off(candidate),
                    turn => self.judge(candidate, turn, lines, &mut verdicts),
                }
                next = place.and_then(|place| lines.take_due(place.entity));
            }
        }
        for candidate in lines.take_early() {
            self.judge(candidate, Turn::Early, lines, &mut verdicts);
        }
        verdicts
    }

    fn judge(
        &mut self,
        mut candidate: Candidate<'a>,
        turn: Turn,
        lines: &mut Lines,
        verdicts: &mut Verdicts<'a>,
    ) {
        let entry = candidate.entry;
        candidate.failure = candidate.failure.or_else(|| self.queues.holds(entry));
        let verdict = self.verdict(&candidate, turn);
        lines.note(&candidate, &verdict);
        if let Some(receipt) = verdict.receipt {
            self.known.add(receipt, self.batch);
        }
        if verdict.outcome == Outcome::Failed {
            self.queues.note_parked(entry);
        } else if let Some((receipt, time)) = entry.receipt.zip(entry.time_micros)
            && verdict.receipt != Some(receipt)
        {
            for met in self
                .known
                .batches_behind(receipt, candidate.conflicts(self.pipeline))
            {
                let latest = verdicts.renewals.entry(met).or_insert(time);
                *latest = time.max(*latest);
            }
        }
        verdicts.judged.push((candidate, verdict));
    }

    fn verdict(&self, candidate: &Candidate, turn: Turn) -> Verdict {
        let entry = candidate.entry;
        let conflicts = candidate.conflicts(self.pipeline);
        let receipt = match entry
            .receipt
            .map(|receipt| self.known.standing(receipt, conflicts))
        {
            Some(Standing::New(receipt)) => Some(receipt),
            Some(Standing::Duplicate) => return Verdict::plain(Outcome::Duplicate),
            Some(Standing::Conflict) if conflicts != Conflicts::Park => {
                return Verdict::plain(Outcome::Conflict);
            }
            Some(Standing::Conflict) => {
                return self.parked(candidate, Outcome::Conflict, conflict());
            }
            Some(Standing::Taken) => return self.parked(candidate, Outcome::Conflict, taken()),
            None => None,
        };
        // A conflict that is applied has the number of the event that it corrects.
        let is_correction = receipt != entry.receipt;
        if (!is_correction || turn == Turn::Early)
            && let Some(verdict) = self.out_of_turn(candidate, turn)
        {
            return verdict;
        }
        let left_out = candidate.lacks_handler.as_deref().map(without_handler);
        match left_out.or_else(|| candidate.failure.cloned()) {
            Some(failure) => self.parked(candidate, Outcome::Failed, failure),
            None if receipt.is_some() => Verdict {
                receipt,
                ..Verdict::plain(Outcome::Applied)
            },
            // This process may have an older file than the one that parked it.
            None if candidate.is_retry() => self.parked(candidate, Outcome::Failed, unwanted()),
            None => Verdict {
                receipt: entry.receipt_if_ignored().filter(|_| turn == Turn::Now),
                ..Verdict::plain(Outcome::Ignored)
            },
        }
    }

    /// `None` if its entity's order has nothing against the event, which has no receipt.
    fn out_of_turn(&self, candidate: &Candidate, turn: Turn) -> Option<Verdict> {
        let entry = candidate.entry;
        let is_too_old = candidate
            .failure
            .is_some_and(|failure| failure.reason == FailureReason::TooOld);
        let is_forced = candidate
            .claim
            .is_some_and(|claim| claim.may_be_out_of_turn);
        let was_ignored = || {
            let mark = entry.receipt_if_ignored();
            mark.is_some_and(|mark| self.known.0.contains_key(&mark.key))
        };
        let failure = match turn {
            // It is left to a process whose file has that handler.
            _ if candidate.was_held() && candidate.lacks_handler.is_some() => {
                return Some(Verdict::plain(Outcome::Held));
            }
            Turn::Now => return None,
            // A failure of this pipeline's own may never have reached the other consumer.
            Turn::Imported if !entry.is_unwanted() && !candidate.is_retry() => {
                return Some(Verdict::plain(Outcome::Duplicate));
            }
            // Only now can a person tell whether it is a repeat.
            _ if is_too_old => return None,
            Turn::Early => return Some(Verdict::plain(Outcome::Held)),
            _ if entry.is_unwanted() || is_forced || was_ignored() => return None,
            Turn::Skipped => sequence_skipped(),
            Turn::Used | Turn::Imported => sequence_reused(),
        };
        Some(self.parked(candidate, Outcome::Failed, failure))
    }

    fn parked(&self, candidate: &Candidate, outcome: Outcome, failure: Failure) -> Verdict {
        let attempts = candidate.claim.map_or(1, |claim| {
            claim.attempts as usize + usize::from(!claim.is_woken)
        });
        Verdict {
            outcome,
            receipt: None,
            retry_in: wait_after(&self.pipeline.retry, &failure, attempts, fastrand::f64()),
            failure: Some(Box::new(failure)),
        }
    }
}

fn sequence_reused() -> Failure {
    let message = "its entity has had an event with this number, or this one and its receipt is pruned; correct the number, discard the event, \
                   or retry it by its id to apply it out of turn";
    Failure::new(FailureReason::SequenceReused, message)
}

fn sequence_skipped() -> Failure {
    let message = "its number was skipped with `accept sequence`, and later events have been applied; \
                   discard the event, or retry it by its id to apply it out of turn";
    Failure::new(FailureReason::SequenceSkipped, message)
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
