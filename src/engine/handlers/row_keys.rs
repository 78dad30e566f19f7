//! Names the rows that tasks write, in the guard table, alike for every handler and pipeline.

use super::compare::{cells, digests};
use super::{Context, Fault, Task, due};
use crate::config::Action;
use crate::ledger::guards;
use crate::model::key::Key;
use crate::plan::operand::Operand;
use crate::plan::waves::Job;

/// An item, by its task and its place there, and the digest of its key.
pub struct ItemKey {
    pub task: usize,
    pub place: usize,
    pub key: Key,
}

/// A row that a task writes or deletes, and the digest of its whole key.
pub struct KeyedRow<'a> {
    pub job: Job<'a>,
    /// Its item's place in the step.
    pub item: Option<usize>,
    pub key: Key,
}

/// The rows of these handlers' `wanted` tasks, in arrival order. Each handler comes with its key.
pub async fn of_rows<'a>(
    context: Context<'_>,
    tasks: &[Task<'a>],
    handlers: &[(usize, &[Operand])],
    wanted: fn(&Task) -> bool,
) -> Result<Vec<KeyedRow<'a>>, Fault> {
    let mut all = Vec::new();
    for &(handler, key) in handlers {
        let has_items = context.pipeline.handlers[handler].for_each.is_some();
        let mut rows = Vec::new();
        for (number, task) in tasks.iter().enumerate() {
            if task.step.handler != handler || !wanted(task) {
                continue;
            }
            let job = task.job(number);
            let of_item = |(place, item)| {
                (
                    Job {
                        item: Some(item),
                        ..job
                    },
                    Some(place),
                )
            };
            if has_items && !task.step.deletes {
                rows.extend(task.step.items.iter().enumerate().map(of_item));
            } else {
                rows.push((job, None));
            }
        }
        if rows.is_empty() {
            continue;
        }
        let mut texts = Vec::with_capacity(rows.len() * key.len());
        for (job, _) in &rows {
            texts.extend(
                key.iter()
                    .map(|part| job.cell(part.value).unwrap_or_default()),
            );
        }
        let keys = digests(context.db, handler, key, &texts).await?;
        all.extend(
            rows.into_iter()
                .zip(keys)
                .map(|((job, item), key)| KeyedRow { job, item, key }),
        );
    }
    all.sort_by_key(|row| row.job.task);
    Ok(all)
}

/// Keeps apart the keys of different tables, and different keys of one.
pub fn space(context: Context, handler: usize, key: &[Operand]) -> Key {
    let table = match &context.pipeline.handlers[handler].action {
        Action::Mirror(target) => target,
        _ => {
            let write = context.plan.handlers[handler].work.write();
            write.map_or("", |write| &write.table.ledger_name)
        }
    };
    let names = key.iter().map(|operand| {
        context.pipeline.handlers[handler].values[operand.value]
            .name
            .as_bytes()
    });
    Key::digest(
        "rows",
        &std::iter::once(table.as_bytes())
            .chain(names)
            .collect::<Vec<_>>(),
    )
}

/// For each chosen task of the handler, the digest of the key that all its items share.
pub async fn of_events(
    context: Context<'_>,
    handler: usize,
    tasks: &[Task<'_>],
    chosen: &[usize],
) -> Result<Vec<Key>, Fault> {
    let key = &context.plan.handlers[handler].key;
    if chosen.is_empty() || key.is_empty() {
        return Ok(Vec::new());
    }
    digests(context.db, handler, key, &cells(tasks, chosen, key)).await
}

/// The same for each of their items. One with a NULL in its key names no row, and is left out.
pub async fn of_items(
    context: Context<'_>,
    handler: usize,
    key: &[Operand],
    tasks: &[Task<'_>],
    chosen: &[usize],
) -> Result<Vec<ItemKey>, Fault> {
    let mut items = Vec::new();
    let mut texts = Vec::new();
    for &task in chosen {
        let step = tasks[task].step;
        for (place, item) in step.items.iter().enumerate() {
            let parts: Option<Vec<&str>> = key
                .iter()
                .map(|operand| step.cell(Some(item), operand.value))
                .collect();
            items.extend(parts.is_some().then_some((task, place)));
            texts.extend(parts.into_iter().flatten());
        }
    }
    if items.is_empty() {
        return Ok(Vec::new());
    }
    let keys = digests(context.db, handler, key, &texts).await?;
    Ok(items
        .into_iter()
        .zip(keys)
        .map(|((task, place), key)| ItemKey { task, place, key })
        .collect())
}

/// A `replace` deletes the rows that it sees, and does not see those of another that is under way.
/// No row of the table stands for their key, so one in the guard table does.
pub async fn lock_replaced(context: Context<'_>, tasks: &[Task<'_>]) -> Result<(), Fault> {
    let mut keys = Vec::new();
    for &handler in &context.plan.unguarded_replaces {
        let space = space(context, handler, &context.plan.handlers[handler].key);
        let chosen = due(tasks, |step| step.handler == handler);
        keys.extend(
            of_events(context, handler, tasks, &chosen)
                .await?
                .into_iter()
                .map(|key| key.within(space)),
        );
    }
    if !keys.is_empty() {
        guards::lock(context.db, keys.into_iter()).await?;
    }
    Ok(())
}
