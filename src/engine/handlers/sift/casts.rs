//! Finds the values that a type refuses. Each distinct value is tried once.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;

use super::Sifted;
use crate::engine::handlers::attempts::{Attempts, FLAG, Failed, Routine};
use crate::engine::handlers::{Context, Fault, Task, schedule};
use crate::model::outcome::FailureReason;
use crate::model::pause::PauseReason;
use crate::pg::error;
use crate::plan::actions::write::rules::Cast;
use crate::plan::waves::Job;

/// For each error, the rows that cause it. Rows that there was no `time` for count as passing.
pub async fn failing<'a>(
    context: Context<'_>,
    cast: &Cast,
    rows: &[Job<'a>],
    time: Duration,
) -> Result<Vec<(Failed, Vec<Job<'a>>)>, Fault> {
    let mut alike: HashMap<Vec<Option<&str>>, Vec<Job>> = HashMap::default();
    for row in rows {
        let cells = cast.inputs.iter().map(|&value| row.cell(value));
        alike.entry(cells.collect()).or_default().push(*row);
    }
    let mut attempts = Attempts::default();
    let mut groups = Vec::new();
    for (cells, group) in alike {
        attempts.begin();
        attempts.call(0, cells);
        groups.push(group);
    }
    let routine = Routine {
        body: format!("{FLAG} := ({}) IS NULL", cast.sql),
        parameters: cast.inputs.len(),
    };
    let report = attempts.run(context.db, &[routine], time).await?;
    let with_rows = |failed: Failed| {
        let rows = std::mem::take(groups.get_mut(failed.attempt)?);
        Some((failed, rows))
    };
    Ok(report.failed.into_iter().filter_map(with_rows).collect())
}

/// The events that `gates::check_foreign_values` would fail, whatever their order.
pub async fn of_foreign_values(
    context: Context<'_>,
    tasks: &[Task<'_>],
    time: Duration,
) -> Result<Sifted, Fault> {
    let mut refused = BTreeMap::new();
    for (handler, planned) in context.plan.handlers.iter().enumerate() {
        for (value, of_type) in planned.types.iter().enumerate() {
            let Some(of_type) = of_type.as_ref().filter(|of_type| of_type.is_foreign()) else {
                continue;
            };
            let cast = Cast {
                sql: format!("$1::{}", of_type.cast),
                inputs: vec![value],
            };
            let name = &context.pipeline.handlers[handler].values[value].name;
            let rows = schedule::rows(context, tasks, handler);
            for (failed, rows) in failing(context, &cast, &rows, time).await? {
                let reported = failed.reported();
                if error::pause_reason(reported.code) == PauseReason::DatabaseAccess {
                    continue;
                }
                let failure = reported.as_failure(FailureReason::BadValue);
                let failure = failure.about(name).in_handler(handler);
                for row in rows {
                    refused.entry(row.event).or_insert_with(|| failure.clone());
                }
            }
        }
    }
    Ok(Sifted {
        refused: refused.into_iter().collect(),
        stopped_at: None,
    })
}
