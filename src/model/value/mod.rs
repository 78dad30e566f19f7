//! Selected values, and their conversion to the text form of a Postgres type.

mod calendar;
mod convert;
mod decimal;
#[cfg(test)]
mod fuzz;
mod row;
mod structured;
#[cfg(test)]
mod tests;
mod text;
mod time;
mod time_parts;
mod types;

use std::borrow::Cow;

use strum::{IntoStaticStr, VariantArray, VariantNames};

pub use convert::{array_element, convert, convert_stored, identifier, parse_uuid, whole_number};
pub use decimal::Decimal;
pub use row::Row;
pub use time::{NEEDS_ZONE, clamped_instant, instant_micros, rfc3339};
pub use types::{Kind, Limit, PgType};

use super::json::{Json, Shape};
use super::named::named;

/// What a selector found.
#[derive(Clone, Copy, Debug)]
pub enum Datum<'a> {
    Absent,
    Null,
    Bool(bool),
    /// As it was written.
    Number(&'a str),
    Text(&'a str),
    Array(Json<'a>),
    Object(Json<'a>),
    /// A record's key or header.
    Bytes(&'a [u8]),
    Integer(i64),
    /// Microseconds since the Unix epoch.
    Instant(i64),
}

/// Why a value does not fit, worded to follow its name: "is not a UUID". Never quotes the value.
pub type Mismatch = Cow<'static, str>;

/// The settings that choose between two readings of a value.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub notation: Option<Notation>,
    /// A `strptime` pattern, for times written in another order than ISO 8601.
    pub pattern: Option<String>,
    pub zone: Option<jiff::tz::TimeZone>,
}

impl Reading {
    /// Whether the file has no `as` for the value.
    pub fn is_default(&self) -> bool {
        self.notation.is_none() && self.pattern.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Notation {
    EpochDays,
    EpochSeconds,
    EpochMillis,
    EpochMicros,
    EpochNanos,
    /// A spreadsheet's serial date: days since the end of 1899.
    SpreadsheetDays,
    Seconds,
    Millis,
    Micros,
    Base64,
    Hex,
    Utf8,
}
named!(Notation);

impl<'a> From<Json<'a>> for Datum<'a> {
    #[inline(always)]
    fn from(json: Json<'a>) -> Self {
        match json.shape() {
            Shape::Null => Self::Null,
            Shape::Bool(value) => Self::Bool(value),
            Shape::Number(digits) => Self::Number(digits),
            Shape::Text(text) => Self::Text(text),
            Shape::Array(_) => Self::Array(json),
            Shape::Object(_) => Self::Object(json),
        }
    }
}

impl<'a> Datum<'a> {
    pub fn is_missing(self) -> bool {
        matches!(self, Self::Absent | Self::Null)
    }

    /// A single value as text.
    #[inline]
    pub fn text(self) -> Result<Cow<'a, str>, Mismatch> {
        Ok(match self {
            Self::Text(text) | Self::Number(text) => text.into(),
            Self::Bool(value) => if value { "true" } else { "false" }.into(),
            Self::Bytes(bytes) => str::from_utf8(bytes)
                .map_err(|_| "is not UTF-8 text")?
                .into(),
            Self::Integer(value) => value.to_string().into(),
            Self::Instant(micros) => rfc3339(micros).into(),
            Self::Array(_) => return Err("is an array where a single value is needed".into()),
            Self::Object(_) => return Err("is an object where a single value is needed".into()),
            Self::Null => return Err("is null".into()),
            Self::Absent => return Err("is absent".into()),
        })
    }
}
