//! Where the records of each stream can be read again, and how far the pipeline has read them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashSet;
use jiff::Timestamp;
use uuid::Uuid;

use crate::admin::{Error, Ledger, Progress};
use crate::config::Pipeline;
use crate::ledger::journal::{self, Cursor};
use crate::ledger::locks::{self, Mode};
use crate::ledger::streams::{self, StoredStream};
use crate::ledger::{files, inbox, pipelines};
use crate::model::pause::Pause;
use crate::model::record::Stream;
use crate::pg::Db;
use crate::source::file;
use crate::source::kafka::{Inspector, View};

/// Which events a job is about.
#[derive(Clone)]
pub struct Scope {
    pub handlers: Vec<String>,
    pub sources: Vec<usize>,
    /// Of the records, for a backfill. Of their application, for a rebuild.
    pub from: Option<Timestamp>,
    /// Whether it also reads the records that no entry of the journal names, in their turn.
    pub reads_ignored: bool,
    /// Files that were loaded, and are in no source's folder.
    pub files: Vec<PathBuf>,
}

pub enum Home {
    Topic(StoredStream),
    /// `None` if it is gone.
    File(Option<PathBuf>),
    /// A webhook's bytes are dropped once it is applied.
    Nowhere,
}

pub struct Log {
    pub source: usize,
    pub stream: Arc<Stream>,
    pub home: Home,
    /// Those that are still there, up to where the pipeline has read.
    pub offsets: Range<i64>,
    /// Records before this are not the job's.
    pub floor: i64,
    /// What people have skipped.
    pub gaps: Vec<Range<i64>>,
    /// Before this offset, a record may not be the one that was applied: a correction may have been
    /// pruned, or the log truncated.
    pub doubtful_before: i64,
    /// For a file, when all of it had been loaded.
    pub loaded_at: Option<Timestamp>,
}

pub struct Logs {
    pub by_stream: BTreeMap<i64, Log>,
    /// The streams of the other sources.
    pub foreign: HashSet<i64>,
}

/// An instant at which no transaction of the pipeline was in flight.
pub struct Cut {
    /// The end of the journal.
    pub end: i64,
    pub revision: Option<Uuid>,
    pub is_file_current: bool,
}

impl Log {
    /// Where a job that has read nothing yet begins.
    pub fn first(&self) -> i64 {
        self.offsets.start.max(self.floor)
    }

    pub fn position(&self, cursor: &Cursor) -> i64 {
        let stored = cursor.offsets.get(&self.stream.id).copied();
        stored.unwrap_or_default().max(self.first())
    }

    pub fn has(&self, offset: i64) -> bool {
        matches!(self.home, Home::Topic(_) | Home::File(Some(_))) && offset >= self.offsets.start
    }

    pub fn name(&self) -> String {
        match self.home {
            Home::Topic(_) => format!("{}/{}", self.stream.topic, self.stream.partition),
            Home::File(_) => format!("the file {}", self.stream.topic),
            Home::Nowhere => format!("the webhooks of {}", self.stream.topic),
        }
    }

    fn new(source: usize, id: i64, name: &str, home: Home) -> Self {
        let partition = match &home {
            Home::Topic(stored) => stored.partition,
            _ => Stream::UNPARTITIONED,
        };
        let stream = Stream {
            id,
            topic: name.to_owned(),
            partition,
        };
        let first = match &home {
            Home::Topic(stored) => stored.start_offset,
            _ => 1,
        };
        Self {
            source,
            stream: Arc::new(stream),
            home,
            offsets: first..first,
            floor: 0,
            gaps: Vec::new(),
            doubtful_before: 0,
            loaded_at: None,
        }
    }
}

