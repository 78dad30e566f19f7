//! Writes a selected value in the text form of the type that it feeds.
//!
//! Integers, booleans, UUIDs, dates, timestamps and bytes get one spelling for each value, so they
//! can be compared without asking Postgres.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use uuid::Uuid;

use super::text::{HOLDS_NUL, text};
use super::{Datum, Decimal, Kind, Mismatch, Notation, PgType, Reading, structured, time};
use crate::model::json::{Json, Shape, write_string};

/// Appends `datum`, which is neither null nor absent, to `out`.
pub fn convert(
    datum: Datum,
    to: &PgType,
    reading: &Reading,
    out: &mut String,
) -> Result<(), Mismatch> {
    match &to.kind {
        Kind::Integer { bits } => integer(datum, *bits, out),
        Kind::Numeric => numeric(datum, out),
        Kind::Float { bits } => float(datum, *bits, out),
        Kind::Bool => boolean(datum, out),
        Kind::Text | Kind::PaddedText | Kind::CaselessText | Kind::Enum => text(datum, out),
        Kind::Other => structured::other(datum, to, out),
        Kind::Uuid => uuid(datum, out),
        Kind::Date => time::date(datum, reading, out),
        Kind::Time => time::time_of_day(datum, reading, out),
        Kind::Timestamp { zoned, precision } => {
            time::timestamp(datum, reading, *zoned, *precision, out)
        }
        Kind::Interval => time::interval(datum, reading, out),
        Kind::Json { binary } => json(datum, *binary, out),
        Kind::Bytea => bytea(datum, reading, out),
        Kind::Array { element, delimiter } => match datum {
            Datum::Array(elements) => array(elements, element, *delimiter, reading, out),
            _ => Err("is not an array".into()),
        },
        Kind::Identifier => identifier(datum).map(|name| out.push_str(&name)),
    }
}

