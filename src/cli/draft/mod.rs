//! Drafts a pipeline by matching tables' columns to the fields of sample events.

mod fields;
mod matching;
mod types;

use serde_json::Value;

use self::fields::{Field, Fields};
use self::matching::{Fed, Matched, Rank};
use self::types::{Sorted, Types};
use super::Error;
use crate::store::catalog::{Column, Table};

/// In order of preference, as `plain` spells them.
const ID_NAMES: &[&str] = &["eventid", "messageid", "idempotencykey"];

#[derive(Default)]
pub struct Draft {
    pub text: String,
    /// What the user must decide.
    pub notes: Vec<String>,
}

/// As a YAML value in which nothing expands.
fn quoted(text: &str) -> String {
    let is_safe = text.starts_with(|first: char| first == '$' || first.is_ascii_alphabetic())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "$._-".contains(letter))
        && !["null", "true", "false", "on", "off", "yes", "no", "y", "n"].contains(&text.to_lowercase().as_str());
    if is_safe { text.to_owned() } else { Value::from(text.replace("${", "$${")).to_string() }
}

fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("[{}]", names.into_iter().map(|name| quoted(name.as_ref())).collect::<Vec<_>>().join(", "))
}

impl Draft {
    /// Parents come before their children in `tables`.
    pub fn new(name: &str, brokers: &str, topic: &str, tables: &[Table], events: &[Value]) -> Result<Self, Error> {
        let fields = Fields::of_events(events);
        let (lists, mut matches) = (fields.lists(), Vec::new());
        for table in tables {
            let unkeyed = || Error::usage(format!("{} has no unique index", table.name), "give it a primary key");
            matches.push(Matched::new(table, &fields, &lists, &matches).ok_or_else(unkeyed)?);
        }
        let is_a_column = |field: &Field| {
            matches.iter().flat_map(|matched| &matched.fed).any(|fed| fed.field.selector == field.selector)
        };
        // Only beside a payload is a bare `id` likelier the event's than the row's.
        let envelope_id = || fields.at_top("id").filter(|id| fields.has_payload() && !is_a_column(id));
        let (id, types) = (fields.first_of(ID_NAMES).or_else(envelope_id), Types::new(&fields, is_a_column));

        let mut draft = Self::default();
        draft.write_source(name, brokers, topic, id, types.as_ref());
        for matched in &matches {
            let of_table = matched.table.name.strip_prefix("public.").unwrap_or(&matched.table.name);
            let of_table = of_table.replace('"', "").replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
            let untyped = || Sorted { written: (0..events.len()).collect(), ..Sorted::default() };
            let sorted = types.as_ref().and_then(|types| types.sort(matched)).unwrap_or_else(untyped);
            draft.write_handler(if tables.len() == 1 { name } else { &of_table }, matched, &sorted);
        }
        Ok(draft)
    }

    fn line(&mut self, indent: usize, text: impl AsRef<str>) {
        self.text += &format!("{:indent$}{}\n", "", text.as_ref());
    }

    fn write_source(&mut self, name: &str, brokers: &str, topic: &str, id: Option<&Field>, types: Option<&Types>) {
        if id.is_none() {
            self.notes.push("No field looks like an event id, so a producer's repeats will not be recognised. Set event.id if there is one.".into());
        }
        let (name, topic, brokers) =
            (quoted(name), quoted(topic), Value::from(format!("${{KAFKA_BROKERS:-{brokers}}}")));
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
            types.map(|types| format!("      type: {}\n", quoted(&types.field.selector))).unwrap_or_default()
        );
    }

    fn write_handler(&mut self, name: &str, matched: &Matched, types: &Sorted) {
        let table = &matched.table.name;
        self.line(2, format!("- name: {}", quoted(name)));
        if !types.left_out.is_empty() {
            self.line(4, format!("types: {}", listed(types.writing.iter().chain(&types.deleting))));
            self.notes.push(format!(
                "{} lack fields that {table} needs, and are ignored for it. Add a handler, such as an `update`, if they matter.",
                listed(&types.left_out)
            ));
        }
        if let Some((list, _)) = matched.list {
            self.line(4, format!("for_each: {}", quoted(&list.selector)));
        }
        self.line(4, "# Each column, and where its value comes from.");
        self.line(4, "values:");
        for column in matched.table.columns.iter().filter(|column| !column.is_generated) {
            self.write_value(column, matched, &types.written);
        }
        let rank = self.write_rank(matched);
        self.line(4, format!("key: {}", listed(&matched.key)));
        if let Some(rank) = rank {
            self.line(4, "# An event that is older than the row is skipped, so each must carry the row's whole state.");
            self.line(4, format!("newest_by: {}", listed([rank])));
        }
        if matched.replaces {
            self.line(4, "# The key's rows are deleted, and one is inserted for each item.");
        }
        self.line(4, format!("{}: {}", if matched.replaces { "replace" } else { "upsert" }, quoted(table)));
        if !types.deleting.is_empty() {
            self.line(4, format!("delete_when: {{ event.type: {} }}", listed(&types.deleting)));
            self.notes.push(format!(
                "{} delete from {table}. Remove delete_when if they should not.",
                listed(&types.deleting)
            ));
        }
    }

    fn write_value(&mut self, column: &Column, matched: &Matched, written: &[usize]) {
        let is_rank = matches!(matched.rank, Some(Rank::Stored(fed)) if fed.column.name == column.name);
        let (name, is_guard) = (quoted(&column.name), is_rank || matched.key.contains(&&column.name));
        let is_always_there = |Fed { field, is_of_item, .. }: Fed| match matched.list {
            Some((_, items)) if is_of_item => field.values.len() == items.objects,
            _ => written.iter().all(|&event| field.is_in(event)),
        };
        let value = match matched.feeding(&column.name) {
            Some(fed) if is_always_there(fed) || column.not_null || is_guard => {
                format!("{name}: {}", quoted(&fed.field.selector))
            }
            Some(fed) => format!("{name}: {{ from: {}, optional: true }}", quoted(&fed.field.selector)),
            None => {
                if is_guard || column.not_null && !column.has_default {
                    self.notes.push(format!(
                        "No field matches the column {name} of {}, which needs one.",
                        matched.table.name
                    ));
                }
                format!("# {name}: $.field")
            }
        };
        self.line(6, value);
    }

    /// Returns the name of its value.
    fn write_rank(&mut self, Matched { table, rank, list, replaces, .. }: &Matched) -> Option<String> {
        let (field, of_type) = match *rank {
            Some(Rank::Stored(fed)) => return Some(fed.column.name.clone()),
            Some(Rank::Unstored(field, of_type)) => (quoted(&field.selector), of_type),
            None => {
                let fix = if list.is_some() && !replaces {
                    "If each list holds all of one parent's rows, use `replace`, with the parent's key and newest_by"
                } else {
                    "Set newest_by if the events have a version or a time"
                };
                self.notes.push(format!("In {}, the last event to arrive wins. {fix}.", table.name));
                return None;
            }
        };
        let mut name = "rank".to_owned();
        while table.column(&name).is_some() {
            name.push('_');
        }
        self.line(6, format!("{name}: {{ from: {field}, type: {of_type}, store: false }}"));
        self.notes.push(format!("{} is ranked by {field}, which must grow with each change of a row.", table.name));
        Some(name)
    }
}
