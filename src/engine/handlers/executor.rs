//! Sends the runs to Postgres in their order, without waiting for an answer between small ones.

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use tokio_postgres::types::Type;

use super::answers::{self, Refusal, Report};
use super::call::Caller;
use super::runs::{Run, Runs};
use super::{Context, Fault, Task, copy};
use crate::model::outcome::{Failure, FailureReason};
use crate::model::value::Row;
use crate::pg::{Param, error, in_order};
use crate::plan::Work;
use crate::plan::action::Deed;
use crate::plan::statement::{Answer, Loss, Rows, Statement};
use crate::plan::waves::Job;

/// A statement for more jobs than this is answered before the next is made, which bounds memory.
const MOST_PIPELINED: usize = 256;

struct Planned {
    statement: Statement,
    /// One for a single row. It lasts for this transaction only, so that it outlives no change to its table.
    prepared: Option<tokio_postgres::Statement>,
}

#[derive(Clone, Copy)]
struct Request<'a> {
    run: &'a Run,
    what: What<'a>,
}

#[derive(Clone, Copy)]
enum What<'a> {
    /// The item is set where a job's items each get a statement.
    Statement(&'a Planned, Option<&'a Row>),
    /// A Rust handler, which must have the connection to itself.
    Call,
    /// Checks deferred constraints at the end of a wave.
    CheckDeferred(&'a str),
}

/// All that a request reads.
#[derive(Clone, Copy)]
struct Sender<'a> {
    context: Context<'a>,
    tasks: &'a [Task<'a>],
    runs: &'a Runs<'a>,
    has_wave_per_event: bool,
}

/// When to check deferred constraints before the commit does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Checks {
    Never,
    BetweenWaves,
    /// Each wave is one event, which is to blame if its check fails. One may be unfinished.
    AfterEachEvent {
        but: Option<usize>,
    },
}

pub async fn run(
    context: Context<'_>,
    tasks: &mut [Task<'_>],
    runs: &Runs<'_>,
    checks: Checks,
) -> Result<(), Fault> {
    let planned = prepare(context, runs).await?;
    let sender = Sender {
        context,
        tasks,
        runs,
        has_wave_per_event: matches!(checks, Checks::AfterEachEvent { .. }),
    };
    let requests = sender.requests(&planned, checks);
    let caller = Caller::new(context);
    let mut obstacles = Vec::new();
    let mut left_unwritten = false;
    let groups: Vec<_> = requests
        .chunk_by(|a, b| a.is_pipelined() && b.is_pipelined())
        .collect();
    for group in groups {
        if let [
            Request {
                run,
                what: What::Call,
            },
        ] = group
        {
            let job = runs.jobs[run.jobs.start];
            caller
                .call(job.event, job.step, job.item)
                .await
                .map_err(|fault| fault.blaming(run.culprit))?;
            continue;
        }
        let reports = in_order(group.iter().map(sender.as_closure())).await;
        let reports = reports.map_err(|(index, refusal)| sender.fault(group[index], refusal))?;
        for (request, report) in group.iter().zip(reports) {
            if let Some(loss) = report.unmet.filter(|_| left_unwritten) {
                return Err(sender.lost(request.run, loss));
            }
            left_unwritten = report.left_unwritten;
            let jobs = &runs.jobs[request.run.jobs.clone()];
            obstacles.extend(
                report
                    .obstacles
                    .into_iter()
                    .filter_map(|obstacle| Some((jobs.get(obstacle.place)?.task, obstacle))),
            );
        }
    }
    for (task, obstacle) in obstacles {
        let task = &mut tasks[task];
        task.tied |= obstacle.is_tied;
        if obstacle.is_stale {
            task.lose_job(context, obstacle.rank);
        }
    }
    Ok(())
}

/// The statements of each form.
async fn prepare(context: Context<'_>, runs: &Runs<'_>) -> Result<Vec<Vec<Planned>>, Fault> {
    let mut all = Vec::new();
    for (handler, form) in &runs.forms {
        let mut of_form = Vec::new();
        let statements = context.plan.handlers[*handler]
            .work
            .action()
            .statements(form);
        for statement in statements {
            let prepared = if form.size.is_many() {
                None
            } else {
                let types = vec![Type::TEXT; statement.parameters()];
                Some(
                    context
                        .db
                        .client
                        .prepare_typed(&statement.sql, &types)
                        .await?,
                )
            };
            of_form.push(Planned {
                statement,
                prepared,
            });
        }
        all.push(of_form);
    }
    Ok(all)
}

impl Request<'_> {
    fn is_pipelined(&self) -> bool {
        match self.what {
            What::Call => false,
            What::Statement(planned, _) if planned.statement.answer == Answer::Copy => false,
            _ => self.run.jobs.len() <= MOST_PIPELINED,
        }
    }
}

