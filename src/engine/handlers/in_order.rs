//! Runs tasks one at a time in arrival order, without waiting for an answer between them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use tokio_postgres::Error;
use tokio_postgres::types::Type;

use super::call::Caller;
use super::{Context, Fault, Task};
use crate::model::outcome::{Effect, Failure, FailureReason};
use crate::model::value::Row;
use crate::pg::{Db, in_order};
use crate::plan::statements::{Answer, Loss, Statement};
use crate::plan::{Step, Work, mirror_rows};

/// What a statement met in the user's row.
#[derive(Clone, Copy, Default)]
struct Met {
    stale: bool,
    tied: bool,
    wrote: bool,
    /// Set by a check that finds the table other than the statement before it meant.
    unmet: Option<Loss>,
}

/// One request to Postgres, on behalf of a task.
#[derive(Clone, Copy)]
enum Request<'a> {
    Run {
        planned: &'a Statement,
        prepared: &'a tokio_postgres::Statement,
        step: &'a Step,
        item: Option<&'a Row>,
    },
    /// A Rust handler, which must have the connection to itself.
    Call {
        step: &'a Step,
        item: Option<&'a Row>,
    },
    Mirror(&'a Step),
    /// Checks deferred constraints where the event's own commit would have.
    CheckDeferred(&'a str),
}

impl Request<'_> {
    /// Whether the two can be sent together.
    fn goes_with(&self, next: &Self) -> bool {
        match (self, next) {
            (Self::Mirror(a), Self::Mirror(b)) => a.handler == b.handler,
            (
                Self::Run { .. } | Self::CheckDeferred(_),
                Self::Run { .. } | Self::CheckDeferred(_),
            ) => true,
            _ => false,
        }
    }
}

enum Refused {
    ByPostgres(Error),
    ByAnswer(Failure),
    Lost(Loss),
}

