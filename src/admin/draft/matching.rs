//! Works out which field feeds each column of a table, and what keys and ranks its rows.

use super::fields::{Field, Fields, plain, singular};
use crate::model::value::Kind;
use crate::pg::catalog::{Column, Table, UniqueIndex};

/// In order of preference, as `plain` spells them.
const TIME_NAMES: &[&str] = &["occurredat", "eventtime", "timestamp", "time"];
const RANK_NAMES: &[&str] = &[
    "version",
    "revision",
    "sequence",
    "seq",
    "updatedat",
    "modifiedat",
    "asof",
    "occurredat",
];

pub type List<'a> = (&'a Field<'a>, Fields<'a>);

pub struct Matched<'a> {
    pub table: &'a Table,
    pub fed: Vec<Fed<'a>>,
    pub key: Vec<&'a String>,
    pub rank: Option<Rank<'a>>,
    /// The array whose items are the rows.
    pub list: Option<&'a List<'a>>,
    /// Whether the key is a parent's, all of whose children are in the list.
    pub replaces: bool,
}

#[derive(Clone, Copy)]
pub struct Fed<'a> {
    pub column: &'a Column,
    pub field: &'a Field<'a>,
    pub is_of_item: bool,
    /// Whether only the last part of the field's path matches.
    pub is_guess: bool,
}

#[derive(Clone, Copy)]
pub enum Rank<'a> {
    Stored(Fed<'a>),
    /// With its type.
    Unstored(&'a Field<'a>, &'static str),
}

impl<'a> Matched<'a> {
    /// `earlier` are the tables that this one may be a child of. `None` if nothing can key its rows.
    pub fn new(
        table: &'a Table,
        events: &'a Fields<'a>,
        lists: &'a [List<'a>],
        earlier: &[Self],
    ) -> Option<Self> {
        let of_parent = |column: &Column| {
            earlier
                .iter()
                .find_map(|parent| parent.key_called(&plain(&column.name)))
        };
        let (fed, list) = feed(table, events, lists, &of_parent);
        let parent_key =
            list.and_then(|_| parent_key(table, &fed, |column| of_parent(column).is_some()));
        let is_unfed = |name: &String| fed.iter().all(|fed| fed.column.name != *name);
        let own_key = indexes(table).min_by_key(|index| {
            (
                index.columns.iter().any(is_unfed),
                !index.is_primary,
                index.columns.len(),
            )
        });
        let replaces = parent_key.is_some();
        let key = parent_key.or(own_key.map(|index| index.columns.iter().collect()))?;
        // One rank cannot speak for a list of unrelated rows.
        let rank = rank(&fed, &key, events).filter(|_| list.is_none() || replaces);
        Some(Self {
            table,
            fed,
            key,
            rank,
            list,
            replaces,
        })
    }

    /// What its key identifies, such as `order` for orders and for their lines.
    pub fn entity(&self) -> Option<String> {
        match (self.list, self.key.last()) {
            (None, _) => Some(row_name(self.table)),
            (_, Some(part)) if self.replaces => Some(plain(part).trim_end_matches("id").to_owned()),
            _ => None,
        }
    }

    pub fn feeding(&self, column: &String) -> Option<Fed<'a>> {
        self.fed
            .iter()
            .find(|fed| fed.column.name == *column)
            .copied()
    }

    /// The fields of the event that say which rows it is about, and how new it is.
    pub fn guards(&self) -> impl Iterator<Item = &'a Field<'a>> {
        let key = self
            .key
            .iter()
            .filter_map(|name| self.feeding(name))
            .filter(|fed| !fed.is_of_item);
        key.map(|fed| fed.field)
            .chain(self.rank.map(|rank| match rank {
                Rank::Stored(fed) => fed.field,
                Rank::Unstored(field, _) => field,
            }))
    }

    /// The field of the part of its key that a child table would call so: `orderid`, for `orders.id`.
    fn key_called(&self, name: &str) -> Option<&'a Field<'a>> {
        let is_called = |part: &&&String| {
            let part = plain(part);
            name == row_name(self.table) + &part || name == part && part != "id"
        };
        let part = self
            .key
            .iter()
            .filter(|_| self.list.is_none())
            .find(is_called)?;
        Some(self.feeding(part)?.field)
    }
}

fn row_name(table: &Table) -> String {
    singular(&plain(table.name.rsplit('.').next().unwrap_or_default()))
}

fn indexes(table: &Table) -> impl Iterator<Item = &UniqueIndex> {
    table.indexes.iter().filter(|index| index.can_arbitrate)
}

