//! Dates and times that come in parts: Jackson's arrays, and Debezium's structured mode.

use jiff::fmt::temporal::Pieces;

use super::Mismatch;
use crate::model::json::{Json, Shape};

/// Jackson's `[year, month, day, hour, minute, second, nanosecond]`, which may end early, in ISO 8601.
pub fn date_of_parts(parts: Json) -> Result<String, Mismatch> {
    let text = match whole_numbers(parts).as_deref() {
        Some([year @ 1000..=9999, month, day]) => Some(format!("{year}-{month:02}-{day:02}")),
        Some([year @ 1000..=9999, month, day, clock @ ..]) => {
            clock_text(clock).map(|clock| format!("{year}-{month:02}-{day:02}T{clock}"))
        }
        _ => None,
    };
    let text = text.filter(|text| Pieces::parse(text).is_ok());
    Ok(text.ok_or("is an array, and no [year, month, day] with perhaps a time")?)
}

/// The same for `[hour, minute, second, nanosecond]`.
pub fn time_of_parts(parts: Json) -> Result<String, Mismatch> {
    let text = whole_numbers(parts).and_then(|numbers| clock_text(&numbers));
    Ok(text.ok_or("is an array, and no [hour, minute, second]")?)
}

fn clock_text(parts: &[u32]) -> Option<String> {
    let (hour, minute, second, nanos) = match *parts {
        [hour, minute] => (hour, minute, 0, 0),
        [hour, minute, second] => (hour, minute, second, 0),
        // Jackson can be set to write milliseconds, and no clock gives under a microsecond alone.
        [hour, minute, second, nanos @ (0 | 1000..1_000_000_000)] => (hour, minute, second, nanos),
        _ => return None,
    };
    Some(format!("{hour:02}:{minute:02}:{second:02}.{nanos:09}"))
}

fn whole_numbers(parts: Json) -> Option<Vec<u32>> {
    let number = |part: Json| match part.shape() {
        Shape::Number(digits) => digits.parse().ok(),
        _ => None,
    };
    parts.elements().take(8).map(number).collect()
}

/// An object of Debezium's structured mode, in ISO 8601. `None` for any other.
pub fn text_of_fields(fields: Json) -> Option<String> {
    const KNOWN: [&str; 11] = [
        "year",
        "month",
        "day",
        "hour",
        "minute",
        "second",
        "nanos",
        "offsetSeconds",
        "zoneId",
        "specialValue",
        "precision",
    ];
    require_only(fields, &KNOWN)?;
    match fields.member("specialValue").map(Json::shape) {
        Some(Shape::Text("POSITIVE_INFINITY")) => return Some("infinity".into()),
        Some(Shape::Text("NEGATIVE_INFINITY")) => return Some("-infinity".into()),
        Some(Shape::Text(_)) => return None,
        _ => {}
    }
    let field = |name| whole_field(fields, name);
    let date = || {
        Some(format!(
            "{:04}-{:02}-{:02}",
            field("year")?,
            field("month")?,
            field("day")?
        ))
    };
    let clock = || {
        let [hour, minute] = [field("hour")?, field("minute")?];
        let [second, nanos] = ["second", "nanos"].map(|name| field(name).unwrap_or(0));
        let offset = match field("offsetSeconds") {
            Some(seconds) => offset_text(seconds),
            None => String::new(),
        };
        Some(match nanos {
            0 => format!("{hour:02}:{minute:02}:{second:02}{offset}"),
            _ => format!("{hour:02}:{minute:02}:{second:02}.{nanos:09}{offset}"),
        })
    };
    match (fields.member("year"), fields.member("hour")) {
        (Some(_), Some(_)) => Some(format!("{}T{}", date()?, clock()?)),
        (Some(_), None) => date(),
        (None, _) => clock(),
    }
}

/// The same for a length of time, as Postgres reads one.
pub fn interval_of_fields(fields: Json) -> Option<String> {
    const UNITS: [&str; 6] = ["years", "months", "days", "hours", "minutes", "seconds"];
    require_only(fields, &[&UNITS[..], &["nanos", "precision"]].concat())?;
    let mut text = String::new();
    for unit in UNITS {
        text += &format!("{:+} {unit} ", whole_field(fields, unit).unwrap_or(0));
    }
    let micros = whole_field(fields, "nanos").unwrap_or(0) / 1000;
    Some(format!("{text}{micros:+} microseconds"))
}

/// A member that went unread could change what the others mean.
fn require_only(fields: Json, known: &[&str]) -> Option<()> {
    let is_read = |(name, value): (Json, Json)| match (name.shape(), value.shape()) {
        (Shape::Text("zoneId" | "specialValue"), Shape::Text(_)) => known.contains(&"zoneId"),
        (Shape::Text(name), Shape::Null) => known.contains(&name),
        (Shape::Text(name), Shape::Number(digits)) => {
            known.contains(&name) && digits.parse::<i64>().is_ok()
        }
        _ => false,
    };
    let lacks_offset = fields
        .member("zoneId")
        .is_some_and(|zone| zone.shape() != Shape::Null)
        && whole_field(fields, "offsetSeconds").is_none();
    (fields.members().next().is_some() && fields.members().all(is_read) && !lacks_offset)
        .then_some(())
}

fn whole_field(fields: Json, name: &str) -> Option<i64> {
    match fields.member(name)?.shape() {
        Shape::Number(digits) => digits.parse().ok(),
        _ => None,
    }
}

fn offset_text(seconds: i64) -> String {
    let sign = if seconds < 0 { '-' } else { '+' };
    let seconds = seconds.unsigned_abs();
    let (hours, minutes) = (seconds / 3600, seconds / 60 % 60);
    format!("{sign}{hours:02}:{minutes:02}:{:02}", seconds % 60)
}
