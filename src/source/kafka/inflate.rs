//! Decompresses record batches in bounded memory. librdkafka would inflate a whole fetch at once,
//! however large that gets, so `build.rs` sends its calls here. Snappy expands little, and stays its own.
//!
//! A batch that is refused ends its partition's part of the fetch. librdkafka reports an error, and
//! fetches from that batch again.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io::Read;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::model::sync::lock;

/// Once a fetch has inflated to this, its other batches wait for the next.
const FETCH_BYTES: usize = 16 << 20;
/// librdkafka's default for `receive.message.max.bytes`.
pub const DEFAULT_BATCH_BYTES: usize = 100_000_000;

/// librdkafka does not say which client it calls for, so the largest limit of any counts.
static BATCH_BYTES: AtomicUsize = AtomicUsize::new(0);
/// The codec and the compressed length of each batch that was told to wait.
static PUT_OFF: Mutex<BTreeSet<(u8, usize)>> = Mutex::new(BTreeSet::new());

thread_local! {
    /// Each connection has a thread: where its last batch ended, and what its fetch has inflated to.
    static FETCH: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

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

/// `None` if the batch is corrupt or too large, or must wait.
pub fn batch(codec: Codec, compressed: &[u8]) -> Option<Vec<u8>> {
    let place = compressed.as_ptr_range();
    let (last_end, so_far) = FETCH.get();
    // A fetch is one buffer, which is read from its front.
    let so_far = if place.start.addr() >= last_end {
        so_far
    } else {
        0
    };
    let inflated = if so_far >= FETCH_BYTES {
        lock(&PUT_OFF).insert((codec as u8, compressed.len()));
        None
    } else {
        decompress(codec, compressed, BATCH_BYTES.load(Ordering::Relaxed)).or_else(|| {
            lock(&PUT_OFF).remove(&(codec as u8, compressed.len()));
            None
        })
    };
    FETCH.set((
        place.end.addr(),
        so_far + inflated.as_ref().map_or(0, Vec::len),
    ));
    inflated
}

/// Whether librdkafka's error is about a batch that only has to wait. It reads
/// "Decompression (codec 0x1) of message at 7 of 1234 bytes failed".
pub fn was_put_off(error: &str) -> bool {
    let codec = error
        .split_once("(codec 0x")
        .and_then(|(_, rest)| rest.split_once(')')?.0.parse().ok());
    let length = error
        .split_once(" bytes failed")
        .and_then(|(start, _)| start.rsplit(' ').next()?.parse().ok());
    codec
        .zip(length)
        .is_some_and(|batch| lock(&PUT_OFF).contains(&batch))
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
        .take(FETCH_BYTES as u64)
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

    #[test]
    fn a_batch_is_whole_up_to_its_limit_and_refused_past_it_or_when_cut() {
        for length in [0, 1000, FETCH_BYTES + 1000] {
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