/// The rows are a list's items if the event alone cannot make a row, and those can help.
fn feed<'a>(
    table: &'a Table,
    events: &'a Fields<'a>,
    lists: &'a [List<'a>],
    of_parent: &dyn Fn(&Column) -> Option<&'a Field<'a>>,
) -> (Vec<Fed<'a>>, Option<&'a List<'a>>) {
    let columns = || table.columns.iter().filter(|column| !column.is_generated);
    let inherited = |column: &'a Column| {
        of_parent(column).map(|field| Fed {
            column,
            field,
            is_of_item: false,
            is_guess: false,
        })
    };
    let is_a_parents = |fed: &Fed| {
        columns()
            .filter_map(of_parent)
            .any(|field| field.selector == fed.field.selector)
    };
    let own = |column: &'a Column| feeding(table, column, events).filter(|fed| !is_a_parents(fed));
    let by_event: Vec<Fed> = columns()
        .filter_map(|column| inherited(column).or_else(|| own(column)))
        .collect();
    let of_event = |name: &String| {
        by_event
            .iter()
            .find(|fed| fed.column.name == *name)
            .copied()
    };
    let is_one_row =
        indexes(table).any(|index| index.columns.iter().all(|name| of_event(name).is_some()));
    let only_items_feed = |items: &'a Fields| {
        columns().filter(move |&column| {
            of_event(&column.name).is_none() && feeding(table, column, items).is_some()
        })
    };
    let list = lists
        .iter()
        .rev()
        .max_by_key(|(_, items)| only_items_feed(items).count())
        .filter(|(_, items)| {
            let is_namesake = row_name(table).ends_with(&items.owner);
            only_items_feed(items)
                .any(|column| !is_one_row || is_namesake || column.not_null && !column.has_default)
        });
    let Some((_, items)) = list else {
        return (by_event, None);
    };
    let fed = |column: &'a Column| {
        let of_item = || {
            feeding(table, column, items).map(|fed| Fed {
                is_of_item: true,
                ..fed
            })
        };
        // The event's own id is no item's.
        inherited(column)
            .or_else(of_item)
            .or_else(|| of_event(&column.name).filter(|_| plain(&column.name) != "id"))
    };
    (columns().filter_map(fed).collect(), list)
}

/// The columns that name the parent of a list's rows, if the list is likely to hold all its children.
fn parent_key<'a>(
    table: &Table,
    fed: &[Fed<'a>],
    is_inherited: impl Fn(&Column) -> bool,
) -> Option<Vec<&'a String>> {
    let those = |is_wanted: &dyn Fn(&Column) -> bool| {
        let parts = fed
            .iter()
            .filter(|fed| !fed.is_of_item && is_wanted(fed.column));
        Some(parts.map(|fed| &fed.column.name).collect::<Vec<_>>()).filter(|key| !key.is_empty())
    };
    let is_foreign = |column: &Column| {
        table
            .constraints
            .iter()
            .any(|key| key.is_foreign_key && key.columns.contains(&column.name))
    };
    let is_indexed =
        |column: &Column| indexes(table).any(|index| index.columns.contains(&column.name));
    let is_of_item = |name: &String| {
        fed.iter()
            .any(|fed| fed.is_of_item && fed.column.name == *name)
    };
    let items_key_themselves = indexes(table).any(|index| index.columns.iter().all(is_of_item));
    those(&is_inherited)
        .or_else(|| those(&|column| is_foreign(column) && is_indexed(column)))
        .or_else(|| those(&is_foreign).filter(|key| key.len() == 1 && !items_key_themselves))
}

fn feeding<'a>(table: &Table, column: &'a Column, fields: &'a Fields<'a>) -> Option<Fed<'a>> {
    let name = plain(&column.name);
    let row = row_name(table);
    let kind = &column.of_type.kind;
    let fits =
        |field: &Field| field.is_scalar() || matches!(kind, Kind::Json { .. } | Kind::Array { .. });
    let named = |name: &str| fields.named(name, |field| fits(field) && !field.is_loosely(name));
    let bare = named(&name);
    let qualified = [&row, &fields.owner]
        .into_iter()
        .filter(|own| !own.is_empty())
        .find_map(|own| named(&format!("{own}{name}")));
    let shortened = || named(name.strip_prefix(&row)?).filter(|field| field.is_in_payload());
    let time = || {
        fields
            .first_of(TIME_NAMES)
            .filter(|_| matches!(kind, Kind::Timestamp { .. }) && RANK_NAMES.contains(&&*name))
    };
    // A bare `id` is as often the event's, and one further in is another thing's.
    let sure = if name == "id" {
        qualified.or(bare)
    } else {
        bare.or(qualified)
    }
    .or_else(shortened)
    .or_else(time);
    let field = sure.or_else(|| fields.named(&name, fits).filter(|_| name != "id"))?;
    Some(Fed {
        column,
        field,
        is_of_item: false,
        is_guess: sure.is_none(),
    })
}

fn rank<'a>(fed: &[Fed<'a>], key: &[&String], events: &'a Fields<'a>) -> Option<Rank<'a>> {
    let stored = |wanted: &&str| {
        fed.iter().find(|fed| {
            plain(&fed.column.name) == *wanted
                && !fed.is_of_item
                && !key.contains(&&fed.column.name)
        })
    };
    // A customer's version says nothing of the order's.
    let is_beside_key = |field: &Field| {
        fed.iter()
            .any(|fed| key.contains(&&fed.column.name) && fed.field.is_beside(field))
    };
    let unstored = |wanted: &&str| {
        let field = events.named(wanted, |field| {
            field.is_of_envelope() || !field.is_loosely(wanted) || is_beside_key(field)
        })?;
        Some(Rank::Unstored(field, field.rank_type()?))
    };
    let stored = RANK_NAMES
        .iter()
        .find_map(stored)
        .map(|&fed| Rank::Stored(fed));
    // Only beside a payload is this the time of the event, and not of the row's birth.
    let created = || {
        let field = ["created", "createdat"]
            .iter()
            .find_map(|name| events.at_top(name))
            .filter(|_| events.has_payload())?;
        Some(Rank::Unstored(field, field.rank_type()?))
    };
    stored
        .or_else(|| RANK_NAMES.iter().chain(TIME_NAMES).find_map(unstored))
        .or_else(created)
}
