//! Stops a topic before a failure that holds it, or that trips the breaker; and a backfill behind
//! one that later events must not pass.

use super::breaker::{Watched, Windows};
use super::candidate::Judged;
use super::results::Refusal;
use crate::config::Pipeline;
use crate::ledger::{inbox, streams};
use crate::model::outcome::Failure;
use crate::model::pause::{Pause, PauseReason};
use crate::model::record::Origin;
use crate::pg::Db;

/// Refuses the transaction at such a failure, unless a person has accepted it. Otherwise returns the
/// breaker, having seen these events.
pub async fn check(
    db: Db<'_>,
    pipeline: &Pipeline,
    mut breaker: Option<Windows>,
    judged: &[Judged<'_>],
) -> Result<Option<Windows>, Refusal> {
    let has_failures = judged.iter().any(|(_, verdict)| verdict.failure.is_some());
    let streams = match has_failures {
        true => streams::all(db).await?,
        false => Vec::new(),
    };
    let is_accepted = |origin: &Origin| {
        let own = streams.iter().find(|stream| stream.id == origin.stream.id);
        own.is_some_and(|stream| origin.offset < stream.failures_accepted_before)
    };
    for (candidate, verdict) in judged {
        let origin = &candidate.entry.origin;
        let failure = verdict.failure.as_deref();
        if failure.is_some() && is_accepted(origin) {
            continue;
        }
        if let Some(failure) = failure
            && let Some(hold) = failure.hold
        {
            let cause = format!("at {origin}, {}", failure.message);
            return Err(Refusal::Tripped {
                good: candidate.index,
                pause: Pause::new(hold.into(), cause),
            });
        }
        let tripped = breaker
            .as_mut()
            .and_then(|windows| candidate.show(verdict, windows));
        if let Some((watched, failure)) = tripped.zip(failure) {
            let window = pipeline.breaker.map_or(0, |breaker| breaker.of_last);
            return Err(Refusal::Tripped {
                good: (candidate.index + 1).saturating_sub(window),
                pause: breaker_pause(pipeline, watched, origin, failure),
            });
        }
    }
    Ok(breaker)
}

/// Ends the transaction with the first event that fails, and refuses every later one while it is parked.
pub async fn keep_replay_in_order(
    db: Db<'_>,
    pipeline: &Pipeline,
    judged: &[Judged<'_>],
) -> Result<(), Refusal> {
    let first = judged.first().and_then(|(first, _)| first.entry.replay());
    let Some(replay) = first.filter(|replay| replay.keeps_order) else {
        return Ok(());
    };
    let pause = Pause::new(PauseReason::Breaker, "an event of the backfill has failed");
    let handlers = pipeline.handlers.iter().enumerate();
    for (_, handler) in handlers.filter(|(index, _)| !replay.withheld.has(*index)) {
        if inbox::first_of_backfill(db, &handler.name).await?.is_some() {
            return Err(pause.into());
        }
    }
    match judged.iter().position(|(_, own)| own.failure.is_some()) {
        Some(place) if place + 1 < judged.len() => Err(Refusal::Tripped {
            good: place + 1,
            pause,
        }),
        _ => Ok(()),
    }
}

fn breaker_pause(
    pipeline: &Pipeline,
    watched: Watched,
    origin: &Origin,
    failure: &Failure,
) -> Pause {
    let whose = match watched {
        Watched::Source(source) => format!("the source {}", pipeline.sources[source].name),
        Watched::Handler(handler) => format!("the handler {}", pipeline.handlers[handler].name),
    };
    let reason = failure.reason.name();
    let subject = match &failure.subject {
        Some(subject) => format!(" ({subject})"),
        None => String::new(),
    };
    let cause = format!(
        "nearly all recent events of {whose} fail, such as {origin} with {reason}{subject}"
    );
    Pause::new(PauseReason::Breaker, cause)
}
