//! Tries events one at a time inside Postgres, with the statements that would write them.

use std::time::Duration;

use super::Sifted;
use crate::engine::handlers::answers::{missing_row, unexpected_count};
use crate::engine::handlers::attempts::{Attempts, COUNT, Failed, REJECT, ROW, Routine};
use crate::engine::handlers::runs::{Run, Runs};
use crate::engine::handlers::{Context, Fault, Task, schedule};
use crate::model::outcome::{Failure, FailureReason};
use crate::pg::error;
use crate::plan::Work;
use crate::plan::action::Form;
use crate::plan::statement::{Answer, Rows, Size, Statement};
use crate::plan::waves::{Job, Waves};

/// The statements of one form, each with the number of its routine. `None` if a loop cannot run them.
type Script = Option<Vec<(usize, Statement)>>;

/// What a call stands for. `None` is the check of deferred constraints.
type Call<'a> = Option<(Job<'a>, &'a Statement)>;

/// Tries the tasks that are due, up to the first event that a loop cannot run.
pub async fn run(
    context: Context<'_>,
    tasks: &[Task<'_>],
    time: Duration,
) -> Result<Sifted, Fault> {
    let jobs = schedule::jobs(context, tasks);
    let waves = Waves::one_event_each(context.plan, &jobs, true);
    let runs = Runs::of(context, tasks, &waves, true);

    let mut routines = Vec::new();
    let forms = runs.forms.iter();
    let scripts: Vec<Script> = forms
        .map(|(handler, form)| script(context, *handler, form, &mut routines))
        .collect();
    let deferred_check = context.plan.check_deferred.clone().map(|body| {
        routines.push(Routine {
            body,
            parameters: 0,
        });
        routines.len() - 1
    });

    let events: Vec<&[Run]> = runs.runs.chunk_by(|a, b| a.wave == b.wave).collect();
    let can_run = |of_event: &&&[Run]| of_event.iter().all(|run| scripts[run.form].is_some());
    let mut attempts = Attempts::default();
    let mut calls: Vec<Call> = Vec::new();
    for of_event in events.iter().take_while(can_run) {
        attempts.begin();
        for run in *of_event {
            let job = runs.jobs[run.jobs.start];
            for (routine, statement) in scripts[run.form].iter().flatten() {
                for job in rows(statement, job, &tasks[job.task]) {
                    attempts.call(*routine, statement.cells(job.step, job.item));
                    calls.push(Some((job, statement)));
                }
            }
        }
        if let Some(routine) = deferred_check {
            attempts.call(routine, []);
            calls.push(None);
        }
    }

    let report = attempts.run(context.db, &routines, time).await?;
    let event_of = |attempt: usize| events.get(attempt).map(|of_event| of_event[0].wave);
    let mut sifted = Sifted {
        refused: Vec::new(),
        stopped_at: event_of(report.made),
    };
    for failed in &report.failed {
        let event = event_of(failed.attempt);
        let call = calls.get(failed.call);
        let Some(refused) = event.zip(call.and_then(|&call| failure(context, failed, call))) else {
            sifted.stopped_at = event;
            break;
        };
        sifted.refused.push(refused);
    }
    Ok(sifted)
}

fn script(context: Context, handler: usize, form: &Form, routines: &mut Vec<Routine>) -> Script {
    let work = &context.plan.handlers[handler].work;
    if matches!(work, Work::Rust(_)) {
        return None;
    }
    let form = Form {
        size: Size::Trial,
        ..form.clone()
    };
    let add = |statement: Statement| {
        routines.push(Routine {
            body: body(&statement)?,
            parameters: statement.parameters(),
        });
        Some((routines.len() - 1, statement))
    };
    work.action()
        .statements(&form)
        .into_iter()
        .map(add)
        .collect()
}

/// The statement in PL/pgSQL, with the judging of its answer.
fn body(statement: &Statement) -> Option<String> {
    let sql = &statement.sql;
    let counted = if statement.is_query {
        format!("{COUNT} := 0; FOR {ROW} IN {sql}\n LOOP {COUNT} := {COUNT} + 1; END LOOP")
    } else {
        format!("{sql}\n; GET DIAGNOSTICS {COUNT} = ROW_COUNT")
    };
    Some(match statement.answer {
        Answer::Nothing => counted,
        Answer::Count { expected, .. } => {
            format!("{counted}; IF {COUNT} <> {expected} THEN {REJECT}; END IF")
        }
        Answer::Obstacles { .. } => format!("{sql} INTO {ROW}"),
        Answer::ObstaclesOrGaps { .. } => format!(
            "{sql} INTO {ROW}; IF {ROW}.n > 0 AND {ROW}.rank IS NULL THEN {COUNT} := 0; {REJECT}; END IF"
        ),
        _ => return None,
    })
}

/// The job once for each time that the statement runs.
fn rows<'a>(statement: &Statement, job: Job<'a>, task: &Task<'a>) -> Vec<Job<'a>> {
    if statement.rows != Rows::Items {
        return vec![job];
    }
    let of_item = |item| Job {
        item: Some(item),
        ..job
    };
    task.current_items().map(of_item).collect()
}

/// `None` unless the event is surely to blame. A real transaction then meets the error, and sorts it.
fn failure(context: Context, failed: &Failed, call: Call) -> Option<Failure> {
    let failure = match (failed.count, call) {
        (Some(found), Some((job, statement))) => match &statement.answer {
            Answer::Count { expected, error } => {
                unexpected_count(found, *expected, error.as_deref())
            }
            _ => context.awaiting_row(missing_row(), job),
        },
        _ => {
            let reported = failed.reported();
            let reason = error::failure_reason(reported.code)?;
            // It may be a row with no partition, which pauses.
            if reason == FailureReason::Constraint
                && reported.subject.is_none()
                && reported.code == "23514"
            {
                return None;
            }
            reported.as_failure(reason)
        }
    };
    Some(match call {
        Some((job, _)) => context.in_handler(failure, job.step.handler),
        None => failure,
    })
}
