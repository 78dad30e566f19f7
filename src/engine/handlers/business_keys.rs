//! `once_per`: skips what has been acted on, by an earlier task or transaction.

use foldhash::{HashMap, HashSet};

use super::compare::{cells, digests};
use super::revision::Revision;
use super::{Context, Fault, Task, Yield, as_of, due, row_keys};
use crate::config::Handler;
use crate::ledger::guards;
use crate::model::key::Key;
use crate::model::outcome::Effect;
use crate::plan::Step;

/// For the handlers that judge an event as a whole.
pub async fn claim_events(
    context: Context<'_>,
    tasks: &mut [Task<'_>],
    yields: &mut Vec<Yield>,
) -> Result<(), Fault> {
    for (handler, config) in context.pipeline.handlers.iter().enumerate() {
        if !config.once_per.values.is_empty() && !config.acts_once_per_item() {
            claim_for(context, handler, tasks, yields).await?;
        }
    }
    Ok(())
}

/// For one handler, whose tasks each have a whole key in their row.
pub async fn claim_for(
    context: Context<'_>,
    handler: usize,
    tasks: &mut [Task<'_>],
    yields: &mut Vec<Yield>,
) -> Result<(), Fault> {
    let chosen = due(tasks, |step| step.handler == handler && !step.deletes);
    if chosen.is_empty() {
        return Ok(());
    }
    let key = &context.plan.handlers[handler].once_per;
    let keys = digests(context.db, handler, key, &cells(tasks, &chosen, key)).await?;
    let space = space(context, handler);
    let keys: Vec<Key> = keys.into_iter().map(|key| key.within(space)).collect();
    let free = guards::claim(context.db, as_of(context, tasks, &chosen), &keys).await?;
    let mut claimed_by = HashMap::default();
    for (task, key) in chosen.into_iter().zip(keys) {
        let event = tasks[task].event;
        let first = free
            .contains(&key)
            .then(|| *claimed_by.entry(key).or_insert(event));
        if first != Some(event) {
            tasks[task].effect = Effect::Repeat;
            yields.extend(first.map(|to| Yield { event, to }));
        }
    }
    Ok(())
}

pub fn judges_items(context: Context) -> bool {
    context
        .pipeline
        .handlers
        .iter()
        .any(Handler::acts_once_per_item)
}

/// Takes the repeated items out of their steps. A task is a repeat if all its items are.
pub async fn claim_items(context: Context<'_>, tasks: &mut [Task<'_>]) -> Result<Revision, Fault> {
    let mut revision = Revision::default();
    let handlers = context.pipeline.handlers.iter().enumerate();
    for (handler, _) in handlers.filter(|(_, config)| config.acts_once_per_item()) {
        let chosen = due(tasks, |step| {
            step.handler == handler && !step.items.is_empty()
        });
        let repeats = repeated_items(context, handler, tasks, &chosen).await?;
        for task in chosen {
            let step = tasks[task].step;
            let items = step.items.iter().enumerate();
            let fresh = items.filter(|(place, _)| !repeats.contains(&(task, *place)));
            let items: Box<[_]> = fresh.map(|(_, item)| item.clone()).collect();
            if items.is_empty() {
                tasks[task].effect = Effect::Repeat;
            } else if items.len() < step.items.len() {
                revision.steps.push((
                    task,
                    Step {
                        items,
                        ..step.clone()
                    },
                ));
            }
        }
    }
    Ok(revision)
}

/// Each as its task, and its place there.
async fn repeated_items(
    context: Context<'_>,
    handler: usize,
    tasks: &[Task<'_>],
    chosen: &[usize],
) -> Result<HashSet<(usize, usize)>, Fault> {
    let key = &context.plan.handlers[handler].once_per;
    let items = row_keys::of_items(context, handler, key, tasks, chosen).await?;
    let space = space(context, handler);
    let keys: Vec<Key> = items.iter().map(|item| item.key.within(space)).collect();
    let mut free = guards::claim(context.db, as_of(context, tasks, chosen), &keys).await?;
    let repeats = items.iter().zip(&keys).filter(|(_, key)| !free.remove(key));
    Ok(repeats.map(|(item, _)| (item.task, item.place)).collect())
}

fn space(context: Context, handler: usize) -> Key {
    let names = [
        &context.pipeline.name,
        &context.pipeline.handlers[handler].name,
    ];
    Key::digest("business key", &names.map(String::as_bytes))
}
