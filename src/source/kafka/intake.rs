//! Takes in what a reader's client has fetched: moves the partitions' cursors, and decodes the next batch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode;

use super::cursor::Cursor;
use super::fetcher::unreadable;
use super::ffi::Fetched;
use super::oauth::advise;
use super::partition::Partition;
use super::preflight::Preflight;
use super::shared::{Progress, Shared};
use super::stall::Stall;
use crate::decode::split;
use crate::engine::{Decoder, Entry};
use crate::model::outcome::{Failure, FailureReason};
use crate::model::pause::Pause;
use crate::model::record::Record;

/// How long a partition that could not be read waits before it is placed again.
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub const SMALL_BATCH: usize = 1024;
/// Past this, a batch that folds drops its records' bytes. Twice the events then fit, which fold better.
const DROP_BYTES_FROM: usize = 1 << 20;

/// Everything but the client, so that a record lent by the client can be taken in.
pub struct Intake {
    pub shared: Arc<Shared>,
    pub owned: Vec<Owned>,
    /// Records come in long runs of one partition.
    last_used: usize,
    pub decoder: Decoder,
    pub max_events: usize,
    pub pending: Vec<Entry>,
    pub pending_bytes: usize,
    /// Room for the batch after the pending one.
    pub spare: Vec<Entry>,
    /// Whether the identity of a pending event may be its position.
    has_positions: bool,
    /// Whether the pending batch may drop its records' bytes.
    drops_bytes: bool,
    /// Until then, no batch may.
    pub keeps_bytes_until: Instant,
}

pub struct Owned {
    pub partition: Partition,
    /// `None` until the partition is placed.
    pub cursor: Option<Cursor>,
    pub retry_at: Instant,
    pub is_paused: bool,
    /// See [`super::place::Unplaced`].
    pub rewritten_before: Option<i64>,
    pub stall: Stall,
}

impl Intake {
    pub fn new(shared: &Arc<Shared>) -> Self {
        let decoder = Decoder::new(&shared.engine);
        Self {
            shared: shared.clone(),
            owned: Vec::new(),
            last_used: 0,
            decoder,
            max_events: shared.engine.pipeline().batch.max_events,
            pending: Vec::new(),
            pending_bytes: 0,
            spare: Vec::new(),
            has_positions: false,
            drops_bytes: false,
            keeps_bytes_until: Instant::now(),
        }
    }

    pub fn find(&mut self, topic: &str, number: i32) -> Option<usize> {
        let matches =
            |owned: &Owned| owned.partition.number == number && owned.partition.topic == topic;
        if !self.owned.get(self.last_used).is_some_and(matches) {
            self.last_used = self.owned.iter().position(matches)?;
        }
        Some(self.last_used)
    }

    pub fn cursors(&mut self) -> impl Iterator<Item = &mut Cursor> {
        self.owned
            .iter_mut()
            .filter_map(|owned| owned.cursor.as_mut())
    }

    /// For the batch that has just been begun.
    pub fn take_preflight(&mut self) -> Preflight {
        let has_positions = std::mem::take(&mut self.has_positions);
        let mut preflight = Preflight::default();
        for Owned {
            partition, cursor, ..
        } in &mut self.owned
        {
            let Some(cursor) = cursor.as_mut().filter(|cursor| !cursor.is_caught_up()) else {
                continue;
            };
            let topic_id = cursor.topic_id.filter(|_| has_positions);
            preflight
                .topic_ids
                .extend(topic_id.map(|id| (partition.topic.clone(), id)));
            preflight.first_records.extend(
                cursor
                    .first_record
                    .clone()
                    .map(|first| (partition.clone(), first)),
            );
            preflight.holes.extend(
                cursor
                    .holes
                    .take()
                    .map(|holes| (cursor.stream.clone(), holes)),
            );
        }
        preflight
    }

