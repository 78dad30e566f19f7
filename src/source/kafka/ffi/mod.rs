//! The parts of librdkafka that rust-rdkafka hides or panics on: which partition an error is about,
//! leader epochs, requests to one broker, SASL extensions, the parsing of a fetch, and header names and
//! commit metadata that are not UTF-8.
//!
//! Every pointer here comes from librdkafka. It is either owned, by an `Owned` that destroys it, or
//! borrowed from an owned one and not kept beyond it.
#![allow(unsafe_code)]

mod admin;
mod permits;
mod wrapped;

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use rdkafka::bindings as rd;
use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{IsError, RDKafkaErrorCode};
use rdkafka::{ClientContext, TopicPartitionList};

pub use self::admin::{Broker, Description, Isolation, Listed, Replies, Reply, TopicConfig};
pub use self::permits::{GroupPermit, Permit, TopicPermit};
use crate::model::record::Header;

struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self(pointer, destroy))
    }

    fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer is ours, and this is the destructor that came with it.
        unsafe { (self.1)(self.get()) }
    }
}

/// A consumer whose events are read here instead of through rust-rdkafka.
pub struct RawConsumer<C: ConsumerContext> {
    /// Declared first, because a client cannot be destroyed while one of its queues is held.
    queue: Owned<rd::rd_kafka_queue_t>,
    pub client: Arc<BaseConsumer<C>>,
}

// SAFETY: librdkafka's queues may be used from any thread.
unsafe impl<C: ConsumerContext> Send for RawConsumer<C> {}

pub enum Fetched<'a> {
    Record(Message<'a>),
    /// An error, or the end of the partition, which librdkafka reports as one.
    Signal {
        topic: &'a str,
        partition: i32,
        offset: i64,
        code: RDKafkaErrorCode,
        text: &'a str,
    },
    /// A log line, or an error that is about no partition.
    Note(&'a str),
}

pub struct Message<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub epoch: Option<i32>,
    pub time_millis: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub body: Option<&'a [u8]>,
    pub headers: Vec<Header>,
    /// librdkafka refuses more than 100,000 headers, and then gives none of them.
    pub has_lost_headers: bool,
}

/// # Safety
/// `pointer` is null or a C string that lives for `'a`.
unsafe fn text<'a>(pointer: *const c_char) -> &'a str {
    if pointer.is_null() {
        ""
    } else {
        unsafe { CStr::from_ptr(pointer) }
            .to_str()
            .unwrap_or_default()
    }
}

/// # Safety
/// `pointer` is null or points at `length` items that live for `'a`.
unsafe fn slice<'a, T>(pointer: *const T, length: usize) -> Option<&'a [T]> {
    (!pointer.is_null()).then(|| unsafe { std::slice::from_raw_parts(pointer, length) })
}

impl<C: ConsumerContext> RawConsumer<C> {
    /// `None` if the client has no group id.
    pub fn new(client: Arc<BaseConsumer<C>>) -> Option<Self> {
        // SAFETY: the client is alive, and outlives the queue.
        let queue = unsafe { rd::rd_kafka_queue_get_consumer(client.client().native_ptr()) };
        Some(Self {
            queue: Owned::new(queue, rd::rd_kafka_queue_destroy)?,
            client,
        })
    }

    /// Lends the next event to `read`, without waiting for one.
    pub fn poll<T>(&mut self, read: impl FnOnce(Fetched) -> T) -> Option<T> {
        // SAFETY: all that is lent belongs to `event` or `about`, which outlive the call to `read`.
        unsafe {
            let event = Owned::new(
                rd::rd_kafka_queue_poll(self.queue.get(), 0),
                rd::rd_kafka_event_destroy,
            )?;
            Some(match rd::rd_kafka_event_type(event.get()) {
                rd::RD_KAFKA_EVENT_FETCH
                    if let Some(message) =
                        rd::rd_kafka_event_message_next(event.get()).as_ref() =>
                {
                    read(Fetched::Record(borrow_message(message)))
                }
                rd::RD_KAFKA_EVENT_ERROR => {
                    let code = rd::rd_kafka_event_error(event.get()).into();
                    let message = text(rd::rd_kafka_event_error_string(event.get()));
                    match Owned::new(
                        rd::rd_kafka_event_topic_partition(event.get()),
                        rd::rd_kafka_topic_partition_destroy,
                    ) {
                        Some(about) => {
                            let &rd::rd_kafka_topic_partition_t {
                                topic,
                                partition,
                                offset,
                                ..
                            } = about.0.as_ref();
                            read(Fetched::Signal {
                                topic: text(topic),
                                partition,
                                offset,
                                code,
                                text: message,
                            })
                        }
                        None => read(Fetched::Note(message)),
                    }
                }
                _ => {
                    let mut facility = ptr::null();
                    let mut line = ptr::null();
                    let mut level = 0;
                    rd::rd_kafka_event_log(event.get(), &mut facility, &mut line, &mut level);
                    read(Fetched::Note(text(line)))
                }
            })
        }
    }
}

