//! What is particular to the rows of a change feed: how their values are spelt.

use crate::decode::change::{Change, Op};
use crate::decode::event::Event;
use crate::decode::feed;
use crate::model::value::{Datum, Mismatch, PgType, Reading, convert};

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