    /// Returns the partition that must not be fetched any further, if there is one.
    pub fn take(&mut self, fetched: Fetched) -> Option<usize> {
        let (topic, number) = match &fetched {
            Fetched::Record(message) => (message.topic, message.partition),
            Fetched::Signal {
                topic, partition, ..
            } => (*topic, *partition),
            Fetched::Note(line) => {
                tracing::debug!("librdkafka: {line}");
                return None;
            }
        };
        let index = self.find(topic, number)?;
        let cursor = self.owned[index]
            .cursor
            .as_mut()
            .filter(|cursor| cursor.is_fetching)?;
        let fault = match fetched {
            Fetched::Record(message) => match (message.has_lost_headers, cursor.take(message)) {
                (_, Ok(None)) => return None,
                (has_lost_headers, Ok(Some(record))) => {
                    self.push(record, has_lost_headers);
                    None
                }
                (_, Err(pause)) => {
                    self.owned[index].rewritten_before = Some(cursor.read);
                    Some(Some(pause))
                }
            },
            Fetched::Signal {
                code: RDKafkaErrorCode::PartitionEOF,
                offset,
                ..
            } => {
                cursor.reach_end(offset);
                None
            }
            // The offset is out of range, and placing the partition again will say why.
            Fetched::Signal {
                code: RDKafkaErrorCode::AutoOffsetReset,
                ..
            }
            | Fetched::Note(_) => Some(None),
            // librdkafka would skip a batch that it cannot read, so any error stops the partition.
            Fetched::Signal { code, text, .. } => Some(Some(unreadable(topic, number, code, text))),
        };
        match fault {
            Some(pause) => self.pause(index, pause),
            None => {
                self.resume(index);
                return None;
            }
        }
        Some(index)
    }

    fn push(&mut self, record: Record, has_lost_headers: bool) {
        for event in split::records(self.shared.engine.pipeline(), record) {
            self.push_event(event, has_lost_headers);
        }
    }

    fn push_event(&mut self, record: Record, has_lost_headers: bool) {
        // A batch has one view of the tables, and the next one takes the newest.
        if self.pending.is_empty() {
            self.decoder.refresh();
            self.drops_bytes =
                self.keeps_bytes_until <= Instant::now() && self.shared.engine.folds();
        }
        let entry = if has_lost_headers {
            let cause = "the record has over 100,000 headers, or malformed ones; none was kept, so a retry goes without them";
            self.decoder
                .failed(record, Failure::new(FailureReason::TooLarge, cause))
        } else {
            let may_drop = self.drops_bytes && self.pending_bytes >= DROP_BYTES_FROM;
            self.decoder.decode_and_drop_bytes(record, may_drop)
        };
        self.has_positions |= entry.may_be_named_by_position();
        self.pending_bytes += entry.size();
        // Doubling would copy, and overshoot, the largest allocation that a lane makes.
        if self.pending.len() == SMALL_BATCH {
            self.pending
                .reserve_exact(self.max_events.saturating_sub(SMALL_BATCH));
        }
        self.pending.push(entry);
    }

    pub fn pause(&mut self, index: usize, pause: Option<Pause>) {
        let owned = &mut self.owned[index];
        owned.retry_at = Instant::now() + RETRY_AFTER;
        if let Some(pause) = pause {
            owned.is_paused = true;
            let pause = advise(&self.shared.engine.pipeline().kafka, pause);
            self.shared.pauses.set(&owned.partition.to_string(), pause);
        }
    }

    fn resume(&mut self, index: usize) {
        if std::mem::take(&mut self.owned[index].is_paused) {
            self.shared
                .pauses
                .clear(&self.owned[index].partition.to_string());
        }
    }

    pub fn publish(&self) {
        let mut all = self.shared.progress();
        for Owned {
            partition, cursor, ..
        } in &self.owned
        {
            let Some(cursor) = cursor else { continue };
            // After a reset the same records are still waiting, though none has been read again yet.
            let before = all
                .get(partition)
                .filter(|before| before.stored == cursor.stored)
                .and_then(|before| before.oldest_micros);
            let oldest_micros = cursor.oldest_unapplied_micros().or(before);
            all.insert(
                partition.clone(),
                Progress {
                    stored: cursor.stored,
                    start_offset: cursor.start_offset,
                    oldest_micros,
                },
            );
        }
    }
}
