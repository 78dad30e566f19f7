//! The types in a JSON Schema, with those that Confluent's converter notes for Kafka Connect.

use std::sync::Arc;

use serde_json::Value;

use super::connect::of_primitive;
use super::{Type, plain_named};
use crate::decode::logical::Logical;

/// References can form a circle, or double the work at each step.
const MOST_TYPES: usize = 20_000;
const DEEPEST: usize = 32;

struct Reader<'a> {
    root: &'a Value,
    types_left: usize,
}

impl Type {
    pub(in crate::decode) fn of_json_schema(root: &Value) -> Self {
        let mut reader = Reader {
            root,
            types_left: MOST_TYPES,
        };
        reader.read(root, DEEPEST)
    }
}

/// The scale or the length that Connect has noted in an Avro schema or a JSON Schema.
pub(in crate::decode) fn connect_size(schema: &Value) -> i64 {
    let parameter = |name| schema["connect.parameters"][name].as_str()?.parse().ok();
    parameter("scale")
        .or_else(|| parameter("length"))
        .unwrap_or(0)
}

impl<'a> Reader<'a> {
    fn read(&mut self, schema: &'a Value, depth: usize) -> Type {
        if depth == 0 || self.types_left == 0 {
            return Type::Unknown;
        }
        self.types_left -= 1;
        if let Some(inner) = self.stands_for(schema) {
            return self.read(inner, depth - 1);
        }
        let text = |key: &str| schema[key].as_str().unwrap_or_default();
        // A title is free text, so only a full name counts.
        let title = Some(text("title")).filter(|title| title.contains('.'));
        if let Some(logical) = title.and_then(|name| Logical::named(name, connect_size(schema))) {
            return Type::Logical(logical);
        }
        if let Some(name) = title.and_then(plain_named) {
            return Type::Plain(name);
        }
        if let known @ Type::Plain(_) = of_primitive(text("connect.type")) {
            return known;
        }
        let mut inner = |schema: &'a Value| Arc::new(self.read(schema, depth - 1));
        match (only_type(schema), text("format")) {
            (Some("object") | None, _) if let Some(fields) = schema["properties"].as_object() => {
                Type::of_fields(fields.iter().map(|(name, own)| (name.clone(), inner(own))))
            }
            (Some("object"), _) => Type::Map(inner(&schema["additionalProperties"])),
            (Some("array"), _) => Type::Array(inner(&schema["items"])),
            (Some("string"), _) if text("contentEncoding") == "base64" => Type::BYTES,
            (Some("string"), "date-time") => Type::Plain("timestamptz"),
            (Some("string"), "date") => Type::Plain("date"),
            (Some("string"), "uuid") => Type::Plain("uuid"),
            (Some("string"), _) => Type::Plain("text"),
            (Some("integer"), _) => Type::Plain("bigint"),
            (Some("number"), _) => Type::Plain("numeric"),
            (Some("boolean"), _) => Type::Plain("boolean"),
            _ => Type::Unknown,
        }
    }

    /// What a reference leads to, or the one choice besides null.
    fn stands_for(&self, schema: &'a Value) -> Option<&'a Value> {
        if let Some(reference) = schema["$ref"].as_str() {
            return self.root.pointer(reference.strip_prefix('#')?);
        }
        let choices = schema["oneOf"].as_array().or(schema["anyOf"].as_array())?;
        only(choices.iter().filter(|choice| choice["type"] != "null"))
    }
}

fn only_type(schema: &Value) -> Option<&str> {
    match &schema["type"] {
        Value::Array(names) => only(names.iter().filter(|name| *name != "null"))?.as_str(),
        name => name.as_str(),
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
