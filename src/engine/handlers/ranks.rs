//! Judges ranks against the guard table, for those that the user's row cannot hold: a delete's,
//! an `sql` handler's, and one that is not stored.

use std::cmp::{Ordering, Reverse};

use foldhash::HashMap;
use jiff::Timestamp;
use smallvec::SmallVec;

use super::compare::{cells, classes};
use super::{Context, Fault, Task, Yield, as_of, due, positions, row_keys, schedule};
use crate::config::WriteMode;
use crate::decode::change;
use crate::ledger::guards;
use crate::model::key::Key;
use crate::model::outcome::Effect;
use crate::plan::operand::Question;
use crate::plan::rank_list::{Rank, RankList};
use crate::plan::{GuardGroup, GuardMember as Member, Step};

/// A rank in the guard table.
#[derive(Clone, Copy)]
struct Held {
    class: u32,
    /// Its place among the ranks that were numbered.
    place: usize,
    /// The place of the claim that raised it in this transaction.
    raised_by: Option<usize>,
}

/// A task, or one of its items, that wants to write the row with `key`.
struct Claim {
    task: usize,
    item: Option<usize>,
    key: Key,
}

pub async fn judge(
    context: Context<'_>,
    tasks: &mut [Task<'_>],
    yields: &mut Vec<Yield>,
) -> Result<(), Fault> {
    judge_members(context, tasks, yields, |member| !member.is_merged).await
}

/// Also raises the ranks that a handler's merging reads, for an import.
pub async fn seed(context: Context<'_>, tasks: &mut [Task<'_>]) -> Result<(), Fault> {
    judge_members(context, tasks, &mut Vec::new(), |_| true).await
}