impl Logs {
    /// `inspector` is there if the scope has topics.
    pub async fn survey(
        ledger: &Ledger,
        inspector: Option<&Inspector<'_>>,
        scope: &Scope,
    ) -> Result<Self, Error> {
        let Ledger { pipeline, store } = ledger;
        let mut logs = Self {
            by_stream: BTreeMap::new(),
            foreign: HashSet::default(),
        };
        store
            .transact(async |db| logs.update(db, pipeline, scope).await)
            .await?;
        let Some(inspector) = inspector else {
            return Ok(logs);
        };
        let views = inspector.views(store).await?;
        let id = |view: &View| view.stored.as_ref().map_or(0, |stored| stored.id);
        let is_ours = |view: &&View| logs.by_stream.contains_key(&id(view));
        let views: Vec<&View> = views.iter().filter(is_ours).collect();
        let floors = match scope.from.filter(|_| scope.reads_ignored) {
            Some(time) => inspector.offsets_at(&views, time).await?,
            None => vec![0; views.len()],
        };
        for (view, floor) in views.into_iter().zip(floors) {
            if let Some(fault) = &view.fault {
                return Err(fault.clone().into());
            }
            if let Some(log) = logs.by_stream.get_mut(&id(view)) {
                log.offsets.start = view.log.earliest;
                log.floor = floor;
            }
        }
        Ok(logs)
    }

    /// Waits for the pipeline's transactions, and keeps new ones from starting until `db` ends.
    pub async fn cut(
        &mut self,
        db: Db<'_>,
        pipeline: &Pipeline,
        scope: &Scope,
    ) -> Result<Cut, Pause> {
        locks::pipeline(db, Mode::Exclusive).await?;
        self.update(db, pipeline, scope).await?;
        let standing = pipelines::standing(db, pipeline).await?;
        Ok(Cut {
            end: journal::end(db).await?,
            revision: standing.revision,
            is_file_current: standing.is_current,
        })
    }

    async fn update(
        &mut self,
        db: Db<'_>,
        pipeline: &Pipeline,
        scope: &Scope,
    ) -> Result<(), Pause> {
        let broken = streams::with_gaps(db).await?;
        for stored in streams::all(db).await? {
            let source = pipeline.source_of(&stored.topic);
            let Some(source) = source.filter(|source| scope.sources.contains(source)) else {
                self.foreign.extend(source.map(|_| stored.id));
                continue;
            };
            let new = || {
                Log::new(
                    source,
                    stored.id,
                    &stored.topic,
                    Home::Topic(stored.clone()),
                )
            };
            let log = self.by_stream.entry(stored.id).or_insert_with(new);
            log.offsets.end = stored.next_offset;
            log.doubtful_before = stored.failures_pruned_before;
            if broken.contains(&stored.id) {
                log.gaps = streams::gaps(db, stored.id).await?;
                log.doubtful_before = i64::MAX;
            }
            log.home = Home::Topic(stored);
        }
        for (index, source) in pipeline.sources.iter().enumerate() {
            let webhooks = inbox::webhook_stream(db.pipeline, &source.name);
            let mut loaded = match source.files {
                Some(_) => files::of_source(db, &source.name).await?,
                None => Vec::new(),
            };
            if !scope.sources.contains(&index) {
                self.foreign.insert(webhooks);
                self.foreign.extend(loaded.iter().map(|file| file.id));
                continue;
            }
            if source.webhook.is_some() {
                let log = Log::new(index, webhooks, &source.name, Home::Nowhere);
                self.by_stream.insert(webhooks, log);
            }
            // One that is being loaded has no end yet, so it is looked at again.
            loaded.retain(|file| {
                self.by_stream
                    .get(&file.id)
                    .is_none_or(|log| log.offsets.is_empty())
            });
            if loaded.is_empty() {
                continue;
            }
            let paths = tokio::task::block_in_place(|| file::find(source, &loaded, &scope.files));
            for (file, path) in loaded.iter().zip(paths) {
                let mut log = Log::new(index, file.id, &file.name, Home::File(path));
                log.offsets.end += file.records.unwrap_or_default();
                log.loaded_at = file.loaded_at;
                // The ledger does not note which files have lost a correction to retention.
                log.doubtful_before = i64::MAX;
                if file.loaded_at.is_some() && file.loaded_at < scope.from {
                    log.floor = log.offsets.end;
                }
                self.by_stream.insert(file.id, log);
            }
        }
        Ok(())
    }

    pub fn progress(&self, cursor: &Cursor) -> Progress {
        let sum = |reached: &dyn Fn(&Log) -> i64| {
            let read = |log: &Log| (reached(log).min(log.offsets.end) - log.first()).max(0) as u64;
            self.by_stream.values().map(read).sum()
        };
        Progress {
            done: sum(&|log| log.position(cursor)),
            total: sum(&|log| log.offsets.end),
        }
    }
}
