//! The functions that the linker puts in place of librdkafka's own; see `build.rs`.
//!
//! In a program that is linked without those flags nothing calls them, so they are discarded along
//! with their references to `__real_` names.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::ptr;

use rdkafka::bindings as rd;

use super::slice;
use crate::source::kafka::inflate::{self, Codec};
use crate::source::kafka::quota;

thread_local! {
    /// The partition whose records this thread is parsing; null between partitions.
    static PARSING: Cell<*mut c_void> = const { Cell::new(ptr::null_mut()) };
}

/// The topic and the number of the partition that is being parsed.
fn partition_being_parsed() -> Option<(String, i32)> {
    let partition = PARSING.get();
    if partition.is_null() {
        return None;
    }
    // SAFETY: librdkafka holds the partition for as long as it parses it. The description is a copy
    // of our own, with a topic that ends in a zero.
    unsafe {
        let description = rd_kafka_topic_partition_new_from_rktp(partition);
        let topic = CStr::from_ptr((*description).topic)
            .to_string_lossy()
            .into_owned();
        let number = (*description).partition;
        rd::rd_kafka_topic_partition_destroy(description);
        Some((topic, number))
    }
}

/// Inflates a batch into memory that librdkafka frees, and returns whether it did.
///
/// # Safety
/// `batch` points at `length` bytes, and `out` and `out_length` can be written.
unsafe fn decompress(
    codec: Codec,
    batch: *const u8,
    length: usize,
    out: *mut *mut u8,
    out_length: *mut usize,
) -> bool {
    unsafe {
        let Some(inflated) = slice(batch, length)
            .and_then(|batch| inflate::batch(codec, batch, partition_being_parsed))
        else {
            return false;
        };
        let copy = rd::rd_kafka_mem_malloc(ptr::null_mut(), inflated.len().max(1)).cast::<u8>();
        copy.copy_from_nonoverlapping(inflated.as_ptr(), inflated.len());
        (*out, *out_length) = (copy, inflated.len());
    }
    true
}

fn decompression_error(has_worked: bool) -> rd::rd_kafka_resp_err_t {
    use rd::rd_kafka_resp_err_t::{RD_KAFKA_RESP_ERR__BAD_COMPRESSION, RD_KAFKA_RESP_ERR_NO_ERROR};
    if has_worked {
        RD_KAFKA_RESP_ERR_NO_ERROR
    } else {
        RD_KAFKA_RESP_ERR__BAD_COMPRESSION
    }
}

// SAFETY: these three have the signatures of rdgz.h, rdkafka_lz4.h and rdkafka_zstd.h, and only
// librdkafka calls them. The tests in `limits` show that it does.

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_gz_decompress(
    batch: *const u8,
    length: c_int,
    out_length: *mut u64,
) -> *mut u8 {
    let mut out = ptr::null_mut();
    let mut inflated = 0;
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

/// `rd_kafka_fetch_pos_t` of rdkafka_int.h.
#[repr(C)]
struct FetchPosition {
    offset: i64,
    leader_epoch: i32,
    is_validated: u8,
}

// SAFETY: these have the signatures of rdkafka_msgset.h, rdkafka_op.h, rdkafka_partition.h and rdbuf.h.
// Each wrapper below passes its arguments on untouched.
unsafe extern "C" {
    fn __real_rd_kafka_msgset_parse(
        response: *mut c_void,
        request: *mut c_void,
        partition: *mut c_void,
        aborted: *mut c_void,
        version: *const c_void,
    ) -> c_int;

    fn __real_rd_kafka_op_new_fetch_msg(
        message: *mut *mut c_void,
        partition: *mut c_void,
        version: i32,
        buffer: *mut c_void,
        position: FetchPosition,
        key_length: usize,
        key: *const c_void,
        value_length: usize,
        value: *const c_void,
    ) -> *mut c_void;

    fn rd_kafka_topic_partition_new_from_rktp(
        partition: *mut c_void,
    ) -> *mut rd::rd_kafka_topic_partition_t;

    fn __real_rd_slice_read_uvarint(slice: *mut c_void, number: *mut u64) -> usize;
}

/// Parses one partition's part of a fetch.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_kafka_msgset_parse(
    response: *mut c_void,
    request: *mut c_void,
    partition: *mut c_void,
    aborted: *mut c_void,
    version: *const c_void,
) -> c_int {
    PARSING.set(partition);
    let code = quota::within(request.addr(), partition.addr(), || unsafe {
        __real_rd_kafka_msgset_parse(response, request, partition, aborted, version)
    });
    PARSING.set(ptr::null_mut());
    code
}

/// Allocates one record, once all of it has been parsed.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_kafka_op_new_fetch_msg(
    message: *mut *mut c_void,
    partition: *mut c_void,
    version: i32,
    buffer: *mut c_void,
    position: FetchPosition,
    key_length: usize,
    key: *const c_void,
    value_length: usize,
    value: *const c_void,
) -> *mut c_void {
    quota::count_record();
    unsafe {
        __real_rd_kafka_op_new_fetch_msg(
            message,
            partition,
            version,
            buffer,
            position,
            key_length,
            key,
            value_length,
            value,
        )
    }
}

/// A record starts with a varint. Reading no bytes of it means that the response ends here.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_slice_read_uvarint(slice: *mut c_void, number: *mut u64) -> usize {
    if quota::is_spent() {
        0
    } else {
        unsafe { __real_rd_slice_read_uvarint(slice, number) }
    }
}
