//! Bounds the records that one fetch yields, and the bytes that it inflates to.
//!
//! librdkafka allocates some hundred bytes for each record of a fetch before it hands over the first,
//! and a batch can hold millions. Once the quota of records is spent, it is told that the response was
//! cut short there. Brokers cut responses too, so it keeps the records that it has, fetches the same
//! batch again, and skips to the next one. `inflate.rs` acts on the quota of bytes.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;

const RECORDS_A_FETCH: usize = 100_000;
/// librdkafka takes a partition that yields nothing for one whose batch is too large to fetch.
const MIN_RECORDS_A_PARTITION: usize = 16;
/// Once a fetch has inflated to this, its other batches wait for the next.
pub const BYTES_A_FETCH: usize = 16 << 20;

// Each connection has a thread, which parses one fetch after another.
thread_local! {
    static FETCH: RefCell<Fetch> = RefCell::default();
    /// How many more records the partition that is being parsed may yield. `None` between partitions.
    static LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Requests and partitions are told apart by their addresses, which are only compared for equality.
#[derive(Default)]
struct Fetch {
    request: usize,
    partitions: HashSet<usize>,
    records: usize,
    inflated_bytes: usize,
}

impl Fetch {
    /// How many records the partition may yield.
    fn admit(&mut self, request: usize, partition: usize) -> usize {
        // The next request can get the same address, but no fetch holds a partition twice.
        if request != self.request || self.partitions.contains(&partition) {
            self.request = request;
            self.partitions.clear();
            self.records = 0;
            self.inflated_bytes = 0;
        }
        self.partitions.insert(partition);
        RECORDS_A_FETCH
            .saturating_sub(self.records)
            .max(MIN_RECORDS_A_PARTITION)
    }
}

/// Runs `parse` on one partition's part of a fetch.
pub fn within<T>(request: usize, partition: usize, parse: impl FnOnce() -> T) -> T {
    let allowed = FETCH.with_borrow_mut(|fetch| fetch.admit(request, partition));
    LEFT.set(Some(allowed));
    let result = parse();
    let left = LEFT.take().unwrap_or_default();
    FETCH.with_borrow_mut(|fetch| fetch.records += allowed - left);
    result
}

pub fn count_record() {
    LEFT.set(LEFT.get().map(|left| left.saturating_sub(1)));
}

pub fn is_spent() -> bool {
    LEFT.get() == Some(0)
}

pub fn count_inflated(bytes: usize) {
    FETCH.with_borrow_mut(|fetch| fetch.inflated_bytes += bytes);
}

pub fn may_inflate() -> bool {
    FETCH.with_borrow(|fetch| fetch.inflated_bytes < BYTES_A_FETCH)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn yielded(request: usize, partition: usize, records: usize) -> usize {
        within(request, partition, || {
            (0..records)
                .take_while(|_| !is_spent())
                .inspect(|_| count_record())
                .count()
        })
    }

    #[test]
    fn a_fetchs_partitions_share_its_bytes_whatever_their_addresses() {
        let inflates = |request, partition| {
            within(request, partition, || {
                let is_allowed = may_inflate();
                count_inflated(BYTES_A_FETCH / 2);
                is_allowed
            })
        };
        assert_eq!(
            [30, 10, 20].map(|partition| inflates(9, partition)),
            [true, true, false]
        );
        assert!(
            inflates(9, 20),
            "a partition that comes again is in another fetch"
        );
        assert!(inflates(9, 30));
        assert!(inflates(3, 10), "so is one of another request");
    }

    #[test]
    fn a_fetchs_partitions_share_its_quota_and_each_makes_progress() {
        assert_eq!(yielded(1, 10, 30_000), 30_000);
        assert_eq!(yielded(1, 11, 1 << 20), RECORDS_A_FETCH - 30_000);
        assert_eq!(yielded(1, 12, 1 << 20), MIN_RECORDS_A_PARTITION);
        assert!(!is_spent(), "the rest of the response must still be parsed");
        assert_eq!(yielded(1, 12, 1 << 20), RECORDS_A_FETCH);
        assert_eq!(yielded(2, 10, 1 << 20), RECORDS_A_FETCH);
    }
}
