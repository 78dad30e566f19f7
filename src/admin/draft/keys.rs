//! Chooses a handler's `key` and `newest_by`.

use super::columns::{ColumnSource, key_indexes, source_of};
use super::fields::{Field, Fields};
use super::names::{RANK_NAMES, TIME_NAMES, normalize};
use crate::pg::catalog::{Column, Table, UniqueIndex};

/// What says which of two events is the newer.
#[derive(Clone, Copy)]
pub enum Rank<'a> {
    Stored(ColumnSource<'a>),
    /// No column holds it, so the handler must declare its type.
    Unstored {
        field: &'a Field<'a>,
        of_type: &'static str,
    },
}

impl<'a> Rank<'a> {
    pub fn field(self) -> &'a Field<'a> {
        match self {
            Self::Stored(source) => source.field,
            Self::Unstored { field, .. } => field,
        }
    }

    /// `None` if the field's values have no order.
    fn unstored(field: &'a Field<'a>) -> Option<Self> {
        let of_type = field.rank_type()?;
        Some(Self::Unstored { field, of_type })
    }
}

/// The columns of a unique index. Prefers one that the events fill, then the primary key, then the
/// narrowest.
pub fn own_key<'a>(table: &'a Table, sources: &[ColumnSource]) -> Option<Vec<&'a String>> {
    let index = key_indexes(table).min_by_key(|index| {
        let is_filled = is_filled(index, sources);
        (!is_filled, !index.is_primary, index.columns.len())
    })?;
    Some(index.columns.iter().collect())
}

/// The columns that name the parent of a list's rows, if the list is likely to hold all its children.
pub fn parent_key<'a>(
    table: &Table,
    sources: &[ColumnSource<'a>],
    is_inherited: impl Fn(&Column) -> bool,
) -> Option<Vec<&'a String>> {
    let inherited = event_columns(sources, is_inherited);
    if !inherited.is_empty() {
        return Some(inherited);
    }
    let foreign_and_indexed = event_columns(sources, |column| {
        is_in_foreign_key(table, column) && is_in_key_index(table, column)
    });
    if !foreign_and_indexed.is_empty() {
        return Some(foreign_and_indexed);
    }
    let foreign = event_columns(sources, |column| is_in_foreign_key(table, column));
    let items_have_key = key_indexes(table).any(|index| is_filled_by_items(index, sources));
    (foreign.len() == 1 && !items_have_key).then_some(foreign)
}

/// Prefers a column, then a field that no column holds, then the event's time of creation.
pub fn rank<'a>(
    sources: &[ColumnSource<'a>],
    key: &[&String],
    events: &'a Fields<'a>,
) -> Option<Rank<'a>> {
    stored_rank(sources, key)
        .or_else(|| unstored_rank(sources, key, events))
        .or_else(|| creation_time(events))
}

fn stored_rank<'a>(sources: &[ColumnSource<'a>], key: &[&String]) -> Option<Rank<'a>> {
    for name in RANK_NAMES {
        for source in sources {
            let column = &source.column.name;
            if normalize(column) == *name && !source.is_of_item && !key.contains(&column) {
                return Some(Rank::Stored(*source));
            }
        }
    }
    None
}

fn unstored_rank<'a>(
    sources: &[ColumnSource<'a>],
    key: &[&String],
    events: &'a Fields<'a>,
) -> Option<Rank<'a>> {
    for name in RANK_NAMES.iter().chain(TIME_NAMES) {
        // A customer's version says nothing of the order's.
        let is_about_row = |field: &Field| {
            field.is_of_envelope()
                || !field.is_nested_as(name)
                || is_beside_key(field, sources, key)
        };
        if let Some(rank) = events.named(name, is_about_row).and_then(Rank::unstored) {
            return Some(rank);
        }
    }
    None
}

/// Only beside a payload is `created` the time of the event, and not of the row's birth.
fn creation_time<'a>(events: &'a Fields<'a>) -> Option<Rank<'a>> {
    if !events.has_payload() {
        return None;
    }
    let field = events
        .at_top("created")
        .or_else(|| events.at_top("createdat"))?;
    Rank::unstored(field)
}

fn is_beside_key(field: &Field, sources: &[ColumnSource], key: &[&String]) -> bool {
    sources
        .iter()
        .any(|source| key.contains(&&source.column.name) && source.field.is_beside(field))
}

/// The names of the wanted columns that are read from the event itself, and not from its items.
fn event_columns<'a>(
    sources: &[ColumnSource<'a>],
    is_wanted: impl Fn(&Column) -> bool,
) -> Vec<&'a String> {
    sources
        .iter()
        .filter(|source| !source.is_of_item && is_wanted(source.column))
        .map(|source| &source.column.name)
        .collect()
}

fn is_filled(index: &UniqueIndex, sources: &[ColumnSource]) -> bool {
    let mut columns = index.columns.iter();
    columns.all(|column| source_of(sources, column).is_some())
}

fn is_filled_by_items(index: &UniqueIndex, sources: &[ColumnSource]) -> bool {
    let mut columns = index.columns.iter();
    columns.all(|column| source_of(sources, column).is_some_and(|source| source.is_of_item))
}

fn is_in_foreign_key(table: &Table, column: &Column) -> bool {
    table
        .constraints
        .iter()
        .any(|constraint| constraint.is_foreign_key && constraint.columns.contains(&column.name))
}

fn is_in_key_index(table: &Table, column: &Column) -> bool {
    key_indexes(table).any(|index| index.columns.contains(&column.name))
}
