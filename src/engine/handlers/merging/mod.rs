//! Works out what each event changes in a merged row, and makes that its task's step.

mod fold;
mod states;
mod vetting;

pub use vetting::vet;

use self::fold::Folder;
use self::states::States;
use super::{Context, Fault, Revision, Task, as_of, row_keys};
use crate::model::outcome::Effect;
use crate::plan::actions::merge::Merged;

/// Unless `may_fold`, each event's change is written by itself.
pub async fn revise(
    context: Context<'_>,
    tasks: &mut [Task<'_>],
    may_fold: bool,
    revision: &mut Revision,
) -> Result<(), Fault> {
    let merged = |handler: usize| context.plan.handlers[handler].work.merged();
    let is_first = |(handler, own): &(usize, &Merged)| {
        own.family
            .members
            .first()
            .is_some_and(|first| first.handler == *handler)
    };
    let all =
        (0..context.plan.handlers.len()).filter_map(|handler| Some((handler, merged(handler)?)));
    let families: Vec<_> = all.filter(is_first).collect();
    for (handler, first) in families {
        let members = first.family.members.iter();
        let keys: Vec<_> = members
            .filter_map(|member| {
                Some((
                    member.handler,
                    &merged(member.handler)?.write.keys.of_row[..],
                ))
            })
            .collect();
        // A stale list still adds to its totals.
        let counts = |task: &Task| matches!(task.effect, Effect::Applied | Effect::Stale);
        let rows = row_keys::of_rows(context, tasks, &keys, counts).await?;
        if rows.is_empty() {
            continue;
        }
        let chosen: Vec<usize> = rows.iter().map(|row| row.job.task).collect();
        let (mut states, claims) = States::load(context, handler, first, tasks, rows).await?;
        let folds = may_fold && context.plan.merges_in_memory(handler);
        Folder::new(context, &first.family, &mut states, &claims, folds).run(tasks, revision);
        let entities = claims
            .iter()
            .map(|claim| (claim.row, tasks[claim.job.task].entity.copied()));
        states
            .store(context, first, as_of(context, tasks, &chosen), entities)
            .await?;
    }
    Ok(())
}