impl<'a> Sender<'a> {
    fn requests(self, planned: &'a [Vec<Planned>], checks: Checks) -> Vec<Request<'a>> {
        let runs = &self.runs.runs;
        let mut requests = Vec::with_capacity(runs.len());
        for (index, run) in runs.iter().enumerate() {
            let mut add = |what| requests.push(Request { run, what });
            if matches!(self.context.plan.handlers[run.handler].work, Work::Rust(_)) {
                add(What::Call);
            }
            for planned in &planned[run.form] {
                if planned.statement.rows == Rows::Items && planned.prepared.is_some() {
                    let task = &self.tasks[self.runs.jobs[run.jobs.start].task];
                    task.current_items()
                        .for_each(|item| add(What::Statement(planned, Some(item))));
                } else {
                    add(What::Statement(planned, None));
                }
            }
            let is_checked = match (checks, runs.get(index + 1)) {
                (Checks::Never, _) | (Checks::BetweenWaves, None) => false,
                (Checks::AfterEachEvent { but }, _) if but == Some(run.wave) => false,
                (_, next) => next.is_none_or(|next| next.wave != run.wave),
            };
            if let Some(sql) = self
                .context
                .plan
                .check_deferred
                .as_deref()
                .filter(|_| is_checked)
            {
                add(What::CheckDeferred(sql));
            }
        }
        requests
    }

    fn as_closure(self) -> impl Fn(&'a Request<'a>) -> BoxFuture<'a, Result<Report, Refusal>> {
        move |&request| Box::pin(self.send(request))
    }

    async fn send(self, request: Request<'a>) -> Result<Report, Refusal> {
        let jobs = &self.runs.jobs[request.run.jobs.clone()];
        match request.what {
            What::Statement(
                Planned {
                    statement,
                    prepared: Some(prepared),
                },
                item,
            ) => {
                self.send_one(
                    statement,
                    prepared,
                    Job {
                        item: item.or(jobs[0].item),
                        ..jobs[0]
                    },
                )
                .await
            }
            What::Statement(Planned { statement, .. }, _) if statement.answer == Answer::Copy => {
                copy::send(self.context.db, statement, jobs).await?;
                Ok(Report::default())
            }
            What::Statement(Planned { statement, .. }, _) => {
                match self.send_many(statement, jobs).await {
                    Err(Refusal::ByPostgres(error)) if statement.answer == Answer::Loop => {
                        Err(Refusal::InLoop(error))
                    }
                    other => other,
                }
            }
            What::CheckDeferred(sql) => Ok(self
                .context
                .db
                .client
                .batch_execute(sql)
                .await
                .map(|()| Report::default())?),
            What::Call => Ok(Report::default()),
        }
    }

    async fn send_one(
        self,
        statement: &Statement,
        prepared: &tokio_postgres::Statement,
        job: Job<'a>,
    ) -> Result<Report, Refusal> {
        let cells = statement.cells(job.step, job.item);
        let stream = self.context.db.client.query_raw(prepared, cells).await?;
        read(statement, stream, 1).await
    }

