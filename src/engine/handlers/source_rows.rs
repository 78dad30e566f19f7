//! Judges deletes from a change feed that lack their handler's key or rank. The guard table orders
//! them against the other changes of their source row, by their positions in the log.

use std::cmp::Ordering;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::compare::{cells, digests};
use super::{Context, Fault, Task, Yield, as_of, due, positions};
use crate::ledger::guards;
use crate::model::key::Key;
use crate::model::outcome::Effect;

/// Tasks that have their key and rank, and so can be judged together.
pub struct Stretch {
    pub tasks: Range<usize>,
    /// Whether the first brings a deleted row back.
    pub starts_anew: bool,
}

/// A source row's positions. Each is empty until there is one.
#[derive(Clone, Copy, Default)]
struct Latest<'a> {
    change: &'a str,
    delete: &'a str,
}

/// Judges those deletes, and returns the other tasks.
pub async fn judge(
    context: Context<'_>,
    tasks: &mut [Task<'_>],
    yields: &mut Vec<Yield>,
) -> Result<Vec<Stretch>, Fault> {
    let chosen = due(tasks, |step| step.source_row().is_some());
    if chosen.is_empty() {
        return Ok(vec![Stretch {
            tasks: 0..tasks.len(),
            starts_anew: false,
        }]);
    }
    let created_again = by_position(context, tasks, &chosen, yields).await?;
    let lacks_key = |task: &Task| {
        task.effect == Effect::Applied
            && task.step.matching().is_some()
            && task.step.source_row().is_some()
    };
    let mut stretches: Vec<Stretch> = Vec::new();
    for task in (0..tasks.len()).filter(|&task| !lacks_key(&tasks[task])) {
        let starts_anew = created_again.contains(&task);
        match stretches.last_mut() {
            Some(last) if last.tasks.end == task && !starts_anew => last.tasks.end += 1,
            _ => stretches.push(Stretch {
                tasks: task..task + 1,
                starts_anew,
            }),
        }
    }
    Ok(stretches)
}

/// Skips a delete that is older than any change of its source row, and a write that is older than
/// its delete. Returns the tasks that bring a deleted row back.
async fn by_position(
    context: Context<'_>,
    tasks: &mut [Task<'_>],
    chosen: &[usize],
    yields: &mut Vec<Yield>,
) -> Result<HashSet<usize>, Fault> {
    let rows: Vec<_> = chosen
        .iter()
        .filter_map(|&task| Some((task, tasks[task].step.source_row()?)))
        .collect();
    let stored = guards::lock(
        context.db,
        rows.iter()
            .map(|(_, row)| row.key)
            .collect::<Vec<_>>()
            .into_iter(),
    )
    .await?;
    let held = |key: &Key| match stored.get(key).map(Vec::as_slice) {
        Some([change, delete]) => Latest { change, delete },
        _ => Latest::default(),
    };
    let mut raised: HashMap<Key, Latest> = HashMap::default();
    let mut created_again = HashSet::default();
    let mut newest_events = HashMap::default();
    for (index, row) in rows {
        let task = &mut tasks[index];
        let mut latest = raised
            .get(&row.key)
            .copied()
            .unwrap_or_else(|| held(&row.key));
        let is_after = |held: &str| match held.is_empty() {
            true => Ok(true),
            false => positions::standing(context, task.event, task.step, &row.position, held)
                .map(|order| order != Some(Ordering::Less)),
        };
        let is_newest = is_after(latest.change)?;
        let rival = match task.step.matching() {
            Some(_) => (!is_newest).then_some(latest.change),
            None => (!is_after(latest.delete)?).then_some(latest.delete),
        };
        if row.is_deleted && is_after(latest.delete)? {
            latest.delete = &row.position;
        }
        if is_newest
            && !row.is_deleted
            && !latest.delete.is_empty()
            && latest.change == latest.delete
        {
            created_again.insert(index);
        }
        if is_newest {
            latest.change = &row.position;
            newest_events.insert(row.key, task.event);
        }
        raised.insert(row.key, latest);
        if let Some(rival) = rival {
            (task.effect, task.beaten_by) = (Effect::Stale, Some(rival.into()));
            let event = task.event;
            yields.extend(newest_events.get(&row.key).map(|&to| Yield { event, to }));
        }
    }
    let pairs: Vec<(Key, [&str; 2])> = raised
        .into_iter()
        .map(|(key, at)| (key, [at.change, at.delete]))
        .collect();
    let ranks = pairs.iter().map(|(key, pair)| (*key, &pair[..])).collect();
    guards::raise(context.db, as_of(context, tasks, chosen), 2, ranks).await?;
    Ok(created_again)
}

/// A row that is created again may count its versions from the start.
pub async fn forget_ranks(
    context: Context<'_>,
    tasks: &[Task<'_>],
    task: usize,
) -> Result<(), Fault> {
    let step = tasks[task].step;
    let group = context
        .plan
        .guards
        .iter()
        .find(|group| group.member(step.handler).is_some());
    let Some(group) = group.filter(|_| !context.pipeline.handlers[step.handler].is_positioned())
    else {
        return Ok(());
    };
    let operands = &context.plan.handlers[step.handler].key;
    let rows = digests(
        context.db,
        step.handler,
        operands,
        &cells(tasks, &[task], operands),
    )
    .await?;
    let of_writers = group
        .writers_with(step.handler)
        .filter_map(|member| member.space);
    let spaces: Vec<Key> = of_writers.chain(group.spaces_heeded(step)).collect();
    let keys = rows
        .iter()
        .flat_map(|row| spaces.iter().map(|&space| row.within(space)));
    Ok(guards::forget(context.db, keys.collect()).await?)
}
