//! Writes one table's handler as YAML, with notes on what the user must decide about it.

use super::columns::{ColumnSource, is_required, writable_columns};
use super::history::History;
use super::keys::Rank;
use super::mapping::TableMapping;
use super::types::{self, TypeRoles};
use super::yaml::{listed, quoted};
use crate::model::value::Kind;
use crate::pg::catalog::Column;

/// The indents of the handler's first line, of its keys, and of the entries of its `values`.
const HANDLER: usize = 2;
const KEY: usize = 4;
const VALUE: usize = 6;

pub struct HandlerDraft<'a> {
    pub text: String,
    pub notes: Vec<String>,
    /// The table's name.
    table: &'a str,
    mapping: &'a TableMapping<'a>,
    roles: &'a TypeRoles<'a>,
}

impl<'a> HandlerDraft<'a> {
    pub fn new(name: &str, mapping: &'a TableMapping<'a>, roles: &'a TypeRoles<'a>) -> Self {
        let mut draft = Self {
            text: String::new(),
            notes: Vec::new(),
            table: &mapping.table.name,
            mapping,
            roles,
        };
        draft.line(HANDLER, format!("- name: {}", quoted(name)));
        draft.write_types();
        draft.write_values();
        draft.note_unmatched_columns();
        let rank = draft.write_rank_value();
        draft.write_key(rank);
        draft.write_ranks();
        draft.write_action();
        draft.write_delete_when();
        draft
    }

    fn line(&mut self, indent: usize, text: impl AsRef<str>) {
        self.text += &format!("{:indent$}{}\n", "", text.as_ref());
    }

    fn ranks_columns(&self) -> bool {
        self.roles.are_partial && self.mapping.can_rank_columns
    }

    /// A version of a history is a new row, so it has nothing to keep.
    fn keeps_absent_columns(&self) -> bool {
        self.roles.are_partial && self.mapping.history.is_none()
    }

