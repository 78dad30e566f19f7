//! Reads the text of a date or a time: ISO 8601, a pattern, or a count since some epoch.

use jiff::civil::{self, DateTime};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use super::{Decimal, Mismatch, Notation, Reading};

pub const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
pub const OUT_OF_RANGE: &str = "lies outside the years 1 to 9999; check its `as` setting";

const NOT_A_NUMBER: &str = "is not a number, which its `as` setting needs";
const DAY_MICROS: i128 = 86_400_000_000;
/// The serial date of 1 January 1970.
const SERIAL_EPOCH: i64 = 25_569;
/// 1 March 1900. Before it, spreadsheets disagree: some count a 29 February that never was.
const FIRST_SURE_SERIAL: i64 = 61;
/// Postgres's own limit. No place has ever been further from UTC.
const WIDEST_OFFSET_SECONDS: i32 = 16 * 3600 - 1;

/// What a clock showed, in nanoseconds since 1970, and its offset from UTC if that is known.
type Clock = (i128, Option<Offset>);

pub fn read(text: &str, reading: &Reading) -> Result<Clock, Mismatch> {
    let (nanos, offset) = match (reading.notation, &reading.pattern) {
        (Some(Notation::SpreadsheetDays), _) => read_serial(text)?,
        (Some(notation), _) => read_epoch(text, notation)?,
        (None, Some(pattern)) => read_pattern(text, pattern)?,
        (None, None) => read_iso(text)?,
    };
    if offset.is_some_and(|offset| offset.seconds().abs() > WIDEST_OFFSET_SECONDS) {
        return Err("is 16 hours or more from UTC, which no place is".into());
    }
    Ok((nanos, offset))
}

pub fn unlike(pattern: &str) -> Mismatch {
    format!("does not follow the pattern `{pattern}`").into()
}

fn read_iso(text: &str) -> Result<Clock, Mismatch> {
    if text.get(4..5) != Some("-")
        && let Some(number) = Decimal::parse(text)
    {
        return Err(format!("is a bare number; {}", advice_for_number(text, &number)).into());
    }
    // A date in Debezium's isostring mode, or in XML Schema.
    if let Some(date) = text.strip_suffix('Z').filter(|date| date.len() == 10) {
        return read_iso(date);
    }
    let pieces = Pieces::parse(text).map_err(|_| {
        let pattern = likely_pattern(text);
        format!(
            "is not an ISO 8601 date or time such as 2030-01-02T03:04:05Z; for another order add a pattern such as `as: \"{pattern}\"`"
        )
    })?;
    if pieces.offset().is_none() && pieces.time_zone_annotation().is_some() {
        return Err("names its zone in brackets, and needs its offset as well".into());
    }
    let clock = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let nanos = clock.duration_since(EPOCH).as_nanos();
    Ok((nanos, pieces.to_numeric_offset()))
}

/// Names first the reading under which a number of this size is a date of our time.
fn advice_for_number(text: &str, number: &Decimal) -> &'static str {
    let is_compact_date = text.len() == 8 && civil::Date::strptime("%Y%m%d", text).is_ok();
    match number.scaled(0).map_or(u128::MAX, i128::unsigned_abs) {
        _ if is_compact_date => "if it is year, month and day, add `as: \"%Y%m%d\"`",
        ..32_000 => {
            "add `as: epoch_days` for days since 1970, or `as: spreadsheet_days` for a spreadsheet's serial date"
        }
        32_000..3_000_000 => {
            "add `as: spreadsheet_days` for a spreadsheet's serial date, or `as: epoch_days` for days since 1970"
        }
        3_000_000..10_000_000_000 => "add `as: epoch_seconds`, or epoch_millis",
        10_000_000_000..10_000_000_000_000 => "add `as: epoch_millis`, or epoch_micros",
        10_000_000_000_000..10_000_000_000_000_000 => "add `as: epoch_micros`, or epoch_nanos",
        _ => "add `as: epoch_nanos`",
    }
}

/// The first usual pattern that reads the text.
fn likely_pattern(text: &str) -> String {
    const DATES: [&str; 9] = [
        "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%Y/%m/%d", "%d/%m/%y", "%m/%d/%y",
        "%d.%m.%y", "%d-%b-%y",
    ];
    const CLOCKS: [&str; 4] = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S %z"];
    DATES
        .iter()
        .flat_map(|date| CLOCKS.map(|clock| format!("{date}{clock}")))
        .find(|pattern| read_pattern(text, pattern).is_ok())
        .unwrap_or_else(|| DATES[0].to_owned())
}

