//! Writes one table's handler as YAML, with notes on what the user must decide about it.

use super::columns::{ColumnSource, is_required, writable_columns};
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
        draft.write_action();
        draft.write_delete_when();
        draft
    }

    fn line(&mut self, indent: usize, text: impl AsRef<str>) {
        self.text += &format!("{:indent$}{}\n", "", text.as_ref());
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
            self.notes.push(format!(
                "{} lack fields that {table} needs, and are ignored for it. \
                 Add a handler, such as an `update`, if they matter.",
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
        for column in writable_columns(mapping.table) {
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
        } else if self.roles.are_partial {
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
        for column in writable_columns(mapping.table) {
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
        if self.roles.are_partial {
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
        if let Some(rank) = rank {
            let comment = "# An event that is older than the row is skipped, \
                           so each must carry the row's whole state.";
            self.line(KEY, comment);
            self.line(KEY, format!("newest_by: {}", listed([rank])));
        }
    }

    fn write_action(&mut self) {
        let table = self.table;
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
        self.notes.push(format!(
            "{deleting} delete from {table}. Remove delete_when if they should not."
        ));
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
