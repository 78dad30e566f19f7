//! The parts of librdkafka that rust-rdkafka hides or panics on: which partition an error is about,
//! leader epochs, topic ids, SASL extensions, decompression, and header names and commit metadata that
//! are not UTF-8.
//!
//! Every pointer here comes from librdkafka. It is either owned, by an `Owned` that destroys it, or
//! borrowed from an owned one and not kept beyond it.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::bindings as rd;
use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{IsError, RDKafkaErrorCode};
use rdkafka::{ClientContext, TopicPartitionList};
use uuid::Uuid;

use super::inflate::{self, Codec};
use crate::record::Header;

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
}

/// # Safety
/// `pointer` is null or a C string that lives for `'a`.
unsafe fn text<'a>(pointer: *const c_char) -> &'a str {
    if pointer.is_null() { "" } else { unsafe { CStr::from_ptr(pointer) }.to_str().unwrap_or_default() }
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
        Some(Self { queue: Owned::new(queue, rd::rd_kafka_queue_destroy)?, client })
    }

    /// Lends the next event to `read`, without waiting for one.
    pub fn poll<T>(&mut self, read: impl FnOnce(Fetched) -> T) -> Option<T> {
        // SAFETY: all that is lent belongs to `event` or `about`, which outlive the call to `read`.
        unsafe {
            let event = Owned::new(rd::rd_kafka_queue_poll(self.queue.get(), 0), rd::rd_kafka_event_destroy)?;
            Some(match rd::rd_kafka_event_type(event.get()) {
                rd::RD_KAFKA_EVENT_FETCH
                    if let Some(message) = rd::rd_kafka_event_message_next(event.get()).as_ref() =>
                {
                    read(Fetched::Record(borrow_message(message)))
                }
                rd::RD_KAFKA_EVENT_ERROR => {
                    let (code, message) = (
                        rd::rd_kafka_event_error(event.get()).into(),
                        text(rd::rd_kafka_event_error_string(event.get())),
                    );
                    match Owned::new(
                        rd::rd_kafka_event_topic_partition(event.get()),
                        rd::rd_kafka_topic_partition_destroy,
                    ) {
                        Some(about) => {
                            let &rd::rd_kafka_topic_partition_t { topic, partition, offset, .. } = about.0.as_ref();
                            read(Fetched::Signal { topic: text(topic), partition, offset, code, text: message })
                        }
                        None => read(Fetched::Note(message)),
                    }
                }
                _ => {
                    let (mut facility, mut line, mut level) = (ptr::null(), ptr::null(), 0);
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
        let (mut list, mut headers) = (ptr::null_mut(), Vec::new());
        let (mut name, mut value, mut length) = (ptr::null(), ptr::null::<c_void>(), 0);
        if !rd::rd_kafka_message_headers(message, &mut list).is_error() {
            while !rd::rd_kafka_header_get_all(list, headers.len(), &mut name, &mut value, &mut length).is_error() {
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
            time_millis: Some(rd::rd_kafka_message_timestamp(message, ptr::null_mut())).filter(|millis| *millis >= 0),
            key: slice(message.key.cast::<u8>(), message.key_len),
            body: slice(message.payload.cast::<u8>(), message.len),
            headers,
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
            .map(|element| slice(element.metadata.cast::<u8>(), element.metadata_size).unwrap_or_default().to_vec())
            .collect()
    }
}

/// The topic's id, which is `None` on brokers that have none. Blocks.
pub fn topic_id<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    topic: &str,
    timeout: Duration,
) -> Result<Option<Uuid>, RDKafkaErrorCode> {
    let (client, millis) = (consumer.client().native_ptr(), timeout.as_millis() as i32);
    let name = CString::new(topic).map_err(|_| RDKafkaErrorCode::InvalidTopic)?;
    let (unanswered, operation) =
        (RDKafkaErrorCode::OperationTimedOut, rd::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
    // SAFETY: the request copies its arguments, and the description is read while `event` lives.
    unsafe {
        let queue = Owned::new(rd::rd_kafka_queue_new(client), rd::rd_kafka_queue_destroy).ok_or(unanswered)?;
        let options = Owned::new(rd::rd_kafka_AdminOptions_new(client, operation), rd::rd_kafka_AdminOptions_destroy)
            .ok_or(unanswered)?;
        rd::rd_kafka_AdminOptions_set_request_timeout(options.get(), millis, ptr::null_mut(), 0);
        let topics = rd::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
        let topics = Owned::new(topics, rd::rd_kafka_TopicCollection_destroy).ok_or(unanswered)?;
        rd::rd_kafka_DescribeTopics(client, topics.get(), options.get(), queue.get());

        let event = Owned::new(rd::rd_kafka_queue_poll(queue.get(), millis + 1000), rd::rd_kafka_event_destroy)
            .ok_or(unanswered)?;
        let (error, result) =
            (rd::rd_kafka_event_error(event.get()), rd::rd_kafka_event_DescribeTopics_result(event.get()));
        if error.is_error() || result.is_null() {
            return Err(error.into());
        }
        let mut count = 0;
        let descriptions = rd::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        let description = *slice(descriptions, count).and_then(<[_]>::first).ok_or(unanswered)?;
        let error = rd::rd_kafka_TopicDescription_error(description);
        if !error.is_null() {
            return Err(rd::rd_kafka_error_code(error).into());
        }
        let id = rd::rd_kafka_TopicDescription_topic_id(description);
        let halves = (rd::rd_kafka_Uuid_most_significant_bits(id), rd::rd_kafka_Uuid_least_significant_bits(id));
        Ok(Some(Uuid::from_u64_pair(halves.0 as u64, halves.1 as u64)).filter(|id| !id.is_nil()))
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
    let (token, extensions) =
        (c_string(token)?, extensions.iter().map(|text| c_string(text)).collect::<Result<Vec<_>, _>>()?);
    let (mut pointers, mut complaint) = (extensions.iter().map(|text| text.as_ptr()).collect::<Vec<_>>(), [0; 256]);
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
    if error.is_error() { Err(error.into()) } else { Ok(()) }
}

/// Raises an authentication error in the client, with this cause.
pub fn report_no_token<C: ClientContext>(client: &Client<C>, cause: &str) {
    let cause = CString::new(cause).unwrap_or_default();
    // SAFETY: the string outlives the call, which copies it.
    unsafe { rd::rd_kafka_oauthbearer_set_token_failure(client.native_ptr(), cause.as_ptr()) };
}

/// Inflates a batch into memory that librdkafka frees, and returns whether it did.
///
/// # Safety
/// `batch` points at `length` bytes, and `out` and `out_length` can be written.
unsafe fn decompress(codec: Codec, batch: *const u8, length: usize, out: *mut *mut u8, out_length: *mut usize) -> bool {
    unsafe {
        let Some(inflated) = slice(batch, length).and_then(|batch| inflate::batch(codec, batch)) else { return false };
        let copy = rd::rd_kafka_mem_malloc(ptr::null_mut(), inflated.len().max(1)).cast::<u8>();
        copy.copy_from_nonoverlapping(inflated.as_ptr(), inflated.len());
        (*out, *out_length) = (copy, inflated.len());
    }
    true
}

fn decompression_error(has_worked: bool) -> rd::rd_kafka_resp_err_t {
    use rd::rd_kafka_resp_err_t::{RD_KAFKA_RESP_ERR__BAD_COMPRESSION, RD_KAFKA_RESP_ERR_NO_ERROR};
    if has_worked { RD_KAFKA_RESP_ERR_NO_ERROR } else { RD_KAFKA_RESP_ERR__BAD_COMPRESSION }
}

// SAFETY: these three have the signatures of rdgz.h, rdkafka_lz4.h and rdkafka_zstd.h, and only
// librdkafka calls them. The tests in `limits` show that it does.

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_gz_decompress(batch: *const u8, length: c_int, out_length: *mut u64) -> *mut u8 {
    let (mut out, mut inflated) = (ptr::null_mut(), 0);
    unsafe {
        decompress(Codec::Gzip, batch, length as usize, &mut out, &mut inflated);
        *out_length = inflated as u64;
    }
    out
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_kafka_lz4_decompress(
    _broker: *mut c_void,
    _has_proper_checksum: c_int,
    _offset: i64,
    batch: *const u8,
    length: usize,
    out: *mut *mut u8,
    out_length: *mut usize,
) -> rd::rd_kafka_resp_err_t {
    decompression_error(unsafe { decompress(Codec::Lz4, batch, length, out, out_length) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_kafka_zstd_decompress(
    _broker: *mut c_void,
    batch: *const u8,
    length: usize,
    out: *mut *mut u8,
    out_length: *mut usize,
) -> rd::rd_kafka_resp_err_t {
    decompression_error(unsafe { decompress(Codec::Zstd, batch, length, out, out_length) })
}
