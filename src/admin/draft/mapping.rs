//! How the sample events map to one table: its columns' fields, its key and its rank.

use super::columns::{ColumnMatcher, ColumnSource, source_of};
use super::fields::{Field, Fields, List};
use super::history::History;
use super::keys::{self, Rank};
use super::names::{normalize, row_name, versioned_name};
use super::{bare_id, merges};
use crate::pg::catalog::{Column, Table};

pub struct TableMapping<'a> {
    pub table: &'a Table,
    /// One for each column that a field matches.
    pub sources: Vec<ColumnSource<'a>>,
    /// The names of the key's columns.
    pub key: Vec<&'a String>,
    /// In a history, it only settles equal starts.
    pub rank: Option<Rank<'a>>,
    /// The array whose items are the rows.
    pub list: Option<&'a List<'a>>,
    /// Whether the key is a parent's, all of whose children are in the list.
    pub replaces: bool,
    pub history: Option<History<'a>>,
    /// Whether `ranks: per_column` is open to it.
    pub can_rank_columns: bool,
    /// The column for `soft_delete`, if some type deletes.
    pub delete_mark: Option<&'a Column>,
}

impl<'a> TableMapping<'a> {
    /// `parents` are the tables that this one may be a child of. `None` if nothing can key its rows.
    pub fn new(
        table: &'a Table,
        events: &'a Fields<'a>,
        lists: &'a [List<'a>],
        parents: &[Self],
        is_change_feed: bool,
    ) -> Option<Self> {
        let parent_field = |column: &Column| {
            let name = normalize(&column.name);
            parents.iter().find_map(|parent| parent.key_field(&name))
        };
        let matcher = ColumnMatcher::new(table, events, &parent_field);
        let list = matcher.list_of_rows(lists);
        let matched = matcher.into_sources(list);
        let mut sources = matched.clone();
        sources.retain(|source| !bare_id::is_mismatch(source, table, &matched));

        // A change feed may leave out values that a merge needs, and a list's rows share one rank.
        let events_can_merge = !is_change_feed && list.is_none();
        if events_can_merge && let Some(history) = History::new(table, &sources, events) {
            return Some(Self::of_history(table, sources, history, events));
        }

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
        let can_merge = events_can_merge && merges::are_allowed(table, &key, &sources);
        let delete_mark = merges::delete_mark(table, &sources).filter(|_| can_merge);
        let can_delete = delete_mark.is_some() || merges::deletes_are_plain(table);
        Some(Self {
            table,
            sources,
            key,
            rank,
            list,
            replaces,
            history: None,
            can_rank_columns: can_merge && can_delete && rank.is_some(),
            delete_mark,
        })
    }

    fn of_history(
        table: &'a Table,
        mut sources: Vec<ColumnSource<'a>>,
        history: History<'a>,
        events: &'a Fields<'a>,
    ) -> Self {
        let start = history.start;
        if source_of(&sources, &start.column.name).is_none() {
            sources.push(start);
        }
        // A rank that only settles ties is not worth losing the events that lack it.
        let settles_ties = |rank: &Rank| {
            let field = rank.field();
            let mut starts = start.field.values.iter();
            field.selector != start.field.selector && starts.all(|&(event, _)| field.is_in(event))
        };
        Self {
            table,
            rank: keys::rank(&sources, &history.key, events).filter(settles_ties),
            sources,
            key: history.key.clone(),
            list: None,
            replaces: false,
            history: Some(history),
            can_rank_columns: false,
            delete_mark: None,
        }
    }

    /// Where each version of a history starts.
    pub fn start(&self) -> Option<ColumnSource<'a>> {
        self.history.as_ref().map(|history| history.start)
    }

    /// What its key identifies, such as `order` for orders and for their lines.
    pub fn entity(&self) -> Option<String> {
        if self.history.is_some() {
            return Some(versioned_name(self.table));
        }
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
            || self
                .start()
                .is_some_and(|start| start.column.name == column.name)
            || matches!(self.rank, Some(Rank::Stored(source)) if source.column.name == column.name)
    }

    /// The fields of the event that say which rows it is about, and how new it is.
    pub fn key_and_rank_fields(&self) -> impl Iterator<Item = &'a Field<'a>> {
        self.key_fields()
            .chain(self.start().map(|start| start.field))
            .chain(self.rank.map(Rank::field))
    }

    /// The fields of the event that say which rows it is about.
    pub fn key_fields(&self) -> impl Iterator<Item = &'a Field<'a>> {
        self.key
            .iter()
            .filter_map(|column| self.source_of(column))
            .filter(|source| !source.is_of_item)
            .map(|source| source.field)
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
