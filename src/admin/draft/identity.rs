//! Chooses the field that identifies an event.

use std::collections::HashMap;

use serde_json::Value;

use super::bare_id::{differs_within_a_row, is_bare_id};
use super::fields::{Field, Fields};
use super::mapping::TableMapping;
use super::names::ID_NAMES;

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
