//! Finds all the events of a transaction that Postgres would refuse. Writing them would name one in
//! each transaction.
//!
//! It runs in a transaction that is rolled back, and names an event only after Postgres has refused it.

mod casts;
mod screen;
mod suspects;
mod trial;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{Context, Fault, Task, Yield, business_keys, compute, gates, merging, staging};
use crate::model::outcome::{Failure, FailureReason};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sieve {
    /// Queries name the suspects, and only those are tried. It finds what a table's own rules refuse.
    Screen,
    /// Every event is tried, in a loop inside Postgres.
    Trial,
}

#[derive(Default)]
pub struct Sifted {
    /// Each with its event's place, in rising order.
    pub refused: Vec<(usize, Failure)>,
    /// The first event that it says nothing of, if it did not get through all.
    pub stopped_at: Option<usize>,
}

impl Sifted {
    pub fn failure_of(&self, event: usize) -> Option<&Failure> {
        let place = self.refused.binary_search_by_key(&event, |(own, _)| *own);
        Some(&self.refused[place.ok()?].1)
    }

    /// An event that was skipped in favour of a refused one will run after all, and may change what
    /// the later ones meet.
    pub fn stop_at_first_revived(&mut self, yields: &[Yield]) {
        let revived = yields
            .iter()
            .filter(|skipped| self.failure_of(skipped.to).is_some());
        if let Some(first) = revived.map(|skipped| skipped.event).min() {
            self.refused.retain(|(event, _)| *event < first);
            self.stopped_at = Some(self.stopped_at.map_or(first, |other| other.min(first)));
        }
    }
}

/// Tries events for no longer than `time`.
pub async fn run(
    context: Context<'_>,
    tasks: &mut [Task<'_>],
    sieve: Sieve,
    time: Duration,
) -> Result<Sifted, Fault> {
    // Which items are repeats depends on which earlier events are refused.
    if context.plan.conflicts.by_event.is_some() || business_keys::judges_items(context) {
        return Ok(Sifted::default());
    }
    gates::expire(context, tasks);
    let unreadable = casts::of_foreign_values(context, tasks, time).await?;
    if !unreadable.refused.is_empty() {
        return Ok(unreadable);
    }
    match staging::cut(context, tasks, false).await? {
        None => sift_stage(context, tasks, sieve, time).await,
        // A loop cannot leave an event's deferred constraints for a later stage.
        Some(_) if context.plan.check_deferred.is_some() => Ok(Sifted::default()),
        Some(stages) => sift_stages(context, tasks, &stages, sieve, time).await,
    }
}

/// A stage reads what those before it wrote, so all but the last get a trial.
async fn sift_stages(
    context: Context<'_>,
    tasks: &[Task<'_>],
    stages: &[staging::Stage],
    sieve: Sieve,
    time: Duration,
) -> Result<Sifted, Fault> {
    let started = Instant::now();
    let mut refused = BTreeMap::new();
    let mut stopped_at: Option<usize> = None;
    let mut has_written = vec![false; tasks.last().map_or(0, |last| last.event + 1)];
    // Whether a refused event has left rows. They can only help one that waits for a row.
    let mut has_leftovers = false;
    for (place, stage) in stages.iter().enumerate() {
        let mut staged = stage.copy_tasks(context, tasks);
        staged.retain(|task| {
            !refused.contains_key(&task.event) && stopped_at.is_none_or(|stop| task.event < stop)
        });
        let Some(first) = staged.first() else {
            continue;
        };
        let Some(time_left) = time.checked_sub(started.elapsed()) else {
            stopped_at = Some(first.event);
            continue;
        };
        let sieve = if place + 1 == stages.len() {
            sieve
        } else {
            Sieve::Trial
        };
        let sifted = sift_stage(context, &staged, sieve, time_left).await?;
        stopped_at = sifted.stopped_at.or(stopped_at);
        for (event, failure) in sifted.refused {
            if has_leftovers && failure.reason != FailureReason::MissingParent {
                stopped_at = Some(event);
                break;
            }
            has_leftovers |= has_written[event];
            refused.insert(event, failure);
        }
        staged
            .iter()
            .for_each(|task| has_written[task.event] = true);
    }
    refused.retain(|event, _| stopped_at.is_none_or(|stop| *event < stop));
    Ok(Sifted {
        refused: refused.into_iter().collect(),
        stopped_at,
    })
}

async fn sift_stage(
    context: Context<'_>,
    tasks: &[Task<'_>],
    sieve: Sieve,
    time: Duration,
) -> Result<Sifted, Fault> {
    let computed = compute::values(context, tasks).await?;
    let tasks = computed.applied_to(tasks);
    let vetted = merging::vet(context, &tasks).await?;
    let mut tasks = vetted.applied_to(&tasks);
    let merged = super::judge(context, &mut tasks, false).await?;
    let tasks = merged.applied_to(&tasks);
    let mut sifted = match sieve {
        Sieve::Screen => screen::run(context, &tasks, time).await?,
        Sieve::Trial => trial::run(context, &tasks, time).await?,
    };
    let unwritten = [&computed, &vetted, &merged]
        .into_iter()
        .flat_map(|revision| &revision.refused);
    let is_reached =
        |(event, _): &(&usize, &Failure)| sifted.stopped_at.is_none_or(|stop| **event < stop);
    let unwritten: Vec<_> = unwritten
        .filter(is_reached)
        .map(|(event, failure)| (*event, failure.clone()))
        .collect();
    sifted.refused.extend(unwritten);
    sifted.refused.sort_by_key(|(event, _)| *event);
    // A screen has allowed for the events that others skip.
    if sieve == Sieve::Trial {
        sifted.stop_at_first_revived(&merged.yields);
    }
    Ok(sifted)
}