async fn judge_members(
    context: Context<'_>,
    tasks: &mut [Task<'_>],
    yields: &mut Vec<Yield>,
    is_judged: fn(&Member) -> bool,
) -> Result<(), Fault> {
    for group in &context.plan.guards {
        let claims = claims(context, group, tasks, is_judged).await?;
        if !claims.is_empty() {
            judge_group(context, group, tasks, &claims, yields).await?;
        }
    }
    Ok(())
}

/// Stores the ranks for keys that this transaction has locked.
pub async fn store_listed(
    context: Context<'_>,
    as_of: Timestamp,
    list: &RankList<'_>,
    ranks: Vec<(Key, Rank)>,
) -> Result<(), Fault> {
    let parts: Vec<&str> = ranks
        .iter()
        .flat_map(|(_, rank)| list.text(*rank))
        .map(|part| &**part)
        .collect();
    let keys = ranks.iter().map(|(key, _)| *key);
    let raised = keys.zip(parts.chunks(list.width().max(1))).collect();
    Ok(guards::raise(context.db, as_of, list.width(), raised).await?)
}

async fn judge_group(
    context: Context<'_>,
    group: &GuardGroup,
    tasks: &mut [Task<'_>],
    claims: &[Claim],
    yields: &mut Vec<Yield>,
) -> Result<(), Fault> {
    let chosen: &[usize] = &claims.iter().map(|claim| claim.task).collect::<Vec<_>>();
    let steps: Vec<&Step> = chosen.iter().map(|&task| tasks[task].step).collect();
    let wanted = steps.iter().zip(claims).flat_map(|(step, claim)| {
        group
            .spaces_heeded(step)
            .map(|space| claim.key.within(space))
    });
    let stored = guards::lock(context.db, wanted.collect::<Vec<_>>().into_iter()).await?;

    // The tasks' ranks and the stored ones are numbered together.
    let width = group.rank.len();
    let stored: Vec<_> = stored
        .iter()
        .filter(|(_, rank)| rank.len() == width)
        .collect();
    let mut ranks = Vec::new();
    for (&task, step) in chosen.iter().zip(&steps) {
        ranks.extend(cells(
            tasks,
            &[task],
            &context.plan.handlers[step.handler].rank,
        ));
    }
    ranks.extend(
        stored
            .iter()
            .flat_map(|(_, rank)| rank.iter().map(String::as_str)),
    );
    let classes = classes(
        context.db,
        group.members[0].handler,
        &group.rank,
        &ranks,
        Question::Order,
    )
    .await?;
    let stored_classes = stored.iter().zip(chosen.len()..);
    let mut held: HashMap<Key, Held> = stored_classes
        .map(|((key, _), place)| {
            (
                **key,
                Held {
                    class: classes[place],
                    place,
                    raised_by: None,
                },
            )
        })
        .collect();

    for (place, (&task, step)) in chosen.iter().zip(&steps).enumerate() {
        let key = claims[place].key;
        let class = classes[place];
        // What another handler has just done for this very event is no rival.
        let is_rival = |held: &&Held| {
            held.raised_by
                .is_none_or(|by| tasks[chosen[by]].event != tasks[task].event || held.class > class)
        };
        let rivals = group
            .spaces_heeded(step)
            .filter_map(|space| held.get(&key.within(space)))
            .filter(is_rival);
        let is_positioned = context.pipeline.handlers[step.handler].is_positioned();
        let event = tasks[task].event;
        let against = |held: &Held| -> Result<Ordering, Fault> {
            let by_position = is_positioned.then(|| {
                positions::standing(context, event, step, ranks[place], ranks[held.place])
            });
            Ok(by_position
                .transpose()?
                .flatten()
                .unwrap_or(class.cmp(&held.class)))
        };
        let rivals = rivals
            .map(|held| Ok((against(held)?, held)))
            .collect::<Result<SmallVec<[_; 2]>, Fault>>()?;
        let rival = rivals
            .into_iter()
            .min_by_key(|&(standing, held)| (standing, Reverse(held.class)));
        let standing = rival.map_or(Ordering::Greater, |(standing, _)| standing);
        let rival = rival.map(|(_, held)| held);
        tasks[task].tied |= standing == Ordering::Equal;
        if standing == Ordering::Less
            || standing == Ordering::Equal && tasks[task].loses_ties(context)
        {
            let winner = rival.and_then(|held| ranks.chunks(width).nth(held.place));
            let to = rival.and_then(|held| Some(tasks[chosen[held.raised_by?]].event));
            yields.extend(to.map(|to| Yield { event, to }));
            lose(context, &mut tasks[task], claims[place].item, winner);
        }
        // The first release judges a list as a whole, so while it can run this one must too.
        if context.is_past_first_release && group.leaves_rank_to_items() {
            continue;
        }
        for space in group.spaces_raised(step, standing == Ordering::Less) {
            let raised = Held {
                class,
                place,
                raised_by: Some(place),
            };
            let held = held.entry(key.within(space)).or_insert(raised);
            if against(held)?.is_gt()
                && (!is_positioned || change::replaces(ranks[place], ranks[held.place]))
            {
                *held = raised;
            }
        }
    }
    let raised = held
        .iter()
        .filter_map(|(key, held)| Some((*key, ranks.chunks(width).nth(held.raised_by?)?)));
    Ok(guards::raise(
        context.db,
        as_of(context, tasks, chosen),
        width,
        raised.collect(),
    )
    .await?)
}

/// A task whose items lose is stale once all have. A `replace` must still delete its parent's other rows.
pub fn lose(context: Context, task: &mut Task, item: Option<usize>, winner: Option<&[&str]>) {
    if let Some(item) = item {
        task.stale_items.insert(
            task.stale_items.partition_point(|&other| other < item),
            item,
        );
    }
    let replaces =
        context.pipeline.handlers[task.step.handler].action.mode() == Some(WriteMode::Replace);
    if item.is_none() || task.stale_items.len() == task.step.items.len() && !replaces {
        task.effect = Effect::Stale;
        task.beaten_by = winner.map(schedule::shown);
    }
}

/// Those of the group's tasks that are due, in arrival order.
async fn claims(
    context: Context<'_>,
    group: &GuardGroup,
    tasks: &[Task<'_>],
    is_judged: fn(&Member) -> bool,
) -> Result<Vec<Claim>, Fault> {
    let mut claims = Vec::new();
    for member in &group.members {
        if !is_judged(member) {
            continue;
        }
        let own = due(tasks, |step| step.handler == member.handler);
        if let Some(key) = &member.item_key {
            let items = row_keys::of_items(context, member.handler, key, tasks, &own).await?;
            let unbeaten = items
                .into_iter()
                .filter(|item| !tasks[item.task].is_stale_item(item.place));
            claims.extend(unbeaten.map(|item| Claim {
                task: item.task,
                item: Some(item.place),
                key: item.key,
            }));
        } else {
            let keys = row_keys::of_events(context, member.handler, tasks, &own).await?;
            claims.extend(own.into_iter().zip(keys).map(|(task, key)| Claim {
                task,
                item: None,
                key,
            }));
        }
    }
    claims.sort_unstable_by_key(|claim| (claim.task, claim.item));
    Ok(claims)
}
