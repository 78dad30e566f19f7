//! A client that fetches the partitions that it is told to, from the offsets that it is told.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::Notify;
use uuid::Uuid;

use super::brokers::{TIMEOUT, list_of};
use super::ffi::{Fetched, Message, RawConsumer};
use super::member::{self, Callbacks};
use super::partition::Partition;
use super::renewal::Renewal;
use super::tasks::blocking;
use super::{inflate, settings};
use crate::config::Kafka;
use crate::model::pause::{Pause, PauseReason};
use crate::model::record::{Origin, Record, Stream};

const FETCH_WAIT: &str = "fetch.wait.max.ms";
const FIRST_LONG_WAIT: Duration = Duration::from_secs(2);

pub struct Fetcher {
    consumer: RawConsumer<Callbacks>,
    pub has_records: Arc<Notify>,
    renewal: Renewal,
    started: HashSet<Partition>,
    /// Those that a replaced client was fetching, until the caller has been told.
    interrupted: Vec<Partition>,
    /// Of the topics that this client has fetched.
    topic_ids: HashMap<String, Uuid>,
    /// How long a broker may take over a fetch, once the usual wait has brought nothing.
    long_wait: Option<Duration>,
}

impl Fetcher {
    pub fn new(kafka: &Kafka) -> KafkaResult<Self> {
        let renewal = Renewal::new(kafka);
        let has_records = Arc::new(Notify::new());
        let consumer = create(kafka, &has_records, None)?;
        Ok(Self {
            consumer,
            has_records,
            renewal,
            started: HashSet::new(),
            interrupted: Vec::new(),
            topic_ids: HashMap::new(),
            long_wait: None,
        })
    }

    /// The offset goes into the assignment itself: a seek fails until fetching has begun.
    pub fn start(&mut self, partition: &Partition, offset: i64) -> Result<(), Pause> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&partition.topic, partition.number, Offset::Offset(offset))
            .and_then(|()| self.consumer.client.incremental_assign(&list))
            .map_err(|error| {
                Pause::new(
                    PauseReason::KafkaUnavailable,
                    format!("cannot fetch {partition}: {error}"),
                )
            })?;
        self.started.insert(partition.clone());
        Ok(())
    }

    /// Takes a new client if the topic was created again. The old one would ignore the new topic's
    /// leaders wherever their epochs are lower than those that it has seen.
    pub fn expect(&mut self, topic: &str, id: Uuid) {
        if self.topic_ids.get(topic).is_some_and(|&known| known != id) {
            self.restart();
        }
        self.topic_ids.insert(topic.to_owned(), id);
    }

    /// Spares each topic that is started later the wait for librdkafka's next look for leaders, which comes once a second.
    pub async fn learn_leaders(&mut self) {
        let client = self.consumer.client.clone();
        // Without an answer, the fetches only start later.
        blocking(move || client.fetch_metadata(None, TIMEOUT).map(drop))
            .await
            .ok();
    }

    /// Also drops the partition's prefetched records.
    pub fn stop(&mut self, partition: &Partition) {
        self.interrupted.retain(|other| other != partition);
        if self.started.remove(partition)
            && let Err(error) = self
                .consumer
                .client
                .incremental_unassign(&list_of(std::slice::from_ref(partition)))
        {
            tracing::debug!(%partition, %error, "could not stop fetching");
        }
    }

    /// Lends the next event to `read`, without waiting for one.
    pub fn poll<T>(&mut self, read: impl FnOnce(Fetched) -> T) -> Option<T> {
        let Some(Partition { topic, number }) = &self.interrupted.pop() else {
            return self.consumer.poll(|fetched| match fetched {
                Fetched::Signal {
                    code: RDKafkaErrorCode::BadCompression,
                    topic,
                    partition,
                    ..
                } if inflate::take_wait(topic, partition) => {
                    read(Fetched::Note("a compressed batch waits for the next fetch"))
                }
                _ => read(fetched),
            });
        };
        // This is how librdkafka says that it has lost its place, and must be told where to go on.
        let code = RDKafkaErrorCode::AutoOffsetReset;
        let text = "the client was replaced";
        Some(read(Fetched::Signal {
            topic,
            partition: *number,
            offset: -1,
            code,
            text,
        }))
    }

    /// Takes a new client if the credentials were rotated. Each partition must then be started again.
    pub fn renew(&mut self) {
        if let Some(new) = self
            .renewal
            .replacement(|kafka| create(kafka, &self.has_records, self.long_wait))
        {
            self.replace(new);
        }
    }

    pub fn kafka(&self) -> &Kafka {
        self.renewal.kafka()
    }

    /// Takes a new client, which believes nothing of the cluster. Each partition must then be started again.
    pub fn restart(&mut self) {
        // It fails only while credentials are being rotated, and that ends in a new client too.
        if let Ok(new) = create(self.renewal.kafka(), &self.has_records, self.long_wait) {
            self.replace(new);
        }
    }

    /// The same, for fetches that bring nothing. Some brokers give up a read from tiered storage when
    /// the fetch's wait is over. That wait is short otherwise, since a new partition must sit it out.
    pub fn restart_with_longer_wait(&mut self) {
        let kafka = self.renewal.kafka();
        if kafka.property(FETCH_WAIT).is_none() {
            let longer = self.long_wait.map_or(FIRST_LONG_WAIT, |wait| 2 * wait);
            self.long_wait = Some(longer.min(settings::socket_timeout(kafka) / 2));
        }
        self.restart();
    }

    fn replace(&mut self, new: RawConsumer<Callbacks>) {
        self.topic_ids.clear();
        let old = std::mem::replace(&mut self.consumer, new);
        self.interrupted.extend(self.started.drain());
        tokio::task::spawn_blocking(move || drop(old));
    }
}

fn create(
    kafka: &Kafka,
    has_records: &Arc<Notify>,
    wait: Option<Duration>,
) -> KafkaResult<RawConsumer<Callbacks>> {
    let largest = kafka
        .property("receive.message.max.bytes")
        .and_then(|property| property.value.parse().ok());
    inflate::allow_batches_of(largest.unwrap_or(inflate::DEFAULT_BATCH_BYTES));
    let mut settings = settings::for_fetcher(kafka);
    if let Some(wait) = wait {
        settings.set(FETCH_WAIT, wait.as_millis().to_string());
    }
    let client = member::create(kafka, &settings, has_records)?;
    RawConsumer::new(client)
        .ok_or_else(|| KafkaError::ClientCreation("the client has no group".into()))
}

/// The pause for an error that a fetch of one partition met.
pub fn unreadable(topic: &str, number: i32, code: RDKafkaErrorCode, text: &str) -> Pause {
    let reason = match code {
        RDKafkaErrorCode::TopicAuthorizationFailed => PauseReason::KafkaAccess,
        RDKafkaErrorCode::BadCompression => PauseReason::UnreadableBatch,
        _ => PauseReason::KafkaUnavailable,
    };
    Pause::new(reason, format!("cannot read {topic}/{number}: {text}"))
}

impl Message<'_> {
    pub fn into_record(self, source: usize, stream: &Arc<Stream>) -> Record {
        Record {
            source,
            origin: Origin {
                stream: stream.clone(),
                offset: self.offset,
                element: None,
                epoch: self.epoch,
            },
            time_micros: self.time_millis.map(|millis| millis.saturating_mul(1000)),
            key: self.key.map(Vec::from),
            headers: self.headers,
            body: self.body.map(Vec::from),
        }
    }
}