/// # Safety
/// `message` is a fetched message of a live event.
unsafe fn borrow_message(message: &rd::rd_kafka_message_t) -> Message<'_> {
    unsafe {
        let mut list = ptr::null_mut();
        let mut headers = Vec::new();
        let mut name = ptr::null();
        let mut value = ptr::null::<c_void>();
        let mut length = 0;
        let parsed = rd::rd_kafka_message_headers(message, &mut list);
        if !parsed.is_error() {
            while !rd::rd_kafka_header_get_all(
                list,
                headers.len(),
                &mut name,
                &mut value,
                &mut length,
            )
            .is_error()
            {
                headers.push(Header {
                    name: CStr::from_ptr(name).to_bytes().to_vec(),
                    value: slice(value.cast::<u8>(), length).map(Vec::from),
                });
            }
        }
        Message {
            topic: text(rd::rd_kafka_topic_name(message.rkt)),
            partition: message.partition,
            offset: message.offset,
            epoch: Some(rd::rd_kafka_message_leader_epoch(message)).filter(|epoch| *epoch >= 0),
            time_millis: Some(rd::rd_kafka_message_timestamp(message, ptr::null_mut()))
                .filter(|millis| *millis >= 0),
            key: slice(message.key.cast::<u8>(), message.key_len),
            body: slice(message.payload.cast::<u8>(), message.len),
            headers,
            has_lost_headers: parsed.is_error()
                && parsed != rd::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__NOENT,
        }
    }
}

/// The metadata of each element, as bytes.
pub fn commit_metadata(list: &TopicPartitionList) -> Vec<Vec<u8>> {
    // SAFETY: the list owns its elements and their metadata, and is borrowed throughout.
    unsafe {
        let elements = slice((*list.ptr()).elems, list.count()).unwrap_or_default();
        elements
            .iter()
            .map(|element| {
                slice(element.metadata.cast::<u8>(), element.metadata_size)
                    .unwrap_or_default()
                    .to_vec()
            })
            .collect()
    }
}

/// Gives the client a token for OAUTHBEARER, with the extensions' names and values in turn. The
/// error's text is left out, since it can quote the token.
pub fn set_token<C: ClientContext>(
    client: &Client<C>,
    token: &str,
    expires_millis: i64,
    extensions: &[String],
) -> Result<(), RDKafkaErrorCode> {
    let c_string = |text: &str| CString::new(text).map_err(|_| RDKafkaErrorCode::InvalidArgument);
    let token = c_string(token)?;
    let extensions = extensions
        .iter()
        .map(|text| c_string(text))
        .collect::<Result<Vec<_>, _>>()?;
    let mut pointers = extensions
        .iter()
        .map(|text| text.as_ptr())
        .collect::<Vec<_>>();
    let mut complaint = [0; 256];
    // SAFETY: every string and both arrays outlive the call, which copies what it keeps.
    let error = unsafe {
        rd::rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            token.as_ptr(),
            expires_millis,
            c"counterfoil".as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            complaint.as_mut_ptr(),
            complaint.len(),
        )
    };
    if error.is_error() {
        Err(error.into())
    } else {
        Ok(())
    }
}

/// Raises an authentication error in the client, with this cause.
pub fn report_no_token<C: ClientContext>(client: &Client<C>, cause: &str) {
    let cause = CString::new(cause).unwrap_or_default();
    // SAFETY: the string outlives the call, which copies it.
    unsafe { rd::rd_kafka_oauthbearer_set_token_failure(client.native_ptr(), cause.as_ptr()) };
}
