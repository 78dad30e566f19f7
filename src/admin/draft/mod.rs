//! Drafts a pipeline by matching tables' columns to the fields of sample events.

mod fields;
mod identity;
mod matching;
mod types;

use serde_json::Value;

use self::fields::{Field, Fields};
use self::matching::{Fed, Matched, Rank};
use self::types::{Sorted, Types};
use super::error::Error;
use crate::model::value::Kind;
use crate::pg::catalog::{Column, Table};

#[derive(Default)]
pub struct Draft {
    pub text: String,
    /// What the user must decide.
    pub notes: Vec<String>,
}

/// As a YAML value in which nothing expands.
fn quoted(text: &str) -> String {
    let is_safe = text.starts_with(|first: char| first == '$' || first.is_ascii_alphabetic())
        && text
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || "$._-".contains(letter))
        && !["null", "true", "false", "on", "off", "yes", "no", "y", "n"]
            .contains(&text.to_lowercase().as_str());
    if is_safe {
        text.to_owned()
    } else {
        Value::from(text.replace("${", "$${")).to_string()
    }
}

fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!(
        "[{}]",
        names
            .into_iter()
            .map(|name| quoted(name.as_ref()))
            .collect::<Vec<_>>()
            .join(", ")
    )
}

impl Draft {
    /// Parents come before their children in `tables`.
    pub fn new(
        name: &str,
        brokers: &str,
        topic: &str,
        tables: &[Table],
        events: &[Value],
    ) -> Result<Self, Error> {
        let fields = Fields::of_events(events);
        let lists = fields.lists();
        let mut matches = Vec::new();
        for table in tables {
            let unkeyed = || {
                Error::bad_request(
                    format!("{} has no unique index", table.name),
                    "give it a primary key",
                )
            };
            matches.push(Matched::new(table, &fields, &lists, &matches).ok_or_else(unkeyed)?);
        }
        let is_a_column = |field: &Field| {
            matches
                .iter()
                .flat_map(|matched| &matched.fed)
                .any(|fed| fed.field.selector == field.selector)
        };
        let id = identity::event_id(&fields, events, is_a_column);
        let types = Types::new(&fields, is_a_column);

        let mut draft = Self::default();
        if let Some(id) = id.filter(|id| is_a_column(id) || !id.is_of_envelope()) {
            draft.notes.push(format!(
                "The event id is {}. Choose another if a row's later events repeat it.",
                id.selector
            ));
        }
        if fields.at_top("op").is_some() && fields.has_payload() {
            draft.notes.push(crate::decode::wire::IF_CHANGE_FEED.into());
        }
        draft.write_source(name, brokers, topic, id, types.as_ref());
        for matched in &matches {
            let of_table = matched
                .table
                .name
                .strip_prefix("public.")
                .unwrap_or(&matched.table.name);
            let of_table = of_table
                .replace('"', "")
                .replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
            let untyped = || Sorted {
                written: (0..events.len()).collect(),
                ..Sorted::default()
            };
            let sorted = types
                .as_ref()
                .and_then(|types| types.sort(matched))
                .unwrap_or_else(untyped);
            draft.write_handler(
                if tables.len() == 1 { name } else { &of_table },
                matched,
                &sorted,
            );
        }
        Ok(draft)
    }

    fn line(&mut self, indent: usize, text: impl AsRef<str>) {
        self.text += &format!("{:indent$}{}\n", "", text.as_ref());
    }

