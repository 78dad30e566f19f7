//! What the rest of the program asks about a source that may be a change feed. Debezium is the only
//! such format so far, so the answers are its.

pub use super::debezium::{advice, is_fixed_for_table, is_table_name, lacks_placeholder};

use super::change::{Change, Occurrence};
use super::debezium;
use super::schema::{self, Type};
use crate::config::{Format, Source};
use crate::model::value::{Datum, Mismatch, PgType, Reading, convert};

/// Whether its events are the changes of tables, with a topic for each table.
pub fn is_feed(source: &Source) -> bool {
    source.format == Format::Debezium
}

/// Whether a delete comes as an event of its own, so that the tombstone after it is ignored.
pub fn ignores_tombstones(source: &Source) -> bool {
    is_feed(source) && !source.debezium.is_flattened
}

/// Whether an update may lack the large values that it did not touch.
pub fn may_omit_values(source: &Source) -> bool {
    is_feed(source) && !source.debezium.has_whole_rows
}

/// The part of an event's id that its receipt is found by.
pub fn receipt_id<'a>(source: &Source, id: &'a str) -> &'a str {
    if is_feed(source) {
        Occurrence::shared_id(id)
    } else {
        id
    }
}

/// As [`convert`], for a value whose record may have a schema for it, or be a `change`, and so be spelt the feed's way.
#[inline]
pub fn convert_for(
    change: Option<&Change>,
    of_type: Option<&Type>,
    datum: Datum,
    to: &PgType,
    reading: &Reading,
    out: &mut String,
) -> Result<(), Mismatch> {
    if let Some(of_type) = of_type {
        if change.is_some()
            && reading.is_default()
            && let Some(doubt) = debezium::doubt_about_string(of_type, datum, to)
        {
            return Err(doubt.into());
        }
        if schema::values::convert(of_type, datum, to, reading, out)? {
            return Ok(());
        }
    }
    match change {
        Some(change) => debezium::convert(change, datum, to, reading, out),
        None => convert(datum, to, reading, out),
    }
}
