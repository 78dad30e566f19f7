//! Sorts the samples' types into those that write a table's rows, those that delete them, and the rest.

use std::collections::BTreeMap;

use super::fields::{Field, Fields};
use super::mapping::TableMapping;
use super::names::normalize;

/// Normalized, in order of preference.
const TYPE_NAMES: &[&str] = &["eventtype", "messagetype", "eventname", "detailtype"];
const DELETE_SUFFIXES: &[&str] = &["deleted", "removed"];

pub struct EventTypes<'a> {
    /// The field that names an event's type.
    pub field: &'a Field<'a>,
    /// The indexes of each type's events.
    events: BTreeMap<&'a str, Vec<usize>>,
}

/// What each type does to one table.
#[derive(Default)]
pub struct TypeRoles<'a> {
    pub writing: Vec<&'a str>,
    pub deleting: Vec<&'a str>,
    /// They lack the key, or would blank columns that the others fill.
    pub ignored: Vec<&'a str>,
    /// The selectors of the key and the rank, where a delete lacks them.
    pub missing_from_deletes: Vec<&'a str>,
    /// The indexes of the events that write.
    pub writing_events: Vec<usize>,
    /// Whether the types that write carry different parts of a row.
    pub are_partial: bool,
}

impl TypeRoles<'_> {
    /// For samples whose types are unknown, or tell nothing.
    pub fn all_write(event_count: usize) -> Self {
        Self {
            writing_events: (0..event_count).collect(),
            ..Self::default()
        }
    }
}

impl<'a> EventTypes<'a> {
    /// `None` unless every event names its type.
    pub fn new(fields: &'a Fields<'a>, is_stored: impl Fn(&Field) -> bool) -> Option<Self> {
        let field = match fields.first_of(TYPE_NAMES) {
            Some(field) => field,
            None => fields.at_top("type").filter(|field| !is_stored(field))?,
        };
        if field.values.len() != fields.object_count {
            return None;
        }
        let mut events: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for &(event, value) in &field.values {
            let name = value.as_str().filter(|name| !name.is_empty())?;
            events.entry(name).or_default().push(event);
        }
        Some(Self { field, events })
    }

    /// `None` if no type would write.
    pub fn roles(&self, mapping: &TableMapping<'a>) -> Option<TypeRoles<'a>> {
        let mut deleting = Vec::new();
        let mut candidates = Vec::new();
        for name in self.names() {
            if !self.has_key_and_rank(name, mapping) {
                continue;
            }
            if self.deletes(name, mapping) {
                deleting.push(name);
            } else if self.has_list(name, mapping) {
                candidates.push(name);
            }
        }
        if candidates.is_empty() {
            return None;
        }

        let whole = self.with_whole_row(&candidates, mapping);
        let mut writing = candidates;
        if !whole.is_empty() {
            writing.retain(|name| whole.contains(name) || self.adds_a_part(name, &whole, mapping));
        }
        let are_partial = writing.len() > whole.len() && mapping.list.is_none();
        let ignored = self
            .names()
            .filter(|name| !writing.contains(name) && !deleting.contains(name))
            .collect();
        let missing_from_deletes = mapping
            .key_and_rank_fields()
            .filter(|field| self.is_missing_from_a_delete(field, mapping))
            .map(|field| field.selector.as_str())
            .collect();
        let writing_events = writing
            .iter()
            .flat_map(|name| &self.events[name])
            .copied()
            .collect();
        Some(TypeRoles {
            writing,
            deleting,
            ignored,
            missing_from_deletes,
            writing_events,
            are_partial,
        })
    }

    fn names(&self) -> impl Iterator<Item = &'a str> {
        self.events.keys().copied()
    }

    fn always_has(&self, name: &str, field: &Field) -> bool {
        self.events[name].iter().all(|&event| field.is_in(event))
    }

    fn ever_has(&self, name: &str, field: &Field) -> bool {
        self.events[name].iter().any(|&event| field.is_in(event))
    }

    fn has_key_and_rank(&self, name: &str, mapping: &TableMapping) -> bool {
        mapping
            .key_and_rank_fields()
            .all(|field| self.always_has(name, field))
    }

    /// True also if the table needs no list.
    fn has_list(&self, name: &str, mapping: &TableMapping) -> bool {
        mapping
            .list
            .is_none_or(|list| self.ever_has(name, list.field))
    }

    fn deletes(&self, name: &str, mapping: &TableMapping) -> bool {
        if !deletes_row_of(name, mapping) {
            return false;
        }
        // `StockRemoved` with the whole row is likelier a change of it.
        let has_whole_row = mapping
            .sources
            .iter()
            .all(|source| source.is_of_item || self.ever_has(name, source.field));
        normalize(name).ends_with("deleted") || !has_whole_row
    }

    /// The candidates that can carry each field that some candidate always carries.
    fn with_whole_row(&self, candidates: &[&'a str], mapping: &TableMapping) -> Vec<&'a str> {
        let mut whole = candidates.to_vec();
        for source in mapping.sources.iter().filter(|source| !source.is_of_item) {
            let field = source.field;
            if candidates.iter().any(|name| self.always_has(name, field)) {
                whole.retain(|name| self.ever_has(name, field));
            }
        }
        whole
    }

    /// Whether a type that lacks some of the row can be merged with the types that carry it whole.
    fn adds_a_part(&self, name: &str, whole: &[&str], mapping: &TableMapping) -> bool {
        let carries_a_column = mapping.sources.iter().any(|source| {
            !mapping.is_key_or_rank(source.column) && self.ever_has(name, source.field)
        });
        mapping.can_rank_columns && carries_a_column && !is_of_another_entity(name, whole, mapping)
    }

    fn is_missing_from_a_delete(&self, field: &Field, mapping: &TableMapping) -> bool {
        self.names()
            .any(|name| deletes_row_of(name, mapping) && !self.always_has(name, field))
    }
}

/// Beside `OrderPlaced`, the bare `id` of a `CustomerChanged` is no order's.
fn is_of_another_entity(name: &str, whole: &[&str], mapping: &TableMapping) -> bool {
    let entity = mapping.entity().unwrap_or_default();
    let names_entity = |name: &str| normalize(name).contains(&entity);
    let has_bare_key = mapping
        .key_fields()
        .all(|field| field.own_name() == "id" && !field.is_nested_as("id"));
    has_bare_key && !names_entity(name) && whole.iter().all(|name| names_entity(name))
}

/// Judges by the type's name: `OrderDeleted` deletes an order, and `CouponRemoved` does not.
pub fn deletes_row_of(name: &str, mapping: &TableMapping) -> bool {
    let name = normalize(name);
    let Some(subject) = strip_delete_suffix(&name) else {
        return false;
    };
    let Some(entity) = mapping.entity() else {
        return false;
    };
    subject.ends_with(&entity) || entity.ends_with(subject)
}

pub fn sounds_like_a_delete(name: &str) -> bool {
    strip_delete_suffix(&normalize(name)).is_some()
}

fn strip_delete_suffix(name: &str) -> Option<&str> {
    DELETE_SUFFIXES
        .iter()
        .find_map(|suffix| name.strip_suffix(suffix))
}
