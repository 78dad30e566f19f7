//! Dates, times and intervals. A value with two readings is refused until a setting chooses one.

use std::fmt::Write;

use jiff::civil::{self, DateTime};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::calendar::{self, EPOCH, OUT_OF_RANGE, unlike};
use super::{Datum, Decimal, Mismatch, Notation, Reading, time_parts};

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;
/// The calendar repeats every 400 years.
const CYCLE: i64 = 146_097 * DAY;
/// Postgres counts from the year 2000, and rounds a precision away from it.
const POSTGRES_EPOCH: i64 = 946_684_800 * SECOND;
/// The years 1 to 9999. .NET's least and greatest times lie at the ends.
const RANGE: std::ops::RangeInclusive<i64> = -62_135_596_800 * SECOND..=253_402_300_800 * SECOND;

pub const NEEDS_ZONE: &str = "has no time zone; add `zone: UTC`, or the zone that it is written in";

#[derive(Clone, Copy)]
enum Moment {
    /// What a clock showed, in microseconds since 1970, and that clock's offset from UTC if known.
    Clock {
        micros: i64,
        offset: Option<i64>,
    },
    Infinite(&'static str),
}

/// The value as microseconds since the Unix epoch. The infinities are the ends of `i64`.
pub fn instant_micros(datum: Datum, reading: &Reading) -> Result<i64, Mismatch> {
    match read(datum, reading, nearest_micros)? {
        Moment::Infinite(word) => Ok(if word.starts_with('-') {
            i64::MIN
        } else {
            i64::MAX
        }),
        Moment::Clock { micros, offset } => to_utc(micros, offset, reading),
    }
}

pub fn rfc3339(micros: i64) -> String {
    match Timestamp::from_microsecond(micros) {
        Ok(timestamp) => timestamp.to_string(),
        Err(_) if micros == i64::MAX => "infinity".into(),
        Err(_) if micros == i64::MIN => "-infinity".into(),
        Err(_) => {
            let mut text = String::new();
            write_clock(micros, Some("Z"), &mut text);
            text
        }
    }
}

pub(super) fn timestamp(
    datum: Datum,
    reading: &Reading,
    zoned: bool,
    precision: u32,
    out: &mut String,
) -> Result<(), Mismatch> {
    let micros = match read(datum, reading, nearest_micros)? {
        Moment::Infinite(word) => {
            out.push_str(word);
            return Ok(());
        }
        Moment::Clock { micros, offset } if zoned => to_utc(micros, offset, reading)?,
        Moment::Clock { micros, offset } => match (offset, &reading.zone) {
            (None, _) | (Some(0), None) => micros,
            (Some(offset), Some(zone)) => to_zone(micros - offset, zone),
            (Some(_), None) => {
                return Err(
                    "has a UTC offset that the column cannot keep; add `zone: UTC`, or the zone to store it in".into(),
                );
            }
        },
    };
    write_clock(
        round(micros, precision),
        Some(if zoned { "+00" } else { "" }),
        out,
    );
    Ok(())
}

pub(super) fn date(datum: Datum, reading: &Reading, out: &mut String) -> Result<(), Mismatch> {
    // Rounding would carry .NET's end of a day, 23:59:59.9999999, into the next.
    match read(datum, reading, |nanos| nanos.div_euclid(1000))? {
        Moment::Infinite(word) => out.push_str(word),
        Moment::Clock { micros, offset } => match (offset, &reading.zone) {
            (Some(offset), Some(zone)) => write_clock(to_zone(micros - offset, zone), None, out),
            (None, _) => write_clock(micros, None, out),
            // Midnight is how languages without a date type write a date.
            (Some(_), None) if micros % DAY == 0 => write_clock(micros, None, out),
            (Some(_), None) => {
                return Err("is an instant, whose date depends on the place; add `zone: UTC`, or another zone".into());
            }
        },
    }
    Ok(())
}

pub(super) fn time_of_day(
    datum: Datum,
    reading: &Reading,
    out: &mut String,
) -> Result<(), Mismatch> {
    let not_a_time = "is not a time of day such as 13:45:00; for a number since midnight add `as: millis`, or its unit";
    let text = match datum {
        Datum::Array(parts) if reading.is_default() => time_parts::time_of_parts(parts)?.into(),
        Datum::Object(fields) if let Some(text) = time_parts::text_of_fields(fields) => text.into(),
        _ => datum.text()?,
    };
    if let Some(micros) = duration_micros(&text, reading)? {
        let duration = SignedDuration::from_micros(micros);
        let _ = write!(
            out,
            "{}",
            civil::Time::midnight()
                .checked_add(duration)
                .map_err(|_| not_a_time)?
        );
    } else if let Some(pattern) = &reading.pattern {
        let _ = write!(
            out,
            "{}",
            civil::Time::strptime(pattern, &*text).map_err(|_| unlike(pattern))?
        );
    } else if matches!(&*text, "24:00:00" | "24:00:00Z") {
        out.push_str("24:00:00");
    } else if text.contains(':') && !text.contains(['+', '-', '[']) {
        let _ = write!(
            out,
            "{}",
            // As for a `timestamp`, UTC is the one offset that may be dropped.
            text.trim_end_matches('Z')
                .parse::<civil::Time>()
                .map_err(|_| not_a_time)?
        );
    } else {
        return Err(not_a_time.into());
    }
    Ok(())
}

pub(super) fn interval(datum: Datum, reading: &Reading, out: &mut String) -> Result<(), Mismatch> {
    if let Datum::Object(fields) = datum
        && let Some(text) = time_parts::interval_of_fields(fields)
    {
        out.push_str(&text);
        return Ok(());
    }
    let text = datum.text()?;
    if let Some(micros) = duration_micros(&text, reading)? {
        let _ = write!(out, "{micros} microseconds");
    } else if Decimal::parse(&text).is_some() {
        return Err(
            "is a number without a unit; add `as: seconds`, `as: millis` or `as: micros`".into(),
        );
    } else if text.starts_with("-P") {
        // ISO 8601 puts the sign in front; Postgres wants it on each part.
        let span: jiff::Span = text.parse().map_err(|_| "is not an ISO 8601 duration")?;
        let micros = span.get_milliseconds() * 1000 + span.get_microseconds();
        let years = span.get_years();
        let months = span.get_months();
        let weeks = span.get_weeks();
        let days = span.get_days();
        let hours = span.get_hours();
        let minutes = span.get_minutes();
        let seconds = span.get_seconds();
        let _ = write!(
            out,
            "{years} years {months} months {weeks} weeks {days} days "
        );
        let _ = write!(
            out,
            "{hours} hours {minutes} minutes {seconds} seconds {micros} microseconds"
        );
    } else if let Some((days, clock)) = dotnet_span(&text) {
        let _ = write!(
            out,
            "{days} days {}{clock}",
            if days.starts_with('-') { "-" } else { "" }
        );
    } else {
        return super::text::text(datum, out);
    }
    Ok(())
}

/// The days and the rest of a TimeSpan, which .NET writes as days.hh:mm:ss and perhaps a fraction.
fn dotnet_span(text: &str) -> Option<(&str, &str)> {
    let (days, clock) = text.split_once('.')?;
    let is_clock = clock.bytes().enumerate().all(|(index, byte)| match index {
        2 | 5 => byte == b':',
        8 => byte == b'.',
        _ => byte.is_ascii_digit(),
    });
    (days.parse::<i32>().is_ok() && clock.len() >= 8 && is_clock).then_some((days, clock))
}

/// The value as a length of time, if the reading gives it a unit.
fn duration_micros(text: &str, reading: &Reading) -> Result<Option<i64>, Mismatch> {
    let power = match reading.notation {
        Some(Notation::SpreadsheetDays) => return calendar::days_in_micros(text).map(Some),
        Some(Notation::Seconds) => 6,
        Some(Notation::Millis) => 3,
        Some(Notation::Micros) => 0,
        _ => return Ok(None),
    };
    let number = Decimal::parse(text).ok_or("is not a number, which its `as` setting needs")?;
    let micros = number
        .scaled(power)
        .and_then(|micros| i64::try_from(micros).ok());
    Ok(Some(micros.ok_or("is out of range")?))
}

/// Half to even, as Postgres rounds a seventh digit.
fn nearest_micros(nanos: i128) -> i128 {
    let micros = nanos.div_euclid(1000);
    let rest = nanos.rem_euclid(1000);
    micros + i128::from(rest > 500 || rest == 500 && micros % 2 != 0)
}

fn read(datum: Datum, reading: &Reading, to_micros: fn(i128) -> i128) -> Result<Moment, Mismatch> {
    let text = match datum {
        Datum::Instant(i64::MAX) => return Ok(Moment::Infinite("infinity")),
        Datum::Instant(i64::MIN) => return Ok(Moment::Infinite("-infinity")),
        Datum::Instant(micros) if (RANGE.start() - DAY..RANGE.end() + DAY).contains(&micros) => {
            return Ok(Moment::Clock {
                micros,
                offset: Some(0),
            });
        }
        Datum::Instant(_) => return Err(OUT_OF_RANGE.into()),
        Datum::Array(parts) if reading.is_default() => time_parts::date_of_parts(parts)?.into(),
        Datum::Object(fields) if let Some(text) = time_parts::text_of_fields(fields) => text.into(),
        _ => datum.text()?,
    };
    if let Some(word) = ["infinity", "-infinity"]
        .into_iter()
        .find(|word| word.eq_ignore_ascii_case(&text))
    {
        return Ok(Moment::Infinite(word));
    }
    let (nanos, offset) = calendar::read(&text, reading)?;
    let micros = i64::try_from(to_micros(nanos))
        .ok()
        .filter(|micros| RANGE.contains(micros))
        .ok_or(OUT_OF_RANGE)?;
    Ok(Moment::Clock {
        micros,
        offset: offset.map(offset_micros),
    })
}

fn offset_micros(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * SECOND
}

fn to_utc(micros: i64, offset: Option<i64>, reading: &Reading) -> Result<i64, Mismatch> {
    if let Some(offset) = offset {
        return Ok(micros - offset);
    }
    let zone = reading.zone.as_ref().ok_or(NEEDS_ZONE)?;
    // Where the clocks change, take the offset that Postgres takes.
    let offset = match zone.to_ambiguous_timestamp(clock(micros).0).offset() {
        AmbiguousOffset::Unambiguous { offset } => offset,
        AmbiguousOffset::Gap { before, .. } => before,
        AmbiguousOffset::Fold { after, .. } => after,
    };
    Ok(micros - offset_micros(offset))
}

fn to_zone(utc_micros: i64, zone: &TimeZone) -> i64 {
    let timestamp = Timestamp::from_microsecond(utc_micros).unwrap_or(Timestamp::MAX);
    utc_micros + offset_micros(zone.to_offset(timestamp))
}

fn round(micros: i64, precision: u32) -> i64 {
    let unit = 10i64.pow(6u32.saturating_sub(precision));
    let since = micros - POSTGRES_EPOCH;
    POSTGRES_EPOCH + since.signum() * ((since.abs() + unit / 2) / unit * unit)
}

/// The calendar's fields, and the years to add to them: jiff stops short of the year 10000.
fn clock(micros: i64) -> (DateTime, i32) {
    let (micros, years) = if micros >= *RANGE.end() {
        (micros - CYCLE, 400)
    } else {
        (micros, 0)
    };
    (
        EPOCH.saturating_add(SignedDuration::from_micros(micros)),
        years,
    )
}

/// Writes the date and, given a suffix for it, the time. Every field has a fixed width, so one
/// moment has one text.
fn write_clock(micros: i64, time_suffix: Option<&str>, out: &mut String) {
    let (at, extra_years) = clock(micros);
    let year = i32::from(at.year()) + extra_years;
    let _ = write!(
        out,
        "{:04}-{:02}-{:02}",
        if year < 1 { 1 - year } else { year },
        at.month(),
        at.day()
    );
    if let Some(suffix) = time_suffix {
        let fraction = at.subsec_nanosecond() / 1000;
        let _ = write!(
            out,
            " {:02}:{:02}:{:02}.{fraction:06}{suffix}",
            at.hour(),
            at.minute(),
            at.second()
        );
    }
    if year < 1 {
        out.push_str(" BC");
    }
}

/// The nearest time, from 1970 on, that the ledger can store.
pub fn clamped_instant(micros: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_microsecond(micros.max(0)).unwrap_or(jiff::Timestamp::MAX)
}
