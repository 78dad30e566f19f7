//! A topic of one's own on the real Kafka.

use std::time::Duration;

use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::wait_until;

pub const TIMEOUT: Duration = Duration::from_secs(60);

pub type Sender = ThreadedProducer<DefaultProducerContext>;

pub struct Topic {
    pub name: String,
    pub brokers: String,
    pub partitions: i32,
    pub admin: AdminClient<DefaultClientContext>,
    pub producer: Sender,
}

fn client(brokers: &str, settings: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    for (name, value) in [("bootstrap.servers", brokers), ("log_level", "0")]
        .iter()
        .chain(settings)
    {
        config.set(*name, *value);
    }
    config
}

impl Topic {
    pub fn new(partitions: i32) -> Self {
        Self::on(
            &std::env::var("COUNTERFOIL_TEST_BROKERS")
                .expect("run this through scripts/test, or set COUNTERFOIL_TEST_BROKERS"),
            partitions,
        )
    }

    pub fn on(brokers: &str, partitions: i32) -> Self {
        Self::named(
            brokers,
            &format!("counterfoil-{:012x}", fastrand::u64(..1 << 48)),
            partitions,
        )
    }

    pub fn named(brokers: &str, name: &str, partitions: i32) -> Self {
        let admin = client(brokers, &[]).create().unwrap();
        let producer = client(brokers, &[]).create().unwrap();
        let mut topic = Self {
            name: name.to_owned(),
            brokers: brokers.to_owned(),
            partitions,
            admin,
            producer,
        };
        topic.create(&[]);
        topic
    }

    pub fn create(&mut self, settings: &[(&str, &str)]) {
        // A busy broker goes on serving a deleted topic for a while, which would pass for the new one.
        wait_until("no earlier topic of this name is left", || {
            let listed = self.admin.inner().fetch_metadata(None, TIMEOUT);
            listed.is_ok_and(|listed| {
                listed
                    .topics()
                    .iter()
                    .all(|topic| topic.name() != self.name)
            })
        });
        let new = NewTopic {
            config: settings.to_vec(),
            ..NewTopic::new(&self.name, self.partitions, TopicReplication::Fixed(1))
        };
        wait_until("the topic is created", || {
            block_on(self.admin.create_topics([&new], &AdminOptions::new()))
                .is_ok_and(|results| results[0].is_ok())
        });
        self.producer = self.producer(&[]);
        let has_leader = |partition| {
            self.producer
                .client()
                .fetch_watermarks(&self.name, partition, Duration::from_secs(1))
                .is_ok()
        };
        wait_until("every partition has a leader", || {
            (0..self.partitions).all(has_leader)
        });
    }

    /// As retention would.
    pub fn delete_before(&self, partition: i32, offset: i64) {
        let before = self.at(partition, offset);
        block_on(self.admin.delete_records(&before, &AdminOptions::new())).unwrap();
    }

    pub fn delete(&self) {
        let _ = block_on(self.admin.delete_topics(
            &[&self.name],
            &AdminOptions::new().request_timeout(Some(Duration::from_secs(5))),
        ));
    }

    pub fn producer(&self, settings: &[(&str, &str)]) -> Sender {
        client(&self.brokers, settings)
            .set("enable.idempotence", "true")
            .create()
            .unwrap()
    }

    pub fn record<'a>(&'a self, partition: i32) -> BaseRecord<'a, [u8], [u8]> {
        BaseRecord::to(&self.name).partition(partition)
    }

    /// Sends the bodies to the first partition.
    pub fn send<B: AsRef<[u8]>>(&self, bodies: impl IntoIterator<Item = B>) {
        self.send_to(&self.producer, bodies.into_iter().map(|body| (0, body)));
    }

    /// Sends the bodies to each partition in turn.
    pub fn spread<B: AsRef<[u8]>>(&self, bodies: impl IntoIterator<Item = B>) {
        self.send_to(&self.producer, (0..self.partitions).cycle().zip(bodies));
    }

    pub fn send_to<B: AsRef<[u8]>>(
        &self,
        producer: &Sender,
        bodies: impl IntoIterator<Item = (i32, B)>,
    ) {
        for (partition, body) in bodies {
            while let Err((error, _)) = producer.send(self.record(partition).payload(body.as_ref()))
            {
                assert_eq!(
                    error.rdkafka_error_code(),
                    Some(RDKafkaErrorCode::QueueFull)
                );
                producer.flush(TIMEOUT).unwrap();
            }
        }
        producer.flush(TIMEOUT).unwrap();
    }

    pub fn send_records<'a>(&self, records: impl IntoIterator<Item = BaseRecord<'a, [u8], [u8]>>) {
        for record in records {
            self.producer
                .send(record)
                .map_err(|(error, _)| error)
                .unwrap();
        }
        self.producer.flush(TIMEOUT).unwrap();
    }

    pub fn consumer(&self, group: &str) -> BaseConsumer {
        client(
            &self.brokers,
            &[
                ("group.id", group),
                ("enable.auto.commit", "false"),
                ("auto.offset.reset", "earliest"),
            ],
        )
        .create()
        .unwrap()
    }

    /// The first `count` records, in no order across partitions.
    pub fn read(&self, count: usize) -> Vec<OwnedMessage> {
        let consumer = self.consumer("reader");
        let mut list = TopicPartitionList::new();
        let mut records = Vec::new();
        list.add_partition_range(&self.name, 0, self.partitions - 1);
        consumer.assign(&list).unwrap();
        wait_until(&format!("the topic has {count} records"), || {
            records.extend(std::iter::from_fn(|| {
                Some(consumer.poll(Duration::from_millis(20))?.ok()?.detach())
            }));
            records.len() >= count
        });
        records
    }

    /// The number of offsets that it has given out.
    pub fn size(&self) -> i64 {
        (0..self.partitions)
            .map(|partition| {
                self.producer
                    .client()
                    .fetch_watermarks(&self.name, partition, TIMEOUT)
                    .unwrap()
                    .1
            })
            .sum()
    }

    pub fn at(&self, partition: i32, offset: i64) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.name, partition, Offset::Offset(offset))
            .unwrap();
        list
    }

    /// The sum of the group's committed offsets.
    pub fn committed(&self, group: &str) -> i64 {
        let mut list = TopicPartitionList::new();
        list.add_partition_range(&self.name, 0, self.partitions - 1);
        let committed = self
            .consumer(group)
            .committed_offsets(list, TIMEOUT)
            .unwrap();
        committed
            .elements()
            .iter()
            .filter_map(|element| element.offset().to_raw())
            .filter(|offset| *offset > 0)
            .sum()
    }

    /// Commits as some other consumer of the group would.
    pub fn commit(&self, group: &str, partition: i32, offset: i64) {
        let consumer = self.consumer(group);
        wait_until("the group takes a commit", || {
            consumer
                .commit(&self.at(partition, offset), CommitMode::Sync)
                .is_ok()
        });
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        self.delete();
    }
}
