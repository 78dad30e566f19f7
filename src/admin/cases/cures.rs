//! Says why two runs may differ, and which setting would make them alike.

use super::report::{Cure, Topic, Variation};
use super::rig::{Candidate, Rig};
use super::shrink::Pair;
use crate::config::Handler;
use crate::pg::routines::words;
use crate::plan::order::Verdict;

const AS_WRITTEN: &str = "if this is meant, give the case `order: as_written`";

pub fn cures(
    rig: &Rig,
    candidate: &Candidate,
    topic: &Topic,
    variation: Variation,
    pair: &Pair,
) -> Vec<Cure> {
    let general = |cause: &str, fix: &str| {
        vec![Cure {
            handler: None,
            cause: cause.to_owned(),
            fix: fix.to_owned(),
        }]
    };
    if variation == Variation::Chance {
        return general(
            "it reads a sequence, the clock, a random value, or rows that others are changing",
            "leave such columns out of the query, and keep it to the case's own rows",
        );
    }
    if pair.endings.iter().any(|ending| ending.has_conflicts) {
        return general(
            "two events have one id and differ, and the first to arrive is applied",
            &format!("give each its own id; or, {AS_WRITTEN}"),
        );
    }

    let engine = &rig.engine;
    let records = pair
        .schedule
        .events()
        .into_iter()
        .map(|event| &candidate.records[event]);
    let steps = records.flat_map(|prepared| engine.steps_of(prepared.record.clone()));
    let wanting: Vec<String> = steps.map(|step| step.handler).collect();
    let mut suspects: Vec<(&Handler, Vec<Cure>)> = (engine.pipeline().handlers.iter())
        .zip(engine.order_verdicts())
        .filter(|(handler, _)| wanting.contains(&handler.name))
        .map(|(handler, verdict)| (handler, of_verdict(verdict)))
        .filter(|(_, cures)| !cures.is_empty())
        .collect();
    // Those that write another table than the query names are likely beside the point.
    let named = words(topic.query.as_deref().unwrap_or_default());
    let is_named = |table: &str| words(table).last().is_some_and(|name| named.contains(name));
    if suspects
        .iter()
        .any(|(handler, _)| handler.action.table().is_some_and(is_named))
    {
        suspects.retain(|(handler, _)| handler.action.table().is_none_or(is_named));
    }
    if suspects.is_empty() {
        return general(
            "no handler is known to depend on order, so the query may read what does, such as a default or a failure",
            &format!("leave that out of the query; or, {AS_WRITTEN}"),
        );
    }
    suspects.into_iter().flat_map(|(_, cures)| cures).collect()
}

fn of_verdict(verdict: Verdict) -> Vec<Cure> {
    let cure = |cause: &str, fix: &str| Cure {
        handler: Some(verdict.handler.clone()),
        cause: cause.to_owned(),
        fix: fix.to_owned(),
    };
    if verdict.depends_on_order {
        let reasons = verdict.because.iter();
        reasons
            .map(|reason| cure(&reason.cause, reason.fix.as_deref().unwrap_or(AS_WRITTEN)))
            .collect()
    } else if verdict.relies_on_sequence {
        vec![cure(
            "`order: sequence` orders each entity's events, and not those of two entities that share a row",
            "make `event.entity` the thing that they share",
        )]
    } else if verdict.ties_by_arrival {
        vec![cure(
            "of two events with equal ranks, the one that arrives last wins",
            "add a value to `newest_by` that tells them apart, or set `ranks: per_column`",
        )]
    } else {
        Vec::new()
    }
}
