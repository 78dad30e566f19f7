//! Names the rows that tasks write, in the guard table, alike for every handler and pipeline.

use super::compare::{cells, digests};
use super::{Context, Fault, Task, due};
use crate::ledger::guards;
use crate::model::key::Key;
use crate::plan::operand::Operand;

/// An item, by its task and its place there, and the digest of its key.
pub struct ItemKey {
    pub task: usize,
    pub place: usize,
    pub key: Key,
}

/// Keeps apart the keys of different tables, and different keys of one.
pub fn space(context: Context, handler: usize, key: &[Operand]) -> Key {
    let table = context.plan.handlers[handler]
        .work
        .write()
        .map_or("", |write| &write.table.name);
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
