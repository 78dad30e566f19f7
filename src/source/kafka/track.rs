//! A reader and a writer: one transaction at a time for their partitions, with the next batch read meanwhile.
//!
//! There is one way to recover from anything: forget what was read, and go on from the offsets in
//! Postgres. That covers an outage, a lost commit, a stale owner and a database that was restored.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinHandle;
use tokio_postgres::error::SqlState;
use tracing::Instrument;

use super::backoff::backoff;
use super::holds::Goals;
use super::partition::Partition;
use super::place::{Placement, place};
use super::reader::{Reader, Taken};
use super::shared::Shared;
use super::tasks::{blocking, joined};
use crate::engine::{Entry, Stop, Writer};
use crate::ledger::streams::Advance;
use crate::model::pause::{Pause, PauseReason};

/// Records decoded between two looks at the transaction in flight.
const READ_AT_ONCE: usize = 256;
/// How often offsets that are not moving are compared with the stored ones.
const VERIFY_EVERY: Duration = Duration::from_secs(2);

type Placed = Result<Vec<(Partition, Result<Placement, Pause>)>, Pause>;

pub struct Track {
    name: String,
    shared: Arc<Shared>,
    pub reader: Reader,
    /// `None` while `writing` has it.
    writer: Option<Writer>,
    writing: Option<JoinHandle<Written>>,
    placing: Option<JoinHandle<Placed>>,
    verify_at: Instant,
    retry_at: Instant,
    /// Faults since it last worked.
    faults: u32,
    /// Whether a changed table could explain the last of them.
    needs_refit: bool,
    pub committed_at: Instant,
    /// Whether the writer is yet to be told that it inherits a lock.
    pub inherits_lock: bool,
}

pub enum Event {
    Written(Box<Written>),
    Placed(Placed),
    Fetched,
}

pub struct Written {
    writer: Writer,
    /// Empty if it only verified the offsets.
    advances: Vec<Advance>,
    outcome: Outcome,
    /// The room that the batch took.
    room: Vec<Entry>,
}

enum Outcome {
    Done,
    /// Nothing was written, because a log may no longer be the one that was placed.
    Unconfirmed,
    Stopped(Stop),
}

/// Must be answered with [`Track::recover`], or by taking the batch's partitions away.
pub enum Setback {
    /// A batch gave way to a lock.
    Locked(Pause, Goals),
    Writing(Stop),
    Placing(Pause),
}

impl Track {
    pub fn new(name: String, shared: &Arc<Shared>, reader: Reader) -> Self {
        let now = Instant::now();
        Self {
            name,
            shared: shared.clone(),
            reader,
            writer: Some(Writer::new(&shared.engine)),
            writing: None,
            placing: None,
            verify_at: now + VERIFY_EVERY,
            retry_at: now,
            faults: 0,
            needs_refit: false,
            committed_at: now,
            inherits_lock: false,
        }
    }

    pub fn is_writing(&self) -> bool {
        self.writing.is_some()
    }

    /// Reads a little, or else starts what is due. Returns whether more may be waiting to be read.
    pub fn step(&mut self, may_read: bool) -> bool {
        let has_more = may_read && self.reader.read(READ_AT_ONCE);
        // Waiting for the rest of what has been fetched costs little, and saves a transaction.
        if !has_more {
            self.launch();
        }
        has_more
    }

    /// May be cancelled.
    pub async fn next_event(&mut self) -> Event {
        let has_records = self.reader.has_records().clone();
        let has_room = !self.reader.is_full();
        tokio::select! {
            biased;
            written = finished(&mut self.writing) => Event::Written(Box::new(written)),
            placed = finished(&mut self.placing) => Event::Placed(placed),
            () = has_records.notified(), if has_room => Event::Fetched,
        }
    }

    pub fn handle(&mut self, event: Event) -> Result<(), Setback> {
        match event {
            Event::Written(written) => self.written(*written),
            Event::Placed(placed) => {
                for (partition, placement) in placed.map_err(Setback::Placing)? {
                    self.reader.start(&partition, placement);
                }
                self.reader.publish();
                Ok(())
            }
            Event::Fetched => Ok(()),
        }
    }

    /// Pauses every partition for a while, and then goes on from the stored offsets.
    pub fn recover(&mut self, setback: Setback) {
        if !matches!(setback, Setback::Placing(_)) {
            self.reader.reset();
        }
        self.needs_refit = !matches!(setback, Setback::Locked(..));
        match setback {
            // Placing pauses that partition alone. The others may bring what its events wait for.
            Setback::Writing(Stop::Paused(pause))
                if matches!(
                    pause.reason,
                    PauseReason::HeldLimit | PauseReason::Requested
                ) => {}
            Setback::Locked(pause, _)
            | Setback::Placing(pause)
            | Setback::Writing(Stop::Paused(pause)) => {
                self.shared.pauses.set(&self.name, pause);
            }
            Setback::Writing(Stop::Moved) => tracing::info!(
                "an offset in Postgres is not where this process left it; going on from the stored offsets"
            ),
            Setback::Writing(Stop::BytesDropped) => {
                tracing::debug!(
                    "an event has failed after its bytes were dropped; reading its batch again"
                );
                // Nothing is wrong with Postgres or Kafka, so there is nothing to wait for.
                return self.reader.keep_bytes();
            }
            Setback::Writing(Stop::Recompiled) => {}
        }
        self.retry_at = Instant::now() + backoff(self.faults);
        self.faults = self.faults.saturating_add(1);
    }

