//! Sorts the samples' types into those that write a table's rows, those that delete them, and the rest.

use std::collections::BTreeMap;

use super::fields::{Field, Fields, plain};
use super::matching::Matched;

const TYPE_NAMES: &[&str] = &["eventtype", "messagetype", "eventname", "detailtype"];
const DELETING_ENDS: &[&str] = &["deleted", "removed"];

pub struct Types<'a> {
    pub field: &'a Field<'a>,
    /// The indexes of each type's events.
    events: BTreeMap<&'a str, Vec<usize>>,
}

#[derive(Default)]
pub struct Sorted<'a> {
    pub writing: Vec<&'a str>,
    pub deleting: Vec<&'a str>,
    /// They lack the key, or would blank columns that the others fill.
    pub left_out: Vec<&'a str>,
    /// The selectors of the key and the rank, where a delete lacks them.
    pub lacked_by_deletes: Vec<&'a str>,
    /// The indexes of the events that write.
    pub written: Vec<usize>,
    /// Whether no type carries the whole row.
    pub are_partial: bool,
}

impl<'a> Types<'a> {
    /// `None` unless every event names its type.
    pub fn new(fields: &'a Fields<'a>, is_a_column: impl Fn(&Field) -> bool) -> Option<Self> {
        let field = fields
            .first_of(TYPE_NAMES)
            .or_else(|| fields.at_top("type").filter(|field| !is_a_column(field)))?;
        let mut events = BTreeMap::<_, Vec<_>>::new();
        for (index, kind) in &field.values {
            events
                .entry(kind.as_str().filter(|kind| !kind.is_empty())?)
                .or_default()
                .push(*index);
        }
        (field.values.len() == fields.objects).then_some(Self { field, events })
    }

    /// `None` if no type would write.
    pub fn sort(&self, matched: &Matched<'a>) -> Option<Sorted<'a>> {
        let always_has =
            |kind: &str, field: &Field| self.events[kind].iter().all(|&event| field.is_in(event));
        let can_have =
            |kind: &str, field: &Field| self.events[kind].iter().any(|&event| field.is_in(event));
        let keyed = self
            .events
            .keys()
            .filter(|kind| matched.guards().all(|field| always_has(kind, field)));
        let (deleting, mut others): (Vec<&str>, Vec<&str>) = keyed.partition(|kind| {
            // `StockRemoved` with the whole row is likelier a change of it.
            let is_whole = || {
                matched
                    .fed
                    .iter()
                    .all(|fed| fed.is_of_item || can_have(kind, fed.field))
            };
            deletes(kind, matched) && (plain(kind).ends_with("deleted") || !is_whole())
        });
        others.retain(|kind| matched.list.is_none_or(|(list, _)| can_have(kind, list)));
        let of_event = matched
            .fed
            .iter()
            .filter(|fed| !fed.is_of_item)
            .map(|fed| fed.field);
        let state: Vec<&Field> = of_event
            .filter(|field| others.iter().any(|kind| always_has(kind, field)))
            .collect();
        let whole: Vec<&str> = others
            .iter()
            .copied()
            .filter(|kind| state.iter().all(|field| can_have(kind, field)))
            .collect();
        let are_partial = whole.is_empty() && matched.list.is_none();
        let writing = Some(if whole.is_empty() { others } else { whole })
            .filter(|writing| !writing.is_empty())?;
        let is_lacked = |field: &&Field| {
            self.events
                .keys()
                .any(|kind| deletes(kind, matched) && !always_has(kind, field))
        };
        Some(Sorted {
            lacked_by_deletes: matched
                .guards()
                .filter(is_lacked)
                .map(|field| field.selector.as_str())
                .collect(),
            left_out: self
                .events
                .keys()
                .copied()
                .filter(|kind| !writing.contains(kind) && !deleting.contains(kind))
                .collect(),
            written: writing
                .iter()
                .flat_map(|kind| &self.events[kind])
                .copied()
                .collect(),
            writing,
            deleting,
            are_partial,
        })
    }
}

/// `OrderDeleted` deletes an order, and `CouponRemoved` does not.
pub fn deletes(kind: &str, matched: &Matched) -> bool {
    let kind = plain(kind);
    let stem = DELETING_ENDS.iter().find_map(|end| kind.strip_suffix(end));
    stem.zip(matched.entity())
        .is_some_and(|(stem, entity)| stem.ends_with(&entity) || entity.ends_with(stem))
}

pub fn sounds_like_a_delete(kind: &str) -> bool {
    DELETING_ENDS.iter().any(|end| plain(kind).ends_with(end))
}
