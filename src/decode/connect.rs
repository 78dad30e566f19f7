//! The JSON of Kafka Connect, with or without `{"schema": …, "payload": …}` around it.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::logical::{Logical, write_decimal};
use super::schema::Type;
use super::view::{View, scalar, undecodable, wrong_format};
use crate::config::Limits;
use crate::model::json::{Json, Shape, Tape};
use crate::model::outcome::Failure;
use crate::model::record::Record;

const MAX_KNOWN: usize = 64;
const MAX_KNOWN_BYTES: usize = 256 << 10;

/// The text in front of recent payloads, with the type that it describes. It is most of a record,
/// and the same for a whole table, so it is compared and not parsed.
#[derive(Default)]
pub struct Envelopes(Vec<(Vec<u8>, Arc<Type>)>);

/// Buffers that one record after another can use.
#[derive(Default)]
pub struct Scratch {
    pub(super) body_tape: Tape,
    pub(super) key_tape: Tape,
    pub(super) envelopes: Envelopes,
}

impl Envelopes {
    /// The payload, and its type if it has one.
    pub fn open<'a>(
        &mut self,
        bytes: &'a [u8],
        tape: &'a mut Tape,
        depth: usize,
        part: &str,
    ) -> Result<(Json<'a>, Option<Arc<Type>>), Failure> {
        let known = self.0.iter().rev().find_map(|(start, of_type)| {
            Some((bytes.strip_prefix(&start[..])?.strip_suffix(b"}")?, of_type))
        });
        if let Some((payload, of_type)) = known {
            return Ok((tape.read(payload, depth + 1, part)?, Some(of_type.clone())));
        }
        let document = tape.read(bytes, depth + 8, part)?;
        let Some((schema, payload)) = schema_of(document).zip(document.member("payload")) else {
            return Ok((document, None));
        };
        let of_type = Arc::new(Type::of_connect(schema));
        if let Shape::Object(text) = payload.shape()
            && let Some(start) = bytes
                .strip_suffix(b"}")
                .and_then(|bytes| bytes.strip_suffix(text.as_bytes()))
            && start.len() <= MAX_KNOWN_BYTES
            && start.trim_ascii_end().ends_with(br#""payload":"#)
        {
            self.0.drain(..self.0.len().saturating_sub(MAX_KNOWN));
            self.0.push((start.to_vec(), of_type.clone()));
        }
        Ok((payload, Some(of_type)))
    }
}

/// The `schema` of a document that is an envelope.
pub fn schema_of(document: Json<'_>) -> Option<Json<'_>> {
    let schema = document.member("schema")?;
    let is_schema = schema.member("type").is_some() || schema.shape() == Shape::Null;
    let is_envelope = document.member("payload").is_some() && document.members().count() == 2;
    (is_schema && is_envelope).then_some(schema)
}

/// `format: connect_json`.
pub fn translate(record: &Record, limits: Limits, scratch: &mut Scratch) -> Result<View, Failure> {
    let Scratch {
        body_tape,
        key_tape,
        envelopes,
    } = scratch;
    let mut view = View::default();
    // A key that is no JSON comes from another converter.
    if let Some(bytes) = &record.key
        && let Ok((key, of_type @ Some(_))) = envelopes.open(bytes, key_tape, limits.depth, "key")
    {
        write(key, of_type.as_ref(), view.key.insert(String::new()))?;
        view.key_schema = of_type;
    }
    let Some(bytes) = &record.body else {
        return Ok(view);
    };
    let (payload, of_type) = envelopes.open(bytes, body_tape, limits.depth, "body")?;
    if of_type.is_none() {
        return Err(wrong_format(
            "the body has no `schema` and `payload`; if it is plain JSON, set `format: json`"
                .into(),
        ));
    }
    let body = view.body.insert(String::with_capacity(256));
    write(payload, of_type.as_ref(), body)?;
    view.schema = of_type;
    Ok(view)
}

/// Appends the value, with its logical types spelt out.
pub fn write(json: Json, of_type: Option<&Arc<Type>>, out: &mut String) -> Result<(), Failure> {
    let decimal = |unscaled: Option<Json>, scale: Option<i64>, out: &mut String| {
        let bytes = unscaled
            .and_then(scalar)
            .and_then(|text| STANDARD.decode(text).ok());
        let (bytes, scale) = bytes
            .zip(scale)
            .ok_or_else(|| undecodable("a decimal is not the base64 that its schema says"))?;
        write_decimal(&bytes, scale, out).map_err(undecodable)
    };
    match (of_type.map(Arc::as_ref), json.shape()) {
        (Some(&Type::Logical(Logical::Decimal(scale))), Shape::Text(_)) => {
            decimal(Some(json), Some(scale), out)?
        }
        (Some(Type::Logical(Logical::VariableDecimal)), Shape::Object(_)) => {
            decimal(
                json.member("value"),
                json.member("scale")
                    .and_then(|scale| scalar(scale)?.parse().ok()),
                out,
            )?;
        }
        (Some(Type::Logical(logical)), Shape::Number(digits))
            if let Ok(number) = digits.parse() =>
        {
            logical.write_number(number, out)
        }
        (Some(Type::Array(items)), Shape::Array(_)) => {
            out.push('[');
            for (index, item) in json.elements().enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                write(item, Some(items), out)?;
            }
            out.push(']');
        }
        (Some(fields @ Type::Struct(_)), Shape::Object(_)) => {
            out.push('{');
            for (place, (name, value)) in json.members().enumerate() {
                out.push_str(if place > 0 { "," } else { "" });
                name.write(out);
                out.push(':');
                write(
                    value,
                    fields.field_at(place, scalar(name).unwrap_or_default()),
                    out,
                )?;
            }
            out.push('}');
        }
        _ => json.write(out),
    }
    Ok(())
}
