//! Finds the field that each column of a table is read from.

use super::fields::{Field, Fields, List};
use super::names::{RANK_NAMES, TIME_NAMES, normalize, row_name};
use crate::model::value::Kind;
use crate::pg::catalog::{Column, Table, UniqueIndex};

/// A column, and the field that it is read from.
#[derive(Clone, Copy)]
pub struct ColumnSource<'a> {
    pub column: &'a Column,
    pub field: &'a Field<'a>,
    /// Whether the field is in a list's items, and not in the event itself.
    pub is_of_item: bool,
    /// Whether only the last part of the field's path matches.
    pub is_guess: bool,
}

/// Gives the field of a parent table's key, if the column refers to that.
type ParentField<'a, 'p> = &'p dyn Fn(&Column) -> Option<&'a Field<'a>>;

/// Matches one table's columns: first to the event's own fields, then to those of a list's items.
pub struct ColumnMatcher<'a, 'p> {
    table: &'a Table,
    parent_field: ParentField<'a, 'p>,
    from_event: Vec<ColumnSource<'a>>,
}

impl<'a, 'p> ColumnMatcher<'a, 'p> {
    pub fn new(
        table: &'a Table,
        events: &'a Fields<'a>,
        parent_field: ParentField<'a, 'p>,
    ) -> Self {
        let mut matcher = Self {
            table,
            parent_field,
            from_event: Vec::new(),
        };
        for column in writable_columns(table) {
            if let Some(source) = matcher.inherited(column) {
                matcher.from_event.push(source);
            } else if let Some(source) = match_column(table, column, events)
                && !matcher.is_parent_key(source.field)
            {
                matcher.from_event.push(source);
            }
        }
        matcher
    }

    /// The list whose items are the table's rows, if the event alone cannot make a row and a list
    /// can help.
    pub fn list_of_rows(&self, lists: &'a [List<'a>]) -> Option<&'a List<'a>> {
        // Reversed, so that the first list wins a tie.
        let best = lists
            .iter()
            .rev()
            .max_by_key(|list| self.columns_only_in(list).len())?;
        let added = self.columns_only_in(best);
        if added.is_empty() {
            return None;
        }
        let is_named_like_table = row_name(self.table).ends_with(&best.items.item_name);
        let holds_rows =
            !self.event_has_key() || is_named_like_table || added.into_iter().any(is_required);
        holds_rows.then_some(best)
    }

    /// One for each column that a field matches, where the rows are the items of `list`, if any.
    pub fn into_sources(self, list: Option<&'a List<'a>>) -> Vec<ColumnSource<'a>> {
        let Some(list) = list else {
            return self.from_event;
        };
        writable_columns(self.table)
            .filter_map(|column| self.source_in_list(column, list))
            .collect()
    }

    fn source_in_list(&self, column: &'a Column, list: &'a List<'a>) -> Option<ColumnSource<'a>> {
        if let Some(source) = self.inherited(column) {
            return Some(source);
        }
        if let Some(source) = match_column(self.table, column, &list.items) {
            return Some(ColumnSource {
                is_of_item: true,
                ..source
            });
        }
        // The event's own id is no item's.
        if normalize(&column.name) == "id" {
            return None;
        }
        source_of(&self.from_event, &column.name)
    }

    fn inherited(&self, column: &'a Column) -> Option<ColumnSource<'a>> {
        Some(ColumnSource {
            column,
            field: (self.parent_field)(column)?,
            is_of_item: false,
            is_guess: false,
        })
    }

    /// Whether one of the table's columns inherits this field from a parent.
    fn is_parent_key(&self, field: &Field) -> bool {
        writable_columns(self.table)
            .filter_map(self.parent_field)
            .any(|inherited| inherited.selector == field.selector)
    }

    fn event_has(&self, column: &str) -> bool {
        source_of(&self.from_event, column).is_some()
    }

    fn event_has_key(&self) -> bool {
        key_indexes(self.table)
            .any(|index| index.columns.iter().all(|column| self.event_has(column)))
    }

    /// The columns that the list's items have, and the event itself has not.
    fn columns_only_in(&self, list: &'a List<'a>) -> Vec<&'a Column> {
        writable_columns(self.table)
            .filter(|column| !self.event_has(&column.name))
            .filter(|column| match_column(self.table, column, &list.items).is_some())
            .collect()
    }
}

pub fn source_of<'a>(sources: &[ColumnSource<'a>], column: &str) -> Option<ColumnSource<'a>> {
    sources
        .iter()
        .find(|source| source.column.name == column)
        .copied()
}

pub fn writable_columns(table: &Table) -> impl Iterator<Item = &Column> {
    table.columns.iter().filter(|column| !column.is_generated)
}

/// The unique indexes that `ON CONFLICT` can use.
pub fn key_indexes(table: &Table) -> impl Iterator<Item = &UniqueIndex> {
    table.indexes.iter().filter(|index| index.can_arbitrate)
}

/// Whether an insert must give it a value.
pub fn is_required(column: &Column) -> bool {
    column.not_null && !column.has_default
}

fn match_column<'a>(
    table: &Table,
    column: &'a Column,
    fields: &'a Fields<'a>,
) -> Option<ColumnSource<'a>> {
    let name = normalize(&column.name);
    let sure = sure_field(table, column, &name, fields);
    let field = match sure {
        Some(field) => field,
        // An `id` inside another object is another thing's.
        None if name == "id" => return None,
        None => fields.named(&name, |field| can_hold(column, field))?,
    };
    Some(ColumnSource {
        column,
        field,
        is_of_item: false,
        is_guess: sure.is_none(),
    })
}

/// The field that is no guess for the column, whose normalized name is `name`.
fn sure_field<'a>(
    table: &Table,
    column: &Column,
    name: &str,
    fields: &'a Fields<'a>,
) -> Option<&'a Field<'a>> {
    let row = row_name(table);
    let find = |name: &str| {
        fields.named(name, |field| {
            can_hold(column, field) && !field.is_nested_as(name)
        })
    };

    // For `orders.total`, the fields `total` and `order_total`.
    let bare = find(name);
    let qualified = [&row, &fields.item_name]
        .into_iter()
        .filter(|prefix| !prefix.is_empty())
        .find_map(|prefix| find(&format!("{prefix}{name}")));
    // A bare `id` is as often the event's as the row's.
    let by_name = if name == "id" {
        qualified.or(bare)
    } else {
        bare.or(qualified)
    };
    if by_name.is_some() {
        return by_name;
    }

    // For `orders.order_total`, the payload's `total`.
    if let Some(field) = name.strip_prefix(&row).and_then(find)
        && field.is_in_payload()
    {
        return Some(field);
    }

    // For `updated_at`, the event's time.
    if matches!(column.of_type.kind, Kind::Timestamp { .. }) && RANK_NAMES.contains(&name) {
        return fields.first_of(TIME_NAMES);
    }
    None
}

fn can_hold(column: &Column, field: &Field) -> bool {
    field.is_scalar() || matches!(column.of_type.kind, Kind::Json { .. } | Kind::Array { .. })
}
