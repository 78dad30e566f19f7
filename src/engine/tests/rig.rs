//! An engine, fed by hand.

use std::sync::Arc;

use tokio::runtime::Runtime;

use super::database::Database;
use crate::config::Pipeline;
use crate::engine::{Decoder, Engine, Role, Stop, Writer};
use crate::ledger::entities;
use crate::ledger::inbox::Filter;
use crate::ledger::streams::{self, Advance};
use crate::model::key::Key;
use crate::model::record::{Origin, Record, Stream};
use crate::telemetry::Metrics;

pub struct Rig {
    pub engine: Arc<Engine>,
    writer: Writer,
    stream: Arc<Stream>,
    next_offset: i64,
    runtime: Runtime,
}

impl Rig {
    /// `rest` is the file from its sources on.
    pub fn new(database: &Database, name: &str, rest: &str) -> Self {
        Self::on_partition(database, name, rest, 0)
    }

    /// Rigs on different partitions are replicas of one pipeline.
    pub fn on_partition(database: &Database, name: &str, rest: &str, partition: i32) -> Self {
        let text = format!(
            "name: {name}\ndatabase: {{ url: '{}' }}\nkafka: {{ brokers: unused }}\n{rest}",
            database.url
        );
        let pipeline = Pipeline::parse("test.yaml", &text, &|_| None)
            .unwrap_or_else(|problems| panic!("{problems}"));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let engine = runtime
            .block_on(Engine::open(
                &pipeline,
                Metrics::new().unwrap().for_pipeline(&pipeline),
                Role::Replica,
            ))
            .unwrap();
        let stored = runtime
            .block_on(
                engine
                    .store
                    .transact(async |db| streams::start(db, "t", partition, None, 0).await),
            )
            .unwrap();
        let stream = Arc::new(Stream {
            id: stored.id,
            topic: stored.topic,
            partition,
        });
        Self {
            writer: Writer::new(&engine),
            engine,
            stream,
            next_offset: stored.next_offset,
            runtime,
        }
    }

    /// Discards every failure. Returns the entities that this has released, and leaves their events.
    pub fn discard_failures(&self) -> Vec<Key> {
        let discard = self
            .engine
            .store
            .transact(async |db| entities::discard(db, &Filter::default()).await);
        self.runtime.block_on(discard).unwrap().1
    }

    pub fn release(&mut self, entities: &[Key]) {
        self.runtime
            .block_on(self.writer.release(entities))
            .unwrap();
    }

    /// Applies the bodies as one batch.
    pub fn apply(&mut self, bodies: impl IntoIterator<Item = String>) -> Result<(), Stop> {
        self.apply_keyed(bodies.into_iter().map(|body| (None, body)))
    }

    /// Applies the keys and bodies as one batch.
    pub fn apply_keyed(
        &mut self,
        records: impl Iterator<Item = (Option<String>, String)>,
    ) -> Result<(), Stop> {
        let mut decoder = Decoder::new(&self.engine);
        let entry = |((key, body), offset): ((Option<String>, String), i64)| {
            let origin = Origin {
                stream: self.stream.clone(),
                offset,
                element: None,
                epoch: None,
            };
            decoder.decode(Record {
                source: 0,
                origin,
                time_micros: None,
                key: key.map(String::into_bytes),
                headers: Vec::new(),
                body: Some(body.into_bytes()),
            })
        };
        let entries: Vec<_> = records.zip(self.next_offset..).map(entry).collect();
        let advance = Advance {
            stream: self.stream.id,
            from: self.next_offset,
            to: self.next_offset + entries.len() as i64,
            last_record: None,
            record_micros: None,
        };
        self.runtime.block_on(
            self.writer
                .apply(&mut decoder.batch(entries, vec![advance])),
        )?;
        self.next_offset = advance.to;
        Ok(())
    }
}
