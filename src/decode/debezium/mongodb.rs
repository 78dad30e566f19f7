//! The changes of MongoDB, whose documents come as strings of Extended JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::facts::Facts;
use crate::decode::change::Op;
use crate::decode::logical::Logical;
use crate::decode::view::{scalar, undecodable};
use crate::model::json::{Json, Shape, Tape, write_string};
use crate::model::outcome::Failure;

const NO_DOCUMENT: &str = "the change holds no document; set the connector's capture.mode to change_streams_update_full, \
                           or discard it if the document was deleted just after";

/// The changed document in plain JSON. `None` for a delete that has no pre-image.
pub fn document(facts: Facts, op: Op, depth: usize) -> Result<Option<String>, Failure> {
    let side = if op == Op::Delete { "before" } else { "after" };
    match facts
        .payload
        .and_then(|envelope| envelope.member(side))
        .map(Json::shape)
    {
        Some(Shape::Text(text)) => plain(text, depth).map(Some),
        _ if op == Op::Delete => Ok(None),
        _ => Err(undecodable(NO_DOCUMENT)),
    }
}

/// The record's key calls `_id` by another name, and holds its JSON in a string.
pub fn key(key: Json, depth: usize) -> Option<String> {
    let id = plain(scalar(key.member("id")?)?, depth).ok()?;
    Some(format!(r#"{{"_id":{id}}}"#))
}

fn plain(extended: &str, depth: usize) -> Result<String, Failure> {
    let mut tape = Tape::default();
    let mut out = String::with_capacity(extended.len());
    write(tape.read(extended.as_bytes(), depth, "document")?, &mut out);
    Ok(out)
}

fn write(json: Json, out: &mut String) {
    match json.shape() {
        Shape::Object(_) if write_wrapped(json, out).is_some() => {}
        Shape::Object(_) => {
            out.push('{');
            for (place, (name, value)) in json.members().enumerate() {
                out.push_str(if place > 0 { "," } else { "" });
                name.write(out);
                out.push(':');
                write(value, out);
            }
            out.push('}');
        }
        Shape::Array(_) => {
            out.push('[');
            for (place, item) in json.elements().enumerate() {
                out.push_str(if place > 0 { "," } else { "" });
                write(item, out);
            }
            out.push(']');
        }
        _ => json.write(out),
    }
}

/// Writes nothing unless the object stands for a single value, as `{"$oid": …}` does.
fn write_wrapped(object: Json, out: &mut String) -> Option<()> {
    let (name, value) = object.members().next()?;
    let is_alone = object.members().nth(1).is_none();
    match (scalar(name)?, value.shape()) {
        ("$binary", _) => write_binary(object, value, out)?,
        _ if !is_alone => return None,
        ("$oid" | "$uuid" | "$symbol" | "$date", Shape::Text(_)) => value.write(out),
        ("$numberInt" | "$numberLong" | "$numberDouble" | "$numberDecimal", Shape::Text(text)) => {
            let is_number = Tape::default()
                .read(text.as_bytes(), 1, "")
                .is_ok_and(|own| own.shape() == Shape::Number(text));
            match is_number {
                true => out.push_str(text),
                false => value.write(out),
            }
        }
        ("$date", _) => {
            let millis = scalar(value.member("$numberLong").unwrap_or(value))?;
            Logical::Instant(1_000_000).write_number(millis.parse().ok()?, out);
        }
        _ => return None,
    }
    Some(())
}

/// A UUID as its text, and other bytes as Postgres writes them.
fn write_binary(object: Json, value: Json, out: &mut String) -> Option<()> {
    let (bytes, subtype) = match value.shape() {
        Shape::Object(_) => (value.member("base64")?, value.member("subType")?),
        _ => (value, object.member("$type")?),
    };
    let bytes = STANDARD.decode(scalar(bytes)?).ok()?;
    let text = match (scalar(subtype)?, uuid::Uuid::from_slice(&bytes)) {
        ("04" | "4", Ok(uuid)) => uuid.to_string(),
        _ => format!("\\x{}", hex::encode(bytes)),
    };
    write_string(&text, out);
    Some(())
}

#[cfg(test)]
mod tests {
    use super::plain;

    #[test]
    fn each_mode_of_extended_json_gives_the_same_value() {
        for (extended, expected) in [
            (r#"{"$oid": "65f0"}"#, r#""65f0""#),
            (
                r#"[{"$numberLong": "9007199254740993"}]"#,
                "[9007199254740993]",
            ),
            (r#"{"a": {"$numberDecimal": "12.50"}}"#, r#"{"a":12.50}"#),
            (r#"{"$numberDouble": "NaN"}"#, r#""NaN""#),
            (r#"{"$numberInt": "1,2"}"#, r#""1,2""#),
            (r#"{"$date": 1500}"#, r#""1970-01-01T00:00:01.5Z""#),
            (
                r#"{"$date": {"$numberLong": "1500"}}"#,
                r#""1970-01-01T00:00:01.5Z""#,
            ),
            (
                r#"{"$date": "1970-01-01T00:00:01.5Z"}"#,
                r#""1970-01-01T00:00:01.5Z""#,
            ),
            (r#"{"$binary": "AP8=", "$type": "00"}"#, r#""\\x00ff""#),
            (
                r#"{"$binary": {"base64": "AAAAAAAAAAAAAAAAAAAAAQ==", "subType": "04"}}"#,
                r#""00000000-0000-0000-0000-000000000001""#,
            ),
            (r#"{"$oid": "a", "b": 1}"#, r#"{"$oid":"a","b":1}"#),
        ] {
            assert_eq!(plain(extended, 8).unwrap(), expected);
        }
    }
}
