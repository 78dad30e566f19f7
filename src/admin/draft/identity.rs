//! Chooses the field that identifies an event.

use std::collections::HashMap;

use serde_json::Value;

use super::columns::{ColumnSource, key_indexes, source_of};
use super::fields::{Field, Fields};
use super::mapping::TableMapping;
use super::names::ID_NAMES;
use crate::model::value::Kind;
use crate::pg::catalog::Table;

/// Prefers the envelope's field to any further in, and takes none that two different events share.
pub fn event_id<'a>(
    fields: &'a Fields<'a>,
    events: &[Value],
    mappings: &[TableMapping],
) -> Option<&'a Field<'a>> {
    let is_in_envelope = |field: &Field| field.is_scalar() && field.is_of_envelope();
    let is_further_in = |field: &Field| field.is_scalar() && !field.is_of_envelope();

    let mut candidates = Vec::new();
    for name in ID_NAMES {
        candidates.extend(fields.named(name, is_in_envelope));
    }
    // Beside a payload, a bare `id` is likelier the event's than the row's.
    let bare_id = spare_id(fields, events, mappings);
    let is_stored = |id: &Field| mappings.iter().any(|mapping| mapping.stores(id));
    candidates.extend(bare_id.filter(|id| fields.has_payload() && !is_stored(id)));
    for name in ID_NAMES {
        candidates.extend(fields.named(name, is_further_in));
    }
    // Elsewhere it takes a sign, since a row's id would make its later events look like repeats.
    candidates.extend(bare_id.filter(|id| {
        mappings
            .iter()
            .any(|mapping| is_apart_from_key(id, mapping))
    }));
    candidates
        .into_iter()
        .find(|field| is_unique(field, events))
}

/// A bare `id` of the envelope that is unique in the samples, and that no key is read from.
pub fn spare_id<'a>(
    fields: &'a Fields<'a>,
    events: &[Value],
    mappings: &[TableMapping],
) -> Option<&'a Field<'a>> {
    let is_key = |id: &Field| {
        let mut keys = mappings.iter().flat_map(TableMapping::key_fields);
        keys.any(|key| key.selector == id.selector)
    };
    fields.named("id", |id| {
        is_bare_id(id) && !is_key(id) && is_unique(id, events)
    })
}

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

fn is_bare_id(field: &Field) -> bool {
    field.own_name() == "id" && field.is_scalar() && field.is_of_envelope()
}

/// Whether one row's events have different ids, or the rows have an id of their own in another field.
fn is_apart_from_key(id: &Field, mapping: &TableMapping) -> bool {
    let key: Vec<&Field> = mapping.key_fields().collect();
    // Events that share only a part of the key may be about different rows.
    if key.len() < mapping.key.len() {
        return false;
    }
    let has_other_id = key.iter().any(|field| field.own_name().ends_with("id"));
    differs_within_a_row(id, &key) || (has_other_id && !mapping.stores(id))
}

/// Whether two events have the same key, and different values in the field.
fn differs_within_a_row(field: &Field, key: &[&Field]) -> bool {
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

/// Whether the events that share a value of the field are exact repeats.
fn is_unique(field: &Field, events: &[Value]) -> bool {
    let mut first_with_id = HashMap::new();
    for &(event, id) in &field.values {
        let first = *first_with_id.entry(id).or_insert(event);
        if events[first] != events[event] {
            return false;
        }
    }
    true
}
