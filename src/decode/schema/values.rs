//! Converts the values that only their schema explains, such as bytes in base64.
//!
//! That is done here, and not as the record is decoded, since what is right depends on the column.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{MOST_BITS, Type};
use crate::decode::logical::{Logical, write_decimal};
use crate::model::json::Json;
use crate::model::value::{self, Datum, Kind, Mismatch, PgType, Reading, array_element};

const NOT_TEXT: &str =
    "is bytes that are no text; use a bytea column, or add `as: base64` to store their base64";

/// Returns whether it has appended the value to `out`. Otherwise the value is what it seems.
#[inline]
pub fn convert(
    of_type: &Type,
    datum: Datum,
    to: &PgType,
    reading: &Reading,
    out: &mut String,
) -> Result<bool, Mismatch> {
    // An `as` says how the value is written, and a key that feeds nothing must keep its text.
    let is_taken_as_written =
        !reading.is_default() || matches!(to.kind, Kind::Bytea | Kind::Identifier);
    if !may_be_encoded(of_type, datum) || is_taken_as_written {
        return Ok(false);
    }
    let plain = match (of_type, datum) {
        (Type::Array(items), Datum::Array(list)) => return array(items, list, to, reading, out),
        (Type::Plain(_), Datum::Text(text)) => return bytes(text, to, reading, out).map(|()| true),
        (&Type::Logical(Logical::Bits(length)), Datum::Text(text)) => bits(text, length, to)?,
        (&Type::Logical(Logical::Decimal(scale)), Datum::Text(text)) => {
            return decimal(text, scale, to, reading, out).map(|()| true);
        }
        (Type::Logical(Logical::VariableDecimal), Datum::Object(parts)) if !is_json(to) => {
            let part = |name| parts.member(name).and_then(crate::decode::view::scalar);
            let scale = part("scale").and_then(|scale| scale.parse().ok());
            let (text, scale) = part("value")
                .zip(scale)
                .ok_or("is not the decimal that its schema says")?;
            return decimal(text, scale, to, reading, out).map(|()| true);
        }
        // A column that is no time takes the number itself.
        (Type::Logical(logical), Datum::Number(digits)) if to.is_temporal() => {
            let Ok(number) = digits.parse() else {
                return Ok(false);
            };
            let mut json = String::new();
            logical.write_number(number, &mut json);
            json.trim_matches('"').to_owned()
        }
        _ => return Ok(false),
    };
    value::convert(Datum::Text(&plain), to, reading, out).map(|()| true)
}

#[inline]
fn may_be_encoded(of_type: &Type, datum: Datum) -> bool {
    match (of_type, datum) {
        (Type::Plain("bytea"), Datum::Text(_)) | (Type::Logical(_), _) => true,
        (Type::Array(items), Datum::Array(list)) => list
            .elements()
            .any(|item| may_be_encoded(items, item.into())),
        _ => false,
    }
}

fn is_json(to: &PgType) -> bool {
    matches!(to.kind, Kind::Json { .. })
}

fn array(
    items: &Type,
    list: Json,
    to: &PgType,
    reading: &Reading,
    out: &mut String,
) -> Result<bool, Mismatch> {
    let Kind::Array { element, delimiter } = &to.kind else {
        return Ok(false);
    };
    if matches!(items, Type::Array(_)) {
        return Err("is an array of arrays of encoded values; use a jsonb column".into());
    }
    let quoted = |item: Json| {
        let item = Datum::from(item);
        let mut text = String::new();
        if item.is_missing() {
            return Ok("NULL".to_owned());
        } else if !convert(items, item, element, reading, &mut text)? {
            value::convert(item, element, reading, &mut text)?;
        }
        Ok(array_element(&text))
    };
    let quoted: Result<Vec<String>, Mismatch> = list.elements().map(quoted).collect();
    let quoted = quoted.map_err(|why| format!("has an element that {why}"))?;
    out.extend(["{", &quoted.join(&delimiter.to_string()), "}"]);
    Ok(true)
}

fn decoded(text: &str) -> Result<Vec<u8>, Mismatch> {
    let bytes = STANDARD.decode(text);
    bytes.map_err(|_| "is not the base64 that its schema says".into())
}

/// Debezium sends a value of a type that it does not know as the bytes of its text.
fn bytes(text: &str, to: &PgType, reading: &Reading, out: &mut String) -> Result<(), Mismatch> {
    let bytes = decoded(text)?;
    if let (Kind::Uuid, Ok(uuid)) = (&to.kind, uuid::Uuid::from_slice(&bytes)) {
        return value::convert(Datum::Text(&uuid.to_string()), to, reading, out);
    }
    let text = str::from_utf8(&bytes)
        .ok()
        .filter(|text| !text.contains('\0'));
    let text = text.ok_or(NOT_TEXT)?;
    let is_document = || serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    match to.kind {
        Kind::Json { .. } if is_document() => out.push_str(text),
        Kind::Array { .. } if text.starts_with(['{', '[']) => out.push_str(text),
        _ => value::convert(Datum::Text(text), to, reading, out)?,
    }
    Ok(())
}

fn decimal(
    text: &str,
    scale: i64,
    to: &PgType,
    reading: &Reading,
    out: &mut String,
) -> Result<(), Mismatch> {
    let mut digits = String::new();
    write_decimal(&decoded(text)?, scale, &mut digits).map_err(|_| "has too many digits")?;
    value::convert(Datum::Number(&digits), to, reading, out)
}

/// Its bytes are little-endian, and those of its leading zeros are left out.
fn bits(text: &str, length: i64, to: &PgType) -> Result<String, Mismatch> {
    let bytes = decoded(text)?;
    let digits: String = bytes
        .iter()
        .rev()
        .map(|byte| format!("{byte:08b}"))
        .collect();
    let digits = digits.trim_start_matches('0');
    if matches!(to.kind, Kind::Integer { .. } | Kind::Numeric) {
        let number = u128::from_str_radix(&format!("0{digits}"), 2);
        return Ok(number
            .map_err(|_| "has too many bits for a number")?
            .to_string());
    }
    let is_full = digits.len() as i64 == length;
    if !is_full && (to.base_name() == "varbit" || !(1..=MOST_BITS).contains(&length)) {
        return Err(
            "is a bit string whose length Debezium does not send; use a column of bit(N) or bytea"
                .into(),
        );
    }
    let zeros = (length as usize).saturating_sub(digits.len());
    Ok("0".repeat(zeros) + digits)
}
