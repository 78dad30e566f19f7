//! Converts the values that Debezium spells in its own way: JSON columns and decimals.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::decode::change::Change;
use crate::decode::schema::Type;
use crate::model::json::Json;
use crate::model::value::{self, Datum, Kind, Mismatch, PgType, Reading, array_element};

/// As [`value::convert`], for a value from the row of a `change`.
pub fn convert(
    change: &Change,
    datum: Datum,
    to: &PgType,
    reading: &Reading,
    out: &mut String,
) -> Result<(), Mismatch> {
    // Base64 can consist of digits, too.
    let is_in_doubt = |datum: Datum, to: &PgType| {
        matches!(
            (datum, &to.kind),
            (
                Datum::Text(_),
                Kind::Numeric | Kind::Float { .. } | Kind::Integer { .. }
            )
        ) && !change.has_plain_decimals
    };
    match (datum, &to.kind) {
        // A JSON column comes as its text. A string that is not JSON stays a string.
        (Datum::Text(text), Kind::Json { .. })
            if serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() =>
        {
            out.push_str(text);
            Ok(())
        }
        (Datum::Array(list), Kind::Array { element, .. })
            if matches!(element.kind, Kind::Json { .. }) =>
        {
            let quoted = |item: Json| match item.into() {
                Datum::Null => Ok("NULL".to_owned()),
                item => {
                    let mut text = String::new();
                    convert(change, item, element, reading, &mut text)?;
                    Ok(array_element(&text))
                }
            };
            let items: Vec<String> = list
                .elements()
                .map(quoted)
                .collect::<Result<_, Mismatch>>()?;
            out.extend(["{", &items.join(","), "}"]);
            Ok(())
        }
        (Datum::Array(list), Kind::Array { element, .. })
            if list
                .elements()
                .any(|item| is_in_doubt(item.into(), element)) =>
        {
            Err(IN_DOUBT.into())
        }
        (Datum::Text("NaN" | "Infinity" | "-Infinity"), _) => {
            value::convert(datum, to, reading, out)
        }
        _ if is_in_doubt(datum, to) => Err(IN_DOUBT.into()),
        _ => value::convert(datum, to, reading, out),
    }
}

const IN_DOUBT: &str = "is a string, and only a schema could say how it spells a decimal; have the connector send schemas, \
                        or set its decimal.handling.mode=string and here `debezium: { decimals: string }`";

/// Why a string may be bytes, which `binary.handling.mode` can have Debezium send with a string's schema.
pub fn doubt_about_string(of_type: &Type, datum: Datum, to: &PgType) -> Option<&'static str> {
    let is_hex_digit = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    match (of_type, datum, &to.kind) {
        // Hex is valid base64 as well.
        (Type::Plain("text"), Datum::Text(text), Kind::Bytea) => {
            (!text.is_empty() && text.bytes().all(is_hex_digit)).then_some(HEX_OR_BASE64)
        }
        // Other types refuse such a string. These would take it for a word, though their own text quotes each.
        (Type::Plain("text"), Datum::Text(text), Kind::Other)
            if matches!(to.base_name(), "tsquery" | "tsvector") =>
        {
            let bytes = hex::decode(text)
                .ok()
                .or_else(|| STANDARD.decode(text).ok())?;
            str::from_utf8(&bytes)
                .ok()?
                .contains('\'')
                .then_some(ENCODED_WORDS)
        }
        (Type::Array(items), Datum::Array(list), Kind::Array { element, .. })
            if matches!(element.kind, Kind::Bytea | Kind::Other) =>
        {
            list.elements()
                .find_map(|item| doubt_about_string(items, item.into(), element))
        }
        _ => None,
    }
}

const HEX_OR_BASE64: &str = "may be hex or base64; add `as: hex` or `as: base64`, as the connector's binary.handling.mode is";
const ENCODED_WORDS: &str =
    "is its text in hex or base64; set the connector's binary.handling.mode=bytes";