fn read_pattern(text: &str, pattern: &str) -> Result<Clock, Mismatch> {
    let parts = BrokenDownTime::parse(pattern, text).map_err(|_| unlike(pattern))?;
    if let Some(instant) = parts.timestamp() {
        return Ok((instant.as_nanosecond(), Some(Offset::UTC)));
    }
    let clock = parts.to_datetime().map_err(|_| unlike(pattern))?;
    // The parser takes any number of digits, up to a field's width.
    let is_written = |year: i16| text.contains(&format!("{year:04}"));
    if clock.year() < 1000 && !is_written(clock.year()) {
        let short = pattern.replace("%F", "%Y-%m-%d").replace("%Y", "%y");
        return Err(format!(
            "has a short year; if it lies from 1969 to 2068, write `as: \"{short}\"`"
        )
        .into());
    }
    if has_fields_in_doubt(text, pattern, &parts) {
        return Err(format!("has too few digits to tell the fields of `{pattern}` apart").into());
    }
    let offset = match (parts.offset(), parts.iana_time_zone()) {
        (None, Some(_)) => {
            let zoned = parts
                .to_zoned_datetime()
                .map_err(|_| "names an unknown time zone")?;
            return Ok((zoned.timestamp().as_nanosecond(), Some(Offset::UTC)));
        }
        (offset, _) => offset,
    };
    Ok((clock.duration_since(EPOCH).as_nanos(), offset))
}

/// Under `%Y%m%d`, 2026111 is 11 January or 1 November.
fn has_fields_in_doubt(text: &str, pattern: &str, parts: &BrokenDownTime) -> bool {
    let is_field = |letter: &u8| b"YymdHIMSj".contains(letter);
    let are_touching =
        |pair: &[u8]| matches!(pair, [b'%', a, b'%', b] if is_field(a) && is_field(b));
    if !pattern.as_bytes().windows(4).any(are_touching) {
        return false;
    }
    let digits = |text: &str| text.bytes().filter(u8::is_ascii_digit).count();
    let in_full = parts.to_string(pattern);
    in_full.is_ok_and(|in_full| digits(text) < digits(&in_full))
}

fn read_epoch(text: &str, notation: Notation) -> Result<Clock, Mismatch> {
    let (power, factor, offset) = match notation {
        Notation::EpochDays => (9, 86_400, None),
        Notation::EpochSeconds => (9, 1, Some(Offset::UTC)),
        Notation::EpochMillis => (6, 1, Some(Offset::UTC)),
        Notation::EpochMicros => (3, 1, Some(Offset::UTC)),
        Notation::EpochNanos => (0, 1, Some(Offset::UTC)),
        other => return Err(format!("cannot be a date or time `as: {}`", other.name()).into()),
    };
    let number = Decimal::parse(text).ok_or(NOT_A_NUMBER)?;
    let nanos = number.scaled(power).and_then(|own| own.checked_mul(factor));
    Ok((nanos.ok_or(OUT_OF_RANGE)?, offset))
}

fn read_serial(text: &str) -> Result<Clock, Mismatch> {
    let micros = i128::from(days_in_micros(text)?);
    if micros < i128::from(FIRST_SURE_SERIAL) * DAY_MICROS {
        return Err("is a serial date before March 1900, on which spreadsheets disagree".into());
    }
    let since_epoch = micros - i128::from(SERIAL_EPOCH) * DAY_MICROS;
    Ok((since_epoch * 1000, None))
}

/// To the nearest millisecond, which is all that a spreadsheet keeps.
pub fn days_in_micros(text: &str) -> Result<i64, Mismatch> {
    const ONE: i128 = 1_000_000_000_000;
    let days = Decimal::parse(text).ok_or(NOT_A_NUMBER)?.scaled(12);
    let millis = days.and_then(|days| days.checked_mul(DAY_MICROS / 1000)?.checked_add(ONE / 2));
    let micros = millis.and_then(|millis| i64::try_from(millis.div_euclid(ONE) * 1000).ok());
    Ok(micros.ok_or(OUT_OF_RANGE)?)
}
