//! The JSON of Kafka Connect, with or without `{"schema": …, "payload": …}` around it.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::decode::logical::{Logical, write_decimal};
use crate::decode::view::{as_json, scalar, undecodable};
use crate::model::json::{Json, Shape, Tape};
use crate::model::outcome::Failure;

const MAX_KNOWN: usize = 64;
const MAX_KNOWN_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub enum Type {
    /// With the name of its Postgres type.
    Plain(&'static str),
    Logical(Logical),
    Array(Arc<Type>),
    Struct(Vec<Member>),
}

#[derive(Debug)]
pub struct Member {
    name: String,
    of_type: Arc<Type>,
    /// In JSON.
    default: Option<String>,
}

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
        let envelope = document
            .member("schema")
            .zip(document.member("payload"))
            .filter(|_| document.members().count() == 2);
        let Some((schema, payload)) = envelope
            .filter(|(schema, _)| schema.member("type").is_some() || schema.shape() == Shape::Null)
        else {
            return Ok((document, None));
        };
        let of_type = Arc::new(Type::read(schema));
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

impl Type {
    fn read(schema: Json) -> Self {
        let text = |name| schema.member(name).and_then(scalar).unwrap_or_default();
        let scale = schema
            .member("parameters")
            .and_then(|parameters| scalar(parameters.member("scale")?)?.parse().ok());
        if let Some(logical) = Logical::named(text("name"), scale.unwrap_or(0)) {
            return Self::Logical(logical);
        }
        let field = |field: Json| Member {
            name: field
                .member("field")
                .and_then(scalar)
                .unwrap_or_default()
                .to_owned(),
            of_type: Arc::new(Self::read(field)),
            default: field.member("default").map(as_json),
        };
        Self::Plain(
            match (
                text("name").rsplit('.').next().unwrap_or_default(),
                text("type"),
            ) {
                (_, "struct") => {
                    return Self::Struct(
                        schema
                            .member("fields")
                            .into_iter()
                            .flat_map(Json::elements)
                            .map(field)
                            .collect(),
                    );
                }
                (_, "array") if let Some(items) = schema.member("items") => {
                    return Self::Array(Arc::new(Self::read(items)));
                }
                ("Json", _) | (_, "map") => "jsonb",
                ("Uuid", _) => "uuid",
                ("ZonedTimestamp", _) => "timestamptz",
                ("ZonedTime", _) => "timetz",
                ("Interval", _) => "interval",
                (_, "int8" | "int16") => "smallint",
                (_, "int32") => "integer",
                (_, "int64") => "bigint",
                (_, "float") => "real",
                (_, "double") => "double precision",
                (_, "boolean") => "boolean",
                (_, "bytes") => "bytea",
                _ => "text",
            },
        )
    }

    fn member(&self, name: &str) -> Option<&Member> {
        let Self::Struct(fields) = self else {
            return None;
        };
        fields.iter().find(|field| field.name == name)
    }

    pub fn field(&self, name: &str) -> Option<&Arc<Self>> {
        Some(&self.member(name)?.of_type)
    }

    /// In JSON, as a record would have it.
    pub fn default_of(&self, name: &str) -> Option<&str> {
        self.member(name)?.default.as_deref()
    }

    /// The same, for a field that is probably in this place.
    pub fn field_at(&self, place: usize, name: &str) -> Option<&Arc<Self>> {
        let Self::Struct(fields) = self else {
            return None;
        };
        fields
            .get(place)
            .filter(|field| field.name == name)
            .map(|field| &field.of_type)
            .or_else(|| self.field(name))
    }

    pub fn in_postgres(&self) -> String {
        match self {
            Self::Plain(name) => name,
            Self::Array(items) => return items.in_postgres() + "[]",
            Self::Struct(_) => "jsonb",
            Self::Logical(Logical::Decimal(_) | Logical::VariableDecimal) => "numeric",
            Self::Logical(Logical::Date) => "date",
            Self::Logical(Logical::Time(_)) => "time",
            Self::Logical(Logical::Instant(_) | Logical::Local(_)) => "timestamp",
            Self::Logical(Logical::Duration) => "interval",
            Self::Logical(Logical::Uuid) => "uuid",
        }
        .to_owned()
    }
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
