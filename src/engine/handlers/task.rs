//! One handler's work on one event, within one transaction.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Arrival, Context};
use crate::model::key::Key;
use crate::model::outcome::Effect;
use crate::model::value::{Row, clamped_instant};
use crate::plan::Step;
use crate::plan::waves::Job;

#[derive(Clone)]
pub struct Task<'a> {
    /// The event's place in the transaction.
    pub event: usize,
    pub step: &'a Step,
    pub time_micros: Option<i64>,
    pub entity: Option<&'a Key>,
    /// When its event first came. It rises with each event that the ledger sees.
    pub arrived: i64,
    /// `None` while the pipeline has no failure that could come back.
    pub arrival: Option<Arrival>,
    /// Whether an earlier stage has left a rank of its own event, to which it must not lose.
    pub meets_own_rank: bool,
    /// `Applied` until something skips it.
    pub effect: Effect,
    /// Whether it met a rank equal to its own.
    pub tied: bool,
    /// For a stale task, the rank that its key holds instead.
    pub beaten_by: Option<Arc<str>>,
    /// For a task that merges, the columns that it won and lost, as JSON.
    pub columns: Option<Arc<str>>,
    /// The places of the items that the ledger's ranks have stopped, in rising order.
    pub stale_items: Vec<usize>,
    /// How many of the other items have met a newer row.
    beaten_items: usize,
}

/// An event that was skipped, or shaped, by an earlier one of its transaction.
#[derive(Clone, Copy)]
pub struct Yield {
    pub event: usize,
    pub to: usize,
}

impl<'a> Task<'a> {
    /// One whose event has come after all others.
    pub fn new(event: usize, step: &'a Step, time_micros: Option<i64>) -> Self {
        Self {
            event,
            step,
            time_micros,
            entity: None,
            arrived: i64::MAX,
            arrival: None,
            meets_own_rank: false,
            effect: Effect::Applied,
            tied: false,
            beaten_by: None,
            columns: None,
            stale_items: Vec::new(),
            beaten_items: 0,
        }
    }

    /// Takes over what became of a copy of itself.
    pub(super) fn end_as(&mut self, copy: Task) {
        self.effect = copy.effect;
        self.tied = copy.tied;
        self.beaten_by = copy.beaten_by;
        self.columns = copy.columns;
    }

    /// All its work, as the task with this number.
    pub(super) fn job(&self, number: usize) -> Job<'a> {
        Job {
            task: number,
            event: self.event,
            step: self.step,
            item: None,
        }
    }

    /// The items that are to be written.
    pub(super) fn current_items(&self) -> impl Iterator<Item = &'a Row> {
        let items = self.step.items.iter().enumerate();
        items
            .filter(|(place, _)| !self.is_stale_item(*place))
            .map(|(_, item)| item)
    }

    pub(super) fn is_stale_item(&self, place: usize) -> bool {
        self.stale_items.binary_search(&place).is_ok()
    }

    /// One of its jobs has met a newer `rank`. It is stale once all have.
    pub(super) fn lose_job(&mut self, context: Context, rank: Option<Arc<str>>) {
        let handler = self.step.handler;
        let action = context.plan.handlers[handler].work.action();
        let splits = action.splits(&context.pipeline.handlers[handler], self.step);
        self.beaten_items += 1;
        if !splits || self.beaten_items + self.stale_items.len() >= self.step.items.len() {
            self.effect = Effect::Stale;
            self.beaten_by = rank;
        }
    }

    pub(super) fn loses_ties(&self, context: Context) -> bool {
        context.is_retry && !self.meets_own_rank
    }

    pub(super) fn is_due_for(&self, handler: usize) -> bool {
        self.step.handler == handler && self.effect == Effect::Applied
    }
}

/// The indexes of the tasks that `wanted` picks among those that nothing has skipped.
pub fn due(tasks: &[Task], wanted: impl Fn(&Step) -> bool) -> Vec<usize> {
    let mut due = Vec::with_capacity(tasks.len());
    due.extend(
        (0..tasks.len())
            .filter(|&index| tasks[index].effect == Effect::Applied && wanted(tasks[index].step)),
    );
    due
}

/// The time from which retention counts for what these tasks store. It is never before any of their
/// events, so that an event which is forgotten is also known to be too old.
pub fn as_of(context: Context, tasks: &[Task], chosen: &[usize]) -> Timestamp {
    let newest = chosen
        .iter()
        .filter_map(|&task| tasks[task].time_micros)
        .max();
    newest.map_or(context.now, |micros| {
        clamped_instant(micros).max(context.now)
    })
}

/// One array for each of `values`, holding that value of every chosen task.
pub fn columns<'a>(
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
pub fn item_columns<'a>(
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
