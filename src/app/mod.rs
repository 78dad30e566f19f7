//! A program with handlers of its own, and a way to test them.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::config::Pipeline;
use crate::engine::{Decoder, Engine, Role, Stop, Writer};
use crate::ledger::inbox;
use crate::model::custom::{Error, Functions, Handler};
use crate::model::outcome;
use crate::model::record::{Header, Origin, Record, Stream};
use crate::plan::PlanError;
use crate::telemetry::Metrics;

/// Counterfoil's commands, with handlers that a pipeline file names with `rust: NAME`.
#[derive(Clone, Default)]
pub struct App(Functions);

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
    /// It failed with this message, and would be tried again.
    Waiting(String),
    /// It failed with this message, for good.
    Dead(String),
}

impl App {
    /// With no handlers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Registers an `async fn(Event<T>, Transaction<'_>) -> Result<(), Error>`.
    ///
    /// It may run several times before one run commits, so it must cause nothing outside its
    /// transaction: emit a message instead. If it panics, its event is parked.
    pub fn handler<T: DeserializeOwned>(
        mut self,
        name: &str,
        handler: impl for<'a> Handler<'a, T>,
    ) -> Self {
        self.0.add(name, handler);
        self
    }

    /// Runs the command that the process's arguments name.
    pub fn main(self) -> ExitCode {
        crate::cli::main(self.0)
    }

    /// Checks the pipeline against its database, and migrates. `variables` come before the environment's.
    pub async fn trial(
        &self,
        file: impl AsRef<Path>,
        variables: &[(&str, &str)],
    ) -> Result<Trial, Error> {
        let given = |name: &str| {
            variables
                .iter()
                .find(|(known, _)| *known == name)
                .map(|(_, value)| (*value).to_owned())
        };
        let pipeline = Pipeline::load_with(file.as_ref(), &|name| {
            given(name).or_else(|| std::env::var(name).ok())
        });
        let pipeline = Pipeline {
            functions: self.0.clone(),
            ..pipeline.map_err(Error::reject)?
        };
        let metrics = Metrics::new()
            .map_err(Error::reject)?
            .for_pipeline(&pipeline);
        let engine = Box::pin(Engine::open(&pipeline, metrics, Role::Command))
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
}

impl Trial {
    /// Applies one record of the named source. The error is what would pause the pipeline.
    ///
    /// The body is as on the wire, so Avro, Protobuf and JSON Schema need their registry too.
    pub async fn apply(
        &mut self,
        source: &str,
        headers: &[(&str, &str)],
        body: impl Into<Vec<u8>>,
    ) -> Result<Outcome, Error> {
        let Engine {
            pipeline,
            store,
            metrics,
            ..
        } = &*self.engine;
        let found = pipeline
            .sources
            .iter()
            .position(|known| known.name == source);
        let stream = Stream {
            id: fastrand::i64(0..),
            topic: source.to_owned(),
            partition: Stream::UNPARTITIONED,
        };
        let header = |(name, value): &(&str, &str)| Header {
            name: (*name).into(),
            value: Some((*value).into()),
        };
        let id = stream.id;
        let before = metrics.total();
        let record = Record {
            source: found
                .ok_or_else(|| Error::reject(format!("the pipeline has no source `{source}`")))?,
            origin: Origin {
                stream: Arc::new(stream),
                offset: 0,
                epoch: None,
            },
            time_micros: Some(jiff::Timestamp::now().as_microsecond()),
            key: None,
            headers: headers.iter().map(header).collect(),
            body: Some(body.into()),
        };
        loop {
            let mut decoder = Decoder::new(&self.engine);
            let entry = decoder.decode(record.clone());
            match Box::pin(self.writer.apply(&mut decoder.unfenced(vec![entry], false))).await {
                Ok(()) => break,
                Err(Stop::Paused(pause)) => return Err(Error::reject(pause)),
                Err(Stop::Moved | Stop::Refitted | Stop::Shed) => {}
            }
        }
        let after = metrics.total();
        Ok(
            match outcome::Outcome::ALL
                .iter()
                .find(|&&outcome| after.events(outcome) > before.events(outcome))
            {
                Some(outcome::Outcome::Applied) => Outcome::Applied,
                Some(outcome::Outcome::Duplicate) => Outcome::Duplicate,
                Some(outcome::Outcome::Conflict) => Outcome::Conflict,
                Some(outcome::Outcome::Ignored) => Outcome::Ignored,
                _ => match store
                    .transact(async |db| inbox::first_of(db, id).await)
                    .await
                    .map_err(Error::reject)?
                {
                    (true, message) => Outcome::Waiting(message),
                    (false, message) => Outcome::Dead(message),
                },
            },
        )
    }
}
