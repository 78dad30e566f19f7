//! Chooses the field that identifies an event.

use std::collections::HashMap;

use serde_json::Value;

use super::fields::{Field, Fields};

/// In order of preference, as `plain` spells them.
const ID_NAMES: &[&str] = &["eventid", "messageid", "idempotencykey"];

/// The envelope's before any further in, and none that two different events share.
pub fn event_id<'a>(
    fields: &'a Fields<'a>,
    events: &[Value],
    is_a_column: impl Fn(&Field) -> bool,
) -> Option<&'a Field<'a>> {
    let is_unique = |field: &&Field| {
        let mut first = HashMap::new();
        field
            .values
            .iter()
            .all(|&(event, id)| events[*first.entry(id).or_insert(event)] == events[event])
    };
    let named = |is_of_envelope: bool| {
        let fits =
            move |field: &Field| field.is_scalar() && field.is_of_envelope() == is_of_envelope;
        ID_NAMES
            .iter()
            .filter_map(move |name| fields.named(name, fits))
    };
    // Only beside a payload is a bare `id` likelier the event's than the row's.
    let bare = fields.named("id", |id| {
        id.is_scalar() && id.is_of_envelope() && !is_a_column(id)
    });
    named(true)
        .chain(bare.filter(|_| fields.has_payload()))
        .chain(named(false))
        .find(is_unique)
}
