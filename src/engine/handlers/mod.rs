//! Runs a transaction's handlers: first the checks that can skip an event, then the writes.

mod answers;
mod arrivals;
mod call;
mod compare;
mod compute;
mod executor;
mod gates;
mod losses;
mod positions;
mod ranks;
mod row_keys;
mod runs;
mod schedule;
mod seeds;
pub mod sift;
mod source_rows;
mod warnings;

use std::sync::Arc;

use jiff::Timestamp;
use tokio_postgres::error::SqlState;

pub use arrivals::Arrival;
pub use seeds::Seed;
pub use warnings::warnings;

use self::executor::Checks;
use self::runs::Runs;
use crate::config::Pipeline;
use crate::model::outcome::{Effect, Failure, FailureReason};
use crate::model::pause::Pause;
use crate::model::value::{Kind, Row, clamped_instant};
use crate::pg::{Db, error};
use crate::plan::conflicts::Deferred;
use crate::plan::waves::{Job, Waves};
use crate::plan::{Plan, Step};

/// One handler's work on one event, within one transaction.
#[derive(Clone)]
pub struct Task<'a> {
    /// The event's place in the transaction.
    pub event: usize,
    pub step: &'a Step,
    pub time_micros: Option<i64>,
    /// `Applied` until something skips it.
    pub effect: Effect,
    /// Whether it met a rank equal to its own.
    pub tied: bool,
    /// For a stale task, the rank that its key holds instead.
    pub beaten_by: Option<Arc<str>>,
    /// The places of the items whose own row has a newer rank, in rising order.
    pub stale_items: Vec<usize>,
    /// `None` while the pipeline has no failure that could come back.
    pub arrival: Option<Arrival>,
}

/// An event that was skipped because of an earlier one of its transaction.
#[derive(Clone, Copy)]
pub struct Yield {
    pub event: usize,
    pub to: usize,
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
    pub now: Timestamp,
    /// A retried event arrived before any that it now meets, so it loses a tie.
    pub is_retry: bool,
}

