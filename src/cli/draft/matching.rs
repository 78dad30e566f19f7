//! Works out which field feeds each column of a table, and what keys and ranks its rows.

use super::fields::{Field, Fields, plain, singular};
use crate::store::catalog::{Column, Table};
use crate::value::Kind;

/// In order of preference, as `plain` spells them.
const TIME_NAMES: &[&str] = &["occurredat", "eventtime", "timestamp", "time"];
const RANK_NAMES: &[&str] =
    &["version", "revision", "sequence", "seq", "updatedat", "modifiedat", "asof", "occurredat"];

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
}

#[derive(Clone, Copy)]
pub enum Rank<'a> {
    Stored(Fed<'a>),
    /// With its type.
    Unstored(&'a Field<'a>, &'static str),
}

impl<'a> Matched<'a> {
    /// `earlier` are the tables that this one may be a child of. `None` if nothing can key its rows.
    pub fn new(table: &'a Table, events: &'a Fields<'a>, lists: &'a [List<'a>], earlier: &[Self]) -> Option<Self> {
        let columns = || table.columns.iter().filter(|column| !column.is_generated);
        let of_parent = |column: &Column| earlier.iter().find_map(|parent| parent.key_called(&plain(&column.name)));
        let of_event = |column: &'a Column| {
            let field = of_parent(column).or_else(|| feeding(table, column, events))?;
            Some(Fed { column, field, is_of_item: false })
        };
        let has_foreign_key = |column: &Column| {
            table.constraints.iter().any(|key| key.is_foreign_key && key.columns.contains(&column.name))
        };
        let indexes = || table.indexes.iter().filter(|index| index.can_arbitrate).map(|index| &index.columns);
        let is_fed = |name: &String| table.column(name).and_then(of_event).is_some();

        let only_items_feed = |items: &'a Fields| {
            columns().filter(move |&column| of_event(column).is_none() && feeding(table, column, items).is_some())
        };
        let is_one_row = indexes().any(|index| index.iter().all(is_fed));
        let list = lists.iter().rev().max_by_key(|(_, items)| only_items_feed(items).count()).filter(|(_, items)| {
            only_items_feed(items).any(|column| !is_one_row || column.not_null && !column.has_default)
        });
        let fed = |column: &'a Column| {
            let Some((_, items)) = list.filter(|_| of_parent(column).is_none()) else { return of_event(column) };
            let of_item = feeding(table, column, items).map(|field| Fed { column, field, is_of_item: true });
            // The event's own id is no item's.
            of_item.or_else(|| of_event(column).filter(|_| plain(&column.name) != "id"))
        };
        let fed: Vec<Fed> = columns().filter_map(fed).collect();

        let parent_key = |is_parents: &dyn Fn(&Column) -> bool| {
            let parts = fed.iter().filter(|fed| list.is_some() && !fed.is_of_item && is_parents(fed.column));
            Some(parts.map(|fed| &fed.column.name).collect::<Vec<_>>()).filter(|key| !key.is_empty())
        };
        let is_indexed = |column: &Column| indexes().any(|index| index.contains(&column.name));
        let parent_key = parent_key(&|column| of_parent(column).is_some())
            .or_else(|| parent_key(&|column| has_foreign_key(column) && is_indexed(column)))
            .or_else(|| parent_key(&has_foreign_key).filter(|key| key.len() == 1));
        let is_unfed = |name: &String| fed.iter().all(|fed| fed.column.name != *name);
        let own_key = indexes().min_by_key(|index| (index.iter().any(is_unfed), index.len()));
        let replaces = parent_key.is_some();
        let key = parent_key.or(own_key.map(|index| index.iter().collect()))?;
        // One rank cannot speak for a list of unrelated rows.
        let rank = rank(&fed, &key, events).filter(|_| list.is_none() || replaces);
        Some(Self { table, fed, key, rank, list, replaces })
    }

    pub fn feeding(&self, column: &String) -> Option<Fed<'a>> {
        self.fed.iter().find(|fed| fed.column.name == *column).copied()
    }

    /// The fields of the event that say which rows it is about, and how new it is.
    pub fn guards(&self) -> impl Iterator<Item = &'a Field<'a>> {
        let key = self.key.iter().filter_map(|name| self.feeding(name)).filter(|fed| !fed.is_of_item);
        key.map(|fed| fed.field).chain(self.rank.map(|rank| match rank {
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
        let part = self.key.iter().filter(|_| self.list.is_none()).find(is_called)?;
        Some(self.feeding(part)?.field)
    }
}

fn row_name(table: &Table) -> String {
    singular(&plain(table.name.rsplit('.').next().unwrap_or_default()))
}

fn feeding<'a>(table: &Table, column: &Column, fields: &'a Fields<'a>) -> Option<&'a Field<'a>> {
    let (name, row, kind) = (plain(&column.name), row_name(table), &column.of_type.kind);
    let fits = |field: &Field| field.is_scalar() || matches!(kind, Kind::Json { .. } | Kind::Array { .. });
    let (bare, qualified) = (fields.named(&name, fits), fields.named(&format!("{row}{name}"), fits));
    let shortened = || fields.named(name.strip_prefix(&row)?, |field| field.is_in_payload && fits(field));
    let time = || {
        fields.first_of(TIME_NAMES).filter(|_| matches!(kind, Kind::Timestamp { .. }) && RANK_NAMES.contains(&&*name))
    };
    // A bare `id` is as often the event's.
    if name == "id" { qualified.or(bare) } else { bare.or(qualified) }.or_else(shortened).or_else(time)
}

fn rank<'a>(fed: &[Fed<'a>], key: &[&String], events: &'a Fields<'a>) -> Option<Rank<'a>> {
    let stored = |wanted: &&str| {
        fed.iter().find(|fed| plain(&fed.column.name) == *wanted && !fed.is_of_item && !key.contains(&&fed.column.name))
    };
    let unstored = |wanted: &&str| {
        let field = events.first_of(&[wanted])?;
        Some(Rank::Unstored(field, field.rank_type()?))
    };
    let stored = RANK_NAMES.iter().find_map(stored).map(|&fed| Rank::Stored(fed));
    stored.or_else(|| RANK_NAMES.iter().chain(TIME_NAMES).find_map(unstored))
}