/// The value as a name for something: a UUID in one spelling, other text as written, and a key or
/// header that is not text in hex.
pub fn identifier(datum: Datum<'_>) -> Result<Cow<'_, str>, Mismatch> {
    let text = match (datum, datum.text()) {
        (_, Ok(text)) if !text.contains('\0') => text,
        (Datum::Bytes(bytes), _) => return Ok(format!("\\x{}", hex::encode(bytes)).into()),
        (_, Ok(_)) => return Err(HOLDS_NUL.into()),
        (_, Err(mismatch)) => return Err(mismatch),
    };
    let is_shouted_uuid = text.len() == 36
        && text.bytes().any(|byte| byte.is_ascii_uppercase())
        && parse_uuid(&text).is_some();
    Ok(if is_shouted_uuid {
        text.to_ascii_lowercase().into()
    } else {
        text
    })
}

/// As `convert`, for text that Postgres wrote.
pub fn convert_stored(
    text: &str,
    to: &PgType,
    reading: &Reading,
    out: &mut String,
) -> Result<(), Mismatch> {
    match (&to.kind, text) {
        (Kind::Json { .. } | Kind::Array { .. }, _) => {
            out.push_str(text);
            Ok(())
        }
        (Kind::Bool, "t" | "f") => convert(Datum::Bool(text == "t"), to, reading, out),
        _ => convert(Datum::Text(text), to, reading, out),
    }
}

/// Reads the hyphenated, plain, braced and URN forms, in any case.
pub fn parse_uuid(text: &str) -> Option<Uuid> {
    Uuid::try_parse(text).ok()
}

fn integer(datum: Datum, bits: u32, out: &mut String) -> Result<(), Mismatch> {
    // Too short to be out of range, and spelt as it would be here.
    if let Datum::Number(text) | Datum::Text(text) = datum
        && text.len() < bits as usize * 3 / 10
        && text.starts_with(|first| matches!(first, '1'..='9'))
        && text.bytes().all(|byte| byte.is_ascii_digit())
    {
        out.push_str(text);
    } else {
        out.push_str(itoa::Buffer::new().format(whole_number(datum, bits)?));
    }
    Ok(())
}

/// The value as a signed integer of that many bits.
pub fn whole_number(datum: Datum, bits: u32) -> Result<i64, Mismatch> {
    let value = match datum {
        Datum::Integer(value) => Some(value.into()),
        Datum::Instant(micros) => Some(micros.div_euclid(1000).into()),
        Datum::Bytes(bytes @ [0 | 0xff, ..]) if matches!(bytes.len(), 4 | 8) => {
            let bits = 8 * bytes.len();
            let fix = format!("for a key, give its source `key_format: int{bits}`");
            return Err(format!("is a binary number; {fix}").into());
        }
        _ => {
            let text = datum.text()?;
            match text.parse::<i64>() {
                Ok(value) => Some(value.into()),
                Err(_) => Decimal::parse(&text)
                    .filter(Decimal::is_whole)
                    .ok_or("is not a whole number")?
                    .scaled(0),
            }
        }
    };
    let limit = 1i128 << (bits - 1);
    let value = value
        .filter(|value| (-limit..limit).contains(value))
        .ok_or("is out of range")?;
    Ok(value as i64)
}

fn is_special_number(text: &str) -> bool {
    ["NaN", "Infinity", "-Infinity"]
        .iter()
        .any(|word| word.eq_ignore_ascii_case(text))
}

fn numeric(datum: Datum, out: &mut String) -> Result<(), Mismatch> {
    if let Datum::Instant(_) = datum {
        return integer(datum, 64, out);
    }
    let text = datum.text()?;
    match Decimal::parse(&text) {
        Some(number) if number.is_zero() && text.contains(['e', 'E']) => out.push('0'),
        Some(number) if !number.fits_numeric(&text) => return Err("is out of range".into()),
        None if !is_special_number(&text) => return Err("is not a number".into()),
        _ => out.push_str(&text),
    }
    Ok(())
}

fn float(datum: Datum, bits: u32, out: &mut String) -> Result<(), Mismatch> {
    let text = datum.text()?;
    // Parsed only to check the range; Postgres gets the digits as they were written.
    let nearest = if bits == 32 {
        text.parse::<f32>().map(f64::from)
    } else {
        text.parse::<f64>()
    };
    let nearest = nearest.map_err(|_| "is not a number")?;
    let underflows = nearest == 0.0 && Decimal::parse(&text).is_none_or(|number| !number.is_zero());
    if underflows || !nearest.is_finite() && !is_special_number(&text) {
        return Err("is out of range".into());
    }
    out.push_str(&text);
    Ok(())
}

fn boolean(datum: Datum, out: &mut String) -> Result<(), Mismatch> {
    let text = datum.text()?;
    let spellings = [("true", "1"), ("false", "0")];
    let found = spellings
        .iter()
        .find(|(word, digit)| word.eq_ignore_ascii_case(&text) || *digit == text);
    out.push_str(found.ok_or("is not true or false")?.0);
    Ok(())
}

fn uuid(datum: Datum, out: &mut String) -> Result<(), Mismatch> {
    let uuid = match datum {
        Datum::Bytes(bytes) if bytes.len() == 16 => Uuid::from_slice(bytes).ok(),
        _ => parse_uuid(&datum.text()?),
    };
    out.push_str(
        uuid.ok_or("is not a UUID")?
            .hyphenated()
            .encode_lower(&mut Uuid::encode_buffer()),
    );
    Ok(())
}

fn json(datum: Datum, binary: bool, out: &mut String) -> Result<(), Mismatch> {
    match datum {
        Datum::Array(json) | Datum::Object(json) if binary && json.holds_nul() => {
            return Err(HOLDS_NUL.into());
        }
        Datum::Array(json) | Datum::Object(json) => {
            if let Shape::Array(text) | Shape::Object(text) = json.shape() {
                out.push_str(text);
            }
        }
        Datum::Bool(_) | Datum::Number(_) | Datum::Integer(_) => out.push_str(&datum.text()?),
        _ => {
            let text = datum.text()?;
            if binary && text.contains('\0') {
                return Err(HOLDS_NUL.into());
            }
            write_string(&text, out);
        }
    }
    Ok(())
}

fn bytea(datum: Datum, reading: &Reading, out: &mut String) -> Result<(), Mismatch> {
    let bytes = match (datum, reading.notation) {
        (Datum::Bytes(bytes), None | Some(Notation::Utf8)) => bytes.to_vec(),
        (Datum::Text(_) | Datum::Bytes(_), notation) => {
            let text = datum.text()?;
            match (notation, text.strip_prefix("\\x")) {
                (Some(Notation::Utf8), _) => text.as_bytes().to_vec(),
                (Some(Notation::Hex), digits) | (None, digits @ Some(_)) => {
                    hex::decode(digits.unwrap_or(&text)).map_err(|_| "is not hex")?
                }
                _ => {
                    let unpadded = text.trim_end_matches('=');
                    let decoded = STANDARD_NO_PAD
                        .decode(unpadded)
                        .or_else(|_| URL_SAFE_NO_PAD.decode(unpadded));
                    decoded.map_err(|_| match hex::decode(&*text) {
                        Ok(_) => "is not base64; add `as: hex`, or `as: utf8` for its letters",
                        Err(_) => "is not base64; for its letters add `as: utf8`",
                    })?
                }
            }
        }
        _ => return Err("is not a string".into()),
    };
    out.push_str("\\x");
    out.push_str(&hex::encode(bytes));
    Ok(())
}

fn array(
    elements: Json,
    of: &PgType,
    delimiter: char,
    reading: &Reading,
    out: &mut String,
) -> Result<(), Mismatch> {
    let mut text = String::new();
    out.push('{');
    for (index, element) in elements.elements().enumerate() {
        if index > 0 {
            out.push(delimiter);
        }
        match Datum::from(element) {
            Datum::Null => out.push_str("NULL"),
            Datum::Array(inner) if is_dimension(inner, of, reading) => {
                array(inner, of, delimiter, reading, out)?;
            }
            datum => {
                text.clear();
                convert(datum, of, reading, &mut text)
                    .map_err(|mismatch| format!("has an element that {mismatch}"))?;
                out.push_str(&array_element(&text));
            }
        }
    }
    out.push('}');
    Ok(())
}

/// Whether an array within an array is a further dimension, and not one element.
fn is_dimension(inner: Json, of: &PgType, reading: &Reading) -> bool {
    let first = inner.elements().next().map(Json::shape);
    let is_time_in_parts =
        of.is_temporal() && reading.is_default() && matches!(first, Some(Shape::Number(_)));
    !is_time_in_parts && !matches!(of.kind, Kind::Json { .. } | Kind::Array { .. })
}

/// The text as Postgres reads it within an array.
pub fn array_element(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}
