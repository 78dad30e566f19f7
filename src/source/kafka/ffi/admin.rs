//! Admin requests that go to a chosen broker, and that can be waited for later.

use std::collections::BTreeMap;
use std::ffi::{CString, c_int};
use std::marker::PhantomData;
use std::ptr;
use std::time::Instant;

use rdkafka::TopicPartitionList;
use rdkafka::bindings as rd;
use rdkafka::consumer::Consumer;
use rdkafka::error::{IsError, RDKafkaErrorCode};
use uuid::Uuid;

use super::{Owned, slice, text};
use crate::source::kafka::Partition;
use crate::source::kafka::member::Client;

pub(super) type Options = Owned<rd::rd_kafka_AdminOptions_t>;

/// Where the replies to some requests of one kind arrive. Dropping it abandons them.
pub struct Replies<T> {
    /// Declared first, because a client cannot be destroyed while one of its queues is held.
    pub(super) queue: Owned<rd::rd_kafka_queue_t>,
    client: Client,
    kind: PhantomData<fn() -> T>,
}

// SAFETY: librdkafka's queues may be used from any thread.
unsafe impl<T> Send for Replies<T> {}

/// One element of a reply.
pub trait Reply: Sized {
    const OPERATION: rd::rd_kafka_admin_op_t;

    /// # Safety
    /// `event` is a live result of `OPERATION`, without an error.
    unsafe fn read_all(event: *mut rd::rd_kafka_event_t) -> Vec<Self>;
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Broker {
    pub id: i32,
    pub address: String,
}

pub struct Description {
    pub name: String,
    pub error: Option<RDKafkaErrorCode>,
    /// `None` on brokers that have no ids.
    pub id: Option<Uuid>,
    pub leaders: BTreeMap<i32, Option<Broker>>,
}

pub struct TopicConfig {
    pub name: String,
    pub settings: Result<BTreeMap<String, String>, RDKafkaErrorCode>,
}

pub struct Listed {
    pub partition: Partition,
    pub error: Option<RDKafkaErrorCode>,
    /// -1 if no record is as late as the time that was asked for, and lower still if no reply came.
    pub offset: i64,
    pub time_millis: i64,
}

#[derive(Clone, Copy)]
pub enum Isolation {
    Committed,
    Uncommitted,
}

impl<T: Reply> Replies<T> {
    pub fn new(client: Client) -> Result<Self, RDKafkaErrorCode> {
        // SAFETY: the client is alive, and outlives the queue.
        let queue = unsafe { rd::rd_kafka_queue_new(client.client().native_ptr()) };
        let queue = Owned::new(queue, rd::rd_kafka_queue_destroy).ok_or(RDKafkaErrorCode::Fail)?;
        Ok(Self {
            queue,
            client,
            kind: PhantomData,
        })
    }

    /// The next reply, and the broker that its request was meant for. Blocks.
    pub fn next(&self, until: Instant) -> Option<(i32, Result<Vec<T>, RDKafkaErrorCode>)> {
        // SAFETY: only requests of this kind are sent with this queue, and `event` outlives its reading.
        unsafe {
            let event = rd::rd_kafka_queue_poll(self.queue.get(), millis_until(until));
            let event = Owned::new(event, rd::rd_kafka_event_destroy)?;
            let broker = rd::rd_kafka_event_opaque(event.get()).addr() as i32;
            let reply = match code(rd::rd_kafka_event_error(event.get())) {
                Some(error) => Err(error),
                None => Ok(T::read_all(event.get())),
            };
            Some((broker, reply))
        }
    }

    pub(super) fn send_for_topics(
        &self,
        names: &[&str],
        options: &Options,
    ) -> Result<(), RDKafkaErrorCode> {
        let names = c_strings(names)?;
        let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: the collection and the request copy their arguments.
        unsafe {
            let topics =
                rd::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
            let topics = Owned::new(topics, rd::rd_kafka_TopicCollection_destroy)
                .ok_or(RDKafkaErrorCode::Fail)?;
            rd::rd_kafka_DescribeTopics(
                self.native(),
                topics.get(),
                options.get(),
                self.queue.get(),
            );
        }
        Ok(())
    }

    pub(super) fn native(&self) -> *mut rd::rd_kafka_t {
        self.client.client().native_ptr()
    }

