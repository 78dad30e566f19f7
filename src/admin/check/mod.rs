//! Checks a file against the database, the brokers and the destinations. Writes nothing.

mod brokers;
mod samples;

use tokio_postgres::error::SqlState;

use super::{Error, Ledger, feeds};
use crate::config::{Action, Handler, Merge, Pipeline, Problem, Problems, Target};
use crate::engine::{plan, rehearse};
use crate::ledger::{decisions, migrate, streams};
use crate::model::pause::{Pause, PauseReason};
use crate::pg::Db;
use crate::plan::{Plan, PlanError, explain, order, with_grant};
use crate::relay::Sender;
use crate::source::kafka::Inspector;

pub use self::samples::{Content, Samples};
pub use crate::engine::Rehearsal;
pub use crate::plan::explain::Explanation;
pub use crate::plan::order::Verdict;

pub struct Request {
    /// Events to try in a transaction that is rolled back.
    pub samples: Option<Samples>,
    /// The source of those that name none. By default, the first.
    pub source: Option<String>,
    /// Whether to say how each handler will run.
    pub explains: bool,
}

#[derive(Default)]
pub struct Report {
    /// What would keep the pipeline from running.
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
    pub samples: Vec<Rehearsal>,
    /// Whether no broker has answered. With samples, that is only a warning.
    pub lacks_brokers: bool,
    /// One for each handler, if the file fits.
    pub order: Vec<Verdict>,
    /// One for each handler, if it was asked for and the file fits.
    pub plan: Option<Vec<Explanation>>,
}

impl Report {
    pub fn failed_samples(&self) -> usize {
        let has_failed = |sample: &&Rehearsal| sample.failure.is_some();
        self.samples.iter().filter(has_failed).count()
    }
}

pub async fn check(ledger: &Ledger, request: Request) -> Result<Report, Error> {
    let Ledger { pipeline, store } = ledger;
    let source = match &request.source {
        Some(name) => ledger.source_index(name)?,
        None => 0,
    };
    if pipeline.sources.is_empty() && request.samples.is_some() {
        return Err(Error::bad_request(
            "the pipeline has no source for the samples to be from",
            "leave out --sample",
        ));
    }
    let needs_brokers = request.samples.is_none();
    let records = match request.samples {
        Some(given) => samples::records(ledger, given, source).await?,
        None => Vec::new(),
    };
    let inspector = Inspector::new(pipeline);
    let (rehearsed, mut report) = tokio::join!(
        rehearse(store, pipeline, records),
        check_outside(pipeline, &inspector, needs_brokers)
    );
    let mut fitted = None;
    match rehearsed {
        Ok(findings) => {
            report.samples = findings.samples;
            report.warnings.extend(findings.warnings);
            report.order = order::verdicts(pipeline, &findings.plan);
            if request.explains {
                report.plan = Some(explain::handlers(pipeline, &findings.plan));
            }
            fitted = Some(findings.plan);
        }
        Err(error) => report
            .problems
            .extend(database_problems(ledger, error).await),
    }
    if report.problems.is_empty()
        && !report.lacks_brokers
        && let Ok(inspector) = inspector
    {
        report
            .warnings
            .extend(kafka_warnings(ledger, &inspector, fitted.as_ref()).await);
    }
    Ok(report)
}

async fn kafka_warnings(
    ledger: &Ledger,
    inspector: &Inspector<'_>,
    plan: Option<&Plan>,
) -> Vec<Problem> {
    let mut warnings = Vec::new();
    warnings.extend(inspector.missing_permissions().await);
    warnings.extend(takeover_warning(ledger, inspector).await);
    warnings.extend(inspector.leader_warnings().await);
    match inspector.warnings(&ledger.store).await {
        Ok(found) => warnings.extend(found),
        Err(pause) => warnings.push(Problem::of_pause(ledger.pipeline.database.line, pause)),
    }
    warnings.extend(feeds::warnings(&ledger.pipeline, plan).await);
    warnings
}

/// Checks the brokers and the destinations.
async fn check_outside(
    pipeline: &Pipeline,
    inspector: &Result<Inspector<'_>, Problems>,
    needs_brokers: bool,
) -> Report {
    let is_kafka = |target: &Target| matches!(target, Target::Kafka { .. });
    let uses_kafka = pipeline.topics().next().is_some()
        || pipeline
            .destinations
            .iter()
            .any(|own| is_kafka(&own.target));
    let lacks_brokers =
        uses_kafka && !needs_brokers && !brokers::any_listens(&pipeline.kafka.brokers).await;
    let mut report = Report {
        lacks_brokers,
        ..Report::default()
    };
    if lacks_brokers {
        report.warnings.push(Problem::new(
            pipeline.kafka.line,
            "no broker can be reached, so the topics were not checked",
            "samples need none; to check the topics too, start Kafka or correct kafka.brokers",
        ));
    }
    // Settings that no client takes are wrong with or without a broker.
    if !lacks_brokers || inspector.is_err() {
        report.problems = kafka_problems(pipeline, inspector).await;
    }
    report
        .problems
        .extend(destination_problems(pipeline, !lacks_brokers).await);
    report
}

