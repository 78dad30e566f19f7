//! Has Postgres compute the keys and ranks that are given as `sql`.

use super::{Context, Fault, Task, columns, due};
use crate::model::outcome::{Failure, FailureReason};
use crate::model::value::{Reading, convert_stored};
use crate::plan::Step;

/// The tasks, with the steps that `steps` has returned in place of their own.
pub fn completed<'a>(tasks: &[Task<'a>], computed: &'a [(usize, Step)]) -> Vec<Task<'a>> {
    let mut complete = tasks.to_vec();
    for (task, step) in computed {
        complete[*task].step = step;
    }
    complete
}

/// Each task that has such values, with a copy of its step that holds them.
pub async fn steps(context: Context<'_>, tasks: &[Task<'_>]) -> Result<Vec<(usize, Step)>, Fault> {
    let mut steps = Vec::new();
    for (index, (handler, planned)) in context
        .pipeline
        .handlers
        .iter()
        .zip(&context.plan.handlers)
        .enumerate()
    {
        let Some(computed) = &planned.computed else {
            continue;
        };
        let chosen = due(tasks, |step| step.handler == index);
        let rows = context
            .db
            .query_columns(&computed.sql, &columns(tasks, &chosen, &computed.inputs))
            .await;
        let rows = rows.map_err(|error| context.fault(error, Some(index), None))?;
        for (task, row) in chosen.into_iter().zip(rows) {
            let mut step = tasks[task].step.clone();
            for (column, &value) in computed.outputs.iter().enumerate() {
                let is_needed = !step.deletes || handler.is_key_or_rank(value);
                let Some(of_type) = planned.types[value].as_ref().filter(|_| is_needed) else {
                    continue;
                };
                let name = &handler.values[value].name;
                let mut text = String::new();
                let converted = match row.try_get(column)? {
                    None => Err((
                        FailureReason::MissingValue,
                        "is null, which a key or a rank can never be".into(),
                    )),
                    Some(given) => convert_stored(given, of_type, &Reading::default(), &mut text)
                        .map_err(|why| (FailureReason::BadValue, why)),
                };
                converted.map_err(|(reason, why)| {
                    let failure = Failure::new(reason, format!("the computed value {name} {why}"))
                        .about(name)
                        .in_handler(index);
                    Fault::Event {
                        culprit: Some(tasks[task].event),
                        failure: Box::new(failure),
                    }
                })?;
                step.row.fill(value, &text);
            }
            steps.push((task, step));
        }
    }
    Ok(steps)
}
