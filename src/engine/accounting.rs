//! Records what became of a transaction's events: counts, inbox rows, and the batch's details.

use super::candidate::{Candidate, Judged, Verdict};
use super::decode::labels;
use super::handlers::{Fault, Task};
use super::lines::stays_as_it_is;
use super::results::{Done, Refusal, Retried};
use super::{Compiled, Engine, Entry};
use crate::ledger::batches::{Cause, Details};
use crate::ledger::inbox::{Parked, Part};
use crate::ledger::receipts::Opened;
use crate::ledger::timeline;
use crate::model::outcome::{Effect, Failure, FailureReason, Outcome};
use crate::telemetry::Tally;

/// The events that get a receipt, in the order of their entries in the batch's row.
pub struct Receipted<'a>(Vec<WithReceipt<'a>>);

struct WithReceipt<'a> {
    /// As its tasks know it, and as the transaction's range does.
    event: usize,
    index: usize,
    entry: &'a Entry,
}

/// Counts the events. Returns those that get a receipt, and those for the inbox.
pub fn count<'a>(
    engine: &'a Engine,
    judged: Vec<Judged<'a>>,
    opened: Opened,
    done: &mut Done,
) -> (Receipted<'a>, Vec<Parked<'a>>) {
    let mut receipted = Vec::with_capacity(judged.len());
    let mut parked = Vec::new();
    for (event, (candidate, verdict)) in judged.into_iter().enumerate() {
        let Candidate { index, entry, .. } = candidate;
        if stays_as_it_is(&candidate, &verdict) {
            continue;
        }
        // An event that fails again has been counted as failed.
        if !(candidate.is_retry() && verdict.failure.is_some()) {
            done.tally.count_event(entry.source, verdict.outcome);
        }
        if let Some(claim) = candidate.claim {
            done.retried.push(Retried {
                id: claim.id,
                outcome: verdict.outcome,
                failure: verdict.failure.clone(),
            });
        }
        if let Some(failure) = &verdict.failure {
            done.tally
                .note_failure(entry.origin.offset, &failure.message);
        }
        if verdict.receipt.is_some() {
            receipted.push(WithReceipt {
                event,
                index,
                entry,
            });
        } else if verdict.is_for_inbox() {
            parked.extend(for_inbox(
                engine,
                &candidate,
                verdict,
                opened.arrival(event),
            ));
        }
    }
    (Receipted(receipted), parked)
}

/// `None` for an extra try that has failed, which leaves its row as it is.
fn for_inbox<'a>(
    engine: &'a Engine,
    candidate: &Candidate<'a>,
    verdict: Verdict,
    arrival: i64,
) -> Option<Parked<'a>> {
    let pipeline = &engine.pipeline;
    let Candidate {
        entry,
        claim,
        place,
        ..
    } = *candidate;
    let is_extra = claim.is_some_and(|claim| claim.is_extra) && verdict.outcome != Outcome::Held;
    let record = entry.record.as_deref().filter(|_| !is_extra)?;
    let source = &pipeline.sources[entry.source];
    let about = entry.about.as_deref();
    let entity = place
        .map(|place| place.entity)
        .or(about.map(|about| about.entity));
    let mut failure = match verdict.failure {
        Some(failure) => *failure,
        None => Failure::new(
            FailureReason::Held,
            "it waits for an earlier event of its entity",
        ),
    };
    if source.is_ordered() && entity.is_none() {
        failure.message += ". Its entity cannot be read, so it holds no other event";
    }
    let part = entry.replay().map(|replay| {
        let handlers = pipeline.handlers.iter().enumerate();
        let offered = handlers.filter(|(index, _)| !replay.withheld.has(*index));
        Part {
            handlers: offered.map(|(_, handler)| handler.name.clone()).collect(),
            is_addition: replay.addition.is_some(),
        }
    });
    Some(Parked {
        record,
        part,
        source: &source.name,
        handler: failure
            .handler
            .map(|handler| pipeline.handlers[handler].name.as_str()),
        receipt: entry.identity(),
        labels: labels(pipeline, &engine.translators[entry.source], record),
        failure,
        retry_in: verdict.retry_in,
        claim: claim.copied(),
        arrival: candidate.earlier_arrival().unwrap_or(arrival),
        entity,
        sequence: about.and_then(|about| about.sequence),
        time_micros: entry.time_micros,
        turn: place.map(|place| place.turn),
        is_erased: false,
    })
}

impl Receipted<'_> {
    /// Names a culprit by its place in the transaction's range, which is how recovery knows it.
    pub fn in_range(&self, mut refusal: Refusal) -> Refusal {
        if let Refusal::Fault(Fault::Event { culprit, .. }) = &mut refusal {
            let own = self.0.iter().find(|own| Some(own.event) == *culprit);
            *culprit = own.map(|own| own.index);
        }
        refusal
    }

    /// Counts what each handler did with each event, and returns that for the ledger.
    pub fn details(
        self,
        compiled: &Compiled,
        tasks: &[Task],
        tally: &mut Tally,
    ) -> (Details, timeline::Entries) {
        let mut details = Details::default();
        let mut timeline = timeline::Entries::default();
        let mut effects = vec![Effect::Unmatched; compiled.plan.handlers.len()];
        let mut tasks = tasks.iter().peekable();
        for WithReceipt { event, entry, .. } in self.0 {
            let withheld = compiled.withheld_from(entry);
            for (handler, effect) in effects.iter_mut().enumerate() {
                *effect = match withheld.has(handler) {
                    true => Effect::Unseen,
                    false => Effect::Unmatched,
                };
            }
            while let Some(task) = tasks.next_if(|task| task.event == event) {
                effects[task.step.handler] = task.effect;
                tally.count_effect(task.step.handler, task.effect, task.tied);
                if let Some(rank) = &task.beaten_by {
                    details.note_winner(task.step.handler, rank);
                }
                if let Some(note) = &task.columns {
                    details.note_columns(task.step.handler, note);
                }
            }
            let cause = match entry.replay() {
                None => Cause::Live,
                Some(replay) if replay.addition.is_some() => Cause::Addition,
                Some(_) => Cause::Backfill,
            };
            details.push(&entry.origin, entry.time_micros, &effects, cause);
            let about = entry.about.as_ref().filter(|_| cause != Cause::Addition);
            if let Some((about, receipt)) = about.zip(entry.identity()) {
                timeline.push(timeline::Entry {
                    entity: about.entity,
                    receipt: receipt.key,
                    origin: &entry.origin,
                    time_micros: entry.time_micros,
                    sequence: about.sequence,
                    label: &about.label,
                    effects: &effects,
                });
            }
        }
        (details, timeline)
    }
}

/// Names no value: the failure's message may quote the payload.
pub fn log_parked(parked: &[Parked]) {
    if let Some(Parked {
        record,
        handler,
        failure,
        ..
    }) = parked.first()
    {
        let first = &record.origin;
        let reason = failure.reason.name();
        let sqlstate = failure.sqlstate.as_deref();
        tracing::warn!(events = parked.len(), %first, reason, handler, sqlstate, "parked; see `counterfoil failures list`");
    }
}