async fn kafka_problems(
    pipeline: &Pipeline,
    inspector: &Result<Inspector<'_>, Problems>,
) -> Vec<Problem> {
    let line = |topic: &str, pause: &Pause| match pipeline.source_of(topic) {
        Some(source) if pause.reason != PauseReason::KafkaUnavailable => {
            pipeline.sources[source].line
        }
        _ => pipeline.kafka.line,
    };
    match inspector {
        Ok(inspector) => inspector
            .unreadable_topics()
            .await
            .into_iter()
            .map(|(topic, pause)| Problem::of_pause(line(&topic, &pause), pause))
            .collect(),
        Err(problems) => problems.problems.clone(),
    }
}

/// Warns a new pipeline that takes over another consumer's group. That consumer may have applied
/// events after its last commit, and a handler that is not idempotent would apply them again.
async fn takeover_warning(
    Ledger { pipeline, store }: &Ledger,
    inspector: &Inspector<'_>,
) -> Option<Problem> {
    let handler = pipeline.handlers.iter().find(|handler| {
        let is_guarded =
            !handler.once_per.values.is_empty() || !handler.newest_by.values.is_empty();
        let reads_kafka = handler
            .sources
            .iter()
            .any(|&source| !pipeline.sources[source].topics.is_empty());
        let writes_rows = matches!(handler.action, Action::Write { .. } | Action::Mirror(_))
            && !handler.all_columns.appends;
        let adds_up = handler.values.iter().any(|value| value.merge == Merge::Sum);
        reads_kafka
            && (adds_up && handler.once_per.values.is_empty() || !is_guarded && !writes_rows)
    })?;
    let is_new = async |db: Db<'_>| {
        if migrate::current_version(db).await? == 0 {
            return Ok(true);
        }
        Ok(streams::all(db).await?.is_empty() && !decisions::has_imported_event_ids(db).await?)
    };
    if !store.transact(is_new).await.ok()? || !inspector.has_foreign_offsets().await.ok()? {
        return None;
    }
    let name = &handler.name;
    let cause = format!(
        "another consumer has read in this group, and `{name}` would apply again what it applied after its last commit, and any repeat of its events"
    );
    let fix = "load its event ids with `counterfoil import FILE --sql QUERY`";
    Some(Problem::new(handler.line, cause, fix))
}

async fn destination_problems(pipeline: &Pipeline, probes: bool) -> Vec<Problem> {
    let mut problems = Vec::new();
    for destination in &pipeline.destinations {
        problems.extend(match Sender::new(pipeline, destination) {
            Ok(_) if !probes => None,
            Ok(sender) => sender
                .probe()
                .await
                .err()
                .map(|pause| Problem::of_pause(destination.line, pause)),
            Err(problem) => Some(problem),
        });
    }
    problems
}

/// A refused privilege ends the check at its handler, so each handler is then checked on its own.
async fn database_problems(Ledger { pipeline, store }: &Ledger, error: PlanError) -> Vec<Problem> {
    let pause = match error {
        PlanError::Problems(problems) => return problems,
        PlanError::Pause(pause) if !pause.has_code(&SqlState::INSUFFICIENT_PRIVILEGE) => {
            return vec![Problem::of_pause(pipeline.database.line, pause)];
        }
        PlanError::Pause(pause) => pause,
    };
    let refusal =
        async |line, pause| Problem::of_pause(line, with_grant(store, pipeline, pause).await);
    let alone = |handlers: &[Handler]| Pipeline {
        handlers: handlers.to_vec(),
        ..pipeline.clone()
    };
    // No handler can be checked while the ledger itself is closed.
    if plan(store, &alone(&[])).await.is_err() {
        return vec![refusal(pipeline.database.line, pause).await];
    }
    let mut problems = Vec::new();
    for handler in &pipeline.handlers {
        match plan(store, &alone(std::slice::from_ref(handler))).await {
            Ok(_) => {}
            Err(PlanError::Problems(found)) => problems.extend(found),
            Err(PlanError::Pause(pause)) => {
                problems.push(refusal(handler.action_line, pause).await)
            }
        }
    }
    if problems.is_empty() {
        vec![refusal(pipeline.database.line, pause).await]
    } else {
        problems
    }
}
