//! A client that fetches the partitions that it is told to, from the offsets that it is told.

use std::sync::Arc;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::Notify;

use super::ffi::{Fetched, Message, RawConsumer};
use super::member::Callbacks;
use super::survey::list_of;
use super::{Partition, settings};
use crate::config::Kafka;
use crate::pause::{Pause, PauseReason};
use crate::record::{Origin, Record, Stream};

pub struct Fetcher {
    consumer: RawConsumer<Callbacks>,
    pub has_records: Arc<Notify>,
}

impl Fetcher {
    pub fn new(kafka: &Kafka) -> KafkaResult<Self> {
        let mut client: BaseConsumer<_> = settings::for_fetcher(kafka).create_with_context(Callbacks::default())?;
        let has_records = Arc::new(Notify::new());
        let waker = has_records.clone();
        client.set_nonempty_callback(move || waker.notify_one());
        let consumer =
            RawConsumer::new(client).ok_or_else(|| KafkaError::ClientCreation("the client has no group".into()))?;
        Ok(Self { consumer, has_records })
    }

    /// The offset goes into the assignment itself: a seek fails until fetching has begun.
    pub fn start(&self, partition: &Partition, offset: i64) -> Result<(), Pause> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&partition.topic, partition.number, Offset::Offset(offset))
            .and_then(|()| self.consumer.client.incremental_assign(&list))
            .map_err(|error| Pause::new(PauseReason::KafkaUnavailable, format!("cannot fetch {partition}: {error}")))
    }

    /// Also drops the partition's prefetched records.
    pub fn stop(&self, partition: &Partition) {
        if let Err(error) = self.consumer.client.incremental_unassign(&list_of(std::slice::from_ref(partition))) {
            tracing::debug!(%partition, %error, "could not stop fetching");
        }
    }

    /// Lends the next event to `read`, without waiting for one.
    pub fn poll<T>(&mut self, read: impl FnOnce(Fetched) -> T) -> Option<T> {
        self.consumer.poll(read)
    }
}

/// The pause for an error that a fetch of one partition met.
pub fn unreadable(topic: &str, number: i32, code: RDKafkaErrorCode, text: &str) -> Pause {
    let reason = if code == RDKafkaErrorCode::TopicAuthorizationFailed {
        PauseReason::KafkaAccess
    } else {
        PauseReason::KafkaUnavailable
    };
    Pause::new(reason, format!("cannot read {topic}/{number}: {text}"))
}

impl Message<'_> {
    pub fn into_record(self, source: usize, stream: &Arc<Stream>) -> Record {
        Record {
            source,
            origin: Origin { stream: stream.clone(), offset: self.offset, epoch: self.epoch },
            time_micros: self.time_millis.map(|millis| millis.saturating_mul(1000)),
            key: self.key.map(Vec::from),
            headers: self.headers,
            body: self.body.map(Vec::from),
        }
    }
}
