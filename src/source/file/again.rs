//! Finds a file that was loaded, and reads its records again.

use std::fs::File;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::mpsc;

use super::{Opened, Stopped, blocking, name_of, watch};
use crate::config::Source;
use crate::decode::file;
use crate::engine::Engine;
use crate::ledger::files::Stored;
use crate::model::pause::{Pause, PauseReason};
use crate::model::record::Record;

const READ_AHEAD: usize = 256;

/// Where each of the files is now, if it is in one of the source's folders or among `others`.
pub fn find(source: &Source, wanted: &[Stored], others: &[PathBuf]) -> Vec<Option<PathBuf>> {
    let own = source.files.iter().flat_map(watch::watched_and_moved);
    let paths = own.chain(others.iter().cloned());
    let named: Vec<(String, PathBuf)> = paths.map(|path| (name_of(&path), path)).collect();
    let hash = |path| Some(file::open(File::open(path).ok()?, source).ok()?.hash);
    let locate = |stored: &Stored| {
        // `move_to` may have put a part of the hash in front of its name.
        let mut candidates = named
            .iter()
            .filter(|(name, _)| name.ends_with(&stored.name));
        let found = candidates.find(|(_, path)| hash(path).as_ref() == Some(&stored.hash));
        found.map(|(_, path)| path.clone())
    };
    wanted.iter().map(locate).collect()
}

/// Reads one file from front to back.
pub struct Rereader {
    pub stream: i64,
    /// The offset of the next record.
    pub next: i64,
    records: mpsc::Receiver<Record>,
    last: i64,
}

impl Rereader {
    /// `name` and `stream` are those that the file was loaded under.
    pub async fn open(
        engine: &Arc<Engine>,
        source: usize,
        (name, stream): (&str, i64),
        path: &PathBuf,
    ) -> Result<Self, Pause> {
        let open = async {
            let opened = Opened::new(engine, source, name.to_owned(), File::open(path)?).await?;
            opened.survey().await
        };
        let surveyed = open.await.map_err(|stopped| match stopped {
            Stopped::Paused(pause) => pause,
            Stopped::Refused(why) => Pause::new(
                PauseReason::FileRefused,
                format!("{}: {why}", path.display()),
            ),
        })?;
        if surveyed.file.version().id(&engine.pipeline().name) != stream {
            return Err(changed());
        }
        let last = surveyed.records as i64;
        let (sender, records) = mpsc::channel(READ_AHEAD);
        tokio::spawn(blocking(move || {
            surveyed.read(|record, _| match sender.blocking_send(record) {
                Ok(()) => ControlFlow::Continue(()),
                Err(_) => ControlFlow::Break(()),
            })
        }));
        Ok(Self {
            stream,
            next: 1,
            records,
            last,
        })
    }

    /// The next record among these offsets.
    pub async fn next_in(&mut self, offsets: &Range<i64>) -> Result<Option<Record>, Pause> {
        while self.next < offsets.end && self.next <= self.last {
            let record = self.records.recv().await.ok_or_else(changed)?;
            self.next += 1;
            if offsets.contains(&record.origin.offset) {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }
}

fn changed() -> Pause {
    let cause = "a file has changed while it was being read again";
    Pause::new(PauseReason::FileRefused, cause)
}
