//! Takes the row and its key out of a change, and writes them as handlers see them.

use std::sync::Arc;

use super::facts::Facts;
use super::unsent;
use crate::config::UNAVAILABLE;
use crate::decode::change::Op;
use crate::decode::connect;
use crate::decode::schema::Type;
use crate::decode::view::scalar;
use crate::model::json::{Json, Shape, write_string};
use crate::model::outcome::Failure;

/// A value, with its schema if the record has one.
pub type Typed<'a> = (Json<'a>, Option<Arc<Type>>);

/// The envelope's `before` for a delete, and its `after` otherwise. A flattened body is the row.
pub fn of_body<'a>(body: Typed<'a>, facts: Facts, op: Op) -> Option<Typed<'a>> {
    let (mut json, mut of_type) = body;
    if !facts.is_flattened() {
        let side = side(op);
        json = json.member(side)?;
        of_type = of_type.and_then(|envelope| envelope.field(side).cloned());
    }
    matches!(json.shape(), Shape::Object(_)).then_some((json, of_type))
}

/// The row's type, within that of its record.
pub fn type_within(record: Arc<Type>, facts: Facts, op: Op) -> Option<Arc<Type>> {
    match facts.is_flattened() {
        true => Some(record),
        false => record.field(side(op)).cloned(),
    }
}

fn side(op: Op) -> &'static str {
    if op == Op::Delete { "before" } else { "after" }
}

/// Leaves out what Debezium adds to a key when it routes several tables to one topic.
pub fn key_columns(key: Json) -> Vec<String> {
    key.members()
        .filter_map(|(name, _)| scalar(name))
        .filter(|name| !name.starts_with("__dbz__"))
        .map(String::from)
        .collect()
}

/// One object of the parts' members. Of two with one name, the later counts.
pub fn write<'a>(
    parts: impl Iterator<Item = &'a Typed<'a>>,
    is_flattened: bool,
    placeholder: &str,
) -> Result<String, Failure> {
    let mut out = String::with_capacity(256);
    out.push('{');
    for (json, of_type) in parts {
        for (place, (name, value)) in json.members().enumerate() {
            let name = scalar(name).unwrap_or_default();
            if is_flattened && name.starts_with("__") {
                continue;
            }
            if out.len() > 1 {
                out.push(',');
            }
            write_string(name, &mut out);
            out.push(':');
            if unsent::is_placeholder(value, placeholder) {
                write_string(UNAVAILABLE, &mut out);
            } else {
                let field = of_type.as_ref().and_then(|row| row.field_at(place, name));
                connect::write(value, field, &mut out)?;
            }
        }
    }
    out.push('}');
    Ok(out)
}
