//! The checks that come before a handler's rank and its action.

use super::{Context, Fault, Task, columns, due, item_columns};
use crate::model::outcome::{Effect, FailureReason};
use crate::model::value::PgType;
use crate::pg::error;
use crate::plan::Work;
use crate::plan::statement::relation;

/// Skips tasks older than their handler's `max_age`, by the database's clock.
pub fn expire(context: Context, tasks: &mut [Task]) {
    for task in tasks {
        let limit = context.pipeline.handlers[task.step.handler].max_age;
        let age_micros = task
            .time_micros
            .map(|time| i128::from(context.now.as_microsecond()) - i128::from(time));
        if age_micros
            .zip(limit)
            .is_some_and(|(age, limit)| age > limit.as_micros() as i128)
        {
            task.effect = Effect::Expired;
        }
    }
}

/// Casts values of unfamiliar types in a statement that does nothing else. Some of those types
/// report bad text as a syntax or an internal error, which elsewhere would pause the pipeline.
pub async fn check_foreign_values(context: Context<'_>, tasks: &[Task<'_>]) -> Result<(), Fault> {
    for (handler, planned) in context.plan.handlers.iter().enumerate() {
        for (value, of_type) in planned.types.iter().enumerate() {
            let Some(of_type) = of_type.as_ref().filter(|of_type| of_type.is_foreign()) else {
                continue;
            };
            let cells = match context.pipeline.handlers[handler].reads_item(value) {
                true => item_columns(context, tasks, handler, &[value]),
                false => columns(tasks, &due(tasks, |step| step.handler == handler), &[value]),
            };
            let name = &context.pipeline.handlers[handler].values[value].name;
            check_casts(context, handler, name, of_type, &cells).await?;
        }
        if let Work::Mirror(mirror) = &planned.work {
            let steps: Vec<_> = tasks
                .iter()
                .filter(|task| task.is_due_for(handler))
                .map(|task| task.step)
                .collect();
            for (column, cells) in mirror.foreign_cells(&steps) {
                check_casts(context, handler, &column.name, &column.of_type, &[cells]).await?;
            }
        }
    }
    Ok(())
}

async fn check_casts(
    context: Context<'_>,
    handler: usize,
    name: &str,
    of_type: &PgType,
    cells: &[Vec<Option<&str>>],
) -> Result<(), Fault> {
    if cells.iter().flatten().all(Option::is_none) {
        return Ok(());
    }
    let sql = format!(
        "SELECT count(e.v0::{}) FROM {}",
        of_type.cast,
        relation(&[0], true)
    );
    let Err(error) = context.db.query_columns(&sql, cells).await else {
        return Ok(());
    };
    let Some(reported) = error
        .as_db_error()
        .filter(|_| error::is_about_statement(&error))
    else {
        return Err(error.into());
    };
    let failure = error::describe(reported, FailureReason::BadValue)
        .about(name)
        .in_handler(handler);
    Err(Fault::Event {
        culprit: None,
        failure: Box::new(failure),
    })
}
