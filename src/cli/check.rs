//! `counterfoil check`.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;
use tokio_postgres::error::SqlState;

use super::ledger::Ledger;
use super::{Error, output, samples};
use crate::config::{Action, Handler, Pipeline, Problem, Problems, nearest};
use crate::engine::{Rehearsal, plan, rehearse};
use crate::ledger::{decisions, migrate, streams};
use crate::model::pause::{Pause, PauseReason};
use crate::model::record::{Origin, Record, Stream};
use crate::plan::{PlanError, with_grant};
use crate::relay::Sender;
use crate::source::kafka::Inspector;

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    /// Show what these events would write, then roll back: JSON Lines, or a JSON array
    #[arg(long, value_name = "EVENTS")]
    sample: Option<PathBuf>,
    /// The source that the samples are from. Default: the first
    #[arg(long, value_name = "NAME", requires = "sample")]
    source: Option<String>,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let ledger = Ledger::new(super::load(&arguments.file)?)?;
    let pipeline = &ledger.pipeline;
    let source = arguments
        .source
        .as_deref()
        .map_or(Ok(0), |name| ledger.source(name))?;
    let bodies = arguments
        .sample
        .as_deref()
        .map_or(Ok(Vec::new()), samples::read)?;
    if pipeline.sources.is_empty() && arguments.sample.is_some() {
        return Err(Error::usage(
            "the pipeline has no source for the samples to be from",
            "leave out --sample",
        ));
    }
    let inspector = Inspector::new(pipeline);
    let (rehearsed, mut problems) = tokio::join!(
        rehearse(&ledger.store, pipeline, records(pipeline, source, bodies)),
        kafka_problems(pipeline, &inspector)
    );
    problems.extend(destination_problems(pipeline).await);
    let (rehearsals, mut warnings) = match rehearsed {
        Ok(rehearsed) => rehearsed,
        Err(error) => {
            problems.extend(database_problems(&ledger, error).await);
            Default::default()
        }
    };
    if let Some(inspector) = inspector.ok().filter(|_| problems.is_empty()) {
        warnings.extend(takeover_warning(&ledger, &inspector).await);
        warnings.extend(inspector.leader_warnings().await);
        match inspector.warnings(&ledger.store).await {
            Ok(found) => warnings.extend(found),
            Err(pause) => warnings.push(Problem::of_pause(pipeline.database.line, pause)),
        }
        warnings.extend(super::feeds::warnings(pipeline).await);
    }

    if json {
        let listed = |problems: &[Problem]| -> Vec<_> {
            problems
                .iter()
                .map(|Problem { line, cause, fix }| json!({ "line": line, "cause": cause, "fix": fix }))
                .collect()
        };
        let mut report = json!({ "problems": listed(&problems), "samples": rehearsals });
        if !warnings.is_empty() {
            report["warnings"] = listed(&warnings).into();
        }
        output::json_line(&report)?;
    } else {
        rehearsals
            .iter()
            .zip(1..)
            .try_for_each(|(rehearsal, number)| print(pipeline, number, rehearsal))?;
        for Problem { line, cause, fix } in &warnings {
            output::line(&format!("{}:{line}: warning: {cause}", pipeline.file))?;
            output::line(&format!("  fix: {fix}"))?;
        }
    }
    match rehearsals
        .iter()
        .filter(|rehearsal| rehearsal.failure.is_some())
        .count()
    {
        _ if !problems.is_empty() => Err(pipeline.problems(problems).into()),
        0 if json => Ok(()),
        0 => Ok(output::line(&format!(
            "{} fits the database and the brokers. Nothing was written.",
            pipeline.file
        ))?),
        failed => Err(Error::Failed(format!("{failed} of the samples would fail"))),
    }
}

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

/// A consumer's effects run ahead of its last commit, and producers repeat what it has applied.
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
        reads_kafka
            && !is_guarded
            && !matches!(handler.action, Action::Write { .. } | Action::Mirror(_))
    })?;
    let is_new = store.transact(async |db| {
        Ok(migrate::current_version(db).await? == 0
            || streams::all(db).await?.is_empty() && !decisions::has_imported_event_ids(db).await?)
    });
    (is_new.await.ok()? && inspector.has_foreign_offsets().await.ok()?).then(|| {
        Problem::new(
            handler.line,
            format!("another consumer has read in this group, and `{}` would apply again what it applied after its last commit, and any repeat of its events", handler.name),
            "load its event ids with `counterfoil import FILE --sql QUERY`",
        )
    })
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

fn print(pipeline: &Pipeline, number: usize, rehearsal: &Rehearsal) -> std::io::Result<()> {
    let unwanted = |kind: &String| {
        let listed = pipeline
            .handlers
            .iter()
            .flat_map(|handler| &handler.types)
            .map(String::as_str);
        // Types share long stems, as `OrderPaid` and `OrderPlaced` do.
        let is_a_slip = |near: &&str| {
            near != kind && strsim::osa_distance(&near.to_lowercase(), &kind.to_lowercase()) <= 2
        };
        let near = nearest(kind, listed)
            .filter(is_a_slip)
            .map(|near| format!("; is `{near}` misspelt?"));
        format!("no handler wants this {kind}{}", near.unwrap_or_default())
    };
    let why = rehearsal
        .failure
        .clone()
        .or(rehearsal.unwanted_type.as_ref().map(unwanted));
    let why = why.map(|why| format!(": {why}")).unwrap_or_default();
    output::line(&format!("Sample {number}: {}{why}", rehearsal.outcome))?;
    for step in &rehearsal.steps {
        let verb = if step.effect != "applied" {
            step.effect
        } else if step.deletes {
            "deletes"
        } else {
            "writes"
        };
        step.rows.iter().try_for_each(|row| {
            output::line(&format!("  {} {verb} {}", step.handler, json!(row)))
        })?;
    }
    Ok(())
}
