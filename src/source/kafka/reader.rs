//! A track's partitions: decides which are fetched and from where, and hands over what was read as batches.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::error::KafkaResult;
use tokio::sync::Notify;

use super::cursor::Cursor;
use super::fetcher::Fetcher;
use super::holds::Goals;
use super::intake::{Intake, Owned, SMALL_BATCH};
use super::partition::Partition;
use super::place::{Placement, Unplaced};
use super::preflight::Preflight;
use super::settings;
use super::shared::Shared;
use super::stall::Stall;
use super::survey::Survey;
use super::turns::{Fairness, Turns};
use crate::engine::{Batch, Entry};
use crate::ledger::streams::Advance;
use crate::model::pause::{Pause, PauseReason};

/// Or twice the socket's timeout, if that is longer.
const STALL_AFTER: Duration = Duration::from_secs(20);
/// A blocked batch is read again for every try, so it is kept small.
const TRIAL_EVENTS: usize = 4096;

/// An event that fails without its bytes has its batch read again, and failures come in runs.
const KEEP_BYTES_FOR: Duration = Duration::from_secs(300);

pub struct Reader {
    fetcher: Fetcher,
    intake: Intake,
    turns: Turns,
    fairness: Fairness,
    /// Whether partitions with a deep backlog take turns.
    rotates: bool,
}

/// Everything that was read since the last batch.
pub struct Taken {
    pub batch: Batch,
    pub advances: Vec<Advance>,
    pub preflight: Preflight,
    /// How many of its events have dropped their bytes.
    pub without_bytes: usize,
}

impl Reader {
    pub fn new(shared: &Arc<Shared>) -> KafkaResult<Self> {
        let fetcher = Fetcher::new(&shared.engine.pipeline().kafka)?;
        let intake = Intake::new(shared);
        Ok(Self {
            fetcher,
            intake,
            turns: Turns::default(),
            fairness: Fairness::default(),
            rotates: true,
        })
    }

    /// For sources that are tried after they have met a lock.
    pub fn for_trials(shared: &Arc<Shared>) -> KafkaResult<Self> {
        let mut reader = Self {
            rotates: false,
            ..Self::new(shared)?
        };
        reader.intake.max_events = reader.intake.max_events.min(TRIAL_EVENTS);
        Ok(reader)
    }

    pub fn has_records(&self) -> &Arc<Notify> {
        &self.fetcher.has_records
    }

    pub fn set_owned(&mut self, partition: &Partition, is_owned: bool) {
        if !is_owned {
            self.release(partition);
        } else if self
            .intake
            .find(&partition.topic, partition.number)
            .is_none()
        {
            self.intake.owned.push(Owned {
                partition: partition.clone(),
                cursor: None,
                retry_at: Instant::now(),
                is_paused: false,
                rewritten_before: None,
                stall: Stall::new(Instant::now()),
            });
        }
    }

    pub fn release(&mut self, partition: &Partition) {
        if let Some(index) = self.intake.find(&partition.topic, partition.number) {
            self.abandon(index);
            self.intake.owned.swap_remove(index);
            self.intake.shared.pauses.clear(&partition.to_string());
        }
    }

    /// Forgets all that was read, so that every partition is placed anew.
    pub fn reset(&mut self) {
        self.intake.publish();
        self.intake.pending = Vec::new();
        self.intake.pending_bytes = 0;
        (0..self.intake.owned.len()).for_each(|index| self.abandon(index));
    }

    /// Forgets what was read of the partitions of a batch that was not written.
    pub fn forget(&mut self, advances: &[Advance]) {
        for partition in self.goals(advances).keys() {
            if let Some(index) = self.intake.find(&partition.topic, partition.number) {
                self.abandon(index);
            }
        }
    }

    /// Leaves out the partitions that have been released since.
    pub fn goals(&self, advances: &[Advance]) -> Goals {
        let goal = |Owned {
                        partition, cursor, ..
                    }: &Owned| {
            let stream = cursor.as_ref()?.stream.id;
            Some((
                partition.clone(),
                advances.iter().find(|advance| advance.stream == stream)?.to,
            ))
        };
        self.intake.owned.iter().filter_map(goal).collect()
    }

    /// Keeps the room of a written batch while batches are large. Freeing it would scatter the heap.
    pub fn reuse(&mut self, room: Vec<Entry>) {
        if self.intake.pending.len() <= SMALL_BATCH {
            self.intake.spare = Vec::new();
        } else if room.capacity() > 0 {
            self.intake.spare = room;
        }
    }

    /// Makes the next batches hold their records whole.
    pub fn keep_bytes(&mut self) {
        self.intake.keeps_bytes_until = Instant::now() + KEEP_BYTES_FOR;
    }

