//! The types in the `schema` of Kafka Connect's JSON.

use std::sync::Arc;

use super::{Member, Type, plain_named};
use crate::decode::logical::Logical;
use crate::decode::view::{as_json, scalar};
use crate::model::json::Json;

impl Type {
    pub(in crate::decode) fn of_connect(schema: Json) -> Self {
        let text = |name| schema.member(name).and_then(scalar).unwrap_or_default();
        let parameter = |name| {
            scalar(schema.member("parameters")?.member(name)?)?
                .parse()
                .ok()
        };
        let size = parameter("scale").or_else(|| parameter("length"));
        if let Some(logical) = Logical::named(text("name"), size.unwrap_or(0)) {
            return Self::Logical(logical);
        }
        if let Some(name) = plain_named(text("name")) {
            return Self::Plain(name);
        }
        let inner = |name| Arc::new(schema.member(name).map_or(Self::Unknown, Self::of_connect));
        match text("type") {
            "struct" => {
                let fields = schema.member("fields").into_iter().flat_map(Json::elements);
                Self::Struct(fields.map(member).collect())
            }
            "array" => Self::Array(inner("items")),
            "map" => Self::Map(inner("values")),
            other => of_primitive(other),
        }
    }
}

/// By Connect's name for it.
pub(super) fn of_primitive(name: &str) -> Type {
    Type::Plain(match name {
        "int8" | "int16" => "smallint",
        "int32" => "integer",
        "int64" => "bigint",
        "float" | "float32" => "real",
        "double" | "float64" => "double precision",
        "boolean" => "boolean",
        "bytes" => "bytea",
        "string" => "text",
        _ => return Type::Unknown,
    })
}

fn member(field: Json) -> Member {
    let name = field.member("field").and_then(scalar);
    Member {
        name: name.unwrap_or_default().to_owned(),
        of_type: Arc::new(Type::of_connect(field)),
        default: field.member("default").map(as_json),
    }
}
