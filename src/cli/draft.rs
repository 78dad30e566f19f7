//! Drafts a pipeline by matching a table's columns to the fields of sample events.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;

use super::Error;
use crate::config::{Segment, Selector};
use crate::store::catalog::{Column, Table};
use crate::value::Kind;

const MAX_DEPTH: usize = 4;
/// In order of preference, as `plain` spells them. A bare `id` is as often the row's.
const ID_NAMES: &[&str] = &["eventid", "messageid", "idempotencykey"];
const TIME_NAMES: &[&str] = &["occurredat", "eventtime", "timestamp", "time"];
const RANK_NAMES: &[&str] =
    &["version", "revision", "sequence", "seq", "updatedat", "modifiedat", "asof", "occurredat"];

pub struct Draft {
    pub text: String,
    /// What the user must decide.
    pub notes: Vec<String>,
}

struct Found {
    selector: String,
    /// Its own name and its whole path, as `plain` spells them.
    names: [String; 2],
    /// How many of the events have it.
    count: usize,
}

/// `EmployeeId`, `employee_id` and `employee-id` are one name.
fn plain(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// As a YAML value in which nothing expands.
fn quoted(text: &str) -> String {
    let is_safe = text.starts_with(|first: char| first == '$' || first.is_ascii_alphabetic())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "$._-".contains(letter))
        && !["null", "true", "false", "on", "off", "yes", "no", "y", "n"].contains(&text.to_lowercase().as_str());
    if is_safe { text.to_owned() } else { Value::from(text.replace("${", "$${")).to_string() }
}

/// The shallowest first.
fn fields(events: &[Value]) -> Vec<Found> {
    let (mut found, mut places) = (Vec::<Found>::new(), HashMap::new());
    let mut queue: VecDeque<(Vec<&String>, &Value)> = events.iter().map(|event| (Vec::new(), event)).collect();
    while let Some((parent, object)) = queue.pop_front() {
        for (name, value) in object.as_object().into_iter().flatten().filter(|_| parent.len() < MAX_DEPTH) {
            let path = [&parent[..], &[name]].concat();
            let place = *places.entry(path.clone()).or_insert_with(|| {
                let selector =
                    Selector::Body(path.iter().map(|&name| Segment::Member(name.clone())).collect()).to_string();
                found.push(Found {
                    selector,
                    names: [plain(name), path.iter().map(|name| plain(name)).collect()],
                    count: 0,
                });
                found.len() - 1
            });
            found[place].count += 1;
            queue.push_back((path, value));
        }
    }
    found
}

impl Draft {
    pub fn new(name: &str, brokers: &str, topic: &str, table: &Table, events: &[Value]) -> Result<Self, Error> {
        let (fields, mut notes) = (fields(events), Vec::new());
        let field = |name: &str| fields.iter().find(|found| found.names.iter().any(|known| known == name));
        let first_of = |names: &[&str]| names.iter().find_map(|name| field(name));
        let is_time = |column: &Column| {
            matches!(column.of_type.kind, Kind::Timestamp { .. }) && RANK_NAMES.contains(&plain(&column.name).as_str())
        };
        let feeding = |column: &Column| {
            field(&plain(&column.name))
                .or_else(|| first_of(TIME_NAMES).filter(|_| is_time(column)))
                .filter(|_| !column.is_generated)
        };
        let is_fed = |name: &String| table.column(name).and_then(feeding).is_some();

        let indexes = table.indexes.iter().filter(|index| index.can_arbitrate);
        let key = indexes
            .min_by_key(|index| (!index.columns.iter().all(is_fed), index.columns.len()))
            .map(|index| &index.columns);
        let key =
            key.ok_or_else(|| Error::usage(format!("{} has no unique index", table.name), "give it a primary key"))?;
        let ranks = |wanted: &&str| {
            table
                .columns
                .iter()
                .find(|column| plain(&column.name) == *wanted && is_fed(&column.name) && !key.contains(&column.name))
        };
        let rank = RANK_NAMES.iter().find_map(ranks).map(|column| &column.name);

        let mut values = String::new();
        for column in table.columns.iter().filter(|column| !column.is_generated) {
            let (name, is_guard) = (quoted(&column.name), key.contains(&column.name) || rank == Some(&column.name));
            values += &match feeding(column) {
                Some(found) if found.count < events.len() && !column.not_null && !is_guard => {
                    format!("      {name}: {{ from: {}, optional: true }}\n", quoted(&found.selector))
                }
                Some(found) => format!("      {name}: {}\n", quoted(&found.selector)),
                None => {
                    if is_guard || column.not_null && !column.has_default {
                        notes.push(format!("No field matches the column {name}, which needs one."));
                    }
                    format!("      # {name}: $.field\n")
                }
            };
        }
        let id = first_of(ID_NAMES).map_or("position".to_owned(), |found| quoted(&found.selector));
        if first_of(ID_NAMES).is_none() {
            notes.push("No field looks like an event id, so a producer's repeats will not be recognised. Set event.id if there is one.".into());
        }
        if rank.is_none() {
            notes.push("No column looks like a version or a time, so the last event to arrive wins. Set newest_by if there is one.".into());
        }
        let newest_by =
            rank.map_or("# newest_by: [version]".to_owned(), |rank| format!("newest_by: [{}]", quoted(rank)));
        let (key, topic, brokers) = (
            key.iter().map(|name| quoted(name)).collect::<Vec<_>>().join(", "),
            quoted(topic),
            Value::from(format!("${{KAFKA_BROKERS:-{brokers}}}")),
        );
        let name = quoted(name);
        let text = format!(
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

handlers:
  - name: {name}
    # Each column, and where its value comes from.
    values:
{values}    key: [{key}]
    # An event that is older than the row is skipped, so each must carry the row's whole state.
    {newest_by}
    upsert: {}
",
            quoted(&table.name)
        );
        Ok(Self { text, notes })
    }
}
