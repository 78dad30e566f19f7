//! How the sample events map to one table: its columns' fields, its key and its rank.

use super::columns::{ColumnMatcher, ColumnSource, source_of};
use super::fields::{Field, Fields, List};
use super::keys::{self, Rank};
use super::names::{normalize, row_name};
use crate::pg::catalog::{Column, Table};

pub struct TableMapping<'a> {
    pub table: &'a Table,
    /// One for each column that a field matches.
    pub sources: Vec<ColumnSource<'a>>,
    /// The names of the key's columns.
    pub key: Vec<&'a String>,
    pub rank: Option<Rank<'a>>,
    /// The array whose items are the rows.
    pub list: Option<&'a List<'a>>,
    /// Whether the key is a parent's, all of whose children are in the list.
    pub replaces: bool,
}

impl<'a> TableMapping<'a> {
    /// `parents` are the tables that this one may be a child of. `None` if nothing can key its rows.
    pub fn new(
        table: &'a Table,
        events: &'a Fields<'a>,
        lists: &'a [List<'a>],
        parents: &[Self],
    ) -> Option<Self> {
        let parent_field = |column: &Column| {
            let name = normalize(&column.name);
            parents.iter().find_map(|parent| parent.key_field(&name))
        };
        let matcher = ColumnMatcher::new(table, events, &parent_field);
        let list = matcher.list_of_rows(lists);
        let sources = matcher.into_sources(list);

        let parent_key = if list.is_some() {
            keys::parent_key(table, &sources, |column| parent_field(column).is_some())
        } else {
            None
        };
        let replaces = parent_key.is_some();
        let key = parent_key.or_else(|| keys::own_key(table, &sources))?;
        // One rank cannot speak for a list of unrelated rows.
        let rank = if list.is_none() || replaces {
            keys::rank(&sources, &key, events)
        } else {
            None
        };
        Some(Self {
            table,
            sources,
            key,
            rank,
            list,
            replaces,
        })
    }

    /// What its key identifies, such as `order` for orders and for their lines.
    pub fn entity(&self) -> Option<String> {
        if self.list.is_none() {
            return Some(row_name(self.table));
        }
        if !self.replaces {
            return None;
        }
        let column = normalize(self.key.last()?);
        Some(column.trim_end_matches("id").to_owned())
    }

    pub fn source_of(&self, column: &str) -> Option<ColumnSource<'a>> {
        source_of(&self.sources, column)
    }

    /// Whether some column is read from the field.
    pub fn stores(&self, field: &Field) -> bool {
        self.sources
            .iter()
            .any(|source| source.field.selector == field.selector)
    }

    pub fn is_key_or_rank(&self, column: &Column) -> bool {
        self.key.contains(&&column.name)
            || matches!(self.rank, Some(Rank::Stored(source)) if source.column.name == column.name)
    }

    /// The fields of the event that say which rows it is about, and how new it is.
    pub fn key_and_rank_fields(&self) -> impl Iterator<Item = &'a Field<'a>> {
        self.key
            .iter()
            .filter_map(|column| self.source_of(column))
            .filter(|source| !source.is_of_item)
            .map(|source| source.field)
            .chain(self.rank.map(Rank::field))
    }

    /// The field of the key column that a child table would call `name`: `orderid`, for `orders.id`.
    fn key_field(&self, name: &str) -> Option<&'a Field<'a>> {
        if self.list.is_some() {
            return None;
        }
        let row = row_name(self.table);
        for column in &self.key {
            let own = normalize(column);
            if name == format!("{row}{own}") || (name == own && own != "id") {
                return Some(self.source_of(column)?.field);
            }
        }
        None
    }
}
