//! Runs tasks one at a time in arrival order, without waiting for an answer between them.

use std::collections::HashMap;

use futures_util::TryStreamExt;
use tokio_postgres::types::Type;
use tokio_postgres::{Error, Row, Statement};

use super::plan::Work;
use super::{Context, Fault, Step, Task};
use crate::outcome::Effect;
use crate::store::{Db, in_order};

/// One request to Postgres, on behalf of a task.
#[derive(Clone, Copy)]
enum Request<'a> {
    Run {
        statement: &'a Statement,
        values: &'a [usize],
        step: &'a Step,
    },
    /// Checks deferred constraints where the event's own commit would have.
    CheckDeferred(&'a str),
}

/// `chosen` rises.
pub async fn run(context: Context<'_>, tasks: &mut [Task<'_>], chosen: &[usize]) -> Result<(), Fault> {
    // Prepared for this transaction only, so no statement outlives a change to its table.
    let mut prepared = HashMap::new();
    for step in chosen.iter().map(|&task| tasks[task].step) {
        if let std::collections::hash_map::Entry::Vacant(vacant) = prepared.entry((step.handler, step.deletes)) {
            let (sql, values) = context.plan.handlers[step.handler].work.for_one(step.deletes, context.is_retry);
            vacant.insert((context.db.client.prepare_typed(sql, &vec![Type::TEXT; values.len()]).await?, values));
        }
    }

    let mut requests = Vec::with_capacity(chosen.len());
    for of_event in chosen.chunk_by(|&a, &b| tasks[a].event == tasks[b].event) {
        for &task in of_event {
            let step = tasks[task].step;
            requests.extend(
                prepared
                    .get(&(step.handler, step.deletes))
                    .map(|(statement, values)| (task, Request::Run { statement, values, step })),
            );
        }
        if let Some(sql) = &context.plan.check_deferred {
            requests.extend(of_event.last().map(|&task| (task, Request::CheckDeferred(sql))));
        }
    }

    let answers = in_order(requests.iter().map(sender(context.db))).await.map_err(|(index, error)| {
        let (task, request) = requests[index];
        let handler = matches!(request, Request::Run { .. }).then_some(tasks[task].step.handler);
        Fault::from_statement(error, &context.pipeline.retry.errors, handler, Some(tasks[task].event))
    })?;
    for ((task, request), answer) in requests.into_iter().zip(answers) {
        let (Request::Run { step, .. }, task) = (request, &mut tasks[task]) else { continue };
        let Work::Upsert(upsert) = &context.plan.handlers[step.handler].work else { continue };
        match answer {
            Some(row) if context.is_retry => (task.effect, task.tied) = (Effect::Stale, row.try_get(1)?),
            None if context.is_retry => {}
            Some(row) if step.deletes => task.meet_row(row.try_get(1)?),
            Some(row) => task.tied |= row.try_get::<_, bool>(0)?,
            None if upsert.ranks_in_row && !step.deletes => task.meet_row(false),
            None => {}
        }
    }
    Ok(())
}

fn sender<'a>(
    db: Db<'a>,
) -> impl Fn(&'a (usize, Request<'a>)) -> futures_util::future::BoxFuture<'a, Result<Option<Row>, Error>> {
    move |&(_, request)| Box::pin(send(db, request))
}

/// The last row of the answer. Every row is read, because an error can follow any of them.
async fn send(db: Db<'_>, request: Request<'_>) -> Result<Option<Row>, Error> {
    let (statement, values, step) = match request {
        Request::Run { statement, values, step } => (statement, values, step),
        Request::CheckDeferred(sql) => return db.client.batch_execute(sql).await.map(|()| None),
    };
    let cells: Vec<Option<&str>> = values.iter().map(|&value| step.row.cell(value)).collect();
    let mut rows = std::pin::pin!(db.client.query_raw(statement, cells).await?);
    let mut last = None;
    while let Some(row) = rows.try_next().await? {
        last = Some(row);
    }
    Ok(last)
}
