//! Handlers: planned against the catalog, bound to an event's values, and run for a batch.

mod bind;
mod compare;
mod fold;
mod gates;
mod in_order;
mod plan;
mod ranks;
mod set_based;
mod statements;

use jiff::Timestamp;

pub use bind::{Step, bind};
pub use gates::business_keys_of;
pub use plan::{Plan, PlanError};

use crate::config::Pipeline;
use crate::outcome::{Effect, Failure};
use crate::pause::Pause;
use crate::store::{Db, error};

/// One handler's work on one event, within one transaction.
pub struct Task<'a> {
    /// The event's place in the transaction.
    pub event: usize,
    pub step: &'a Step,
    pub time_micros: Option<i64>,
    /// `Applied` until something skips it.
    pub effect: Effect,
    /// Whether it met a rank equal to its own.
    pub tied: bool,
}

/// Why a transaction's work stopped.
#[derive(Debug)]
pub enum Fault {
    Pause(Pause),
    /// Some event is at fault: `culprit`, if the statement that failed was its alone.
    Event {
        culprit: Option<usize>,
        failure: Box<Failure>,
    },
}

/// What the tasks of a transaction run with.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub db: Db<'a>,
    pub pipeline: &'a Pipeline,
    pub plan: &'a Plan,
    pub batch: i64,
    pub now: Timestamp,
    /// A retried event arrived before any that it now meets, so it loses a tie.
    pub is_retry: bool,
}

/// Runs the tasks, which are in arrival order and, within an event, in file order. The rows end as
/// if they had run one at a time; `one_at_a_time` makes it so, to learn which event fails.
pub async fn run(context: Context<'_>, tasks: &mut [Task<'_>], one_at_a_time: bool) -> Result<(), Fault> {
    gates::expire(context, tasks);
    gates::check_foreign_values(context, tasks).await?;
    gates::claim_business_keys(context, tasks).await?;
    ranks::judge(context, tasks).await?;

    let mut busy: Vec<usize> = (0..context.plan.handlers.len()).collect();
    busy.retain(|&handler| tasks.iter().any(|task| task.is_due_for(handler)));
    if one_at_a_time || !context.plan.can_run_set_based(&busy) {
        return in_order::run(context, tasks, &due(tasks, |_| true)).await;
    }
    let mut remaining = Vec::new();
    for handler in busy {
        remaining.extend(set_based::run(context, handler, tasks).await?);
    }
    remaining.sort_unstable();
    in_order::run(context, tasks, &remaining).await.map_err(|fault| match fault {
        // A deferred check also judges the rows that were written set-based.
        Fault::Event { failure, .. } if failure.handler.is_none() => Fault::Event { culprit: None, failure },
        other => other,
    })
}

impl Task<'_> {
    fn is_due_for(&self, handler: usize) -> bool {
        self.step.handler == handler && self.effect == Effect::Applied
    }
}

/// The indexes of the tasks that `wanted` picks among those that nothing has skipped.
fn due(tasks: &[Task], wanted: impl Fn(&Step) -> bool) -> Vec<usize> {
    (0..tasks.len()).filter(|&index| tasks[index].effect == Effect::Applied && wanted(tasks[index].step)).collect()
}

/// One array for each of `values`, holding that value of every chosen task.
fn columns<'a>(tasks: &[Task<'a>], chosen: &[usize], values: &[usize]) -> Vec<Vec<Option<&'a str>>> {
    values.iter().map(|&value| chosen.iter().map(|&task| tasks[task].step.row.cell(value)).collect()).collect()
}

impl Fault {
    /// Sorts the error of a statement that carried events' values. The `curable` SQLSTATEs are
    /// always an event's own.
    pub fn from_statement(
        error: tokio_postgres::Error,
        curable: &[String],
        handler: Option<usize>,
        culprit: Option<usize>,
    ) -> Self {
        match error::failure(&error, curable) {
            Some(failure) => Self::Event { culprit, failure: Box::new(Failure { handler, ..failure }) },
            None => Self::Pause(error::pause_without_values(error)),
        }
    }
}

impl From<Pause> for Fault {
    fn from(pause: Pause) -> Self {
        Self::Pause(pause)
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Pause(error.into())
    }
}
