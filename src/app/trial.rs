//! Applies a test's events one at a time, with no Kafka.

use std::sync::Arc;

use crate::config::Pipeline;
use crate::engine::{Decoder, Engine, Role, Stop, Writer};
use crate::ledger::inbox;
use crate::model::custom::Error;
use crate::model::outcome;
use crate::model::record::{Header, Origin, Record, Stream};
use crate::plan::PlanError;
use crate::telemetry::Metrics;

/// A pipeline that takes its events from a test, and needs only Postgres. It commits what they write,
/// ledger and all, so give it a database of its own. Messages stay in the view `outbox`.
pub struct Trial {
    engine: Arc<Engine>,
    writer: Writer,
}

/// What became of an event in a [`Trial`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It has a receipt now. A handler may still have skipped it as stale, a repeat or expired.
    Applied,
    /// It had a receipt.
    Duplicate,
    /// Its id had a receipt, with other content.
    Conflict,
    /// No handler wanted it.
    Ignored,
    /// It waits for an earlier event of its entity, and is applied along with that.
    Held,
    /// It failed with this message, and would be tried again.
    Waiting(String),
    /// It failed with this message, for good.
    Dead(String),
}

impl Trial {
    pub(super) async fn open(pipeline: &Pipeline) -> Result<Self, Error> {
        let metrics = Metrics::new()
            .map_err(Error::reject)?
            .for_pipeline(pipeline);
        let engine = Box::pin(Engine::open(pipeline, metrics, Role::Command))
            .await
            .map_err(|error| match error {
                PlanError::Problems(problems) => Error::reject(pipeline.problems(problems)),
                PlanError::Pause(pause) => Error::reject(pause),
            })?;
        Ok(Trial {
            writer: Writer::patient(&engine),
            engine,
        })
    }

    /// Applies one record of the named source. The error is what would pause the pipeline.
    ///
    /// The body is as on the wire, so Avro, Protobuf and JSON Schema need their registry too.
    /// With `split`, it is one element.
    pub async fn apply(
        &mut self,
        source: &str,
        headers: &[(&str, &str)],
        body: impl Into<Vec<u8>>,
    ) -> Result<Outcome, Error> {
        let record = self.record(source, headers, body.into())?;
        let before = self.writer.tally().clone();
        loop {
            let mut decoder = Decoder::new(&self.engine);
            let entry = decoder.decode(record.clone());
            match Box::pin(self.writer.apply(&mut decoder.unfenced(vec![entry], false))).await {
                Ok(()) => break,
                Err(Stop::Paused(pause)) => return Err(Error::reject(pause)),
                Err(Stop::Moved | Stop::Recompiled | Stop::BytesDropped) => {}
            }
        }
        let after = self.writer.tally();
        let has_risen = |outcome| after.events(outcome) > before.events(outcome);
        if has_risen(outcome::Outcome::Applied) {
            Ok(Outcome::Applied)
        } else if has_risen(outcome::Outcome::Duplicate) {
            Ok(Outcome::Duplicate)
        } else if has_risen(outcome::Outcome::Conflict) {
            Ok(Outcome::Conflict)
        } else if has_risen(outcome::Outcome::Ignored) {
            Ok(Outcome::Ignored)
        } else if has_risen(outcome::Outcome::Held) {
            Ok(Outcome::Held)
        } else {
            self.failure(record.origin.stream.id).await
        }
    }

    /// Each record gets a stream of its own, by which its row in the inbox can be found.
    fn record(
        &self,
        source: &str,
        headers: &[(&str, &str)],
        body: Vec<u8>,
    ) -> Result<Record, Error> {
        let sources = &self.engine.pipeline().sources;
        let Some(index) = sources.iter().position(|known| known.name == source) else {
            return Err(Error::reject(format!(
                "the pipeline has no source `{source}`"
            )));
        };
        let stream = Stream {
            id: fastrand::i64(0..),
            topic: source.to_owned(),
            partition: Stream::UNPARTITIONED,
        };
        let header = |(name, value): &(&str, &str)| Header {
            name: (*name).into(),
            value: Some((*value).into()),
        };
        Ok(Record {
            source: index,
            origin: Origin {
                stream: Arc::new(stream),
                offset: 0,
                element: sources[index].split.as_ref().map(|_| 0),
                epoch: None,
            },
            time_micros: Some(jiff::Timestamp::now().as_microsecond()),
            key: None,
            headers: headers.iter().map(header).collect(),
            body: Some(body),
        })
    }

    async fn failure(&self, stream: i64) -> Result<Outcome, Error> {
        let store = self.engine.store();
        let found = store.transact(async |db| inbox::first_of(db, stream).await);
        let (is_waiting, message) = found.await.map_err(Error::reject)?;
        if is_waiting {
            Ok(Outcome::Waiting(message))
        } else {
            Ok(Outcome::Dead(message))
        }
    }
}