/// Runs the tasks, which are in arrival order and, within an event, in file order. The rows end as
/// if they had run one at a time; `one_at_a_time` makes it so, to learn which event fails.
pub async fn run(
    context: Context<'_>,
    tasks: &mut [Task<'_>],
    one_at_a_time: bool,
) -> Result<(), Fault> {
    gates::expire(context, tasks);
    gates::check_foreign_values(context, tasks).await?;
    if context.plan.conflicts.by_event.is_none() {
        return compute_and_write(context, tasks, one_at_a_time).await;
    }
    for of_event in tasks.chunk_by_mut(|a, b| a.event == b.event) {
        compute_and_write(context, of_event, true).await?;
    }
    Ok(())
}

async fn compute_and_write(
    context: Context<'_>,
    tasks: &mut [Task<'_>],
    one_at_a_time: bool,
) -> Result<(), Fault> {
    let computed = compute::steps(context, tasks).await?;
    if computed.is_empty() {
        return judge_and_write(context, tasks, one_at_a_time).await;
    }
    let mut complete = compute::completed(tasks, &computed);
    judge_and_write(context, &mut complete, one_at_a_time).await?;
    for (task, done) in tasks.iter_mut().zip(complete) {
        task.effect = done.effect;
        task.tied = done.tied;
        task.beaten_by = done.beaten_by;
    }
    Ok(())
}

/// Skips the tasks that the ledger's keys and ranks stop.
async fn judge(context: Context<'_>, tasks: &mut [Task<'_>]) -> Result<Vec<Yield>, Fault> {
    let mut yields = Vec::new();
    for stretch in source_rows::judge(context, tasks, &mut yields).await? {
        if stretch.starts_anew {
            source_rows::forget_ranks(context, tasks, stretch.tasks.start).await?;
        }
        let tasks = &mut tasks[stretch.tasks];
        gates::claim_business_keys(context, tasks, &mut yields).await?;
        ranks::judge(context, tasks, &mut yields).await?;
        row_keys::lock_replaced(context, tasks).await?;
        arrivals::judge(context, tasks).await?;
    }
    Ok(yields)
}

async fn judge_and_write(
    context: Context<'_>,
    tasks: &mut [Task<'_>],
    one_at_a_time: bool,
) -> Result<(), Fault> {
    judge(context, tasks).await?;
    let jobs = schedule::jobs(context, tasks);
    let (waves, checks) = match schedule::deferred(context, &jobs) {
        _ if one_at_a_time => (
            Waves::one_event_each(context.plan, &jobs, true),
            Checks::AfterEachEvent,
        ),
        Deferred::AfterEachEvent => (
            Waves::one_event_each(context.plan, &jobs, false),
            Checks::AfterEachEvent,
        ),
        Deferred::AfterEachWave => (schedule::cut(context, &jobs).await?, Checks::BetweenWaves),
        Deferred::AtCommit => (schedule::cut(context, &jobs).await?, Checks::Never),
    };
    drop(jobs);
    let runs = Runs::of(context, tasks, &waves, one_at_a_time);
    executor::run(context, tasks, &runs, checks).await?;
    schedule::settle_folded(context, tasks, &waves);
    Ok(())
}

impl Context<'_> {
    /// Sorts the error of a handler's statement. A pause withholds Postgres's message, so it names the handler.
    pub fn fault(
        self,
        error: tokio_postgres::Error,
        handler: Option<usize>,
        culprit: Option<usize>,
    ) -> Fault {
        let is_its_own = error::is_about_statement(&error);
        match (
            Fault::from_statement(error, &self.pipeline.retry.errors, handler, culprit),
            handler,
        ) {
            (Fault::Pause(pause), Some(handler)) if is_its_own => {
                let cause = format!(
                    "{}, in the handler {}",
                    pause.cause, self.pipeline.handlers[handler].name
                );
                Pause { cause, ..pause }.into()
            }
            (Fault::Event { culprit, failure }, Some(handler)) => Fault::Event {
                culprit,
                failure: Box::new(self.in_handler(*failure, handler)),
            },
            (fault, _) => fault,
        }
    }

    /// Gives the failure of an `update` that has found no row that row's key.
    fn awaiting_row(self, failure: Failure, job: Job) -> Failure {
        let write = self.plan.handlers[job.step.handler].work.write();
        let Some(write) = write.filter(|_| failure.reason == FailureReason::MissingParent) else {
            return failure;
        };
        let key = write
            .keys
            .of_row
            .iter()
            .map(|part| job.cell(part.value).map(str::to_owned));
        Failure {
            awaited: key.collect::<Option<_>>().unwrap_or_default(),
            ..failure
        }
    }

    /// Of a label that an enum lacks, Postgres names the type and not the value that fed it.
    fn in_handler(self, failure: Failure, handler: usize) -> Failure {
        let failure = failure.in_handler(handler);
        let types = self.pipeline.handlers[handler]
            .values
            .iter()
            .zip(&self.plan.handlers[handler].types);
        let mut enums = types.filter_map(|(value, of_type)| {
            Some((
                value,
                of_type
                    .as_ref()
                    .filter(|of_type| of_type.kind == Kind::Enum)?,
            ))
        });
        let is_bad_text =
            failure.sqlstate.as_deref() == Some(SqlState::INVALID_TEXT_REPRESENTATION.code());
        match enums.find(|(_, of_type)| {
            is_bad_text && failure.message.contains(&format!(" {}: ", of_type.shown))
        }) {
            Some((value, of_type)) => {
                let message = format!(
                    "{}: {}; correct the producer, or run ALTER TYPE {} ADD VALUE",
                    value.name, failure.message, of_type.shown
                );
                Failure { message, ..failure }.about(&value.name)
            }
            None => failure,
        }
    }
}

impl<'a> Task<'a> {
    pub fn new(event: usize, step: &'a Step, time_micros: Option<i64>) -> Self {
        Self {
            event,
            step,
            time_micros,
            effect: Effect::Applied,
            tied: false,
            beaten_by: None,
            stale_items: Vec::new(),
            arrival: None,
        }
    }

    /// All its work, as the task with this number.
    fn job(&self, number: usize) -> Job<'a> {
        Job {
            task: number,
            event: self.event,
            step: self.step,
            item: None,
        }
    }

    /// The items that are to be written.
    fn current_items(&self) -> impl Iterator<Item = &'a Row> {
        let items = self.step.items.iter().enumerate();
        items
            .filter(|(place, _)| self.stale_items.binary_search(place).is_err())
            .map(|(_, item)| item)
    }

    fn is_due_for(&self, handler: usize) -> bool {
        self.step.handler == handler && self.effect == Effect::Applied
    }
}