    /// Abandons the partitions of a topic that is gone or has been created again, before any more of
    /// the new one is taken for the old.
    pub fn heed(&mut self, survey: &Survey) {
        for index in 0..self.intake.owned.len() {
            let Owned {
                partition, cursor, ..
            } = &self.intake.owned[index];
            let ids = cursor
                .as_ref()
                .and_then(|cursor| cursor.topic_id)
                .zip(survey.topic(&partition.topic).and_then(|topic| topic.id));
            let is_gone = matches!(survey.topics.get(&partition.topic), Some(Err(pause)) if pause.reason == PauseReason::TopicMissing);
            if is_gone || ids.is_some_and(|(was, is)| was != is) {
                self.abandon(index);
            }
        }
    }

    /// The partitions that are due to be placed.
    pub fn unplaced(&mut self) -> Vec<Unplaced> {
        for owned in &mut self.intake.owned {
            owned
                .cursor
                .take_if(|cursor| !cursor.is_fetching && cursor.is_caught_up());
        }
        let due = self
            .intake
            .owned
            .iter()
            .filter(|owned| owned.cursor.is_none() && owned.retry_at <= Instant::now());
        due.map(|owned| Unplaced {
            partition: owned.partition.clone(),
            rewritten_before: owned.rewritten_before,
        })
        .collect()
    }

    pub fn start(&mut self, partition: &Partition, placement: Result<Placement, Pause>) {
        let Some(index) = self.intake.find(&partition.topic, partition.number) else {
            return;
        };
        let Some(source) = self
            .intake
            .shared
            .engine
            .pipeline()
            .source_of(&partition.topic)
        else {
            return;
        };
        if let Some(id) = placement
            .as_ref()
            .ok()
            .and_then(|placement| placement.stored.topic_id)
        {
            self.fetcher.expect(&partition.topic, id);
        }
        match placement.and_then(|placement| {
            self.fetcher
                .start(partition, placement.fetch_from)
                .map(|()| placement)
        }) {
            Ok(placement) => {
                let owned = &mut self.intake.owned[index];
                owned.cursor = Some(Cursor::new(source, placement));
                owned.rewritten_before = None;
            }
            Err(pause) => self.intake.pause(index, Some(pause)),
        }
    }

    /// Takes in up to `limit` events, and returns whether more may be waiting.
    pub fn read(&mut self, limit: usize) -> bool {
        self.fetcher.renew();
        for _ in 0..limit {
            if self.is_full() {
                return false;
            }
            match self.fetcher.poll(|fetched| self.intake.take(fetched)) {
                None => return false,
                Some(Some(failed)) => self.stop_fetching(failed),
                Some(None) => {}
            }
        }
        true
    }

    /// While it is full nothing is polled, so librdkafka stops fetching once its own queue is too.
    pub fn is_full(&self) -> bool {
        let max_bytes = self.intake.shared.engine.pipeline().batch.max_bytes;
        self.intake.pending.len() >= self.intake.max_events
            || self.intake.pending_bytes >= max_bytes
    }

    pub fn take_batch(&mut self) -> Option<Taken> {
        let advances: Vec<Advance> = self
            .intake
            .cursors()
            .filter_map(Cursor::begin_batch)
            .collect();
        if advances.is_empty() {
            return None;
        }
        self.intake.pending_bytes = 0;
        let entries = std::mem::replace(
            &mut self.intake.pending,
            std::mem::take(&mut self.intake.spare),
        );
        let preflight = self.intake.take_preflight();
        let without_bytes = entries.iter().filter(|entry| !entry.has_bytes()).count();
        Some(Taken {
            batch: self.intake.decoder.batch(entries, advances.clone()),
            advances,
            preflight,
            without_bytes,
        })
    }

    /// Lets one partition with a deep backlog fetch, beside all those that have none; or the topics
    /// that have been starved.
    pub fn take_turns(&mut self) {
        let shared = &self.intake.shared;
        let is_between_batches = self.intake.pending.is_empty();
        let Some(survey) = shared.surveys.borrow().clone() else {
            return;
        };
        let unread = |partition: &Partition, cursor: &Cursor| {
            survey
                .end(partition)
                .map_or(0, |end| cursor.unread_before(end))
        };
        let depth = if self.rotates && shared.engine.folds() {
            self.intake.max_events as i64 / 4
        } else {
            i64::MAX
        };
        let mut deep = Vec::new();
        let mut topics = BTreeMap::<&str, (i64, bool)>::new();
        for Owned {
            partition, cursor, ..
        } in &self.intake.owned
        {
            let Some(cursor) = cursor.as_ref().filter(|cursor| cursor.is_fetching) else {
                continue;
            };
            deep.extend((unread(partition, cursor) > depth).then_some(cursor.stream.id));
            let topic = topics.entry(&partition.topic).or_default();
            *topic = (
                topic.0.wrapping_add(cursor.read),
                topic.1 || unread(partition, cursor) > 0,
            );
        }
        let chosen = self
            .turns
            .current(&deep, is_between_batches, Instant::now());
        let favoured = self.fairness.favoured(&topics, Instant::now());
        let favours_some = !favoured.is_empty() && topics.len() > 1;
        for Owned {
            partition, cursor, ..
        } in &mut self.intake.owned
        {
            let Some(cursor) = cursor.as_mut().filter(|cursor| cursor.is_fetching) else {
                continue;
            };
            let rests = if favours_some {
                !favoured.contains(&partition.topic) && unread(partition, cursor) > 0
            } else {
                deep.contains(&cursor.stream.id) && Some(cursor.stream.id) != chosen
            };
            match (std::mem::replace(&mut cursor.is_resting, rests), rests) {
                (false, true) => self.fetcher.stop(partition),
                // If this fails, the partition is placed anew.
                (true, false) => {
                    cursor.is_fetching = self.fetcher.start(partition, cursor.fetch_from()).is_ok()
                }
                _ => {}
            }
        }
    }

