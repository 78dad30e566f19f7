//! Notices a partition of which nothing arrives, although its leader answers surveys and has more.
//!
//! librdkafka retries such a fetch for ever without a word. One cause is a topic that was created again:
//! its leader epochs start anew, and a client that has seen higher ones takes its metadata for outdated.

use std::time::{Duration, Instant};

pub struct Stall {
    read: i64,
    since: Instant,
    /// How often it was reported without moving in between.
    reports: u32,
}

impl Stall {
    pub fn new(now: Instant) -> Self {
        Self {
            read: -1,
            since: now,
            reports: 0,
        }
    }

    /// Whether it has been due to move for longer than `patience`. That doubles each time, since
    /// a long run of aborted records is passed in silence too, and a new client starts it over.
    pub fn is_overdue(
        &mut self,
        read: i64,
        is_due: bool,
        patience: Duration,
        now: Instant,
    ) -> bool {
        if read != self.read {
            *self = Self {
                read,
                ..Self::new(now)
            };
        }
        let is_overdue =
            is_due && now - self.since > patience.saturating_mul(1 << self.reports.min(16));
        if is_overdue || !is_due {
            self.since = now;
        }
        self.reports += u32::from(is_overdue);
        is_overdue
    }

    /// For a time in which it is not fetched.
    pub fn excuse(&mut self, now: Instant) {
        self.since = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reported_at(read: fn(u64) -> i64, is_due: fn(u64) -> bool) -> Vec<u64> {
        let start = Instant::now();
        let mut stall = Stall::new(start);
        let mut is_overdue = |second| {
            stall.is_overdue(
                read(second),
                is_due(second),
                Duration::from_secs(10),
                start + Duration::from_secs(second),
            )
        };
        (0..80).filter(|&second| is_overdue(second)).collect()
    }

    #[test]
    fn only_a_partition_that_should_move_is_reported_and_ever_more_rarely() {
        assert_eq!(reported_at(|_| 7, |_| true), [11, 32, 73]);
        assert_eq!(
            reported_at(|second| i64::from(second >= 40), |_| true),
            [11, 32, 51, 72]
        );
        assert!(reported_at(|second| second as i64 / 9, |_| true).is_empty());
        assert!(reported_at(|_| 7, |second| second % 9 > 0).is_empty());
    }
}
