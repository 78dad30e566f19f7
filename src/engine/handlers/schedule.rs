//! Turns the tasks that nothing has skipped into waves, and tells the folded ones how they fared.

use std::sync::Arc;

use super::compare::{cells, classes};
use super::{Context, Fault, Task};
use crate::model::outcome::Effect;
use crate::plan::conflicts::Deferred;
use crate::plan::operand::Question;
use crate::plan::waves::{self, Job, Numbers, Waves};

/// In arrival order.
pub fn jobs<'a>(context: Context, tasks: &[Task<'a>]) -> Vec<Job<'a>> {
    let mut jobs = Vec::with_capacity(tasks.len());
    for (index, task) in tasks
        .iter()
        .enumerate()
        .filter(|(_, task)| task.effect == Effect::Applied)
    {
        let handler = task.step.handler;
        let job = task.job(index);
        let action = context.plan.handlers[handler].work.action();
        if action.splits(&context.pipeline.handlers[handler], task.step) {
            jobs.extend(task.current_items().map(|item| Job {
                item: Some(item),
                ..job
            }));
        } else {
            jobs.push(job);
        }
    }
    jobs
}

/// A job for each row that the handler is to write or delete, whether or not it splits its steps.
pub fn rows<'a>(context: Context, tasks: &[Task<'a>], handler: usize) -> Vec<Job<'a>> {
    let has_items = context.pipeline.handlers[handler].for_each.is_some();
    let mut rows = Vec::new();
    for (index, task) in tasks.iter().enumerate() {
        let job = task.job(index);
        if !task.is_due_for(handler) {
            continue;
        }
        if has_items && !task.step.deletes {
            rows.extend(task.current_items().map(|item| Job {
                item: Some(item),
                ..job
            }));
        } else {
            rows.push(job);
        }
    }
    rows
}

/// The strictest that any of the jobs needs.
pub fn deferred(context: Context, jobs: &[Job]) -> Deferred {
    if context.plan.check_deferred.is_none() {
        return Deferred::AtCommit;
    }
    let of_job = |job: &Job| context.plan.conflicts.handlers[job.step.handler].deferred;
    jobs.iter().map(of_job).max().unwrap_or(Deferred::AtCommit)
}

pub async fn cut<'a>(context: Context<'_>, jobs: &[Job<'a>]) -> Result<Waves<'a>, Fault> {
    let conflicts = &context.plan.conflicts;
    let mut numbers = Numbers {
        keys: Vec::new(),
        ranks: Vec::new(),
        wins_ties: !context.is_retry,
    };
    for (space, texts) in waves::key_cells(context.plan, jobs).into_iter().enumerate() {
        let user = conflicts
            .handlers
            .iter()
            .position(|conduct| conduct.keys.iter().any(|key| key.space == space));
        let operands = &conflicts.spaces[space];
        numbers.keys.push(
            classes(
                context.db,
                user.unwrap_or_default(),
                operands,
                &texts,
                Question::Equality,
            )
            .await?,
        );
    }
    for (handler, planned) in context.plan.handlers.iter().enumerate() {
        let conduct = &conflicts.handlers[handler];
        let has_repeats = |keys: &Vec<u32>| {
            keys.iter()
                .max()
                .is_some_and(|&distinct| (distinct as usize) < keys.len())
        };
        // A rank in the ledger has been judged, and only those that rise are left.
        let is_needed = conduct.folds
            && planned.work.write().is_some_and(|write| write.ranks_in_row)
            && conduct
                .keys
                .first()
                .is_some_and(|key| has_repeats(&numbers.keys[key.space]));
        let own = jobs
            .iter()
            .filter(|job| is_needed && job.step.handler == handler);
        let mut texts = Vec::new();
        for job in own {
            // A delete that lacks its rank is never folded, but it must not be the odd one out here.
            texts.extend(planned.rank.iter().map(|part| job.cell(part.value)));
        }
        let stand_in = texts
            .chunks(planned.rank.len().max(1))
            .find(|rank| rank.iter().all(Option::is_some))
            .unwrap_or_default()
            .to_vec();
        let texts: Vec<&str> = texts
            .iter()
            .zip(stand_in.iter().cycle())
            .filter_map(|(text, stand_in)| text.or(*stand_in))
            .collect();
        numbers
            .ranks
            .push(classes(context.db, handler, &planned.rank, &texts, Question::Order).await?);
    }
    Ok(Waves::cut(context.plan, jobs, &numbers))
}

/// Once the winners have been written. A version that has lost to a stale one is stale too.
pub fn settle_folded(context: Context, tasks: &mut [Task], waves: &Waves) {
    for skipped in &waves.skipped {
        let winner = &tasks[skipped.winner];
        if !skipped.is_stale && winner.effect != Effect::Stale {
            tasks[skipped.task].effect = Effect::Superseded;
            continue;
        }
        let rank = &context.plan.handlers[winner.step.handler].rank;
        let beaten_by = winner
            .beaten_by
            .clone()
            .unwrap_or_else(|| shown(&cells(tasks, &[skipped.winner], rank)));
        tasks[skipped.task].lose_job(context, Some(beaten_by));
    }
    for &task in &waves.tied {
        tasks[task].tied |= tasks[task].effect != Effect::Stale;
    }
}

/// A rank as `explain` shows it.
pub fn shown(rank: &[&str]) -> Arc<str> {
    match rank {
        [only] => Arc::from(*only),
        _ => rank.join(", ").into(),
    }
}
