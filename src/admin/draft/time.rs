//! Chooses the field that says when an event happened.

use super::fields::{Field, Fields};
use super::names::TIME_NAMES;

/// Names for when a row last changed. Normalized, in order of preference.
const CHANGE_NAMES: &[&str] = &["updatedat", "modifiedat"];
/// Only beside a payload are these the time of the event, and not of the row's birth.
const CREATION_NAMES: &[&str] = &["created", "createdat"];

/// Takes only a field that every sample has, since an event without it would fail.
pub fn event_time<'a>(fields: &'a Fields<'a>) -> Option<&'a Field<'a>> {
    let named = |name: &&str| {
        fields.named(name, |field| {
            field.is_of_envelope() || !field.is_nested_as(name)
        })
    };
    let creations = CREATION_NAMES
        .iter()
        .filter(|_| fields.has_payload())
        .filter_map(|name| fields.at_top(name));
    TIME_NAMES
        .iter()
        .filter_map(named)
        .chain(creations)
        .chain(CHANGE_NAMES.iter().filter_map(named))
        .find(|field| field.values.len() == fields.object_count && field.holds_instants())
}
