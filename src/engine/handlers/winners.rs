//! Finds the rank that beat a stale task, for `explain`.

use std::sync::Arc;

use super::{Context, Fault, Task, columns, task_of};
use crate::model::outcome::Effect;

/// The row that a task's key has.
pub struct Met {
    pub task: usize,
    /// Whether the row's rank is the task's, or is newer.
    pub is_tied: bool,
    pub is_newer: bool,
    pub rank: Arc<str>,
}

pub fn shown(rank: &[&str]) -> Arc<str> {
    if let [only] = rank {
        Arc::from(*only)
    } else {
        rank.join(", ").into()
    }
}

/// Reads the rows of the chosen tasks of one handler, where those hold its rank.
pub async fn rows_of(
    context: Context<'_>,
    handler: usize,
    tasks: &[Task<'_>],
    chosen: &[usize],
) -> Result<Vec<Met>, Fault> {
    let write = context.plan.handlers[handler].work.write();
    let Some(sql) = write
        .filter(|write| write.ranks_in_row && !chosen.is_empty())
        .map(|write| &write.sql)
    else {
        return Ok(Vec::new());
    };
    let rows = context
        .db
        .query_columns(&sql.read_ranks, &columns(tasks, chosen, &sql.delete_values))
        .await;
    let mut met = Vec::with_capacity(chosen.len());
    for row in rows.map_err(|error| Fault::from_statement(error, &[], Some(handler), None))? {
        let Some(task) = task_of(&row, chosen)? else {
            continue;
        };
        let is_newer: bool = !row.try_get::<_, bool>(1)?;
        let is_older: bool = row.try_get(2)?;
        let rank: &str = row.try_get(3)?;
        met.push(Met {
            task,
            is_tied: !is_newer && !is_older,
            is_newer,
            rank: rank.into(),
        });
    }
    Ok(met)
}

/// Statements that run in arrival order only say that a task lost, so its row is read afterwards.
pub async fn name_remaining(context: Context<'_>, tasks: &mut [Task<'_>]) -> Result<(), Fault> {
    let mut unnamed: Vec<usize> = (0..tasks.len())
        .filter(|&task| tasks[task].effect == Effect::Stale && tasks[task].beaten_by.is_none())
        .collect();
    unnamed.sort_by_key(|&task| tasks[task].step.handler);
    let of_handlers: Vec<&[usize]> = unnamed
        .chunk_by(|&a, &b| tasks[a].step.handler == tasks[b].step.handler)
        .collect();
    for chosen in of_handlers {
        for met in rows_of(context, tasks[chosen[0]].step.handler, tasks, chosen).await? {
            tasks[met.task].beaten_by = (met.is_newer || met.is_tied).then_some(met.rank);
        }
    }
    Ok(())
}