    /// Notes which partitions have been read to the ends that were last seen.
    pub fn note_ends(&mut self) {
        let Some(survey) = self.intake.shared.surveys.borrow().clone() else {
            return;
        };
        let seen_micros =
            jiff::Timestamp::now().as_microsecond() - survey.taken_at.elapsed().as_micros() as i64;
        for Owned {
            partition, cursor, ..
        } in &mut self.intake.owned
        {
            if let Some((cursor, end)) = cursor.as_mut().zip(survey.end(partition)) {
                cursor.note_end(end, seen_micros);
            }
        }
    }

    /// Reports partitions that should have moved long ago, and fetches them with a new client.
    pub fn look_for_stalls(&mut self, is_reading: bool) {
        let Some(survey) = self.intake.shared.surveys.borrow().clone() else {
            return;
        };
        let patience = STALL_AFTER
            .max(2 * settings::socket_timeout(&self.intake.shared.engine.pipeline().kafka));
        let has_room = is_reading && !self.is_full();
        let now = Instant::now();
        let mut stalled = Vec::new();
        for (
            index,
            Owned {
                partition,
                cursor,
                stall,
                ..
            },
        ) in self.intake.owned.iter_mut().enumerate()
        {
            let Some((cursor, end)) = cursor.as_ref().zip(survey.end(partition)) else {
                stall.excuse(now);
                continue;
            };
            // A log that ends before the cursor should have brought an error.
            let expects_more = !cursor.is_at_end || cursor.unread_before(end) != 0;
            let is_due = has_room && cursor.is_fetching && !cursor.is_resting && expects_more;
            stalled.extend(
                stall
                    .is_overdue(cursor.read, is_due, patience, now)
                    .then_some(index),
            );
        }
        for &index in &stalled {
            let cause = format!(
                "the leader of {} answers, and no fetch of it gets anywhere",
                self.intake.owned[index].partition
            );
            let fix = "it is fetched with a new client; if this lasts, look for a quota or slow tiered storage, and in that broker's log";
            self.intake.pause(
                index,
                Some(Pause {
                    fix: Some(fix.to_owned()),
                    ..Pause::new(PauseReason::KafkaUnavailable, cause)
                }),
            );
        }
        if !stalled.is_empty() {
            self.fetcher.restart_with_longer_wait();
        }
    }

    pub fn committed(&mut self, advances: &[Advance]) {
        self.intake
            .cursors()
            .for_each(|cursor| cursor.finish_batch(advances));
    }

    /// Each placed stream with its stored offset.
    pub fn stored_offsets(&mut self) -> Vec<(i64, i64)> {
        self.intake
            .cursors()
            .map(|cursor| (cursor.stream.id, cursor.stored))
            .collect()
    }

    /// Whether every partition has been applied to its end, or has a pause of its own.
    pub fn is_idle(&self) -> bool {
        self.intake.owned.iter().all(|owned| {
            owned.cursor.as_ref().map_or(owned.is_paused, |cursor| {
                cursor.is_at_end && cursor.is_caught_up()
            })
        })
    }

    pub fn publish(&self) {
        self.intake.publish();
    }

    fn stop_fetching(&mut self, index: usize) {
        let Owned {
            partition, cursor, ..
        } = &mut self.intake.owned[index];
        if let Some(cursor) = cursor.as_mut().filter(|cursor| cursor.is_fetching) {
            cursor.is_fetching = false;
            if !cursor.is_resting {
                self.fetcher.stop(partition);
            }
        }
    }

    fn abandon(&mut self, index: usize) {
        self.stop_fetching(index);
        if let Some(cursor) = self.intake.owned[index].cursor.take() {
            self.intake
                .pending
                .retain(|entry| entry.origin.stream.id != cursor.stream.id);
            self.intake.pending_bytes = self.intake.pending.iter().map(Entry::size).sum();
        }
    }
}
