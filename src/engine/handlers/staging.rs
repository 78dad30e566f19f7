//! Cuts a transaction's tasks into stages, where some must read what others write.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Context, Fault, Task, schedule};
use crate::model::outcome::Effect;
use crate::model::value::Row;
use crate::plan::footprint::Order;
use crate::plan::stages::{Leader, Watch};
use crate::plan::waves::Job;

pub struct Stage {
    /// In rising order.
    pub tasks: Vec<usize>,
    /// Its last event, if that goes on in the next stage.
    pub open_event: Option<usize>,
}

/// `None` if all the tasks can run together.
pub async fn cut(
    context: Context<'_>,
    tasks: &[Task<'_>],
    one_at_a_time: bool,
) -> Result<Option<Vec<Stage>>, Fault> {
    let stages = &context.plan.stages;
    if !stages.are_needed() {
        return Ok(None);
    }
    let runs_last = |&task: &usize| {
        let conduct = &context.plan.conflicts.handlers[tasks[task].step.handler];
        conduct.order == Order::Last && !one_at_a_time
    };
    let (last, others): (Vec<usize>, Vec<usize>) = (0..tasks.len()).partition(runs_last);
    let steps: Vec<_> = others
        .iter()
        .chain(&last)
        .map(|&task| tasks[task].step)
        .collect();
    let ranges = stages.cut(steps.into_iter());
    if ranges.len() < 2 {
        return Ok(None);
    }
    if let Some(leaders) = stages.leaders.as_deref().filter(|_| !one_at_a_time)
        && only_add_rows(context, tasks, leaders).await?
    {
        let leads = |&task: &usize| {
            leaders
                .iter()
                .any(|leader| leader.handler == tasks[task].step.handler)
        };
        let (leading, following) = (0..tasks.len()).partition(leads);
        let stage = |tasks| Stage {
            tasks,
            open_event: None,
        };
        return Ok(Some(vec![stage(leading), stage(following)]));
    }

    let order = [others, last].concat();
    let stage = |range: std::ops::Range<usize>| {
        let event = |place: usize| Some(tasks[*order.get(place)?].event);
        let open_event = event(range.end).filter(|&next| event(range.end - 1) == Some(next));
        let mut tasks = order[range].to_vec();
        tasks.sort_unstable();
        Stage { tasks, open_event }
    };
    Ok(Some(ranges.into_iter().map(stage).collect()))
}

impl Stage {
    pub fn copy_tasks<'a>(&self, context: Context, all: &[Task<'a>]) -> Vec<Task<'a>> {
        let copy = |&place: &usize| {
            let own = &all[place];
            let is_of_event = |other: &usize| all[*other].event == own.event;
            let mut earlier = (0..place).rev().take_while(is_of_event);
            let has_left_rank = |other: usize| {
                all[other].effect == Effect::Applied
                    && self.tasks.binary_search(&other).is_err()
                    && share_ranks(context, all[other].step.handler, own.step.handler)
            };
            let mut copy = own.clone();
            copy.meets_own_rank = context.is_retry && earlier.any(has_left_rank);
            copy
        };
        self.tasks.iter().map(copy).collect()
    }
}

fn share_ranks(context: Context, one: usize, other: usize) -> bool {
    let guard = |handler: usize| context.pipeline.handlers[handler].guard.as_ref();
    let table = |handler: usize| Some(context.plan.handlers[handler].work.table()?.root);
    guard(one).is_some() && guard(one) == guard(other)
        || table(one).is_some() && table(one) == table(other)
}

/// Whether no lookup could tell if the leaders ran first, except by finding a row that it would have waited for.
async fn only_add_rows(
    context: Context<'_>,
    tasks: &[Task<'_>],
    leaders: &[Leader],
) -> Result<bool, Fault> {
    let feeders = || context.plan.stages.feeders.iter().flatten();
    let removes_rows = |task: &Task| {
        task.step.deletes && feeders().any(|feeder| feeder.handler == task.step.handler)
    };
    if tasks.iter().any(removes_rows) {
        return Ok(false);
    }
    for leader in leaders {
        let rows = schedule::rows(context, tasks, leader.handler);
        for watch in &leader.watches {
            if changes(context, leader.handler, watch, &rows).await? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Whether any of the rows would give the watched column another value than it has had.
async fn changes(
    context: Context<'_>,
    handler: usize,
    watch: &Watch,
    rows: &[Job<'_>],
) -> Result<bool, Fault> {
    let mut values: HashMap<SmallVec<[Option<&str>; 2]>, Option<&str>> = HashMap::default();
    let mut columns = vec![Vec::new(); watch.inputs.len()];
    for row in rows
        .iter()
        .filter(|row| row.cell(Row::kept_flag(watch.value)).is_none())
    {
        let key = watch.inputs.iter().filter(|&&input| input != watch.value);
        let value = row.cell(watch.value);
        match values.insert(key.map(|&input| row.cell(input)).collect(), value) {
            Some(earlier) if earlier != value => return Ok(true),
            Some(_) => {}
            None => {
                for (column, &input) in columns.iter_mut().zip(&watch.inputs) {
                    column.push(row.cell(input));
                }
            }
        }
    }
    if values.is_empty() {
        return Ok(false);
    }
    let found = context.db.query_columns(&watch.sql, &columns).await;
    let found = found.map_err(|error| context.fault(error, Some(handler), None))?;
    Ok(!found.is_empty())
}