/// The indexes of the tasks that `wanted` picks among those that nothing has skipped.
fn due(tasks: &[Task], wanted: impl Fn(&Step) -> bool) -> Vec<usize> {
    let mut due = Vec::with_capacity(tasks.len());
    due.extend(
        (0..tasks.len())
            .filter(|&index| tasks[index].effect == Effect::Applied && wanted(tasks[index].step)),
    );
    due
}

/// The time from which retention counts for what these tasks store. It is never before any of their
/// events, so that an event which is forgotten is also known to be too old.
fn as_of(context: Context, tasks: &[Task], chosen: &[usize]) -> Timestamp {
    let newest = chosen
        .iter()
        .filter_map(|&task| tasks[task].time_micros)
        .max();
    newest.map_or(context.now, |micros| {
        clamped_instant(micros).max(context.now)
    })
}

/// One array for each of `values`, holding that value of every chosen task.
fn columns<'a>(
    tasks: &[Task<'a>],
    chosen: &[usize],
    values: &[usize],
) -> Vec<Vec<Option<&'a str>>> {
    // In the order of memory, since any other misses the cache at each row.
    let mut order: Vec<(usize, usize)> = chosen.iter().copied().zip(0..).collect();
    order.sort_unstable_by_key(|&(task, _)| task);
    let mut columns = vec![vec![None; chosen.len()]; values.len()];
    for (task, place) in order {
        let row = &tasks[task].step.row;
        columns
            .iter_mut()
            .zip(values)
            .for_each(|(column, &value)| column[place] = row.cell(value));
    }
    columns
}

/// The same for all that is due for a handler, with a row for each item if it has `for_each`.
fn item_columns<'a>(
    context: Context,
    tasks: &[Task<'a>],
    handler: usize,
    values: &[usize],
) -> Vec<Vec<Option<&'a str>>> {
    let chosen = due(tasks, |step| step.handler == handler);
    if context.pipeline.handlers[handler].for_each.is_none() {
        return columns(tasks, &chosen, values);
    }
    let rows = || {
        chosen
            .iter()
            .map(|&task| tasks[task].step)
            .flat_map(|step| step.items.iter().map(move |item| (step, item)))
    };
    values
        .iter()
        .map(|&value| {
            rows()
                .map(|(step, item)| step.cell(Some(item), value))
                .collect()
        })
        .collect()
}

impl Fault {
    fn blaming(self, culprit: Option<usize>) -> Self {
        match self {
            Self::Event { failure, .. } => Self::Event { culprit, failure },
            pause => pause,
        }
    }

    /// Sorts the error of a statement that carried events' values. The `curable` SQLSTATEs are
    /// always an event's own.
    pub fn from_statement(
        error: tokio_postgres::Error,
        curable: &[String],
        handler: Option<usize>,
        culprit: Option<usize>,
    ) -> Self {
        match error::failure(&error, curable) {
            Some(failure) => Self::Event {
                culprit,
                failure: Box::new(Failure { handler, ..failure }),
            },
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
