//! How far one partition has been read, and how far applied.

use std::sync::Arc;

use uuid::Uuid;

use super::compaction::Holes;
use super::ffi::Message;
use super::partition::Partition;
use super::place::Placement;
use super::preflight::FirstRecord;
use super::start::{self, LastRecord};
use crate::ledger::streams::Advance;
use crate::model::pause::Pause;
use crate::model::record::{Record, Stream};

pub struct Cursor {
    pub stream: Arc<Stream>,
    pub topic_id: Option<Uuid>,
    pub first_record: Option<FirstRecord>,
    pub start_offset: i64,
    /// Committed in Postgres.
    pub stored: i64,
    /// Everything before this offset is stored, being written, or waiting for the next batch.
    pub read: i64,
    source: usize,
    last_record: Option<LastRecord>,
    /// The timestamp of the last record that was read.
    last_micros: Option<i64>,
    /// What lies at `read` and beyond was written after this time.
    unread_since_micros: i64,
    /// Those of the next batch.
    pub holes: Option<Holes>,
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
    pub fn new(
        source: usize,
        Placement {
            stored,
            last_record,
            first_record,
            ..
        }: Placement,
    ) -> Self {
        let moved_micros = stored.updated_at.as_microsecond();
        Self {
            stream: Arc::new(Stream {
                id: stored.id,
                topic: stored.topic,
                partition: stored.partition,
            }),
            topic_id: stored.topic_id,
            first_record,
            start_offset: stored.start_offset,
            stored: stored.next_offset,
            read: stored.next_offset,
            source,
            last_record,
            last_micros: None,
            unread_since_micros: stored
                .record_micros
                .map_or(moved_micros, |micros| micros.min(moved_micros)),
            holes: None,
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
            if self
                .last_record
                .is_some_and(|last| last.is_contradicted_by(&record))
            {
                let partition = Partition::new(&self.stream.topic, self.stream.partition);
                return Err(start::rewritten(&partition, origin.offset, self.topic_id));
            }
            return Ok(None);
        }
        if origin.offset > self.read {
            self.pass_hole(record.time_micros.filter(|_| record.body.is_none()));
        }
        self.oldest_micros[1] = self.oldest_micros[1].or(record.time_micros);
        (self.read, self.is_at_end) = (origin.offset + 1, false);
        self.last_micros = record.time_micros;
        let time_micros = record.time_micros.filter(|_| self.topic_id.is_none());
        self.last_record = Some(LastRecord {
            offset: origin.offset,
            epoch: origin.epoch,
            time_micros,
        });
        Ok(Some(record))
    }

    /// Moves over transaction markers, aborted records and compaction holes, which are never
    /// delivered, to the partition's end.
    pub fn reach_end(&mut self, offset: i64) {
        if offset > self.read {
            self.pass_hole(None);
        }
        (self.read, self.is_at_end) = (self.read.max(offset), true);
    }

    /// Takes note of where the partition ended at some time.
    pub fn note_end(&mut self, end: i64, seen_micros: i64) {
        if self.read >= end {
            self.unread_since_micros = self.unread_since_micros.max(seen_micros);
        }
    }

    /// Where to fetch from after a rest: the last record again, which shows a rewritten log.
    pub fn fetch_from(&self) -> i64 {
        self.last_record.map_or(self.read, |last| last.offset)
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
        if let Some(advance) = advances
            .iter()
            .find(|advance| advance.stream == self.stream.id)
        {
            (self.stored, self.oldest_micros[0]) = (advance.to, None);
        }
    }

    /// The timestamp of the oldest record that has been read and not applied.
    pub fn oldest_unapplied_micros(&self) -> Option<i64> {
        self.oldest_micros[0].or(self.oldest_micros[1])
    }

    /// `tombstone_micros` is the time of the record after the hole, if that is a tombstone.
    fn pass_hole(&mut self, tombstone_micros: Option<i64>) {
        let now = jiff::Timestamp::now().as_microsecond();
        // A producer whose clock is ahead says nothing of when the hole was written.
        let last_micros = self.last_micros.filter(|&micros| micros <= now);
        let since_micros = self
            .unread_since_micros
            .max(last_micros.unwrap_or(i64::MIN));
        let holes = self.holes.get_or_insert(Holes {
            first_offset: self.read,
            since_micros,
            tombstone_micros,
        });
        holes.since_micros = holes.since_micros.min(since_micros);
        holes.tombstone_micros = holes.tombstone_micros.max(tombstone_micros);
    }
}
