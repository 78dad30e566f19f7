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
    /// The indexes of the events that write.
    pub written: Vec<usize>,
}

impl<'a> Types<'a> {
    /// `None` unless every event names its type.
    pub fn new(fields: &'a Fields<'a>, is_a_column: impl Fn(&Field) -> bool) -> Option<Self> {
        let field =
            fields.first_of(TYPE_NAMES).or_else(|| fields.at_top("type").filter(|field| !is_a_column(field)))?;
        let mut events = BTreeMap::<_, Vec<_>>::new();
        for (index, kind) in &field.values {
            events.entry(kind.as_str().filter(|kind| !kind.is_empty())?).or_default().push(*index);
        }
        (field.values.len() == fields.objects).then_some(Self { field, events })
    }

    /// `None` if no type would write.
    pub fn sort(&self, matched: &Matched) -> Option<Sorted<'a>> {
        let always_has = |kind: &str, field: &Field| self.events[kind].iter().all(|&event| field.is_in(event));
        let can_have = |kind: &str, field: &Field| self.events[kind].iter().any(|&event| field.is_in(event));
        let keyed = self.events.keys().filter(|kind| matched.guards().all(|field| always_has(kind, field)));
        let (deleting, others): (Vec<&str>, Vec<&str>) =
            keyed.partition(|kind| DELETING_ENDS.iter().any(|end| plain(kind).ends_with(end)));
        let of_event = matched.fed.iter().filter(|fed| !fed.is_of_item).map(|fed| fed.field);
        let state: Vec<&Field> = of_event
            .chain(matched.list.map(|(list, _)| *list))
            .filter(|field| others.iter().any(|kind| always_has(kind, field)))
            .collect();
        let carried = |kind: &&str| state.iter().filter(|field| can_have(kind, field)).count();
        let most = others.iter().map(carried).max()?;
        let writing: Vec<&str> = others.into_iter().filter(|kind| carried(kind) == most).collect();
        // Without a parent's key, a delete could not say which of the rows it means.
        let deleting = if matched.list.is_none() || matched.replaces { deleting } else { Vec::new() };
        Some(Sorted {
            left_out: self
                .events
                .keys()
                .copied()
                .filter(|kind| !writing.contains(kind) && !deleting.contains(kind))
                .collect(),
            written: writing.iter().flat_map(|kind| &self.events[kind]).copied().collect(),
            writing,
            deleting,
        })
    }
}
