//! Reads given offsets of some partitions, and then stops.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode;

use super::fetcher::{Fetcher, unreadable};
use super::ffi::Fetched;
use super::oauth::advise;
use super::partition::Partition;
use crate::model::pause::{Pause, PauseReason};
use crate::model::record::{Origin, Record, Span};

/// After so long a silence it tries a new client, and the third time it gives up.
const PATIENCE: Duration = Duration::from_secs(10);
const RESTARTS: usize = 2;

/// Stops fetching when it is dropped.
pub struct Reading<'a> {
    fetcher: &'a mut Fetcher,
    /// By partition number, with one queue for each topic. The first of each is being fetched.
    spans: BTreeMap<i32, Vec<VecDeque<Span>>>,
}

fn partition_of(span: &Span) -> Partition {
    Partition::new(&span.stream.topic, span.stream.partition)
}

fn is_of(queue: &VecDeque<Span>, topic: &str) -> bool {
    queue.front().is_some_and(|span| span.stream.topic == topic)
}

impl<'a> Reading<'a> {
    pub(super) fn start(fetcher: &'a mut Fetcher, spans: Vec<Span>) -> Result<Self, Pause> {
        let mut reading = Self {
            fetcher,
            spans: BTreeMap::new(),
        };
        for span in spans {
            let queues = reading.spans.entry(span.stream.partition).or_default();
            match queues.iter_mut().find(|own| is_of(own, &span.stream.topic)) {
                Some(queue) => queue.push_back(span),
                None => {
                    let partition = partition_of(&span);
                    reading.fetcher.start(&partition, span.offsets.start)?;
                    queues.push([span].into());
                }
            }
        }
        Ok(reading)
    }

    pub async fn next(&mut self) -> Result<Option<Record>, Pause> {
        let mut restarts = 0;
        while let Some(awaited) = self.spans.values().flatten().find_map(VecDeque::front) {
            let awaited = awaited.stream.clone();
            let spans = &self.spans;
            let Some(polled) = self.fetcher.poll(|fetched| read(spans, fetched)) else {
                let woken = tokio::time::timeout(PATIENCE, self.fetcher.has_records.notified());
                match woken.await {
                    Ok(()) => {}
                    Err(_) if restarts < RESTARTS => {
                        restarts += 1;
                        self.restart()?;
                    }
                    Err(_) => {
                        let cause = format!(
                            "Kafka has stopped sending {}/{}",
                            awaited.topic, awaited.partition
                        );
                        return Err(Pause::new(PauseReason::KafkaUnavailable, cause));
                    }
                }
                continue;
            };
            let (record, ended) = polled.map_err(|pause| advise(self.fetcher.kafka(), pause))?;
            if let Some(record) = &record {
                self.pass(&record.origin);
            }
            if let Some(partition) = ended {
                self.end_span(&partition)?;
            }
            if record.is_some() {
                return Ok(record);
            }
        }
        Ok(None)
    }

    /// So that a new client goes on behind it.
    fn pass(&mut self, origin: &Origin) {
        let mut queues = self
            .spans
            .get_mut(&origin.stream.partition)
            .into_iter()
            .flatten();
        let queue = queues.find(|own| is_of(own, &origin.stream.topic));
        if let Some(span) = queue.and_then(VecDeque::front_mut) {
            span.offsets.start = origin.offset + 1;
        }
    }

    fn restart(&mut self) -> Result<(), Pause> {
        self.fetcher.restart_with_longer_wait();
        for span in self.spans.values().flatten().filter_map(VecDeque::front) {
            let partition = partition_of(span);
            self.fetcher.stop(&partition);
            self.fetcher.start(&partition, span.offsets.start)?;
        }
        Ok(())
    }

    fn end_span(&mut self, partition: &Partition) -> Result<(), Pause> {
        self.fetcher.stop(partition);
        let queues = self.spans.entry(partition.number).or_default();
        if let Some(queue) = queues.iter_mut().find(|own| is_of(own, &partition.topic)) {
            queue.pop_front();
            if let Some(next) = queue.front() {
                self.fetcher.start(partition, next.offsets.start)?;
            }
        }
        queues.retain(|queue| !queue.is_empty());
        self.spans.retain(|_, queues| !queues.is_empty());
        Ok(())
    }
}

/// Returns the record, if it is wanted, and the partition, if its span is at its end.
fn read(
    spans: &BTreeMap<i32, Vec<VecDeque<Span>>>,
    fetched: Fetched,
) -> Result<(Option<Record>, Option<Partition>), Pause> {
    let current = |topic: &str, number: i32| {
        let queues = spans.get(&number)?;
        queues.iter().find(|queue| is_of(queue, topic))?.front()
    };
    match fetched {
        Fetched::Record(message) => {
            let Some(span) = current(message.topic, message.partition) else {
                return Ok((None, None));
            };
            let ended = (message.offset + 1 >= span.offsets.end).then(|| partition_of(span));
            let is_wanted = span.offsets.contains(&message.offset);
            let record = is_wanted.then(|| message.into_record(span.source, &span.stream));
            Ok((record, ended))
        }
        Fetched::Signal {
            code: RDKafkaErrorCode::PartitionEOF,
            topic,
            partition,
            ..
        } => Ok((None, current(topic, partition).map(partition_of))),
        Fetched::Signal {
            topic,
            partition,
            code,
            text,
            ..
        } => Err(unreadable(topic, partition, code, text)),
        Fetched::Note(_) => Ok((None, None)),
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        for span in self.spans.values().flatten().filter_map(VecDeque::front) {
            self.fetcher.stop(&partition_of(span));
        }
    }
}
