//! What is particular to the rows of a change feed: their positions, and how their values are spelt.

use std::cmp::Ordering;

use super::Step;
use crate::decode::change::{Change, Op};
use crate::decode::event::Event;
use crate::decode::feed;
use crate::decode::wire::{self, Standing, Turn};
use crate::engine::handlers::{Context, Fault};
use crate::model::outcome::{Failure, FailureReason};
use crate::model::value::{Datum, Mismatch, PgType, Reading, convert};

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
    match wire::standing(own, held, turn) {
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

/// Whether the source left the value out, because it is large and has not changed.
pub fn is_unavailable(event: &Event, datum: Datum) -> bool {
    event.is_unknown(datum)
}

/// Whether there can be a stored value to keep. A row whose key has changed arrives as a new one.
pub fn is_update(event: &Event) -> bool {
    event.op() == Some(Op::Update)
}

pub const NOT_SENT: &str = feed::advice::NOT_SENT;

/// As `convert`, for a value that may be from the row of a `change`.
#[inline]
pub fn convert_for(
    change: Option<&Change>,
    datum: Datum,
    to: &PgType,
    reading: &Reading,
    out: &mut String,
) -> Result<(), Mismatch> {
    match change {
        Some(change) => feed::convert(change, datum, to, reading, out),
        None => convert(datum, to, reading, out),
    }
}
