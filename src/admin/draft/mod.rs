//! Drafts a pipeline by matching tables' columns to the fields of sample events.

mod columns;
mod fields;
mod handler;
mod identity;
mod keys;
mod mapping;
mod names;
mod types;
mod yaml;

use serde_json::Value;

use self::fields::{Field, Fields};
use self::handler::HandlerDraft;
use self::mapping::TableMapping;
use self::types::{EventTypes, TypeRoles};
use self::yaml::quoted;
use super::error::Error;
use crate::decode::wire::IF_CHANGE_FEED;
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
        let mut mappings = Vec::new();
        for table in tables {
            let Some(mapping) = TableMapping::new(table, &fields, &lists, &mappings) else {
                return Err(Error::bad_request(
                    format!("{} has no unique index", table.name),
                    "give it a primary key",
                ));
            };
            mappings.push(mapping);
        }
        let is_stored = |field: &Field| mappings.iter().any(|mapping| mapping.stores(field));
        let id = identity::event_id(&fields, events, is_stored);
        let types = EventTypes::new(&fields, is_stored);

        let mut draft = Self {
            text: preamble(name, brokers, topic, id, types.as_ref()),
            notes: source_notes(&fields, id, is_stored),
        };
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
            draft.text += &handler.text;
            draft.notes.extend(handler.notes);
        }
        Ok(draft)
    }
}

/// The file up to its first handler.
fn preamble(
    name: &str,
    brokers: &str,
    topic: &str,
    id: Option<&Field>,
    types: Option<&EventTypes>,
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
{type_line}
handlers:
"
    )
}

fn source_notes(
    fields: &Fields,
    id: Option<&Field>,
    is_stored: impl Fn(&Field) -> bool,
) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(id) = id
        && (is_stored(id) || !id.is_of_envelope())
    {
        notes.push(format!(
            "The event id is {}. Choose another if a row's later events repeat it.",
            id.selector
        ));
    }
    if fields.at_top("op").is_some() && fields.has_payload() {
        notes.push(IF_CHANGE_FEED.into());
    }
    if id.is_none() {
        let note = "No field looks like an event id, so a producer's repeats will not be recognised. \
                    Set event.id if there is one.";
        notes.push(note.into());
    }
    notes
}

fn handler_name(table: &Table) -> String {
    let name = table.name.strip_prefix("public.").unwrap_or(&table.name);
    name.replace('"', "")
        .replace(|letter: char| !letter.is_ascii_alphanumeric(), "-")
}
