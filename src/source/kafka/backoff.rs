//! How long a lane waits before it tries again.

use std::time::Duration;

use crate::model::backoff::Backoff;

const BACKOFF: Backoff = Backoff {
    first: Duration::from_millis(100),
    max: Duration::from_secs(5),
};

/// The wait after so many earlier faults.
pub fn backoff(faults: u32) -> Duration {
    BACKOFF.jittered(faults, fastrand::f64())
}
