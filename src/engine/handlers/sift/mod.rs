//! Finds all the events of a transaction that Postgres would refuse. Writing them would name one in
//! each transaction.
//!
//! It runs in a transaction that is rolled back, and names an event only after Postgres has refused it.

mod attempts;
mod casts;
mod screen;
mod suspects;
mod trial;

use std::time::Duration;

use super::{Context, Fault, Task, Yield, compute, gates};
use crate::model::outcome::Failure;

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
    if context.plan.conflicts.by_event.is_some() {
        return Ok(Sifted::default());
    }
    gates::expire(context, tasks);
    let unreadable = casts::of_foreign_values(context, tasks, time).await?;
    if !unreadable.refused.is_empty() {
        return Ok(unreadable);
    }
    let computed = compute::steps(context, tasks).await?;
    let mut tasks = compute::completed(tasks, &computed);
    let yields = super::judge(context, &mut tasks).await?;
    match sieve {
        Sieve::Screen => screen::run(context, &tasks, time).await,
        Sieve::Trial => {
            let mut sifted = trial::run(context, &tasks, time).await?;
            sifted.stop_at_first_revived(&yields);
            Ok(sifted)
        }
    }
}
