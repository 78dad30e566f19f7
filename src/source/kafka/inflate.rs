//! Decompresses record batches in bounded memory. librdkafka would inflate a whole fetch at once,
//! however large that gets, so `build.rs` sends its calls here. Snappy expands little, and stays its own.
//!
//! A batch that is refused ends its partition's part of the fetch. librdkafka reports an error, and
//! fetches from that batch again. The error is the same for a batch that is corrupt and for one that
//! only has to wait for the next fetch, so the waits are counted here, for the fetcher to tell which.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::quota::{self, BYTES_A_FETCH};
use crate::model::sync::lock;

/// librdkafka's default for `receive.message.max.bytes`.
pub const DEFAULT_BATCH_BYTES: usize = 100_000_000;
/// librdkafka drops the unread errors of a partition that is stopped, and their waits stay counted.
/// Each of those excuses one real error. A real one comes again with every fetch, so it is only late.
const MAX_WAITS: u32 = 32;

/// librdkafka does not say which client it calls for, so the largest limit of any counts.
static BATCH_BYTES: AtomicUsize = AtomicUsize::new(0);
/// For each topic and partition, the batches that were told to wait and whose errors are yet to be read.
static WAITS: Mutex<BTreeMap<(String, i32), u32>> = Mutex::new(BTreeMap::new());

/// With Kafka's numbers.
#[derive(Clone, Copy)]
pub enum Codec {
    Gzip = 1,
    Lz4 = 3,
    Zstd = 4,
}

pub fn allow_batches_of(bytes: usize) {
    BATCH_BYTES.fetch_max(bytes, Ordering::Relaxed);
}

/// `None` if the batch is corrupt or too large, or must wait. `partition` gives its topic and number.
pub fn batch(
    codec: Codec,
    compressed: &[u8],
    partition: impl FnOnce() -> Option<(String, i32)>,
) -> Option<Vec<u8>> {
    if !quota::may_inflate() {
        let partition = partition()?;
        let mut waits = lock(&WAITS);
        let count = waits.entry(partition).or_default();
        *count = MAX_WAITS.min(*count + 1);
        return None;
    }
    let inflated = decompress(codec, compressed, BATCH_BYTES.load(Ordering::Relaxed))?;
    quota::count_inflated(inflated.len());
    Some(inflated)
}

/// To be asked once for each of librdkafka's decompression errors: whether its batch only has to wait.
pub fn take_wait(topic: &str, partition: i32) -> bool {
    let key = (topic.to_owned(), partition);
    let mut waits = lock(&WAITS);
    let Some(count) = waits.remove(&key) else {
        return false;
    };
    if count > 1 {
        waits.insert(key, count - 1);
    }
    true
}

fn decompress(codec: Codec, compressed: &[u8], most: usize) -> Option<Vec<u8>> {
    let open = || -> Option<Box<dyn Read>> {
        Some(match codec {
            Codec::Gzip => Box::new(flate2::bufread::GzDecoder::new(compressed)),
            Codec::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(compressed)),
            Codec::Zstd => Box::new(zstd::Decoder::with_buffer(compressed).ok()?),
        })
    };
    let mut reader = open()?;
    let mut inflated = Vec::with_capacity(4 * compressed.len());
    reader
        .by_ref()
        .take(BYTES_A_FETCH as u64)
        .read_to_end(&mut inflated)
        .ok()?;
    // The rest of a large one is counted first, so that one which is refused is never held.
    let rest = std::io::copy(&mut reader.take(most as u64), &mut std::io::sink()).ok()?;
    let length = Some(inflated.len() + rest as usize).filter(|&length| length <= most)?;
    if rest > 0 {
        inflated = vec![0; length];
        open()?.read_exact(&mut inflated).ok()?;
    }
    Some(inflated)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offer(topic: &str, partition: i32, compressed: &[u8]) -> bool {
        allow_batches_of(DEFAULT_BATCH_BYTES);
        quota::within(1, partition as usize, || {
            batch(Codec::Zstd, compressed, || {
                Some((topic.to_owned(), partition))
            })
            .is_some()
        })
    }

    #[test]
    fn only_the_error_of_a_batch_that_waits_is_excused() {
        let large = zstd::encode_all(&vec![7; BYTES_A_FETCH][..], 1).unwrap();
        assert!(!offer("waits", 0, b"corrupt"));
        assert!(offer("waits", 1, &large));
        assert!(!offer("waits", 2, &large));
        assert!(!take_wait("waits", 0));
        assert!(take_wait("waits", 2));
        assert!(!take_wait("waits", 2), "one wait excuses one error");
        assert!(offer("waits", 2, &large), "the next fetch has room");
    }

    #[test]
    fn waits_whose_errors_were_dropped_excuse_only_a_few_others() {
        quota::count_inflated(BYTES_A_FETCH);
        for _ in 0..1000 {
            assert!(batch(Codec::Zstd, b"", || Some(("dropped".into(), 0))).is_none());
        }
        let excused = (0..1000).filter(|_| take_wait("dropped", 0)).count();
        assert_eq!(excused, MAX_WAITS as usize);
    }

    #[test]
    fn a_batch_is_whole_up_to_its_limit_and_refused_past_it_or_when_cut() {
        for length in [0, 1000, BYTES_A_FETCH + 1000] {
            let plain = vec![7; length];
            let packed = zstd::encode_all(&plain[..], 1).unwrap();
            assert!(
                decompress(Codec::Zstd, &packed, length) == Some(plain),
                "{length}"
            );
            assert!(
                decompress(Codec::Zstd, &packed[..packed.len() - 1], length).is_none(),
                "{length}"
            );
            assert!(
                length == 0 || decompress(Codec::Zstd, &packed, length - 1).is_none(),
                "{length}"
            );
        }
    }
}
