//! Drafts a pipeline by matching tables' columns to the fields of sample events.

mod bare_id;
mod columns;
mod fields;
mod handler;
mod history;
mod identity;
mod keys;
mod mapping;
mod merges;
mod names;
mod time;
mod types;
pub(super) mod yaml;

use serde_json::Value;

use self::fields::{Field, Fields};
use self::handler::HandlerDraft;
use self::mapping::TableMapping;
use self::types::{EventTypes, TypeRoles};
use self::yaml::quoted;
use super::error::Error;
use crate::decode::wire::IF_CHANGE_FEED;
use crate::model::value::Kind;
use crate::pg::catalog::Table;

#[derive(Default)]
pub struct Draft {
    pub text: String,
    /// What the user must decide.
    pub notes: Vec<String>,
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
        let is_feed = is_change_feed(&fields, events);
        let mut mappings = Vec::new();
        for table in tables {
            let Some(mapping) = TableMapping::new(table, &fields, &lists, &mappings, is_feed)
            else {
                return Err(Error::bad_request(
                    format!("{} has no unique index", table.name),
                    "give it a primary key",
                ));
            };
            mappings.push(mapping);
        }
        let is_stored = |field: &Field| mappings.iter().any(|mapping| mapping.stores(field));
        let id = identity::event_id(&fields, events, &mappings);
        let types = EventTypes::new(&fields, is_stored);

        let mut notes = Vec::new();
        if is_feed {
            notes.push(IF_CHANGE_FEED.into());
        }
        notes.extend(match id {
            Some(id) => doubt_about_id(id, &fields, is_stored(id)),
            None => Some(lack_of_id(identity::spare_id(&fields, events, &mappings))),
        });

        let mut handlers = String::new();
        let mut needs_time = false;
        for mapping in &mappings {
            let roles = types
                .as_ref()
                .and_then(|types| types.roles(mapping))
                .unwrap_or_else(|| TypeRoles::all_write(events.len()));
            let handler_name = if tables.len() == 1 {
                name.to_owned()
            } else {
                handler_name(mapping.table)
            };
            let handler = HandlerDraft::new(&handler_name, mapping, &roles);
            // A soft delete writes the event's time, unless its column is a boolean.
            needs_time |= handler
                .delete_mark()
                .is_some_and(|mark| mark.of_type.kind != Kind::Bool);
            handlers += &handler.text;
            notes.extend(handler.notes);
        }

        let time = time::event_time(&fields).filter(|_| needs_time);
        if needs_time && time.is_none() {
            let note = "No field looks like the event's time, so a soft delete writes Kafka's timestamp. \
                        Set event.time if there is one.";
            notes.push(note.into());
        }
        let text = preamble(name, brokers, topic, id, types.as_ref(), time) + &handlers;
        Ok(Self { text, notes })
    }
}

/// Whether the samples look like Debezium's changes, with or without their schema around them.
fn is_change_feed(fields: &Fields, events: &[Value]) -> bool {
    let is_change = |event: &Value| {
        let change = event.get("payload").unwrap_or(event);
        change.get("op").is_some() && change.get("source").is_some_and(Value::is_object)
    };
    let has_operation = fields.at_top("op").is_some() && fields.has_payload();
    has_operation || events.iter().any(is_change)
}

/// The file up to its first handler.
fn preamble(
    name: &str,
    brokers: &str,
    topic: &str,
    id: Option<&Field>,
    types: Option<&EventTypes>,
    time: Option<&Field>,
) -> String {
    let name = quoted(name);
    let topic = quoted(topic);
    let brokers = Value::from(format!("${{KAFKA_BROKERS:-{brokers}}}"));
    let id = match id {
        Some(id) => quoted(&id.selector),
        None => "position".to_owned(),
    };
    let type_line = match types {
        Some(types) => format!("      type: {}\n", quoted(&types.field.selector)),
        None => String::new(),
    };
    let time_line = time.map(time_line).unwrap_or_default();
    format!(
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
      id: {id}
{type_line}{time_line}
handlers:
"
    )
}

fn time_line(time: &Field) -> String {
    let from = quoted(&time.selector);
    match time.epoch_unit() {
        Some(unit) => format!("      time: {{ from: {from}, as: {unit} }}\n"),
        None => format!("      time: {from}\n"),
    }
}

/// The note for an id that could be a row's.
fn doubt_about_id(id: &Field, fields: &Fields, is_stored: bool) -> Option<String> {
    let is_among_columns = id.own_name() == "id" && !fields.has_payload();
    (is_stored || is_among_columns || !id.is_of_envelope()).then(|| {
        format!(
            "The event id is {}. Choose another if a row's later events repeat it.",
            id.selector
        )
    })
}

/// The note for a draft with no id. `spare` is unique in the samples, and may yet be a row's.
fn lack_of_id(spare: Option<&Field>) -> String {
    let fix = match spare {
        Some(id) => format!("Set event.id to {} if no two events share it", id.selector),
        None => "Set event.id if there is one".to_owned(),
    };
    format!(
        "No field looks like an event id, so a producer's repeats will not be recognised. {fix}."
    )
}

fn handler_name(table: &Table) -> String {
    let name = table.name.strip_prefix("public.").unwrap_or(&table.name);
    name.replace('"', "")
        .replace(|letter: char| !letter.is_ascii_alphanumeric(), "-")
}
