//! How long to wait before trying again.

use std::time::Duration;

/// A wait that doubles with each failure in a row, up to a limit. The caller counts the failures,
/// because for events and messages that count is kept in Postgres.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    pub first: Duration,
    pub max: Duration,
}

impl Backoff {
    /// The wait after a failure that came after `earlier_failures` others.
    pub fn wait(self, earlier_failures: u32) -> Duration {
        let factor = 2_u32.saturating_pow(earlier_failures);
        self.first.saturating_mul(factor).min(self.max)
    }

    /// From half of the wait to all of it, as `jitter` goes from 0 to 1. A random `jitter` keeps
    /// things that failed together from coming back together.
    pub fn jittered(self, earlier_failures: u32, jitter: f64) -> Duration {
        self.wait(earlier_failures).mul_f64(0.5 + jitter / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BACKOFF: Backoff = Backoff {
        first: Duration::from_millis(100),
        max: Duration::from_secs(5),
    };

    #[test]
    fn doubles_up_to_the_limit() {
        let waits = [0, 1, 5, 6, 32, u32::MAX].map(|failures| BACKOFF.wait(failures).as_millis());
        assert_eq!(waits, [100, 200, 3200, 5000, 5000, 5000]);
    }

    #[test]
    fn jitter_only_shortens_the_wait() {
        let waits = [0.0, 0.5, 1.0].map(|jitter| BACKOFF.jittered(9, jitter).as_millis());
        assert_eq!(waits, [2500, 3750, 5000]);
    }
}