    async fn send_many(self, statement: &Statement, jobs: &[Job<'a>]) -> Result<Report, Refusal> {
        let items: Vec<Job>;
        let rows = if statement.rows == Rows::Items {
            let of_job = |job: &Job<'a>| {
                self.tasks[job.task]
                    .current_items()
                    .map(|item| Job {
                        item: Some(item),
                        ..*job
                    })
                    .collect::<Vec<_>>()
            };
            items = jobs.iter().flat_map(of_job).collect();
            &items
        } else {
            jobs
        };
        let columns = columns(statement, rows);
        let flags: Vec<Option<&str>> = statement
            .flags
            .iter()
            .map(|&flag| jobs[0].cell(flag))
            .collect();
        let parameters = columns
            .iter()
            .map(Param::typed)
            .chain(flags.iter().map(Param::typed));
        let parameters: Vec<_> = parameters.collect();
        let stream = self
            .context
            .db
            .client
            .query_typed_raw(&statement.sql, parameters)
            .await?;
        read(statement, stream, rows.len()).await
    }

    fn fault(self, Request { run, what }: Request, refusal: Refusal) -> Fault {
        let (handler, culprit) = match what {
            What::CheckDeferred(_) => (None, run.culprit.filter(|_| self.has_wave_per_event)),
            _ => (Some(run.handler), run.culprit),
        };
        match refusal {
            // Within a block, a syntax error may be about a value. Running the events singly will tell.
            Refusal::InLoop(error)
                if error::is_about_statement(&error) && error::failure(&error, &[]).is_none() =>
            {
                let failure = Failure::new(FailureReason::Rejected, "a statement was refused");
                Fault::Event {
                    culprit: None,
                    failure: Box::new(failure.in_handler(run.handler)),
                }
            }
            Refusal::ByPostgres(error) | Refusal::InLoop(error) => {
                self.context.fault(error, handler, culprit)
            }
            Refusal::ByAnswer(failure) => {
                let job = self.runs.jobs[run.jobs.start];
                let failure = self.context.awaiting_row(*failure, job);
                Fault::Event {
                    culprit,
                    failure: Box::new(failure.in_handler(run.handler)),
                }
            }
            Refusal::Lost(loss) => self.lost(run, loss),
        }
    }

    fn lost(self, run: &Run, loss: Loss) -> Fault {
        let table = match (
            &self.context.plan.handlers[run.handler].work,
            &self.runs.forms[run.form].1.deed,
        ) {
            (Work::Mirror(mirror), Deed::Dynamic(columns)) => mirror.tables.get(columns.table),
            (work, _) => work.write().map(|write| &write.table),
        };
        super::losses::fault(
            self.context,
            loss,
            run.handler,
            table.map_or("", |table| &table.name),
            run.culprit,
        )
    }
}

/// One array for each of the statement's values.
fn columns<'a>(statement: &Statement, rows: &[Job<'a>]) -> Vec<Vec<Option<&'a str>>> {
    // The rows are read in arrival order, which is that of memory. Any other misses the cache at each.
    let mut order: Vec<(usize, usize)> = rows.iter().map(|job| job.task).zip(0..).collect();
    order.sort_unstable();
    let mut columns = vec![vec![None; rows.len()]; statement.values.len()];
    for (_, place) in order {
        for (column, &value) in columns.iter_mut().zip(&statement.values) {
            column[place] = statement.cell(rows[place].step, rows[place].item, value);
        }
    }
    columns
}

async fn read(
    statement: &Statement,
    stream: tokio_postgres::RowStream,
    sent: usize,
) -> Result<Report, Refusal> {
    let mut stream = std::pin::pin!(stream);
    let is_users = matches!(statement.answer, Answer::Nothing | Answer::Count { .. });
    let mut rows = Vec::new();
    // Every row is read, because an error can follow any of them.
    while let Some(row) = stream.try_next().await? {
        rows.extend((!is_users).then_some(row));
    }
    answers::read(
        &statement.answer,
        &rows,
        stream.rows_affected().unwrap_or(0),
        sent,
    )
}
