//! Bounds the number of records that one fetch yields.
//!
//! librdkafka allocates some hundred bytes for each record of a fetch before it hands over the first,
//! and a batch can hold millions. Once the quota is spent, it is told that the response was cut short
//! there. Brokers cut responses too, so it keeps the records that it has, fetches the same batch again,
//! and skips to the next one.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;

const RECORDS_A_FETCH: usize = 100_000;
/// librdkafka takes a partition that yields nothing for one whose batch is too large to fetch.
const MIN_RECORDS_A_PARTITION: usize = 16;

// Each connection has a thread, which parses one fetch after another.
thread_local! {
    static FETCH: RefCell<Fetch> = RefCell::default();
    /// How many more records the partition that is being parsed may yield. `None` between partitions.
    static LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Requests and partitions are known by their addresses.
#[derive(Default)]
struct Fetch {
    request: usize,
    partitions: HashSet<usize>,
    records: usize,
}

impl Fetch {
    /// How many records the partition may yield.
    fn admit(&mut self, request: usize, partition: usize) -> usize {
        // The next request can get the same address, but no fetch holds a partition twice.
        if request != self.request || self.partitions.contains(&partition) {
            self.request = request;
            self.partitions.clear();
            self.records = 0;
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
    fn a_fetchs_partitions_share_its_quota_and_each_makes_progress() {
        assert_eq!(yielded(1, 10, 30_000), 30_000);
        assert_eq!(yielded(1, 11, 1 << 20), RECORDS_A_FETCH - 30_000);
        assert_eq!(yielded(1, 12, 1 << 20), MIN_RECORDS_A_PARTITION);
        assert!(!is_spent(), "the rest of the response must still be parsed");
        assert_eq!(yielded(1, 12, 1 << 20), RECORDS_A_FETCH);
        assert_eq!(yielded(2, 10, 1 << 20), RECORDS_A_FETCH);
    }
}