    pub(super) fn options(
        &self,
        broker: i32,
        deadline: Instant,
    ) -> Result<Options, RDKafkaErrorCode> {
        // SAFETY: the options are ours, and librdkafka never follows the opaque pointer.
        unsafe {
            let options = rd::rd_kafka_AdminOptions_new(self.native(), T::OPERATION);
            let options = Owned::new(options, rd::rd_kafka_AdminOptions_destroy)
                .ok_or(RDKafkaErrorCode::Fail)?;
            let mut complaint = [0; 256];
            let millis = millis_until(deadline);
            rd::rd_kafka_AdminOptions_set_request_timeout(
                options.get(),
                millis,
                complaint.as_mut_ptr(),
                complaint.len(),
            );
            rd::rd_kafka_AdminOptions_set_broker(
                options.get(),
                broker,
                complaint.as_mut_ptr(),
                complaint.len(),
            );
            rd::rd_kafka_AdminOptions_set_opaque(
                options.get(),
                ptr::without_provenance_mut(broker as usize),
            );
            Ok(options)
        }
    }
}

impl Replies<Description> {
    /// No name may come twice.
    pub fn describe_topics(
        &self,
        broker: i32,
        names: &[&str],
        deadline: Instant,
    ) -> Result<(), RDKafkaErrorCode> {
        self.send_for_topics(names, &self.options(broker, deadline)?)
    }
}

impl Reply for Description {
    const OPERATION: rd::rd_kafka_admin_op_t =
        rd::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;

    unsafe fn read_all(event: *mut rd::rd_kafka_event_t) -> Vec<Self> {
        // SAFETY: every pointer belongs to `event`.
        unsafe {
            let result = rd::rd_kafka_event_DescribeTopics_result(event);
            let describe = |topic| {
                let error = rd::rd_kafka_TopicDescription_error(topic);
                let id = rd::rd_kafka_TopicDescription_topic_id(topic);
                let high = rd::rd_kafka_Uuid_most_significant_bits(id) as u64;
                let low = rd::rd_kafka_Uuid_least_significant_bits(id) as u64;
                let partitions =
                    elements(|count| rd::rd_kafka_TopicDescription_partitions(topic, count));
                Self {
                    name: text(rd::rd_kafka_TopicDescription_name(topic)).to_owned(),
                    error: (!error.is_null()).then(|| rd::rd_kafka_error_code(error).into()),
                    id: Some(Uuid::from_u64_pair(high, low)).filter(|id| !id.is_nil()),
                    leaders: partitions
                        .map(|info| {
                            (
                                rd::rd_kafka_TopicPartitionInfo_partition(info),
                                leader(info),
                            )
                        })
                        .collect(),
                }
            };
            elements(|count| rd::rd_kafka_DescribeTopics_result_topics(result, count))
                .map(describe)
                .collect()
        }
    }
}

impl Replies<TopicConfig> {
    pub fn describe_configs(
        &self,
        broker: i32,
        names: &[&str],
        deadline: Instant,
    ) -> Result<(), RDKafkaErrorCode> {
        let options = self.options(broker, deadline)?;
        // SAFETY: a resource copies its name, and the request copies the resources.
        unsafe {
            let mut resources = Vec::new();
            for name in c_strings(names)? {
                let kind = rd::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
                let resource = rd::rd_kafka_ConfigResource_new(kind, name.as_ptr());
                let resource = Owned::new(resource, rd::rd_kafka_ConfigResource_destroy);
                resources.push(resource.ok_or(RDKafkaErrorCode::InvalidTopic)?);
            }
            let mut pointers: Vec<_> = resources.iter().map(Owned::get).collect();
            let count = pointers.len();
            rd::rd_kafka_DescribeConfigs(
                self.native(),
                pointers.as_mut_ptr(),
                count,
                options.get(),
                self.queue.get(),
            );
        }
        Ok(())
    }
}

impl Reply for TopicConfig {
    const OPERATION: rd::rd_kafka_admin_op_t =
        rd::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS;

