//! Decides whether, and when, a failed event is tried again.

use std::time::Duration;

use crate::config::Retry;
use crate::model::outcome::{Failure, FailureReason};

/// The wait after `attempts` have failed; `None` if the event is dead. `jitter` is from 0 to 1, and
/// keeps events that failed together from coming back together.
pub fn wait_after(
    retry: &Retry,
    failure: &Failure,
    attempts: usize,
    jitter: f64,
) -> Option<Duration> {
    let time_can_cure = matches!(
        failure.reason,
        FailureReason::MissingParent
            | FailureReason::Unwanted
            | FailureReason::NotYet
            | FailureReason::MissingPartition
    ) || failure
        .sqlstate
        .as_ref()
        .is_some_and(|code| retry.errors.contains(code));
    retry.wait_after(attempts, jitter).filter(|_| time_can_cure)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_up_to_its_limits() {
        let retry = Retry {
            attempts: 100,
            ..Retry::DEFAULT
        };
        let orphan = Failure::new(FailureReason::MissingParent, "");
        let waits = [(1, 0.0), (1, 1.0), (4, 1.0), (99, 1.0), (100, 1.0)]
            .map(|(attempts, jitter)| wait_after(&retry, &orphan, attempts, jitter));
        assert_eq!(
            waits,
            [Some(500), Some(1000), Some(8000), Some(3_600_000), None]
                .map(|millis| millis.map(Duration::from_millis))
        );
        assert_eq!(
            wait_after(&retry, &Failure::new(FailureReason::Constraint, ""), 1, 0.0),
            None
        );
    }
}
