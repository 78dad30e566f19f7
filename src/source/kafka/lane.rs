//! A lane: one transaction at a time for all its partitions, with the next batch read meanwhile.
//!
//! There is one way to recover from anything: forget what was read, and go on from the offsets in
//! Postgres. That covers an outage, a lost commit, a stale owner and a database that was restored.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinHandle;
use tracing::Instrument;

use super::place::{Placement, confirm_topics, place};
use super::reader::Reader;
use super::{Partition, Shared, blocking, joined};
use crate::engine::{Entry, Stop, Writer};
use crate::pause::Pause;
use crate::store::streams::Advance;

/// Records decoded between two looks at the transaction in flight.
const READ_AT_ONCE: usize = 256;
const TICK: Duration = Duration::from_millis(100);
/// How often offsets that are not moving are compared with the stored ones.
const VERIFY_EVERY: Duration = Duration::from_secs(2);
/// Records are only taken while their topics are known not to have been created again.
const SURVEY_TRUSTED_FOR: Duration = Duration::from_secs(15);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

pub enum Command {
    Own(Partition),
    Release(Partition),
}

type Placed = Result<Vec<(Partition, Result<Placement, Pause>)>, Pause>;
/// With the room that the batch took.
type Written = (Writer, Result<Vec<Advance>, Stop>, Vec<Entry>);

pub struct Lane {
    name: String,
    shared: Arc<Shared>,
    reader: Reader,
    /// `None` while `writing` has it.
    writer: Option<Writer>,
    writing: Option<JoinHandle<Written>>,
    placing: Option<JoinHandle<Placed>>,
    verify_at: Instant,
    retry_at: Instant,
    /// Faults since the lane last worked.
    faults: u32,
}

impl Lane {
    pub fn new(number: usize, shared: &Arc<Shared>) -> rdkafka::error::KafkaResult<Self> {
        Ok(Self {
            name: format!("lane {number}"),
            shared: shared.clone(),
            reader: Reader::new(shared)?,
            writer: Some(Writer::new(&shared.engine)),
            writing: None,
            placing: None,
            verify_at: Instant::now() + VERIFY_EVERY,
            retry_at: Instant::now(),
            faults: 0,
        })
    }

