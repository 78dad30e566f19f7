//! A lane's partitions: fetches their records and decodes them into the next batch.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use tokio::sync::Notify;

use super::cursor::Cursor;
use super::fetcher::{Fetcher, unreadable};
use super::ffi::Fetched;
use super::holds::Goals;
use super::place::{Placement, Unplaced};
use super::preflight::Preflight;
use super::survey::Survey;
use super::turns::{Fairness, Turns};
use super::{Partition, Progress, Shared};
use crate::engine::{Batch, Decoder, Entry};
use crate::outcome::{Failure, FailureReason};
use crate::pause::{Pause, PauseReason};
use crate::record::Record;
use crate::store::streams::Advance;

/// How long a partition that could not be read waits before it is placed again.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// A blocked batch is read again for every try, so it is kept small.
const TRIAL_EVENTS: usize = 4096;

const SMALL_BATCH: usize = 1024;
/// Past this, a batch that folds lets go of its records' bytes. Twice the events then fit, which fold better.
const SHED_FROM_BYTES: usize = 1 << 20;
/// An event that fails without its bytes has its batch read again, and failures come in runs.
const KEEP_RECORDS_FOR: Duration = Duration::from_secs(300);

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
}

/// Everything but the client, so that a record lent by the client can be taken in.
struct Intake {
    shared: Arc<Shared>,
    owned: Vec<Owned>,
    /// Records come in long runs of one partition.
    last_used: usize,
    decoder: Decoder,
    max_events: usize,
    pending: Vec<Entry>,
    pending_bytes: usize,
    /// Room for the batch after the pending one.
    spare: Vec<Entry>,
    /// Whether the identity of a pending event may be its position.
    has_positions: bool,
    /// Whether the pending batch may shed, and before when none may.
    sheds: bool,
    keeps_until: Instant,
}

struct Owned {
    partition: Partition,
    /// `None` until the partition is placed.
    cursor: Option<Cursor>,
    retry_at: Instant,
    is_paused: bool,
    /// See [`Unplaced`].
    rewritten_before: Option<i64>,
}

impl Reader {
    pub fn new(shared: &Arc<Shared>) -> KafkaResult<Self> {
        let fetcher = Fetcher::new(&shared.engine.pipeline.kafka)?;
        let decoder = Decoder::new(&shared.engine);
        let intake = Intake {
            shared: shared.clone(),
            owned: Vec::new(),
            last_used: 0,
            decoder,
            max_events: shared.engine.pipeline.batch.max_events,
            pending: Vec::new(),
            pending_bytes: 0,
            spare: Vec::new(),
            has_positions: false,
            sheds: false,
            keeps_until: Instant::now(),
        };
        Ok(Self { fetcher, intake, turns: Turns::default(), fairness: Fairness::default(), rotates: true })
    }

    /// For sources that are tried after they have met a lock.
    pub fn for_trials(shared: &Arc<Shared>) -> KafkaResult<Self> {
        let mut reader = Self { rotates: false, ..Self::new(shared)? };
        reader.intake.max_events = reader.intake.max_events.min(TRIAL_EVENTS);
        Ok(reader)
    }

    pub fn has_records(&self) -> &Arc<Notify> {
        &self.fetcher.has_records
    }

