//! Runs a transaction's handlers: first the checks that can skip an event, then the writes.

mod answers;
mod arrivals;
mod attempts;
mod business_keys;
mod call;
mod compare;
mod compute;
mod copy;
mod executor;
mod fault;
mod gates;
mod history;
mod losses;
mod merging;
mod positions;
mod ranks;
mod revision;
mod row_keys;
mod runs;
mod schedule;
mod seeds;
pub mod sift;
mod source_rows;
mod staging;
mod task;
mod warnings;

use jiff::Timestamp;

pub use arrivals::Arrival;
pub use fault::Fault;
pub use seeds::Seed;
pub use task::{Task, Yield};
pub use warnings::warnings;

use self::executor::Checks;
use self::revision::Revision;
use self::runs::Runs;
use self::task::{as_of, columns, due, item_columns};
use crate::config::Pipeline;
use crate::pg::Db;
use crate::plan::Plan;
use crate::plan::conflicts::Deferred;
use crate::plan::waves::Waves;

/// What the tasks of a transaction run with.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub db: Db<'a>,
    pub pipeline: &'a Pipeline,
    pub plan: &'a Plan,
    pub now: Timestamp,
    /// A retried event arrived before any that it now meets, so it loses a tie.
    pub is_retry: bool,
    /// Whether the first release can no longer run the pipeline.
    pub is_past_first_release: bool,
}

/// How one stage of a transaction is written.
#[derive(Clone, Copy)]
struct Manner {
    one_at_a_time: bool,
    /// An event that goes on in the next stage, so that its deferred constraints must wait.
    open_event: Option<usize>,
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
        return run_stages(context, tasks, one_at_a_time).await;
    }
    for of_event in tasks.chunk_by_mut(|a, b| a.event == b.event) {
        run_stages(context, of_event, true).await?;
    }
    Ok(())
}

async fn run_stages(
    context: Context<'_>,
    tasks: &mut [Task<'_>],
    one_at_a_time: bool,
) -> Result<(), Fault> {
    let mut manner = Manner {
        one_at_a_time,
        open_event: None,
    };
    let Some(stages) = staging::cut(context, tasks, one_at_a_time).await? else {
        return compute_and_write(context, tasks, manner).await;
    };
    for stage in stages {
        let mut staged = stage.copy_tasks(context, tasks);
        manner.open_event = stage.open_event;
        compute_and_write(context, &mut staged, manner).await?;
        for (&place, copy) in stage.tasks.iter().zip(staged) {
            tasks[place].end_as(copy);
        }
    }
    Ok(())
}

async fn compute_and_write(
    context: Context<'_>,
    tasks: &mut [Task<'_>],
    manner: Manner,
) -> Result<(), Fault> {
    let computed = compute::values(context, tasks).await?.unless_refused()?;
    if computed.steps.is_empty() {
        return claim_and_write(context, tasks, manner).await;
    }
    let mut copies = computed.applied_to(tasks);
    claim_and_write(context, &mut copies, manner).await?;
    end_as(tasks, copies);
    Ok(())
}

async fn claim_and_write(
    context: Context<'_>,
    tasks: &mut [Task<'_>],
    manner: Manner,
) -> Result<(), Fault> {
    let trimmed = business_keys::claim_items(context, tasks).await?;
    if trimmed.steps.is_empty() {
        return judge_and_write(context, tasks, manner).await;
    }
    let mut copies = trimmed.applied_to(tasks);
    judge_and_write(context, &mut copies, manner).await?;
    end_as(tasks, copies);
    Ok(())
}

fn end_as(tasks: &mut [Task], copies: Vec<Task>) {
    for (task, copy) in tasks.iter_mut().zip(copies) {
        task.end_as(copy);
    }
}

async fn judge_and_write(
    context: Context<'_>,
    tasks: &mut [Task<'_>],
    manner: Manner,
) -> Result<(), Fault> {
    merging::vet(context, tasks).await?.unless_refused()?;
    let merged = judge(context, tasks, !manner.one_at_a_time)
        .await?
        .unless_refused()?;
    if merged.steps.is_empty() {
        return write(context, tasks, manner).await;
    }
    let mut copies = merged.applied_to(tasks);
    write(context, &mut copies, manner).await?;
    end_as(tasks, copies);
    Ok(())
}

/// Skips the tasks that the ledger's keys and ranks stop, and works out what those that merge change.
async fn judge(
    context: Context<'_>,
    tasks: &mut [Task<'_>],
    may_fold: bool,
) -> Result<Revision, Fault> {
    let mut revision = Revision::default();
    let yields = &mut revision.yields;
    for stretch in source_rows::judge(context, tasks, yields).await? {
        if stretch.starts_anew {
            source_rows::forget_ranks(context, tasks, stretch.tasks.start).await?;
        }
        let tasks = &mut tasks[stretch.tasks];
        business_keys::claim_events(context, tasks, yields).await?;
        ranks::judge(context, tasks, yields).await?;
        row_keys::lock_replaced(context, tasks).await?;
        arrivals::judge(context, tasks).await?;
    }
    merging::revise(context, tasks, may_fold, &mut revision).await?;
    history::revise(context, tasks, &mut revision).await?;
    Ok(revision)
}

async fn write(context: Context<'_>, tasks: &mut [Task<'_>], manner: Manner) -> Result<(), Fault> {
    let jobs = schedule::jobs(context, tasks);
    let by_event = |all| {
        let checks = Checks::AfterEachEvent {
            but: manner.open_event,
        };
        (Waves::one_event_each(context.plan, &jobs, all), checks)
    };
    let (waves, checks) = match schedule::deferred(context, &jobs) {
        _ if manner.one_at_a_time => by_event(true),
        Deferred::AfterEachEvent => by_event(false),
        Deferred::AfterEachWave => (schedule::cut(context, &jobs).await?, Checks::BetweenWaves),
        Deferred::AtCommit => (schedule::cut(context, &jobs).await?, Checks::Never),
    };
    drop(jobs);
    let runs = Runs::of(context, tasks, &waves, manner.one_at_a_time);
    executor::run(context, tasks, &runs, checks).await?;
    schedule::settle_folded(context, tasks, &waves);
    Ok(())
}
