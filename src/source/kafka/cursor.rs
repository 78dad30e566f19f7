//! How far one partition has been read, and how far applied.

use std::sync::Arc;

use uuid::Uuid;

use super::ffi::Message;
use super::place::Placement;
use crate::pause::{Pause, PauseReason};
use crate::record::{Record, Stream};
use crate::store::streams::{Advance, Mark};

pub struct Cursor {
    pub stream: Arc<Stream>,
    pub topic_id: Option<Uuid>,
    pub start_offset: i64,
    /// Committed in Postgres.
    pub stored: i64,
    /// Everything before this offset is stored, being written, or waiting for the next batch.
    pub read: i64,
    source: usize,
    last_applied: Option<Mark>,
    /// The timestamps of the first record in the batch being written, and in the next one.
    oldest_micros: [Option<i64>; 2],
    /// False after a fetch has failed, while what was read before is still being applied.
    pub is_fetching: bool,
    /// True while it waits for its turn.
    pub is_resting: bool,
    /// Whether the broker's last word was that there is no more.
    pub is_at_end: bool,
}

impl Cursor {
    pub fn new(source: usize, Placement { stored, .. }: Placement) -> Self {
        Self {
            stream: Arc::new(Stream { id: stored.id, topic: stored.topic, partition: stored.partition }),
            topic_id: stored.topic_id,
            start_offset: stored.start_offset,
            stored: stored.next_offset,
            read: stored.next_offset,
            source,
            last_applied: stored.last_record,
            oldest_micros: [None; 2],
            is_fetching: true,
            is_resting: false,
            is_at_end: false,
        }
    }

    /// `None` for a record that has been applied, and was only fetched to be recognised.
    pub fn take(&mut self, message: Message) -> Result<Option<Record>, Pause> {
        let record = message.into_record(self.source, &self.stream);
        let origin = &record.origin;
        if origin.offset < self.read {
            return match self.last_applied.zip(origin.epoch) {
                Some((applied, epoch)) if applied.epoch != epoch => {
                    let cause = format!(
                        "{origin} is not the record that was applied at that offset: Kafka has lost records and reused their offsets"
                    );
                    Err(Pause::new(PauseReason::LogTruncated, cause))
                }
                _ => Ok(None),
            };
        }
        self.oldest_micros[1] = self.oldest_micros[1].or(record.time_micros);
        (self.read, self.is_at_end) = (origin.offset + 1, false);
        self.last_applied = origin.epoch.map(|epoch| Mark { offset: origin.offset, epoch });
        Ok(Some(record))
    }

    /// Moves over transaction markers, aborted records and compaction holes, which are never
    /// delivered, to the partition's end.
    pub fn reach_end(&mut self, offset: i64) {
        (self.read, self.is_at_end) = (self.read.max(offset), true);
    }

    /// Where to fetch from after a rest: the last record again, whose epoch shows a rewritten log.
    pub fn fetch_from(&self) -> i64 {
        self.last_applied.map_or(self.read, |mark| mark.offset)
    }

    pub fn unread_before(&self, end: i64) -> i64 {
        end - self.read
    }

    pub fn is_caught_up(&self) -> bool {
        self.stored == self.read
    }

    /// The move for a batch of everything read so far. The previous batch has committed.
    pub fn begin_batch(&mut self) -> Option<Advance> {
        self.oldest_micros = [self.oldest_micros[1], None];
        (!self.is_caught_up()).then_some(Advance {
            stream: self.stream.id,
            from: self.stored,
            to: self.read,
            last_record: None,
            record_micros: None,
        })
    }

    pub fn finish_batch(&mut self, advances: &[Advance]) {
        if let Some(advance) = advances.iter().find(|advance| advance.stream == self.stream.id) {
            (self.stored, self.oldest_micros[0]) = (advance.to, None);
        }
    }

    /// The timestamp of the oldest record that has been read and not applied.
    pub fn oldest_unapplied_micros(&self) -> Option<i64> {
        self.oldest_micros[0].or(self.oldest_micros[1])
    }
}
