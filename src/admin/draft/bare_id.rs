//! Tells whether a field that is just called `id` is the row's.

use std::collections::HashMap;

use serde_json::Value;

use super::columns::{ColumnSource, key_indexes, source_of};
use super::fields::Field;
use crate::model::value::Kind;
use crate::pg::catalog::Table;

/// Whether a column that fills itself, such as `id serial`, has matched the event's id by its name.
pub fn is_mismatch(source: &ColumnSource, table: &Table, sources: &[ColumnSource]) -> bool {
    let id = source.field;
    if source.is_of_item || !source.column.has_default || !is_bare_id(id) {
        return false;
    }
    let is_word = |value: &Value| {
        value
            .as_str()
            .is_some_and(|text| text.parse::<i64>().is_err())
    };
    if matches!(source.column.of_type.kind, Kind::Integer { .. })
        && id.values.iter().any(|(_, value)| is_word(value))
    {
        return true;
    }
    // An id that stays while a column changes is the row's, even if a unique value moves between rows.
    if sources
        .iter()
        .any(|other| !other.is_of_item && differs_within_a_row(other.field, &[id]))
    {
        return false;
    }
    let field_of = |column: &String| {
        let source = source_of(sources, column).filter(|source| !source.is_of_item)?;
        Some(source.field)
    };
    key_indexes(table)
        .filter_map(|index| {
            index
                .columns
                .iter()
                .map(field_of)
                .collect::<Option<Vec<_>>>()
        })
        .any(|key| differs_within_a_row(id, &key))
}

pub fn is_bare_id(field: &Field) -> bool {
    field.own_name() == "id" && field.is_scalar() && field.is_of_envelope()
}

/// Whether two events have the same key, and different values in the field.
pub fn differs_within_a_row(field: &Field, key: &[&Field]) -> bool {
    let mut first_of_row = HashMap::new();
    for &(event, value) in &field.values {
        let row: Option<Vec<&Value>> = key
            .iter()
            .map(|part| part.value_in(event).filter(|value| !value.is_null()))
            .collect();
        if let Some(row) = row.filter(|row| !row.is_empty())
            && *first_of_row.entry(row).or_insert(value) != value
        {
            return true;
        }
    }
    false
}