    /// The column for `soft_delete`.
    pub fn delete_mark(&self) -> Option<&'a Column> {
        let deletes = !self.roles.deleting.is_empty();
        self.mapping.delete_mark.filter(|_| deletes)
    }

    /// The columns that need a value. Those of `until` and `soft_delete` may have none.
    fn columns_to_feed(&self) -> Vec<&'a Column> {
        let end = self.mapping.history.as_ref().map(|history| history.end);
        let own = end.or(self.delete_mark());
        writable_columns(self.mapping.table)
            .filter(|column| own.is_none_or(|own| own.name != column.name))
            .collect()
    }

    fn write_types(&mut self) {
        let table = self.table;
        let roles = self.roles;
        if !roles.ignored.is_empty() {
            let handled = listed(roles.writing.iter().chain(&roles.deleting));
            self.line(KEY, format!("types: {handled}"));
        }

        let (deletes, others): (Vec<&str>, Vec<&str>) = roles
            .ignored
            .iter()
            .partition(|name| types::deletes_row_of(name, self.mapping));
        if !others.is_empty() {
            let fix = match self.mapping.history {
                Some(_) => "Each version of a history needs a whole row",
                None => "Add a handler, such as an `update`, if they matter",
            };
            self.notes.push(format!(
                "{} lack fields that {table} needs, and are ignored for it. {fix}.",
                listed(others)
            ));
        }
        if !deletes.is_empty() {
            self.notes.push(format!(
                "{} are ignored for {table}, since they lack {}. \
                 To delete, choose a key and a newest_by that they have too, \
                 and add them to `types` and `delete_when`.",
                listed(deletes),
                listed(&roles.missing_from_deletes)
            ));
        }

        let doubtful: Vec<_> = roles
            .writing
            .iter()
            .filter(|name| types::sounds_like_a_delete(name))
            .collect();
        if !doubtful.is_empty() {
            self.notes.push(format!(
                "{} write to {table}. Add delete_when if they should delete from it, \
                 or use `sql` if they carry increments.",
                listed(doubtful)
            ));
        }
    }

    fn write_values(&mut self) {
        let mapping = self.mapping;
        if let Some(list) = mapping.list {
            self.line(KEY, format!("for_each: {}", quoted(&list.field.selector)));
        }
        self.line(KEY, "# Each column, and where its value comes from.");
        self.line(KEY, "values:");
        for column in self.columns_to_feed() {
            match mapping.source_of(&column.name) {
                Some(source) => self.write_value(source),
                None => self.line(VALUE, format!("# {}: $.field", quoted(&column.name))),
            }
        }
    }

    fn write_value(&mut self, source: ColumnSource) {
        let name = quoted(&source.column.name);
        if source.is_guess {
            self.notes.push(format!(
                "The column {name} of {} is read from {}, which is a guess.",
                self.table, source.field.selector
            ));
        }

        let mut settings = Vec::new();
        if matches!(source.column.of_type.kind, Kind::Timestamp { .. })
            && let Some(unit) = source.field.epoch_unit()
        {
            settings.push(format!("as: {unit}"));
        }
        settings.extend(self.when_absent(source).map(str::to_owned));

        let from = quoted(&source.field.selector);
        if settings.is_empty() {
            self.line(VALUE, format!("{name}: {from}"));
        } else {
            let settings = settings.join(", ");
            self.line(VALUE, format!("{name}: {{ from: {from}, {settings} }}"));
        }
    }

    /// The setting for a value that some samples lack. With none, such an event fails.
    fn when_absent(&self, source: ColumnSource) -> Option<&'static str> {
        if self.is_always_present(source) || self.mapping.is_key_or_rank(source.column) {
            None
        } else if self.keeps_absent_columns() {
            Some("absent: keep")
        } else if source.column.not_null {
            None
        } else {
            Some("optional: true")
        }
    }

    fn is_always_present(&self, source: ColumnSource) -> bool {
        let field = source.field;
        if source.is_of_item
            && let Some(list) = self.mapping.list
        {
            return field.values.len() == list.items.object_count;
        }
        let events = &self.roles.writing_events;
        events.iter().all(|&event| field.is_in(event))
    }

    fn note_unmatched_columns(&mut self) {
        let table = self.table;
        let mapping = self.mapping;
        let mut unwritten = Vec::new();
        for column in self.columns_to_feed() {
            if mapping.source_of(&column.name).is_some() {
                continue;
            }
            if mapping.key.contains(&&column.name) || is_required(column) {
                self.notes.push(format!(
                    "No field matches the column {} of {table}, which needs one.",
                    quoted(&column.name)
                ));
            } else if !fills_itself(column) {
                unwritten.push(column);
            }
        }
        if unwritten.is_empty() {
            return;
        }
        let names = listed(unwritten.iter().map(|column| &column.name));
        let mut note = format!("No field matches {names} of {table}, so they are not written.");
        if unwritten.into_iter().any(is_number) {
            note += " A count or a running total needs an `sql` handler.";
        }
        self.notes.push(note);
    }

    /// Adds a value for a rank that no column stores. Returns the name of the value for `newest_by`.
    fn write_rank_value(&mut self) -> Option<String> {
        let table = self.table;
        if self.keeps_absent_columns() && !self.ranks_columns() {
            self.notes.push(format!(
                "No type carries a whole row of {table}, so each keeps the columns that it lacks, \
                 and the last to arrive wins. \
                 To be safe from reordering, give each type a handler with its own columns and newest_by."
            ));
            return None;
        }
        match self.mapping.rank {
            Some(Rank::Stored(source)) => Some(source.column.name.clone()),
            Some(Rank::Unstored { field, of_type }) => {
                let name = self.unused_rank_name();
                let from = quoted(&field.selector);
                let value = format!("{name}: {{ from: {from}, type: {of_type}, store: false }}");
                self.line(VALUE, value);
                self.notes.push(format!(
                    "{table} is ranked by {from}, which must grow with each change of a row."
                ));
                Some(name)
            }
            None if self.mapping.history.is_some() => None,
            None => {
                self.note_no_rank();
                None
            }
        }
    }

    fn unused_rank_name(&self) -> String {
        let mut name = "rank".to_owned();
        while self.mapping.table.column(&name).is_some() {
            name.push('_');
        }
        name
    }

    fn note_no_rank(&mut self) {
        let table = self.table;
        let fix = if self.mapping.list.is_some() && !self.mapping.replaces {
            "If each list holds all of one parent's rows, use `replace`, with the parent's key and newest_by"
        } else {
            "Set newest_by if the events have a version or a time"
        };
        let note = format!("In {table}, the last event to arrive wins. {fix}.");
        self.notes.push(note);
    }

    fn write_key(&mut self, rank: Option<String>) {
        self.line(KEY, format!("key: {}", listed(&self.mapping.key)));
        let start = self.mapping.start().map(|start| start.column.name.clone());
        let ranks: Vec<String> = start.into_iter().chain(rank).collect();
        if ranks.is_empty() {
            return;
        }
        let comment = if self.mapping.history.is_some() {
            "# The first is the start of a version. A late event is spliced in."
        } else if self.ranks_columns() {
            "# Each column takes its value from the newest event that carries it."
        } else {
            "# An event that is older than the row is skipped, \
             so each must carry the row's whole state."
        };
        self.line(KEY, comment);
        self.line(KEY, format!("newest_by: {}", listed(ranks)));
    }

    fn write_ranks(&mut self) {
        if !self.ranks_columns() {
            return;
        }
        self.line(KEY, "ranks: per_column");
        self.notes.push(format!(
            "{} carry different parts of a row of {}, so each column is ranked by itself. \
             An event that lacks a field leaves its column alone.",
            listed(&self.roles.writing),
            self.table
        ));
    }

    fn write_history(&mut self, history: &History) {
        let table = self.table;
        let end = quoted(&history.end.name);
        self.line(KEY, format!("history: {}", quoted(table)));
        self.line(KEY, format!("until: {end}"));
        self.notes.push(format!(
            "{table} is kept as a history: each event starts a version, \
             and sets {end} of the one before. Use `upsert` if its rows may overlap."
        ));
        if history.is_key_a_guess {
            self.notes.push(format!(
                "No index says what the versions of a row of {table} share, \
                 so the key {} is a guess.",
                listed(&history.key)
            ));
        }
        if self.roles.are_partial {
            self.notes.push(format!(
                "No type carries a whole row of {table}, and a version takes nothing from the one before. \
                 What an event lacks is NULL, or fails it if the column is NOT NULL."
            ));
        }
    }

    fn write_action(&mut self) {
        let table = self.table;
        if let Some(history) = &self.mapping.history {
            self.write_history(history);
            return;
        }
        if !self.mapping.replaces {
            self.line(KEY, format!("upsert: {}", quoted(table)));
            return;
        }
        let comment = "# The key's rows are deleted, and one is inserted for each item.";
        self.line(KEY, comment);
        self.line(KEY, format!("replace: {}", quoted(table)));
        self.notes.push(format!(
            "Each event replaces all rows of {table} that have its {}. \
             Use `upsert` if its list holds only some of them.",
            listed(&self.mapping.key)
        ));
    }

    fn write_delete_when(&mut self) {
        if self.roles.deleting.is_empty() {
            return;
        }
        let table = self.table;
        let deleting = listed(&self.roles.deleting);
        self.line(KEY, format!("delete_when: {{ event.type: {deleting} }}"));
        let note = if let Some(mark) = self.delete_mark() {
            let mark = quoted(&mark.name);
            self.line(KEY, format!("soft_delete: {mark}"));
            format!("{deleting} set {mark} of {table}. Remove soft_delete if the row should go.")
        } else if self.mapping.history.is_some() {
            format!("{deleting} end a version in {table}. Remove delete_when if they should not.")
        } else {
            format!("{deleting} delete from {table}. Remove delete_when if they should not.")
        };
        self.notes.push(note);
    }
}

/// A default such as `now()` or a sequence is there to fill its column.
fn fills_itself(column: &Column) -> bool {
    let default = column.default.as_ref();
    column.has_default && default.is_none_or(|default| default.contains('('))
}

fn is_number(column: &Column) -> bool {
    matches!(column.of_type.kind, Kind::Integer { .. } | Kind::Numeric)
}