    /// Runs until `commands` closes, then finishes the open transaction.
    pub async fn run(mut self, mut commands: UnboundedReceiver<Command>) {
        let (has_records, mut surveys) = (self.reader.has_records().clone(), self.shared.surveys.subscribe());
        let mut tick = tokio::time::interval(TICK);
        tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            if surveys.has_changed().unwrap_or(false) {
                surveys.borrow_and_update().iter().for_each(|survey| self.reader.heed(survey));
            }
            let is_trusted =
                surveys.borrow().as_ref().is_some_and(|survey| survey.taken_at.elapsed() < SURVEY_TRUSTED_FOR);
            let has_more = is_trusted && self.reader.read(READ_AT_ONCE);
            // Waiting for the rest of what has been fetched costs little, and saves a transaction.
            if !has_more {
                self.launch();
            }
            tokio::select! {
                biased;
                command = commands.recv() => match command {
                    Some(command) => self.obey(command, &mut commands),
                    None => break,
                },
                written = finished(&mut self.writing) => self.written(written),
                placed = finished(&mut self.placing) => self.placed(placed),
                _ = tick.tick() => {
                    self.reader.take_turns();
                    self.reader.publish();
                }
                () = tokio::task::yield_now(), if has_more => {}
                () = has_records.notified(), if !self.reader.is_full() => {}
            }
        }
        self.finish().await;
    }

    /// Takes a whole assignment at once, so that its partitions are placed together.
    fn obey(&mut self, first: Command, rest: &mut UnboundedReceiver<Command>) {
        for command in std::iter::once(first).chain(std::iter::from_fn(|| rest.try_recv().ok())) {
            match command {
                Command::Own(partition) => self.reader.own(partition),
                Command::Release(partition) => self.reader.release(&partition),
            }
        }
    }

    /// Starts what is due. Placing starts only between transactions, so that it never races one
    /// of this lane's for the same partition.
    fn launch(&mut self) {
        let now = Instant::now();
        let Some(mut writer) = self.writer.take_if(|_| now >= self.retry_at) else { return };
        let unplaced = self.reader.unplaced();
        if self.placing.is_none() && !unplaced.is_empty() {
            let (shared, after_fault) = (self.shared.clone(), self.faults > 0);
            self.placing = Some(spawn(async move {
                if after_fault {
                    shared.engine.refit().await?;
                }
                place(&shared, unplaced).await
            }));
        }
        if now >= self.verify_at {
            self.verify_at = now + VERIFY_EVERY;
            let offsets = self.reader.stored_offsets();
            self.writing = Some(spawn(async move {
                let result = writer.verify(&offsets).await;
                (writer, result.map(|()| Vec::new()), Vec::new())
            }));
        } else if let Some((mut batch, advances, topics)) = self.reader.take_batch() {
            self.reader.take_turns();
            self.reader.has_records().notify_one();
            let shared = self.shared.clone();
            self.writing = Some(spawn(async move {
                if let Err(pause) = confirm_topics(&shared, topics).await {
                    return (writer, Err(pause.into()), Vec::new());
                }
                let result = writer.apply(&mut batch).await;
                (writer, result.map(|()| advances), batch.into_room())
            }));
        } else {
            self.writer = Some(writer);
        }
    }

    fn written(&mut self, (writer, result, room): Written) {
        self.reader.reuse(room);
        self.writer = Some(writer);
        match result {
            Ok(advances) => {
                self.reader.committed(&advances);
                self.reader.publish();
                // A database that answers may still refuse the writes, so a read proves little.
                if self.faults > 0 && (!advances.is_empty() || self.reader.is_idle()) {
                    self.faults = 0;
                    self.shared.pauses.clear(&self.name);
                }
            }
            Err(stop) => self.recover(stop),
        }
    }

    fn placed(&mut self, placed: Placed) {
        match placed {
            Ok(placements) => {
                placements.into_iter().for_each(|(partition, placement)| self.reader.start(&partition, placement));
                self.reader.publish();
            }
            Err(pause) => self.back_off(pause.into()),
        }
    }

    fn recover(&mut self, stop: Stop) {
        self.reader.reset();
        self.back_off(stop);
    }

    fn back_off(&mut self, stop: Stop) {
        match stop {
            Stop::Paused(pause) => self.shared.pauses.set(&self.name, pause),
            Stop::Moved => tracing::info!(
                "an offset in Postgres is not where this process left it; going on from the stored offsets"
            ),
            Stop::Shed => self.reader.keep_records(),
            Stop::Refitted => {}
        }
        let backoff = FIRST_BACKOFF.saturating_mul(1 << self.faults.min(16)).min(MAX_BACKOFF);
        self.retry_at = Instant::now() + backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.faults = self.faults.saturating_add(1);
    }

    async fn finish(mut self) {
        self.placing.iter().for_each(JoinHandle::abort);
        if self.writing.is_some() {
            let written = finished(&mut self.writing).await;
            self.written(written);
        }
        if let Some(writer) = &mut self.writer {
            // Only the counts depend on it.
            let _ = writer.settle().await;
        }
        // Closing a client blocks, and nothing needs to wait for it.
        let reader = self.reader;
        tokio::spawn(blocking(move || drop(reader)));
    }
}

fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    tokio::spawn(work.in_current_span())
}

/// Waits for the task and empties its slot; for ever if there is none.
async fn finished<T>(slot: &mut Option<JoinHandle<T>>) -> T {
    let Some(task) = slot else { return std::future::pending().await };
    let output = joined(task.await).await;
    *slot = None;
    output
}
