//! Asks what the brokers would let this client do.

use std::time::Instant;

use rdkafka::bindings as rd;
use rdkafka::error::RDKafkaErrorCode;

use super::admin::{Options, Replies, Reply, c_strings, check_option, elements};
use super::{slice, text};

pub struct Permit {
    pub name: String,
    /// `None` if the broker does not say.
    pub allowed: Option<Allowed>,
}

#[derive(Clone, Copy, Default)]
pub struct Allowed {
    pub read: bool,
    pub write: bool,
}

pub struct TopicPermit(pub Permit);
pub struct GroupPermit(pub Permit);

impl Replies<TopicPermit> {
    /// No name may come twice.
    pub fn ask_topics(
        &self,
        broker: i32,
        names: &[&str],
        deadline: Instant,
    ) -> Result<(), RDKafkaErrorCode> {
        self.send_for_topics(names, &with_operations(self.options(broker, deadline)?)?)
    }
}

impl Replies<GroupPermit> {
    pub fn ask_group(&self, name: &str, deadline: Instant) -> Result<(), RDKafkaErrorCode> {
        // With no broker's id, it goes to the group's coordinator.
        let options = with_operations(self.options(-1, deadline)?)?;
        let names = c_strings(&[name])?;
        let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: the request copies its arguments.
        unsafe {
            rd::rd_kafka_DescribeConsumerGroups(
                self.native(),
                pointers.as_mut_ptr(),
                pointers.len(),
                options.get(),
                self.queue.get(),
            );
        }
        Ok(())
    }
}

impl Reply for TopicPermit {
    const OPERATION: rd::rd_kafka_admin_op_t =
        rd::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;

    unsafe fn read_all(event: *mut rd::rd_kafka_event_t) -> Vec<Self> {
        // SAFETY: every pointer belongs to `event`.
        unsafe {
            let result = rd::rd_kafka_event_DescribeTopics_result(event);
            let permit = |topic| {
                Self(Permit {
                    name: text(rd::rd_kafka_TopicDescription_name(topic)).to_owned(),
                    allowed: allowed(rd::rd_kafka_TopicDescription_error(topic), |count| {
                        rd::rd_kafka_TopicDescription_authorized_operations(topic, count)
                    }),
                })
            };
            elements(|count| rd::rd_kafka_DescribeTopics_result_topics(result, count))
                .map(permit)
                .collect()
        }
    }
}

impl Reply for GroupPermit {
    const OPERATION: rd::rd_kafka_admin_op_t =
        rd::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS;

    unsafe fn read_all(event: *mut rd::rd_kafka_event_t) -> Vec<Self> {
        // SAFETY: every pointer belongs to `event`.
        unsafe {
            let result = rd::rd_kafka_event_DescribeConsumerGroups_result(event);
            let permit = |group| {
                Self(Permit {
                    name: text(rd::rd_kafka_ConsumerGroupDescription_group_id(group)).to_owned(),
                    allowed: allowed(
                        rd::rd_kafka_ConsumerGroupDescription_error(group),
                        |count| {
                            rd::rd_kafka_ConsumerGroupDescription_authorized_operations(
                                group, count,
                            )
                        },
                    ),
                })
            };
            elements(|count| rd::rd_kafka_DescribeConsumerGroups_result_groups(result, count))
                .map(permit)
                .collect()
        }
    }
}

fn with_operations(options: Options) -> Result<Options, RDKafkaErrorCode> {
    // SAFETY: the options are ours, and so is the error.
    unsafe {
        let error = rd::rd_kafka_AdminOptions_set_include_authorized_operations(options.get(), 1);
        check_option(error)?;
    }
    Ok(options)
}

/// # Safety
/// `error` is null or live, and `list` returns null or an array whose length it has stored.
unsafe fn allowed(
    error: *const rd::rd_kafka_error_t,
    list: impl FnOnce(*mut usize) -> *const rd::rd_kafka_AclOperation_t,
) -> Option<Allowed> {
    use RDKafkaErrorCode::{GroupAuthorizationFailed, TopicAuthorizationFailed};
    use rd::rd_kafka_AclOperation_t::{
        RD_KAFKA_ACL_OPERATION_READ as READ, RD_KAFKA_ACL_OPERATION_WRITE as WRITE,
    };

    if !error.is_null() {
        let code = unsafe { rd::rd_kafka_error_code(error) }.into();
        return matches!(code, GroupAuthorizationFailed | TopicAuthorizationFailed)
            .then(Allowed::default);
    }
    let mut count = 0;
    // As numbers, since a later broker may name an operation that the enum lacks.
    let first = list(&mut count).cast::<u32>();
    let operations = unsafe { slice(first, count) }.filter(|list| !list.is_empty())?;
    Some(Allowed {
        read: operations.contains(&(READ as u32)),
        write: operations.contains(&(WRITE as u32)),
    })
}
