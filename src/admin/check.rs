//! Checks a file against the database, the brokers and the destinations. Writes nothing.

use std::sync::Arc;

use tokio_postgres::error::SqlState;

use super::{Error, Ledger, feeds};
use crate::config::{Action, Handler, Merge, Pipeline, Problem, Problems};
use crate::engine::{plan, rehearse};
use crate::ledger::{decisions, migrate, streams};
use crate::model::pause::{Pause, PauseReason};
use crate::model::record::{Origin, Record, Stream};
use crate::pg::Db;
use crate::plan::{PlanError, explain, order, with_grant};
use crate::relay::Sender;
use crate::source::kafka::Inspector;

pub use crate::engine::Rehearsal;
pub use crate::plan::explain::Explanation;
pub use crate::plan::order::Verdict;

pub struct Request {
    /// Events to try in a transaction that is rolled back.
    pub samples: Vec<String>,
    /// The source that they are from. By default, the first.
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
    if pipeline.sources.is_empty() && !request.samples.is_empty() {
        return Err(Error::bad_request(
            "the pipeline has no source for the samples to be from",
            "leave out --sample",
        ));
    }
    let inspector = Inspector::new(pipeline);
    let (rehearsed, problems) = tokio::join!(
        rehearse(store, pipeline, records(pipeline, source, request.samples)),
        kafka_problems(pipeline, &inspector)
    );
    let mut report = Report {
        problems,
        ..Report::default()
    };
    report.problems.extend(destination_problems(pipeline).await);
    match rehearsed {
        Ok(findings) => {
            report.samples = findings.samples;
            report.warnings = findings.warnings;
            report.order = order::verdicts(pipeline, &findings.plan);
            if request.explains {
                report.plan = Some(explain::handlers(pipeline, &findings.plan));
            }
        }
        Err(error) => report
            .problems
            .extend(database_problems(ledger, error).await),
    }
    if report.problems.is_empty()
        && let Ok(inspector) = inspector
    {
        report
            .warnings
            .extend(kafka_warnings(ledger, &inspector).await);
    }
    Ok(report)
}

async fn kafka_warnings(ledger: &Ledger, inspector: &Inspector<'_>) -> Vec<Problem> {
    let mut warnings = Vec::new();
    warnings.extend(takeover_warning(ledger, inspector).await);
    warnings.extend(inspector.leader_warnings().await);
    match inspector.warnings(&ledger.store).await {
        Ok(found) => warnings.extend(found),
        Err(pause) => warnings.push(Problem::of_pause(ledger.pipeline.database.line, pause)),
    }
    warnings.extend(feeds::warnings(&ledger.pipeline).await);
    warnings
}

/// The samples, as if they had just been read from the source.
fn records(pipeline: &Pipeline, source: usize, bodies: Vec<String>) -> Vec<Record> {
    let Some(own) = pipeline.sources.get(source) else {
        return Vec::new();
    };
    let topic = own.topics.first();
    let stream = Arc::new(Stream {
        id: 0,
        topic: topic.unwrap_or(&own.name).clone(),
        partition: topic.map_or(Stream::UNPARTITIONED, |_| 0),
    });
    let time_micros = Some(jiff::Timestamp::now().as_microsecond());
    let record = |(body, offset): (String, i64)| {
        let origin = Origin {
            stream: stream.clone(),
            offset,
            epoch: None,
        };
        Record {
            source,
            origin,
            time_micros,
            key: None,
            headers: Vec::new(),
            body: Some(body.into_bytes()),
        }
    };
    bodies.into_iter().zip(0..).map(record).collect()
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
        let writes_rows = matches!(handler.action, Action::Write { .. } | Action::Mirror(_));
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

async fn destination_problems(pipeline: &Pipeline) -> Vec<Problem> {
    let mut problems = Vec::new();
    for destination in &pipeline.destinations {
        problems.extend(match Sender::new(pipeline, destination) {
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
