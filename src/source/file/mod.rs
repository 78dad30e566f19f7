//! Files as a source. A file is read through, and refused or counted, before any of it is applied.
//! It has no offset: after an interruption it is loaded again, and receipts stop the repeats.

mod again;
mod watch;

use std::fs::{File, Metadata};
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use tokio::sync::mpsc;

pub use self::again::{Rereader, find};
pub use self::watch::Watcher;
use crate::config::{FilePart, Selector};
use crate::decode::file::Fed;
use crate::decode::file::{self, Piece, Sink, Splitter, Text, Unreadable};
use crate::decode::split;
use crate::engine::{Batch, Decoder, Engine, Stop, Writer};
use crate::ledger::files::Version;
use crate::ledger::inbox;
use crate::model::outcome::{Failure, FailureReason};
use crate::model::pause::Pause;
use crate::model::record::{Header, Origin, Record, Stream};
use crate::telemetry::Tally;

/// A file whose bytes are known.
pub struct Opened {
    engine: Arc<Engine>,
    source: usize,
    name: String,
    text: Text,
    handle: File,
    state: State,
}

/// A file that can be loaded.
pub struct Surveyed {
    pub file: Opened,
    splitter: Splitter,
    pub records: u64,
}

/// One reading of a file. Another follows if a table changes, or an event fails whose bytes were dropped.
struct Pass {
    /// The events that earlier passes have applied.
    done: u64,
    drops_bytes: bool,
    dry_run: bool,
}

pub enum Stopped {
    Refused(Unreadable),
    Paused(Pause),
}

/// Changes whenever a file is written or replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
struct State {
    inode: u64,
    bytes: u64,
    modified: Option<SystemTime>,
}

impl State {
    fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            bytes: metadata.len(),
            modified: metadata.modified().ok(),
        }
    }
}

/// A file has one name, whether it is compressed or not.
pub fn name_of(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.strip_suffix(".gz").unwrap_or(&name).to_owned()
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Unreadable> + Send + 'static,
) -> Result<T, Stopped> {
    let crashed = |_| Unreadable::new("reading it was interrupted", "load it again");
    tokio::task::spawn_blocking(work)
        .await
        .map_err(crashed)
        .flatten()
        .map_err(Stopped::Refused)
}

impl Opened {
    pub async fn new(
        engine: &Arc<Engine>,
        source: usize,
        name: String,
        handle: File,
    ) -> Result<Self, Stopped> {
        let engine = engine.clone();
        blocking(move || {
            let state = State::of(&handle.metadata()?);
            let text = file::open(handle.try_clone()?, &engine.pipeline().sources[source])?;
            Ok(Self {
                engine,
                source,
                name,
                text,
                handle,
                state,
            })
        })
        .await
    }

    pub fn version(&self) -> Version<'_> {
        Version {
            source: &self.engine.pipeline().sources[self.source].name,
            name: &self.name,
            hash: &self.text.hash,
        }
    }

    pub async fn survey(self) -> Result<Arc<Surveyed>, Stopped> {
        blocking(move || {
            let engine = &self.engine;
            let kind_of = |handler, fed: Fed| engine.kind_of(handler, fed);
            let splitter = Splitter::survey(&self.text, engine.pipeline(), self.source, kind_of)?;
            let records = splitter.records;
            self.require_unchanged()?;
            Ok(Arc::new(Surveyed {
                file: self,
                splitter,
                records,
            }))
        })
        .await
    }

    fn require_unchanged(&self) -> Result<(), Unreadable> {
        if State::of(&self.handle.metadata()?) != self.state {
            return Err(Unreadable::new(
                "it was written to while it was being read",
                "load it again once it is whole",
            ));
        }
        Ok(())
    }
}

impl Surveyed {
    pub fn detected(&self) -> Vec<String> {
        self.splitter.detected(&self.file.text)
    }

