//! Compares the positions that a change feed gives its changes.

use std::cmp::Ordering;

use super::{Context, Fault};
use crate::decode::change::{self, Standing, Turn};
use crate::model::outcome::{Failure, FailureReason};
use crate::plan::Step;

const NO_ORDER: &str = "nothing shows whether the change is newer than its row, which was last written from another \
                        partition or without a position; look at the row, then retry the change by its id or discard it";

/// How the step's position stands against the one that its row holds. `None` if as their numbers do.
pub fn standing(
    context: Context,
    event: usize,
    step: &Step,
    own: &str,
    held: &str,
) -> Result<Option<Ordering>, Fault> {
    let noted = step.feed.as_ref().and_then(|notes| notes.turn);
    let turn = if context.is_retry {
        noted.unwrap_or(Turn::Retried)
    } else {
        Turn::Fresh
    };
    match change::standing(own, held, turn) {
        Standing::Numeric => Ok(None),
        Standing::Is(order) => Ok(Some(order)),
        Standing::Unknown => {
            let failure = Failure::new(FailureReason::TooOld, NO_ORDER).in_handler(step.handler);
            Err(Fault::Event {
                culprit: Some(event),
                failure: Box::new(failure),
            })
        }
    }
}