/// `chosen` rises.
pub async fn run(
    context: Context<'_>,
    tasks: &mut [Task<'_>],
    chosen: &[usize],
) -> Result<(), Fault> {
    // Prepared for this transaction only, so no statement outlives a change to its table.
    let mut statements = HashMap::new();
    let variant = |task: usize| {
        (
            tasks[task].step.handler,
            tasks[task].step.deletes,
            context.is_retry && !follows_own_rank(context, tasks, task),
        )
    };
    for (handler, deletes, loses_ties) in chosen.iter().map(|&task| variant(task)) {
        let Entry::Vacant(vacant) = statements.entry((handler, deletes, loses_ties)) else {
            continue;
        };
        let list = vacant.insert(Vec::new());
        for planned in context.plan.handlers[handler]
            .work
            .for_one(deletes, loses_ties)
        {
            list.push((
                planned,
                context
                    .db
                    .client
                    .prepare_typed(&planned.sql, &vec![Type::TEXT; planned.values.len()])
                    .await?,
            ));
        }
    }

    let mut requests = Vec::with_capacity(chosen.len());
    for of_event in chosen.chunk_by(|&a, &b| tasks[a].event == tasks[b].event) {
        for &task in of_event {
            let step = tasks[task].step;
            if let Work::Mirror(_) = context.plan.handlers[step.handler].work {
                requests.push((task, Request::Mirror(step)));
            } else if context.plan.handlers[step.handler].work == Work::Rust {
                let once = context.pipeline.handlers[step.handler]
                    .for_each
                    .is_none()
                    .then_some(None);
                requests.extend(
                    once.into_iter()
                        .chain(step.items.iter().map(Some))
                        .map(|item| (task, Request::Call { step, item })),
                );
            }
            let list = statements
                .get(&variant(task))
                .map_or(&[][..], Vec::as_slice);
            // Statements for the event come first, and each item then runs all of its own.
            for item in std::iter::once(None).chain(tasks[task].current_items().map(Some)) {
                let own = list
                    .iter()
                    .filter(|(planned, _)| planned.per_item == item.is_some());
                requests.extend(own.map(|(planned, prepared)| {
                    (
                        task,
                        Request::Run {
                            planned,
                            prepared,
                            step,
                            item,
                        },
                    )
                }));
            }
        }
        if let Some(sql) = &context.plan.check_deferred {
            requests.extend(
                of_event
                    .last()
                    .map(|&task| (task, Request::CheckDeferred(sql))),
            );
        }
    }

    let mut answers = Vec::with_capacity(requests.len());
    let caller = Caller::new(context);
    let runs: Vec<_> = requests.chunk_by(|(_, a), (_, b)| a.goes_with(b)).collect();
    for run in runs {
        if let [(task, Request::Call { step, item })] = *run {
            caller.call(tasks[task].event, step, item).await?;
            answers.push(Met::default());
        } else if let [(_, Request::Mirror(first)), ..] = run {
            let steps: Vec<_> = run
                .iter()
                .map(|&(task, _)| (tasks[task].event, tasks[task].step))
                .collect();
            mirror_rows::run(context, first.handler, &steps).await?;
            answers.resize(answers.len() + run.len(), Met::default());
        } else {
            answers.extend(send_all(context, tasks, run).await?);
        }
    }
    let mut has_written = false;
    for ((task, _), met) in requests.into_iter().zip(answers) {
        if let Some(loss) = met.unmet.filter(|_| !has_written) {
            return Err(lost(context, &tasks[task], loss));
        }
        has_written = met.wrote;
        tasks[task].tied |= met.tied;
        if met.stale {
            tasks[task].effect = Effect::Stale;
        }
    }
    Ok(())
}

async fn send_all(
    context: Context<'_>,
    tasks: &[Task<'_>],
    requests: &[(usize, Request<'_>)],
) -> Result<Vec<Met>, Fault> {
    in_order(requests.iter().map(sender(context.db)))
        .await
        .map_err(|(index, refused)| {
            let (task, request) = requests[index];
            let handler =
                matches!(request, Request::Run { .. }).then_some(tasks[task].step.handler);
            let culprit = Some(tasks[task].event);
            match refused {
                Refused::ByPostgres(error) => context.fault(error, handler, culprit),
                Refused::ByAnswer(failure) => Fault::Event {
                    culprit,
                    failure: Box::new(Failure { handler, ..failure }),
                },
                Refused::Lost(loss) => lost(context, &tasks[task], loss),
            }
        })
}

fn lost(context: Context, task: &Task, loss: Loss) -> Fault {
    let handler = task.step.handler;
    let table = context.plan.handlers[handler]
        .work
        .write()
        .map_or("", |write| &write.table.name);
    loss.fault(context, handler, table, Some(task.event))
}

/// Whether an earlier handler of the same event keeps its rank in the same columns. The task then
/// ties with its own event, and must not lose to it.
fn follows_own_rank(context: Context, tasks: &[Task], task: usize) -> bool {
    let place = |task: &Task| {
        let handler = &context.pipeline.handlers[task.step.handler];
        let planned = &context.plan.handlers[task.step.handler];
        let table = planned
            .work
            .write()
            .filter(|write| write.ranks_in_row)?
            .table
            .root;
        Some((
            table,
            planned
                .rank
                .iter()
                .map(|operand| &handler.values[operand.value].name)
                .collect::<Vec<_>>(),
        ))
    };
    let mut earlier = tasks[..task]
        .iter()
        .rev()
        .take_while(|earlier| earlier.event == tasks[task].event);
    earlier.any(|earlier| {
        earlier.effect == Effect::Applied
            && place(earlier).is_some()
            && place(earlier) == place(&tasks[task])
    })
}

fn sender<'a>(
    db: Db<'a>,
) -> impl Fn(&'a (usize, Request<'a>)) -> BoxFuture<'a, Result<Met, Refused>> {
    move |&(_, request)| Box::pin(send(db, request))
}

async fn send(db: Db<'_>, request: Request<'_>) -> Result<Met, Refused> {
    let (planned, prepared, step, item) = match request {
        Request::Run {
            planned,
            prepared,
            step,
            item,
        } => (planned, prepared, step, item),
        Request::Call { .. } | Request::Mirror(_) => return Ok(Met::default()),
        Request::CheckDeferred(sql) => {
            return Ok(db
                .client
                .batch_execute(sql)
                .await
                .map(|()| Met::default())?);
        }
    };
    let cells: Vec<Option<&str>> = planned
        .values
        .iter()
        .map(|&value| step.cell(item, value))
        .collect();
    let mut rows = std::pin::pin!(db.client.query_raw(prepared, cells).await?);
    let mut last = None;
    // Every row is read, because an error can follow any of them.
    while let Some(row) = rows.try_next().await? {
        last = Some(row);
    }
    let affected = rows.rows_affected().unwrap_or(0);
    let against = |tied: bool, wins_ties: bool| Met {
        tied,
        stale: !(tied && wins_ties),
        ..Met::default()
    };
    Ok(match (&planned.answer, last) {
        (Answer::Nothing, _) => Met {
            wrote: affected > 0,
            ..Met::default()
        },
        (Answer::Written, None) => Met {
            stale: true,
            ..Met::default()
        },
        (Answer::Written, Some(row)) => Met {
            tied: row.try_get(0)?,
            wrote: true,
            ..Met::default()
        },
        (Answer::Obstacle { .. }, None) => Met {
            wrote: true,
            ..Met::default()
        },
        (Answer::Obstacle { wins_ties }, Some(row)) => against(row.try_get(1)?, *wins_ties),
        (Answer::Updated { wins_ties }, Some(row)) => {
            let met = if row.try_get(0)? {
                Met::default()
            } else {
                against(row.try_get(1)?, *wins_ties)
            };
            Met {
                wrote: row.try_get(2)?,
                ..met
            }
        }
        (Answer::Inserted(loss), _) if affected == 0 => return Err(Refused::Lost(*loss)),
        (Answer::Survivor(loss), Some(_)) => return Err(Refused::Lost(*loss)),
        (Answer::Unmet(loss), Some(_)) => Met {
            unmet: Some(*loss),
            ..Met::default()
        },
        (Answer::Updated { .. }, None) => {
            return Err(Refused::ByAnswer(Failure::new(
                FailureReason::MissingParent,
                "the row to update is not there",
            )));
        }
        (Answer::Rows { expected, error }, _) if affected != *expected => {
            return Err(Refused::ByAnswer(unexpected_rows(
                affected,
                *expected,
                error.as_deref(),
            )));
        }
        _ => Met::default(),
    })
}

/// Has the SQLSTATE that PL/pgSQL raises for too few or too many rows, so `retry.errors` can name it.
fn unexpected_rows(found: u64, expected: u64, error: Option<&str>) -> Failure {
    let counts = format!("a statement touched {found} rows, and `expect_rows` is {expected}");
    let message = error.map_or_else(|| counts.clone(), |error| format!("{error}: {counts}"));
    let sqlstate = Some(if found < expected { "P0002" } else { "P0003" }.to_owned());
    Failure {
        sqlstate,
        ..Failure::new(FailureReason::Rejected, message).about(error.unwrap_or("expect_rows"))
    }
}

impl From<Error> for Refused {
    fn from(error: Error) -> Self {
        Self::ByPostgres(error)
    }
}
