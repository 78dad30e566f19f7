//! Reads the latest records of a pipeline's change feeds, to warn of what those cannot show.

use std::time::Duration;

use crate::config::{Pipeline, Problem};
use crate::decode::event::{Event, Scratch};
use crate::decode::feed;
use crate::decode::wire::Translator;
use crate::model::outcome::Hold;
use crate::model::pause::Pause;
use crate::model::record::Record;
use crate::plan::feed_warnings;
use crate::source::kafka::Inspector;

/// Enough to get past a tombstone and a transaction's marker.
const RECORDS_PER_TOPIC: i64 = 8;
/// Warnings are no reason to wait, or to fail.
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn warnings(pipeline: &Pipeline) -> Vec<Problem> {
    let mut warnings = Vec::new();
    if pipeline.sources.iter().any(feed::is_feed) {
        let _ = tokio::time::timeout(PATIENCE, look(pipeline, &mut warnings)).await;
    }
    warnings.sort();
    warnings.dedup();
    warnings
}

async fn look(pipeline: &Pipeline, warnings: &mut Vec<Problem>) -> Option<()> {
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
                Ok(event) => warnings.extend(feed_warnings::of_change(pipeline, &event)),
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
    let is_feed = |source: usize| feed::is_feed(&pipeline.sources[source]);
    Inspector::new(pipeline)
        .ok()?
        .scan_latest(is_feed, RECORDS_PER_TOPIC, take)
        .await
        .ok()
}