    /// Finishes the open transaction.
    pub async fn finish(mut self) {
        self.placing.iter().for_each(JoinHandle::abort);
        if self.writing.is_some() {
            let written = finished(&mut self.writing).await;
            if let Err(setback) = self.written(written) {
                self.recover(setback);
            }
        }
        if let Some(writer) = &mut self.writer {
            // Only the counts depend on it.
            let _ = writer.settle().await;
        }
        // Closing a client blocks, and nothing needs to wait for it.
        let reader = self.reader;
        tokio::spawn(blocking(move || drop(reader)));
    }

    /// Placing starts only between transactions, so that it never races one of ours for the same partition.
    fn launch(&mut self) {
        let now = Instant::now();
        let Some(mut writer) = self.writer.take_if(|_| now >= self.retry_at) else {
            return;
        };
        if std::mem::take(&mut self.inherits_lock) {
            writer.expect_outsider();
        }
        let unplaced = self.reader.unplaced();
        if self.placing.is_none() && !unplaced.is_empty() {
            let shared = self.shared.clone();
            let needs_refit = self.needs_refit;
            self.placing = Some(spawn(async move {
                if needs_refit {
                    shared.engine.recompile().await?;
                }
                place(&shared, unplaced).await
            }));
        }
        if now >= self.verify_at {
            self.verify_at = now + VERIFY_EVERY;
            let offsets = self.reader.stored_offsets();
            self.writing = Some(spawn(async move {
                let outcome = writer
                    .verify(&offsets)
                    .await
                    .map_or_else(Outcome::Stopped, |()| Outcome::Done);
                Written {
                    writer,
                    advances: Vec::new(),
                    outcome,
                    room: Vec::new(),
                }
            }));
        } else if let Some(taken) = self.reader.take_batch() {
            self.reader.take_turns();
            self.reader.has_records().notify_one();
            self.writing = Some(spawn(write(self.shared.clone(), writer, taken)));
        } else {
            self.writer = Some(writer);
        }
    }

    fn written(&mut self, written: Written) -> Result<(), Setback> {
        let Written {
            writer,
            advances,
            outcome,
            room,
        } = written;
        self.reader.reuse(room);
        self.writer = Some(writer);
        match outcome {
            Outcome::Done => self.committed(&advances),
            Outcome::Unconfirmed => self.reader.forget(&advances),
            Outcome::Stopped(Stop::Paused(pause)) if is_lock(&pause) => {
                return Err(Setback::Locked(pause, self.reader.goals(&advances)));
            }
            Outcome::Stopped(stop) => return Err(Setback::Writing(stop)),
        }
        Ok(())
    }

    fn committed(&mut self, advances: &[Advance]) {
        self.reader.committed(advances);
        self.reader.publish();
        if !advances.is_empty() {
            self.committed_at = Instant::now();
        }
        // A database that answers may still refuse the writes, so a read proves little.
        if self.faults > 0 && (!advances.is_empty() || self.reader.is_idle()) {
            self.faults = 0;
            self.needs_refit = false;
            self.shared.pauses.clear(&self.name);
        }
    }
}

async fn write(shared: Arc<Shared>, mut writer: Writer, taken: Taken) -> Written {
    let Taken {
        mut batch,
        advances,
        preflight,
        without_bytes,
    } = taken;
    let outcome = match preflight.run(&shared).await {
        Ok(true) => writer
            .apply(&mut batch)
            .await
            .map_or_else(Outcome::Stopped, |()| Outcome::Done),
        Ok(false) => Outcome::Unconfirmed,
        Err(pause) => Outcome::Stopped(pause.into()),
    };
    if without_bytes > 0 && matches!(outcome, Outcome::Done) {
        tracing::debug!(
            events = without_bytes,
            "events were applied after their bytes were dropped"
        );
    }
    Written {
        writer,
        advances,
        outcome,
        room: batch.into_room(),
    }
}

fn is_lock(pause: &Pause) -> bool {
    pause.has_code(&SqlState::LOCK_NOT_AVAILABLE)
}

fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    tokio::spawn(work.in_current_span())
}

/// Waits for the task and empties its slot; for ever if there is none.
async fn finished<T>(slot: &mut Option<JoinHandle<T>>) -> T {
    let Some(task) = slot else {
        return std::future::pending().await;
    };
    let output = joined(task.await).await;
    *slot = None;
    output
}
