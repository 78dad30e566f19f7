//! Reads the latest records of a pipeline's change feeds and mirrored topics, to warn of what
//! those cannot show, of the tables that they lack, and of values that do not convert.

use std::time::Duration;

use crate::config::{Action, Handler, Pipeline, Problem, Tables};
use crate::decode::event::{Event, Scratch};
use crate::decode::feed;
use crate::decode::wire::Translator;
use crate::model::outcome::{Failure, FailureReason, Hold};
use crate::model::pause::Pause;
use crate::model::record::Record;
use crate::model::value::Row;
use crate::plan::{Plan, Steps, Withheld, bad_values, bind, feed_warnings};
use crate::source::kafka::Inspector;

/// Enough to get past a tombstone and a transaction's marker.
const RECORDS_PER_TOPIC: i64 = 8;
/// Warnings are no reason to wait, or to fail.
const PATIENCE: Duration = Duration::from_secs(10);

/// With a `plan`, also of what its mirrors' tables lack.
pub async fn warnings(pipeline: &Pipeline, plan: Option<&Plan>) -> Vec<Problem> {
    let mut warnings = Vec::new();
    if (0..pipeline.sources.len()).any(|source| is_of_interest(pipeline, source)) {
        let _ = tokio::time::timeout(PATIENCE, look(pipeline, plan, &mut warnings)).await;
    }
    warnings.sort();
    warnings.dedup();
    warnings
}

fn is_of_interest(pipeline: &Pipeline, source: usize) -> bool {
    let mirrors = |handler: &Handler| {
        matches!(handler.action, Action::Mirror(_)) && handler.sources.contains(&source)
    };
    let own = &pipeline.sources[source];
    feed::is_feed(own) || !own.topics.is_empty() && pipeline.handlers.iter().any(mirrors)
}

/// What a person must run or set before the event can be written.
fn obstacles(pipeline: &Pipeline, plan: &Plan, event: &Event) -> Vec<Problem> {
    let bound = bind(
        pipeline,
        plan,
        event,
        &Withheld::default(),
        &mut Row::default(),
        &mut Steps::new(),
    );
    let Some((index, failure)) = bound.err().and_then(|own| Some((own.handler?, own))) else {
        return Vec::new();
    };
    let handler = &pipeline.handlers[index];
    let is_of_value = failure.reason == FailureReason::BadValue
        && failure.needs.is_none()
        && failure.hold.is_none();
    if !is_of_value {
        return Vec::from_iter(lacking(handler, &failure));
    }
    let mut failures = bad_values(pipeline, plan, index, event);
    if failures.is_empty() {
        failures.push(failure);
    }
    let warning = |failure| unconverted(handler, event, failure);
    failures.iter().map(warning).collect()
}

fn unconverted(handler: &Handler, event: &Event, failure: &Failure) -> Problem {
    let cause = format!(
        "one of the latest records of {} fails in `{}`: {}",
        event.record.origin.stream.topic, handler.name, failure.message
    );
    Problem::new(
        handler.line,
        cause,
        "if others are like it, correct the file",
    )
}

/// A table or a column that is not there, and that the handler will not make.
fn lacking(handler: &Handler, failure: &Failure) -> Option<Problem> {
    let exists = failure.needs.as_ref().map(|needed| needed.exists);
    let is_seen_to = match handler.all_columns.tables {
        Tables::Manual => false,
        Tables::Evolve => exists == Some(true),
        Tables::Create => exists.is_some(),
    };
    let is_of_table = exists.is_some() || failure.hold == Some(Hold::TableDiffers);
    let (cause, fix) = failure.message.split_once("; ")?;
    (is_of_table && !is_seen_to).then(|| Problem::new(handler.action_line, cause, fix))
}

async fn look(pipeline: &Pipeline, plan: Option<&Plan>, warnings: &mut Vec<Problem>) -> Option<()> {
    let translators = Translator::all(pipeline).ok()?;
    let mut scratch = Scratch::default();
    let take = async |records: Vec<Record>| {
        for record in records {
            let source = &pipeline.sources[record.source];
            let translator = &translators[record.source];
            let topic = &record.origin.stream.topic;
            translator.fetch_schemas(&record).await?;
            match Event::decode(
                &record,
                &source.event,
                translator,
                pipeline.limits,
                &mut scratch,
            ) {
                Ok(event) if event.view.is_ignored => {}
                Ok(event) => {
                    warnings.extend(feed_warnings::of_change(pipeline, &event));
                    if let Some(plan) = plan {
                        warnings.extend(obstacles(pipeline, plan, &event));
                    }
                }
                Err(failure) if let Some(hold @ Hold::UnknownConnector) = failure.hold => {
                    let pause = Pause::new(
                        hold.into(),
                        format!("{topic} will pause: {}", failure.message),
                    );
                    warnings.push(Problem::of_pause(source.line, pause));
                }
                Err(_) => {}
            }
        }
        Ok(())
    };
    Inspector::new(pipeline)
        .ok()?
        .scan_latest(
            |source| is_of_interest(pipeline, source),
            RECORDS_PER_TOPIC,
            take,
        )
        .await
        .ok()
}