    unsafe fn read_all(event: *mut rd::rd_kafka_event_t) -> Vec<Self> {
        // SAFETY: every pointer belongs to `event`.
        unsafe {
            let result = rd::rd_kafka_event_DescribeConfigs_result(event);
            let setting = |entry| {
                let name = text(rd::rd_kafka_ConfigEntry_name(entry));
                (
                    name.to_owned(),
                    text(rd::rd_kafka_ConfigEntry_value(entry)).to_owned(),
                )
            };
            let config = |topic| Self {
                name: text(rd::rd_kafka_ConfigResource_name(topic)).to_owned(),
                settings: match code(rd::rd_kafka_ConfigResource_error(topic)) {
                    Some(error) => Err(error),
                    None => Ok(
                        elements(|count| rd::rd_kafka_ConfigResource_configs(topic, count))
                            .map(setting)
                            .collect(),
                    ),
                },
            };
            elements(|count| rd::rd_kafka_DescribeConfigs_result_resources(result, count))
                .map(config)
                .collect()
        }
    }
}

impl Replies<Listed> {
    /// `leader` leads all of the partitions, each of which holds what is asked as its offset.
    pub fn list_offsets(
        &self,
        leader: i32,
        partitions: &TopicPartitionList,
        isolation: Isolation,
        deadline: Instant,
    ) -> Result<(), RDKafkaErrorCode> {
        let options = self.options(leader, deadline)?;
        let level = match isolation {
            Isolation::Committed => {
                rd::rd_kafka_IsolationLevel_t::RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED
            }
            Isolation::Uncommitted => {
                rd::rd_kafka_IsolationLevel_t::RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED
            }
        };
        // SAFETY: the request copies the list, and does not change it.
        unsafe {
            let error = rd::rd_kafka_AdminOptions_set_isolation_level(options.get(), level);
            check_option(error)?;
            rd::rd_kafka_ListOffsets(
                self.native(),
                partitions.ptr(),
                options.get(),
                self.queue.get(),
            );
        }
        Ok(())
    }
}

impl Reply for Listed {
    const OPERATION: rd::rd_kafka_admin_op_t =
        rd::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_LISTOFFSETS;

    unsafe fn read_all(event: *mut rd::rd_kafka_event_t) -> Vec<Self> {
        // SAFETY: every pointer belongs to `event`.
        unsafe {
            let result = rd::rd_kafka_event_ListOffsets_result(event);
            let listed = |info| {
                let found = rd::rd_kafka_ListOffsetsResultInfo_topic_partition(info).as_ref()?;
                Some(Self {
                    partition: Partition::new(text(found.topic), found.partition),
                    error: code(found.err),
                    offset: found.offset,
                    time_millis: rd::rd_kafka_ListOffsetsResultInfo_timestamp(info),
                })
            };
            elements(|count| rd::rd_kafka_ListOffsets_result_infos(result, count))
                .filter_map(listed)
                .collect()
        }
    }
}

/// Takes what a setter of options has returned.
///
/// # Safety
/// `error` is null, or the caller's to destroy.
pub(super) unsafe fn check_option(
    error: *mut rd::rd_kafka_error_t,
) -> Result<(), RDKafkaErrorCode> {
    match Owned::new(error, rd::rd_kafka_error_destroy) {
        Some(_) => Err(RDKafkaErrorCode::InvalidArgument),
        None => Ok(()),
    }
}

/// # Safety
/// `info` belongs to a live event.
unsafe fn leader(info: *const rd::rd_kafka_TopicPartitionInfo_t) -> Option<Broker> {
    unsafe {
        let node = rd::rd_kafka_TopicPartitionInfo_leader(info);
        (!node.is_null()).then(|| Broker {
            id: rd::rd_kafka_Node_id(node),
            address: format!(
                "{}:{}",
                text(rd::rd_kafka_Node_host(node)),
                rd::rd_kafka_Node_port(node)
            ),
        })
    }
}

/// # Safety
/// `list` returns null, or an array whose length it has stored.
pub(super) unsafe fn elements<T>(
    list: impl FnOnce(*mut usize) -> *mut *const T,
) -> impl Iterator<Item = *const T> {
    let mut count = 0;
    let first = list(&mut count);
    let pointers = unsafe { slice(first, count) }
        .map(Vec::from)
        .unwrap_or_default();
    pointers.into_iter().filter(|pointer| !pointer.is_null())
}

fn code(error: rd::rd_kafka_resp_err_t) -> Option<RDKafkaErrorCode> {
    error.is_error().then(|| error.into())
}

pub(super) fn c_strings(names: &[&str]) -> Result<Vec<CString>, RDKafkaErrorCode> {
    names
        .iter()
        .map(|&name| CString::new(name).map_err(|_| RDKafkaErrorCode::InvalidTopic))
        .collect()
}

fn millis_until(instant: Instant) -> c_int {
    let micros = instant
        .saturating_duration_since(Instant::now())
        .as_micros();
    c_int::try_from(micros.div_ceil(1000)).unwrap_or(c_int::MAX)
}