    fn write_source(
        &mut self,
        name: &str,
        brokers: &str,
        topic: &str,
        id: Option<&Field>,
        types: Option<&Types>,
    ) {
        if id.is_none() {
            self.notes.push("No field looks like an event id, so a producer's repeats will not be recognised. Set event.id if there is one.".into());
        }
        let name = quoted(name);
        let topic = quoted(topic);
        let brokers = Value::from(format!("${{KAFKA_BROKERS:-{brokers}}}"));
        self.text = format!(
            "# The name scopes receipts and offsets, and is the consumer group.
name: {name}
database:
  url: ${{DATABASE_URL}}
kafka:
  brokers: {brokers}

sources:
  - name: events
    kafka: {{ topics: [{topic}] }}
    event:
      # Each id is applied once, so it must be unique to the event and not to the row.
      id: {}
{}
handlers:
",
            id.map_or("position".to_owned(), |id| quoted(&id.selector)),
            types
                .map(|types| format!("      type: {}\n", quoted(&types.field.selector)))
                .unwrap_or_default()
        );
    }

    fn write_handler(&mut self, name: &str, matched: &Matched, types: &Sorted) {
        let table = &matched.table.name;
        self.line(2, format!("- name: {}", quoted(name)));
        if !types.left_out.is_empty() {
            self.line(
                4,
                format!(
                    "types: {}",
                    listed(types.writing.iter().chain(&types.deleting))
                ),
            );
        }
        let (deletes, others): (Vec<&str>, Vec<&str>) = types
            .left_out
            .iter()
            .partition(|kind| types::deletes(kind, matched));
        if !others.is_empty() {
            self.notes.push(format!(
                "{} lack fields that {table} needs, and are ignored for it. Add a handler, such as an `update`, if they matter.",
                listed(others)
            ));
        }
        if !deletes.is_empty() {
            self.notes.push(format!(
                "{} are ignored for {table}, since they lack {}. To delete, choose a key and a newest_by that they have too, and add them to `types` and `delete_when`.",
                listed(deletes),
                listed(&types.lacked_by_deletes)
            ));
        }
        let doubtful: Vec<_> = types
            .writing
            .iter()
            .filter(|kind| types::sounds_like_a_delete(kind))
            .collect();
        if !doubtful.is_empty() {
            self.notes
                .push(format!("{} write to {table}. Add delete_when if they should delete from it, or use `sql` if they carry increments.", listed(doubtful)));
        }
        if let Some((list, _)) = matched.list {
            self.line(4, format!("for_each: {}", quoted(&list.selector)));
        }
        self.line(4, "# Each column, and where its value comes from.");
        self.line(4, "values:");
        for column in matched
            .table
            .columns
            .iter()
            .filter(|column| !column.is_generated)
        {
            self.write_value(column, matched, types);
        }
        self.note_unfed(matched);
        let rank = if types.are_partial {
            self.notes.push(format!(
                "No type carries a whole row of {table}, so each keeps the columns that it lacks, and the last to arrive wins. \
                 To be safe from reordering, give each type a handler with its own columns and newest_by."
            ));
            None
        } else {
            self.write_rank(matched)
        };
        self.line(4, format!("key: {}", listed(&matched.key)));
        if let Some(rank) = rank {
            self.line(4, "# An event that is older than the row is skipped, so each must carry the row's whole state.");
            self.line(4, format!("newest_by: {}", listed([rank])));
        }
        if matched.replaces {
            self.line(
                4,
                "# The key's rows are deleted, and one is inserted for each item.",
            );
            self.notes.push(format!(
                "Each event replaces all rows of {table} that have its {}. Use `upsert` if its list holds only some of them.",
                listed(&matched.key)
            ));
        }
        self.line(
            4,
            format!(
                "{}: {}",
                if matched.replaces {
                    "replace"
                } else {
                    "upsert"
                },
                quoted(table)
            ),
        );
        if !types.deleting.is_empty() {
            self.line(
                4,
                format!("delete_when: {{ event.type: {} }}", listed(&types.deleting)),
            );
            self.notes.push(format!(
                "{} delete from {table}. Remove delete_when if they should not.",
                listed(&types.deleting)
            ));
        }
    }

