//! Judges ranks against the guard table, for those that the user's row cannot hold: a delete's,
//! an `sql` handler's, and one that is not stored.

use std::cmp::{Ordering, Reverse};

use foldhash::HashMap;

use super::compare::{Question, cells, classes, digests};
use super::plan::GuardGroup;
use super::{Context, Fault, Step, Task, as_of, changes, due, winners};
use crate::key::Key;
use crate::outcome::Effect;
use crate::store::guards;

/// A rank in the guard table.
#[derive(Clone, Copy)]
struct Held {
    class: u32,
    /// Its place among the ranks that were numbered.
    place: usize,
    /// The task that raised it in this transaction, by its place among the chosen.
    raised_by: Option<usize>,
}

pub async fn judge(context: Context<'_>, tasks: &mut [Task<'_>]) -> Result<(), Fault> {
    for group in &context.plan.guards {
        let chosen = due(tasks, |step| group.members.iter().any(|member| member.handler == step.handler));
        if !chosen.is_empty() {
            judge_group(context, group, tasks, &chosen).await?;
        }
    }
    Ok(())
}

async fn judge_group(
    context: Context<'_>,
    group: &GuardGroup,
    tasks: &mut [Task<'_>],
    chosen: &[usize],
) -> Result<(), Fault> {
    let keys = row_keys(context, group, tasks, chosen).await?;
    let steps: Vec<&Step> = chosen.iter().map(|&task| tasks[task].step).collect();
    let wanted =
        steps.iter().zip(&keys).flat_map(|(step, key)| group.spaces_heeded(step).map(|space| key.within(space)));
    let stored = guards::lock(context.db, wanted.collect::<Vec<_>>().into_iter()).await?;

    // The tasks' ranks and the stored ones are numbered together.
    let width = group.rank.len();
    let stored: Vec<_> = stored.iter().filter(|(_, rank)| rank.len() == width).collect();
    let mut ranks = Vec::new();
    for (&task, step) in chosen.iter().zip(&steps) {
        ranks.extend(cells(tasks, &[task], &context.plan.handlers[step.handler].rank));
    }
    ranks.extend(stored.iter().flat_map(|(_, rank)| rank.iter().map(String::as_str)));
    let classes = classes(context.db, group.members[0].handler, &group.rank, &ranks, Question::Order).await?;
    let stored_classes = stored.iter().zip(chosen.len()..);
    let mut held: HashMap<Key, Held> = stored_classes
        .map(|((key, _), place)| (**key, Held { class: classes[place], place, raised_by: None }))
        .collect();

    for (place, (&task, step)) in chosen.iter().zip(&steps).enumerate() {
        let (key, class) = (keys[place], classes[place]);
        // What another handler has just done for this very event is no rival.
        let is_rival = |held: &&Held| {
            held.raised_by.is_none_or(|by| tasks[chosen[by]].event != tasks[task].event || held.class > class)
        };
        let rivals = group.spaces_heeded(step).filter_map(|space| held.get(&key.within(space))).filter(is_rival);
        let by_position = |held: &Held| {
            let is_positioned = context.pipeline.handlers[step.handler].is_positioned();
            changes::standing(ranks[place], ranks[held.place], context.is_retry).filter(|_| is_positioned)
        };
        let against = |held: &Held| by_position(held).unwrap_or(class.cmp(&held.class));
        let rival = rivals.min_by_key(|held| (against(held), Reverse(held.class)));
        let standing = rival.map_or(Ordering::Greater, against);
        tasks[task].tied = standing == Ordering::Equal;
        if standing == Ordering::Less || standing == Ordering::Equal && context.is_retry {
            tasks[task].effect = Effect::Stale;
            tasks[task].beaten_by = rival.and_then(|held| ranks.chunks(width).nth(held.place)).map(winners::shown);
        }
        for space in group.spaces_raised(step, standing == Ordering::Less) {
            let raised = Held { class, place, raised_by: Some(place) };
            let held = held.entry(key.within(space)).or_insert(raised);
            // One with no position leaves its key's as it is.
            if by_position(held).map_or(class > held.class, |standing| standing.is_gt() && ranks[place] != "0") {
                *held = raised;
            }
        }
    }
    let raised = held.iter().filter_map(|(key, held)| Some((*key, ranks.chunks(width).nth(held.raised_by?)?)));
    Ok(guards::raise(context.db, as_of(context, tasks, chosen), width, raised.collect()).await?)
}

/// The digest of each chosen task's key.
async fn row_keys(
    context: Context<'_>,
    group: &GuardGroup,
    tasks: &[Task<'_>],
    chosen: &[usize],
) -> Result<Vec<Key>, Fault> {
    let mut keyed = Vec::with_capacity(chosen.len());
    for member in &group.members {
        let own = due(tasks, |step| step.handler == member.handler);
        let operands = &context.plan.handlers[member.handler].key;
        if !own.is_empty() {
            let keys = digests(context.db, member.handler, operands, &cells(tasks, &own, operands)).await?;
            keyed.extend(own.into_iter().zip(keys));
        }
    }
    keyed.sort_unstable_by_key(|&(task, _)| task);
    Ok(keyed.into_iter().map(|(_, key)| key).collect())
}
