//! Chooses the field that identifies an event.

use std::collections::HashMap;

use serde_json::Value;

use super::fields::{Field, Fields};

/// Normalized, in order of preference.
const ID_NAMES: &[&str] = &["eventid", "messageid", "idempotencykey"];

/// Prefers the envelope's field to any further in, and takes none that two different events share.
pub fn event_id<'a>(
    fields: &'a Fields<'a>,
    events: &[Value],
    is_stored: impl Fn(&Field) -> bool,
) -> Option<&'a Field<'a>> {
    let is_in_envelope = |field: &Field| field.is_scalar() && field.is_of_envelope();
    let is_further_in = |field: &Field| field.is_scalar() && !field.is_of_envelope();

    let mut candidates = Vec::new();
    for name in ID_NAMES {
        candidates.extend(fields.named(name, is_in_envelope));
    }
    // Only beside a payload is a bare `id` likelier the event's than the row's.
    if fields.has_payload() {
        candidates.extend(fields.named("id", |field| is_in_envelope(field) && !is_stored(field)));
    }
    for name in ID_NAMES {
        candidates.extend(fields.named(name, is_further_in));
    }
    candidates
        .into_iter()
        .find(|field| is_unique(field, events))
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