    fn write_value(&mut self, column: &Column, matched: &Matched, types: &Sorted) {
        let is_rank =
            matches!(matched.rank, Some(Rank::Stored(fed)) if fed.column.name == column.name);
        let name = quoted(&column.name);
        let is_guard = is_rank || matched.key.contains(&&column.name);
        let is_always_there = |Fed {
                                   field, is_of_item, ..
                               }: Fed| match matched.list {
            Some((_, items)) if is_of_item => field.values.len() == items.objects,
            _ => types.written.iter().all(|&event| field.is_in(event)),
        };
        let fed = matched.feeding(&column.name);
        if let Some(Fed { field, .. }) = fed.filter(|fed| fed.is_guess) {
            self.notes.push(format!(
                "The column {name} of {} is read from {}, which is a guess.",
                matched.table.name, field.selector
            ));
        }
        let Some(fed) = fed else {
            return self.line(6, format!("# {name}: $.field"));
        };
        let when_absent = if is_always_there(fed) || is_guard {
            None
        } else if types.are_partial {
            Some("absent: keep".to_owned())
        } else {
            (!column.not_null).then(|| "optional: true".to_owned())
        };
        let unit = fed
            .field
            .epoch()
            .filter(|_| matches!(column.of_type.kind, Kind::Timestamp { .. }));
        let settings: Vec<String> = unit
            .map(|unit| format!("as: {unit}"))
            .into_iter()
            .chain(when_absent)
            .collect();
        let from = quoted(&fed.field.selector);
        self.line(
            6,
            if settings.is_empty() {
                format!("{name}: {from}")
            } else {
                format!("{name}: {{ from: {from}, {} }}", settings.join(", "))
            },
        );
    }

    fn note_unfed(&mut self, matched: &Matched) {
        let table = &matched.table.name;
        let unfed = matched
            .table
            .columns
            .iter()
            .filter(|column| matched.feeding(&column.name).is_none() && !column.is_generated);
        let (needed, others): (Vec<&Column>, Vec<&Column>) = unfed.partition(|column| {
            matched.key.contains(&&column.name) || column.not_null && !column.has_default
        });
        for Column { name, .. } in needed {
            self.notes.push(format!(
                "No field matches the column {} of {table}, which needs one.",
                quoted(name)
            ));
        }
        // A default such as `now()` or a sequence is there to fill its column.
        let fills_itself = |column: &Column| {
            column.has_default
                && column
                    .default
                    .as_ref()
                    .is_none_or(|default| default.contains('('))
        };
        let others: Vec<&Column> = others
            .into_iter()
            .filter(|column| !fills_itself(column))
            .collect();
        let has_number = others
            .iter()
            .any(|column| matches!(column.of_type.kind, Kind::Integer { .. } | Kind::Numeric));
        if !others.is_empty() {
            self.notes.push(format!(
                "No field matches {} of {table}, so they are not written.{}",
                listed(others.iter().map(|column| &column.name)),
                if has_number {
                    " A count or a running total needs an `sql` handler."
                } else {
                    ""
                }
            ));
        }
    }

    /// Returns the name of its value.
    fn write_rank(
        &mut self,
        Matched {
            table,
            rank,
            list,
            replaces,
            ..
        }: &Matched,
    ) -> Option<String> {
        let (field, of_type) = match *rank {
            Some(Rank::Stored(fed)) => return Some(fed.column.name.clone()),
            Some(Rank::Unstored(field, of_type)) => (quoted(&field.selector), of_type),
            None => {
                let fix = if list.is_some() && !replaces {
                    "If each list holds all of one parent's rows, use `replace`, with the parent's key and newest_by"
                } else {
                    "Set newest_by if the events have a version or a time"
                };
                self.notes.push(format!(
                    "In {}, the last event to arrive wins. {fix}.",
                    table.name
                ));
                return None;
            }
        };
        let mut name = "rank".to_owned();
        while table.column(&name).is_some() {
            name.push('_');
        }
        self.line(
            6,
            format!("{name}: {{ from: {field}, type: {of_type}, store: false }}"),
        );
        self.notes.push(format!(
            "{} is ranked by {field}, which must grow with each change of a row.",
            table.name
        ));
        Some(name)
    }
}
