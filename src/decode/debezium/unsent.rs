//! Large values that an update did not touch, and that Debezium therefore does not have.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::decode::change::RowSchema;
use crate::decode::logical::Logical;
use crate::decode::schema::Type;
use crate::decode::view::scalar;
use crate::model::json::{Json, Shape};
use crate::model::value::{Kind, PgType};

/// The placeholder has a form for each kind of column that has one at all.
pub fn is_placeholder(value: Json, placeholder: &str) -> bool {
    match value.shape() {
        Shape::Text(text) if text.len() < placeholder.len() => false,
        Shape::Text(text) => {
            text == placeholder
                || text.len() == placeholder.len().div_ceil(3) * 4
                    && text == STANDARD.encode(placeholder)
                || text.len() == 2 * placeholder.len() && text == hex::encode(placeholder)
                || text.len() == 2 * placeholder.len() + 7
                    && text == format!(r#"{{"{placeholder}":"{placeholder}"}}"#)
        }
        Shape::Object(_) => value.member(placeholder).is_some(),
        Shape::Array(_) => match (value.elements().next(), value.elements().nth(1)) {
            (Some(only), None) => {
                is_placeholder(only, placeholder)
                    || scalar(only).is_some_and(|text| {
                        text.len() == 36 && Some(text) == as_uuid(placeholder).as_deref()
                    })
            }
            _ => {
                let mut elements = value.elements();
                placeholder
                    .bytes()
                    .all(|byte| elements.next().is_some_and(|element| spells(element, byte)))
                    && elements.next().is_none()
            }
        },
        _ => false,
    }
}

fn as_uuid(placeholder: &str) -> Option<String> {
    let digest =
        openssl::hash::hash(openssl::hash::MessageDigest::md5(), placeholder.as_bytes()).ok()?;
    Some(
        uuid::Builder::from_md5_bytes(digest[..].try_into().ok()?)
            .into_uuid()
            .to_string(),
    )
}

/// Java's bytes have a sign. In a `date[]` each is a day, which Avro has made a date by now.
fn spells(element: Json, byte: u8) -> bool {
    let number = i64::from(byte as i8);
    let text = scalar(element).unwrap_or_default();
    let is_that_day = || {
        let mut date = String::new();
        Logical::Date.write_number(number, &mut date);
        date.trim_matches('"') == text
    };
    text.parse() == Ok(number) || text.starts_with("19") && is_that_day()
}

/// Whether a Postgres column of this type has no placeholder, and comes as null instead.
pub fn lacks_placeholder(of_type: &PgType) -> bool {
    let name = of_type.base_name();
    match &of_type.kind {
        Kind::Array { element, .. } => !matches!(
            element.kind,
            Kind::Text
                | Kind::PaddedText
                | Kind::Json { .. }
                | Kind::Bytea
                | Kind::Integer { bits: 32 | 64 }
                | Kind::Date
                | Kind::Uuid
        ),
        Kind::Other => ["vector", "halfvec", "sparsevec", "geometry", "geography"].contains(&name),
        _ => false,
    }
}

/// The same by the record's schema, for a value that feeds a column of another type.
fn lacks_placeholder_in_source(of_type: &Type) -> bool {
    match of_type {
        Type::Array(items) => !matches!(
            **items,
            Type::Plain("text" | "jsonb" | "bytea" | "integer" | "bigint" | "uuid")
                | Type::Map(_)
                | Type::Logical(Logical::Date)
        ),
        Type::Struct(_) => true,
        _ => false,
    }
}

impl RowSchema for Type {
    fn lacks_placeholder(&self, column: &str) -> bool {
        self.field(column)
            .is_some_and(|of_type| lacks_placeholder_in_source(of_type))
    }
}
