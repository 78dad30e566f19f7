//! Refuses the values that their column would. One that loses, or waits in the ledger, never meets the
//! table, and must fail its own event and no other.

use std::time::Duration;

use foldhash::HashMap;

use crate::engine::handlers::attempts::{Attempts, Routine};
use crate::engine::handlers::{Context, Fault, Revision, Task, schedule};
use crate::model::outcome::{Failure, FailureReason};
use crate::model::pause::{Pause, PauseReason};
use crate::model::value::Row;
use crate::pg::error;
use crate::plan::actions::merge::family::Merging;

/// The transaction's own deadline comes first.
const NO_HURRY: Duration = Duration::from_secs(3600);

/// The texts of one column that only Postgres can judge, each with its tasks.
struct Doubts<'a> {
    merging: &'a Merging,
    texts: HashMap<&'a str, Vec<usize>>,
}

pub async fn vet(context: Context<'_>, tasks: &[Task<'_>]) -> Result<Revision, Fault> {
    let mut revision = Revision::default();
    let mut all_doubts = Vec::new();
    for (handler, planned) in context.plan.handlers.iter().enumerate() {
        let Some(family) = planned.work.merged().map(|merged| &merged.family) else {
            continue;
        };
        let mut rows = schedule::rows(context, tasks, handler);
        rows.retain(|row| !row.step.deletes);
        for &(column, value) in family
            .member(handler)
            .iter()
            .flat_map(|member| &member.feeds)
        {
            let merging = &family.columns[column];
            let mut texts: HashMap<&str, Vec<usize>> = HashMap::default();
            for row in rows
                .iter()
                .filter(|row| row.cell(Row::kept_flag(value)).is_none())
            {
                let text = row.cell(value);
                if let Some(failure) = refusal(merging, text) {
                    revision.refuse(&tasks[row.task], failure);
                } else if let Some(text) = text.filter(|text| merging.is_in_doubt(text)) {
                    texts.entry(text).or_default().push(row.task);
                }
            }
            all_doubts.extend((!texts.is_empty()).then_some(Doubts { merging, texts }));
        }
    }
    if !all_doubts.is_empty() {
        ask(context, tasks, &all_doubts, &mut revision).await?;
    }
    Ok(revision)
}

fn refusal(merging: &Merging, text: Option<&str>) -> Option<Failure> {
    let name = &merging.column.name;
    let failure = match (text, merging.accumulator()) {
        (Some(text), Some(merge)) => Failure::new(
            FailureReason::BadValue,
            format!("{name} {}", merge.refusal(text)?),
        ),
        (None, None) if merging.column.not_null => Failure {
            sqlstate: Some("23502".to_owned()),
            ..Failure::new(
                FailureReason::Constraint,
                format!("{name} is null, and its column is NOT NULL"),
            )
        },
        _ => return None,
    };
    Some(failure.about(name))
}

async fn ask(
    context: Context<'_>,
    tasks: &[Task<'_>],
    all: &[Doubts<'_>],
    revision: &mut Revision,
) -> Result<(), Fault> {
    let mut routines = Vec::new();
    let mut attempts = Attempts::default();
    let mut tried = Vec::new();
    for Doubts { merging, texts } in all {
        for (text, its_tasks) in texts {
            attempts.begin();
            attempts.call(routines.len(), [Some(*text)]);
            tried.push((merging, its_tasks));
        }
        routines.push(Routine {
            body: merging.vet.clone().unwrap_or_else(|| merging.vet_limit()),
            parameters: 1,
        });
    }
    let report = attempts.run(context.db, &routines, NO_HURRY).await?;
    if report.made < tried.len() && report.failed.is_empty() {
        return Err(Pause::new(
            PauseReason::DatabaseUnavailable,
            "Postgres broke off while it checked values",
        )
        .into());
    }
    for failed in &report.failed {
        let reported = failed.reported();
        let Some((merging, its_tasks)) = tried.get(failed.attempt) else {
            continue;
        };
        let name = &merging.column.name;
        let Some(reason) = error::failure_reason(reported.code) else {
            let cause = format!(
                "a value of `{name}` cannot be checked (SQLSTATE {})",
                reported.code
            );
            return Err(Pause::new(error::pause_reason(reported.code), cause).into());
        };
        let mut failure = reported.as_failure(reason);
        failure.message = format!("{name}: {}", failure.message);
        failure.subject.get_or_insert_with(|| name.clone());
        for &task in *its_tasks {
            revision.refuse(&tasks[task], failure.clone());
        }
    }
    Ok(())
}