    /// Applies every record, in the file's order. `report` gets the counts so far.
    pub async fn load(
        self: &Arc<Self>,
        dry_run: bool,
        report: impl Fn(&Tally),
    ) -> Result<Tally, Stopped> {
        let engine = &self.file.engine;
        let mut writer = Writer::patient(engine);
        let mut drops_bytes = engine.folds();
        loop {
            let (sender, mut batches) = mpsc::channel(1);
            let this = self.clone();
            let pass = Pass {
                done: writer.tally().all_events(),
                drops_bytes,
                dry_run,
            };
            let writing = async {
                while let Some(mut batch) = batches.recv().await {
                    writer
                        .apply(&mut batch)
                        .await
                        .inspect_err(|_| batches.close())?;
                    report(writer.tally());
                }
                Ok(())
            };
            match tokio::join!(blocking(move || this.decode(pass, &sender)), writing) {
                (_, Err(Stop::Paused(pause))) => return Err(Stopped::Paused(pause)),
                (_, Err(Stop::BytesDropped)) => drops_bytes = false,
                (_, Err(Stop::Moved | Stop::Recompiled)) => {}
                (decoded, Ok(())) => break decoded?,
            }
        }
        let mut tally = writer.tally().clone();
        if dry_run {
            return Ok(tally);
        }
        let version = self.file.version();
        let store = engine.store();
        store
            .transact(async |db| version.mark_loaded(db, self.records).await)
            .await?;
        if !engine.pipeline().is_ordered() {
            return Ok(tally);
        }
        tally.add(writer.released());
        let stream = version.id(&engine.pipeline().name);
        Ok(tally.with_held(
            store
                .transact(async |db| inbox::held_in(db, stream).await)
                .await?,
        ))
    }

    fn decode(&self, pass: Pass, batches: &mpsc::Sender<Batch>) -> Result<(), Unreadable> {
        let engine = &self.file.engine;
        let limits = engine.pipeline().batch;
        let mut decoder = Decoder::new(engine);
        let mut entries = Vec::new();
        let mut bytes = 0;
        let mut events = 0;
        self.read(|record, fault| {
            let number = record.origin.offset as u64;
            for record in split::records(engine.pipeline(), record) {
                events += 1;
                if events <= pass.done {
                    continue;
                }
                let entry = match &fault {
                    Some(message) => decoder.failed(
                        record,
                        Failure::new(FailureReason::Undecodable, message).about("record"),
                    ),
                    None => decoder.decode_and_drop_bytes(record, pass.drops_bytes),
                };
                bytes += entry.size();
                entries.push(entry);
            }
            if entries.len() >= limits.max_events
                || bytes >= limits.max_bytes
                || number == self.records && !entries.is_empty()
            {
                bytes = 0;
                let batch = decoder.unfenced(std::mem::take(&mut entries), pass.dry_run);
                if self.file.require_unchanged().is_err() || batches.blocking_send(batch).is_err() {
                    return ControlFlow::Break(());
                }
            }
            ControlFlow::Continue(())
        })
    }

    /// Hands over each record, with what is wrong with it. Their offsets count from 1.
    fn read(
        &self,
        mut take: impl FnMut(Record, Option<String>) -> ControlFlow<()>,
    ) -> Result<(), Unreadable> {
        let Opened {
            engine,
            source,
            name,
            text,
            ..
        } = &self.file;
        let pipeline = engine.pipeline();
        let stream = Arc::new(Stream {
            id: self.file.version().id(&pipeline.name),
            topic: name.clone(),
            partition: Stream::UNPARTITIONED,
        });
        let reads_hash = pipeline
            .reads(*source)
            .iter()
            .any(|read| *read.selector == Selector::File(FilePart::Hash));
        let hash = reads_hash.then(|| Header {
            name: FilePart::Hash.name().into(),
            value: Some(text.hash.clone().into_bytes()),
        });
        let mut offset = 0;
        let sink: Sink = &mut |Piece { body, fault }| {
            offset += 1;
            let origin = Origin {
                stream: stream.clone(),
                offset,
                element: None,
                epoch: None,
            };
            let record = Record {
                source: *source,
                origin,
                time_micros: None,
                key: None,
                headers: hash.iter().cloned().collect(),
                body: Some(body),
            };
            take(record, fault)
        };
        self.splitter.read(text, sink)?;
        self.file.require_unchanged()
    }
}

impl From<Pause> for Stopped {
    fn from(pause: Pause) -> Self {
        Self::Paused(pause)
    }
}

impl From<std::io::Error> for Stopped {
    fn from(error: std::io::Error) -> Self {
        Self::Refused(error.into())
    }
}
