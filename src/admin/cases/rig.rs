//! An engine in a sandbox, on which each run starts from the tables as they are and is then undone.

use std::sync::Arc;

use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use super::checks::{Check, Names, Rows};
use super::delivery::deliver;
use super::emitters::may_call_emit;
use super::records::{Prepared, records};
use super::report::Unapplied;
use super::schedule::Schedule;
use super::trouble::Trouble;
use crate::admin::{Error, Ledger};
use crate::config::cases::{Case, Statement};
use crate::config::{Pipeline, Problem, Problems};
use crate::decode::file::Fed;
use crate::engine::{Engine, Role};
use crate::ledger::inbox::{Filter, Listed};
use crate::ledger::scratch;
use crate::model::outcome::InboxState;
use crate::model::pause::Pause;
use crate::pg::{Db, Store, with_deadline};
use crate::telemetry::Metrics;

pub struct Rig {
    pub engine: Arc<Engine>,
    names: Names,
}

/// A case, ready to run.
pub struct Candidate<'a> {
    pub file: &'a str,
    pub case: &'a Case,
    pub records: Vec<Prepared>,
    /// One for each expectation, from the first run on: a query may need what `given` makes.
    pub checks: Vec<Check>,
    pub runs: usize,
}

/// What a run has left.
pub struct Ending {
    /// For each check.
    pub rows: Vec<Rows>,
    pub unapplied: Vec<Unapplied>,
    /// Whether two events had one id.
    pub has_conflicts: bool,
}

impl<'a> Candidate<'a> {
    pub fn new(rig: &Rig, file: &'a str, case: &'a Case) -> Result<Self, Problems> {
        let kind_of = |handler, fed: Fed| rig.engine.kind_of(handler, fed);
        let records = records(rig.engine.pipeline(), &case.events, &kind_of);
        Ok(Self {
            file,
            case,
            records: records.map_err(|problem| Problems::new(file, vec![problem]))?,
            checks: Vec::new(),
            runs: 0,
        })
    }

    fn describe(&self, row: Listed) -> Option<Unapplied> {
        let is_its = |Prepared { record, .. }: &Prepared| {
            record.origin.stream.topic == row.topic && record.origin.offset == row.offset
        };
        let index = self.records.iter().position(is_its)?;
        Some(Unapplied {
            event: index + 1,
            line: self.records[index].line,
            state: row.state,
            reason: row.reason,
            handler: row.handler,
            message: row.message,
        })
    }
}

impl Rig {
    /// Checks the pipeline against the database, as `run` does.
    pub async fn open(real: &Pipeline, cases: impl Iterator<Item = &Case>) -> Result<Self, Error> {
        let mut pipeline = real.clone();
        pipeline.database.schema = scratch::new_schema_name();
        // Bodies are then read as the JSON that they would become.
        pipeline.registry = None;
        let store = Store::sandbox(&pipeline).await?;
        let names = Names {
            real: real.database.schema.clone(),
            scratch: pipeline.database.schema.clone(),
            relations: scratch::create(&store).await?,
        };
        scratch::divert_emit(&store, &names.real, may_call_emit(real, cases)).await?;

        let metrics = Metrics::new().map_err(|error| Error::Internal(error.to_string()))?;
        let metrics = metrics.for_pipeline(&pipeline);
        let opening = Engine::open_on(store.clone(), &pipeline, metrics, Role::Command);
        match Box::pin(opening).await {
            Ok(engine) => Ok(Self { engine, names }),
            Err(error) => Err(Ledger { pipeline, store }.plan_error(error)),
        }
    }

    pub async fn run(
        &self,
        candidate: &mut Candidate<'_>,
        schedule: &Schedule,
    ) -> Result<Ending, Trouble> {
        candidate.runs += 1;
        let running = Box::pin(self.run_and_undo(candidate, schedule));
        // The engine logs each event that it parks, which here is a result and no news.
        let ended = match tracing::enabled!(tracing::Level::DEBUG) {
            true => running.await,
            false => running.with_subscriber(NoSubscriber::new()).await,
        };
        ended.map_err(|trouble| match trouble {
            Trouble::Case(mut problem) => {
                problem.cause = problem.cause.replace(&self.names.scratch, &self.names.real);
                Trouble::Case(problem)
            }
            other => other,
        })
    }

    async fn run_and_undo(
        &self,
        candidate: &mut Candidate<'_>,
        schedule: &Schedule,
    ) -> Result<Ending, Trouble> {
        let mut connection = self.engine.store().connect().await?;
        // It is never committed, and holds all the run's transactions.
        let whole = with_deadline(connection.begin()).await?;
        let case = candidate.case;
        with_deadline(self.set_up(&case.given)).await?;
        let delivered = deliver(&self.engine, &candidate.records, schedule)
            .await
            .map_err(|pause| {
                let cause = format!("the pipeline would pause: {}", pause.cause);
                Trouble::Case(Problem::new(case.line, cause, pause.advice()))
            })?;
        let look = async {
            let db = whole.db();
            let mut ending = Ending {
                rows: self.read_checks(db, candidate).await?,
                unapplied: Vec::new(),
                has_conflicts: delivered.has_conflicts,
            };
            if delivered.has_parked {
                let rows = unapplied(db).await?.into_iter();
                ending
                    .unapplied
                    .extend(rows.filter_map(|row| candidate.describe(row)));
                ending.unapplied.sort_by_key(|own| own.event);
            }
            Ok(ending)
        };
        with_deadline(look).await
    }

    /// Runs `given`, as one transaction.
    async fn set_up(&self, given: &[Statement]) -> Result<(), Trouble> {
        let Some(last) = given.last() else {
            return Ok(());
        };
        let mut connection = self.engine.store().connect().await?;
        let transaction = connection.begin().await?;
        for statement in given {
            // Postgres takes only one statement this way, so none can hide a COMMIT.
            let sql = self.names.redirect(statement);
            let executed = transaction.db().execute(&sql, &[]).await;
            executed.map_err(|error| Trouble::of_statement(error, statement.line, "`given`"))?;
        }
        let committed = transaction.commit().await;
        committed.map_err(|error| Trouble::of_statement(error, last.line, "`given`"))
    }

    async fn read_checks(
        &self,
        db: Db<'_>,
        candidate: &mut Candidate<'_>,
    ) -> Result<Vec<Rows>, Trouble> {
        if candidate.checks.is_empty() {
            db.begin_probing().await.map_err(Pause::from)?;
            let mut checks = Vec::new();
            for expectation in &candidate.case.expectations {
                checks.push(Check::fit(db, &self.names, expectation).await?);
            }
            candidate.checks = checks;
        }
        let mut rows = Vec::new();
        for check in &candidate.checks {
            rows.push(check.read(db).await?);
        }
        Ok(rows)
    }
}

async fn unapplied(db: Db<'_>) -> Result<Vec<Listed>, Pause> {
    let with_held = Filter {
        with_unerased: true,
        ..Filter::default()
    };
    let mut rows = with_held.list(db, 0).await?;
    rows.retain(|row| row.state != InboxState::Resolved.name());
    Ok(rows)
}