    pub fn set_owned(&mut self, partition: &Partition, is_owned: bool) {
        if !is_owned {
            self.release(partition);
        } else if self.intake.find(&partition.topic, partition.number).is_none() {
            self.intake.owned.push(Owned {
                partition: partition.clone(),
                cursor: None,
                retry_at: Instant::now(),
                is_paused: false,
                rewritten_before: None,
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
        (self.intake.pending, self.intake.pending_bytes) = (Vec::new(), 0);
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
        let goal = |Owned { partition, cursor, .. }: &Owned| {
            let stream = cursor.as_ref()?.stream.id;
            Some((partition.clone(), advances.iter().find(|advance| advance.stream == stream)?.to))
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
    pub fn keep_records(&mut self) {
        self.intake.keeps_until = Instant::now() + KEEP_RECORDS_FOR;
    }

    /// Abandons the partitions of a topic that is gone or has been created again, before any more of
    /// the new one is taken for the old.
    pub fn heed(&mut self, survey: &Survey) {
        for index in 0..self.intake.owned.len() {
            let Owned { partition, cursor, .. } = &self.intake.owned[index];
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
            owned.cursor.take_if(|cursor| !cursor.is_fetching && cursor.is_caught_up());
        }
        let due = self.intake.owned.iter().filter(|owned| owned.cursor.is_none() && owned.retry_at <= Instant::now());
        due.map(|owned| Unplaced { partition: owned.partition.clone(), rewritten_before: owned.rewritten_before })
            .collect()
    }

    pub fn start(&mut self, partition: &Partition, placement: Result<Placement, Pause>) {
        let Some(index) = self.intake.find(&partition.topic, partition.number) else { return };
        let Some(source) = self.intake.shared.engine.pipeline.source_of(&partition.topic) else { return };
        match placement.and_then(|placement| self.fetcher.start(partition, placement.fetch_from).map(|()| placement)) {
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
        let max_bytes = self.intake.shared.engine.pipeline.batch.max_bytes;
        self.intake.pending.len() >= self.intake.max_events || self.intake.pending_bytes >= max_bytes
    }

    pub fn take_batch(&mut self) -> Option<Taken> {
        let advances: Vec<Advance> = self.intake.cursors().filter_map(Cursor::begin_batch).collect();
        if advances.is_empty() {
            return None;
        }
        self.intake.pending_bytes = 0;
        let entries = std::mem::replace(&mut self.intake.pending, std::mem::take(&mut self.intake.spare));
        let preflight = self.intake.take_preflight();
        Some(Taken { batch: self.intake.decoder.batch(entries, advances.clone()), advances, preflight })
    }

    /// Lets one partition with a deep backlog fetch, beside all those that have none; or the topics
    /// that have been starved.
    pub fn take_turns(&mut self) {
        let (shared, is_between_batches) = (&self.intake.shared, self.intake.pending.is_empty());
        let Some(survey) = shared.surveys.borrow().clone() else { return };
        let unread =
            |partition: &Partition, cursor: &Cursor| survey.end(partition).map_or(0, |end| cursor.unread_before(end));
        let depth = if self.rotates && shared.engine.folds() { self.intake.max_events as i64 / 4 } else { i64::MAX };
        let (mut deep, mut topics) = (Vec::new(), BTreeMap::<&str, (i64, bool)>::new());
        for Owned { partition, cursor, .. } in &self.intake.owned {
            let Some(cursor) = cursor.as_ref().filter(|cursor| cursor.is_fetching) else { continue };
            deep.extend((unread(partition, cursor) > depth).then_some(cursor.stream.id));
            let topic = topics.entry(&partition.topic).or_default();
            *topic = (topic.0.wrapping_add(cursor.read), topic.1 || unread(partition, cursor) > 0);
        }
        let chosen = self.turns.current(&deep, is_between_batches, Instant::now());
        let favoured = self.fairness.favoured(&topics, Instant::now());
        let favours_some = !favoured.is_empty() && topics.len() > 1;
        for Owned { partition, cursor, .. } in &mut self.intake.owned {
            let Some(cursor) = cursor.as_mut().filter(|cursor| cursor.is_fetching) else { continue };
            let rests = if favours_some {
                !favoured.contains(&partition.topic) && unread(partition, cursor) > 0
            } else {
                deep.contains(&cursor.stream.id) && Some(cursor.stream.id) != chosen
            };
            match (std::mem::replace(&mut cursor.is_resting, rests), rests) {
                (false, true) => self.fetcher.stop(partition),
                // If this fails, the partition is placed anew.
                (true, false) => cursor.is_fetching = self.fetcher.start(partition, cursor.fetch_from()).is_ok(),
                _ => {}
            }
        }
    }

    /// Notes which partitions have been read to the ends that were last seen.
    pub fn note_ends(&mut self) {
        let Some(survey) = self.intake.shared.surveys.borrow().clone() else { return };
        let seen_micros = jiff::Timestamp::now().as_microsecond() - survey.taken_at.elapsed().as_micros() as i64;
        for Owned { partition, cursor, .. } in &mut self.intake.owned {
            if let Some((cursor, end)) = cursor.as_mut().zip(survey.end(partition)) {
                cursor.note_end(end, seen_micros);
            }
        }
    }

    pub fn committed(&mut self, advances: &[Advance]) {
        self.intake.cursors().for_each(|cursor| cursor.finish_batch(advances));
    }

    /// Each placed stream with its stored offset.
    pub fn stored_offsets(&mut self) -> Vec<(i64, i64)> {
        self.intake.cursors().map(|cursor| (cursor.stream.id, cursor.stored)).collect()
    }

    /// Whether every partition has been applied to its end, or has a pause of its own.
    pub fn is_idle(&self) -> bool {
        self.intake.owned.iter().all(|owned| {
            owned.cursor.as_ref().map_or(owned.is_paused, |cursor| cursor.is_at_end && cursor.is_caught_up())
        })
    }

    pub fn publish(&self) {
        self.intake.publish();
    }

    fn stop_fetching(&mut self, index: usize) {
        let Owned { partition, cursor, .. } = &mut self.intake.owned[index];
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
            self.intake.pending.retain(|entry| entry.origin.stream.id != cursor.stream.id);
            self.intake.pending_bytes = self.intake.pending.iter().map(Entry::size).sum();
        }
    }
}

impl Intake {
    fn find(&mut self, topic: &str, number: i32) -> Option<usize> {
        let matches = |owned: &Owned| owned.partition.number == number && owned.partition.topic == topic;
        if !self.owned.get(self.last_used).is_some_and(matches) {
            self.last_used = self.owned.iter().position(matches)?;
        }
        Some(self.last_used)
    }

    fn cursors(&mut self) -> impl Iterator<Item = &mut Cursor> {
        self.owned.iter_mut().filter_map(|owned| owned.cursor.as_mut())
    }

    /// For the batch that has just been begun.
    fn take_preflight(&mut self) -> Preflight {
        let has_positions = std::mem::take(&mut self.has_positions);
        let mut preflight = Preflight::default();
        for Owned { partition, cursor, .. } in &mut self.owned {
            let Some(cursor) = cursor.as_mut().filter(|cursor| !cursor.is_caught_up()) else { continue };
            let topic_id = cursor.topic_id.filter(|_| has_positions);
            preflight.topic_ids.extend(topic_id.map(|id| (partition.topic.clone(), id)));
            preflight.first_records.extend(cursor.first_record.clone().map(|first| (partition.clone(), first)));
            preflight.holes.extend(cursor.holes.take().map(|holes| (cursor.stream.clone(), holes)));
        }
        preflight
    }

    /// Returns the partition that must not be fetched any further, if there is one.
    fn take(&mut self, fetched: Fetched) -> Option<usize> {
        let (topic, number) = match &fetched {
            Fetched::Record(message) => (message.topic, message.partition),
            Fetched::Signal { topic, partition, .. } => (*topic, *partition),
            Fetched::Note(line) => {
                tracing::debug!("librdkafka: {line}");
                return None;
            }
        };
        let index = self.find(topic, number)?;
        let cursor = self.owned[index].cursor.as_mut().filter(|cursor| cursor.is_fetching)?;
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
            Fetched::Signal { code: RDKafkaErrorCode::PartitionEOF, offset, .. } => {
                cursor.reach_end(offset);
                None
            }
            // The offset is out of range, and placing the partition again will say why.
            Fetched::Signal { code: RDKafkaErrorCode::AutoOffsetReset, .. } | Fetched::Note(_) => Some(None),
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
        // A batch has one view of the tables, and the next one takes the newest.
        if self.pending.is_empty() {
            self.decoder.refresh();
            self.sheds = self.keeps_until <= Instant::now() && self.shared.engine.folds();
        }
        let entry = if has_lost_headers {
            let cause =
                "the record has over 100,000 headers, or malformed ones; none was kept, so a retry goes without them";
            self.decoder.failed(record, Failure::new(FailureReason::TooLarge, cause))
        } else {
            self.decoder.decode_and_shed(record, self.sheds && self.pending_bytes >= SHED_FROM_BYTES)
        };
        self.has_positions |= entry.may_be_named_by_position();
        self.pending_bytes += entry.size();
        // Doubling would copy, and overshoot, the largest allocation that a lane makes.
        if self.pending.len() == SMALL_BATCH {
            self.pending.reserve_exact(self.max_events.saturating_sub(SMALL_BATCH));
        }
        self.pending.push(entry);
    }

    fn pause(&mut self, index: usize, pause: Option<Pause>) {
        let owned = &mut self.owned[index];
        owned.retry_at = Instant::now() + RETRY_AFTER;
        if let Some(pause) = pause {
            owned.is_paused = true;
            self.shared.pauses.set(&owned.partition.to_string(), pause);
        }
    }

    fn resume(&mut self, index: usize) {
        if std::mem::take(&mut self.owned[index].is_paused) {
            self.shared.pauses.clear(&self.owned[index].partition.to_string());
        }
    }

    fn publish(&self) {
        let mut all = self.shared.progress();
        for Owned { partition, cursor, .. } in &self.owned {
            let Some(cursor) = cursor else { continue };
            // After a reset the same records are still waiting, though none has been read again yet.
            let before = all
                .get(partition)
                .filter(|before| before.stored == cursor.stored)
                .and_then(|before| before.oldest_micros);
            let oldest_micros = cursor.oldest_unapplied_micros().or(before);
            all.insert(
                partition.clone(),
                Progress { stored: cursor.stored, start_offset: cursor.start_offset, oldest_micros },
            );
        }
    }
}
