//! Records what became of a transaction's events: counts, inbox rows, and the batch's details.

use super::decode::labels;
use super::handlers::Task;
use super::results::{Done, Retried};
use super::verdicts::Judged;
use super::{Engine, Entry};
use crate::ledger::batches::Details;
use crate::ledger::inbox::{Claim, Parked};
use crate::model::outcome::Effect;
use crate::telemetry::Tally;

/// Counts the events, and returns those for the inbox.
pub fn count<'a>(engine: &'a Engine, judged: Vec<Judged<'a>>, done: &mut Done) -> Vec<Parked<'a>> {
    let pipeline = &engine.pipeline;
    let mut parked = Vec::new();
    for (candidate, verdict) in judged {
        let entry = candidate.entry;
        let claim = candidate.claim;
        // An event that fails again has been counted as failed.
        let fails_again = claim.is_some_and(Claim::has_failed) && verdict.failure.is_some();
        if !fails_again {
            done.tally.count_event(entry.source, verdict.outcome);
        }
        if let Some(claim) = claim {
            done.retried.push(Retried {
                id: claim.id,
                outcome: verdict.outcome,
                failure: verdict.failure.clone(),
            });
        }
        let Some(failure) = verdict.failure else {
            continue;
        };
        done.tally
            .note_failure(entry.origin.offset, &failure.message);
        let is_extra = claim.is_some_and(|claim| claim.is_extra);
        let Some(record) = entry.record.as_deref().filter(|_| !is_extra) else {
            continue;
        };
        let handler = failure.handler.map(|handler| &pipeline.handlers[handler]);
        parked.push(Parked {
            record,
            source: &pipeline.sources[entry.source].name,
            handler: handler.map(|handler| handler.name.as_str()),
            receipt: entry.receipt,
            labels: labels(pipeline, &engine.translators[entry.source], record),
            failure: *failure,
            retry_in: verdict.retry_in,
            claim: claim.copied(),
            arrival: candidate.arrival,
        });
    }
    parked
}

/// Counts what each handler did with each event, and returns that for the ledger.
pub fn details(engine: &Engine, entries: &[Entry], tasks: &[Task], tally: &mut Tally) -> Details {
    let mut details = Details::default();
    let mut effects = vec![Effect::Unmatched; engine.pipeline.handlers.len()];
    for of_event in tasks.chunk_by(|a, b| a.event == b.event) {
        effects.fill(Effect::Unmatched);
        for task in of_event {
            effects[task.step.handler] = task.effect;
            tally.count_effect(task.step.handler, task.effect, task.tied);
            if let Some(rank) = &task.beaten_by {
                details.note_winner(task.step.handler, rank);
            }
            if let Some(note) = &task.columns {
                details.note_columns(task.step.handler, note);
            }
        }
        let entry = &entries[of_event[0].event];
        details.push(&entry.origin, entry.time_micros, &effects);
    }
    details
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
