//! Wire formats. Each turns a record into a view of it: a body and a key in JSON, and attributes
//! that are selected as headers are. The record itself is what the inbox keeps.

mod avro;
mod cloudevents;
mod connect;
mod debezium;
mod logical;
mod protobuf;
mod registry;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::Arc;

pub use self::debezium::position::{Standing, Turn, replaces, standing};
pub use self::debezium::{BlindSpot, Change, Occurrence, Op, Trust, lacks_placeholder};

use self::connect::Envelopes;
use self::registry::{Frame, Registry};
use crate::config::{Debezium, EventPart, Format, Limits, Pipeline, Problem, Selector, User};
use crate::model::json::{Json, Shape, Tape, write_string};
use crate::model::outcome::{Failure, FailureReason};
use crate::model::pause::Pause;
use crate::model::record::Record;

/// What is `None` is as the record has it.
#[derive(Default)]
pub struct View {
    pub body: Option<String>,
    pub key: Option<String>,
    attributes: Vec<(Cow<'static, str>, String)>,
    /// For a record that is no event, such as the tombstone after a delete.
    pub is_ignored: bool,
    /// Whether the format has made the event's id from the record's offset.
    pub is_named_by_position: bool,
    /// Set if other records can have the same receipt's key, and be other events.
    pub occurrence: Option<Occurrence>,
    /// The id that an earlier release gave the record, if that was another.
    pub former_id: Option<String>,
    /// Set if the body is a row of a change feed.
    pub change: Option<Change>,
}

/// What one record after another can use.
#[derive(Default)]
pub struct Scratch {
    tapes: [Tape; 2],
    envelopes: Envelopes,
}

/// Reads one source's records.
pub struct Translator {
    format: Format,
    /// Set if the key is framed for a registry.
    key_format: Option<Format>,
    debezium: Debezium,
    /// Whether events have the ids that the format gives them.
    has_own_ids: bool,
    /// Whether an id or a rank rests on where a change lies in its log.
    needs_positions: bool,
    registry: Option<Arc<Registry>>,
    limits: Limits,
}

fn undecodable(message: impl Into<String>) -> Failure {
    Failure::new(FailureReason::Undecodable, message)
}

/// Its subject names the format too, since that is what the breaker reports.
fn wrong_format(message: String) -> Failure {
    undecodable(&message).about(message)
}

fn as_json(json: Json) -> String {
    let mut text = String::new();
    json.write(&mut text);
    text
}

fn as_string(text: &str) -> String {
    let mut json = String::new();
    write_string(text, &mut json);
    json
}

/// A string, or a number's digits.
fn scalar(json: Json<'_>) -> Option<&str> {
    if let Shape::Text(text) | Shape::Number(text) = json.shape() {
        Some(text)
    } else {
        None
    }
}

impl View {
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes
            .iter()
            .find(|(known, _)| known == name)
            .map(|(_, value)| value.as_str())
    }
}

impl Translator {
    /// One for each source. They share what they learn from the registry.
    pub fn all(pipeline: &Pipeline) -> Result<Vec<Self>, Problem> {
        let registry = pipeline
            .registry
            .as_ref()
            .map(Registry::new)
            .transpose()?
            .map(Arc::new);
        Ok((0..pipeline.sources.len())
            .map(|source| Self {
                registry: registry.clone(),
                ..Self::new(pipeline, source)
            })
            .collect())
    }

    /// With no registry, a record of a format that needs one is read as the JSON that it would become.
    pub fn new(pipeline: &Pipeline, index: usize) -> Self {
        let source = &pipeline.sources[index];
        let reads = pipeline.reads(index);
        let is_attribute = |selector: &Selector, name: &str| matches!(selector, Selector::Header(own) if own == name);
        let has_own_ids = matches!(&source.event.id[..], [only] if only.selector().is_some_and(|id| is_attribute(id, "debezium.id")));
        let needs_positions = reads.iter().any(|read| match read.user {
            User::Envelope(_) => is_attribute(read.selector, "debezium.id"),
            _ => {
                *read.selector == Selector::Event(EventPart::Position)
                    || is_attribute(read.selector, "debezium.position")
            }
        });
        let selects_into_key = reads
            .iter()
            .any(|read| matches!(read.selector, Selector::Key(path) if !path.is_empty()));
        let key_format = source
            .key_format
            .or(selects_into_key.then_some(source.format))
            .filter(|format| format.needs_registry());
        Self {
            format: source.format,
            key_format,
            debezium: source.debezium.clone(),
            has_own_ids,
            needs_positions,
            registry: None,
            limits: pipeline.limits,
        }
    }

    pub fn translate(&self, record: &Record, scratch: &mut Scratch) -> Result<View, Failure> {
        let mut view = match (self.format, record.body.as_deref()) {
            (Format::CloudEvents, _) => {
                cloudevents::translate(record, self.limits, &mut scratch.tapes[0])?
            }
            (Format::Debezium, _) => return self.change(record, scratch),
            (Format::DebeziumOutbox, _) => self.outbox_message(record, scratch)?,
            (Format::Json | Format::JsonLines | Format::Csv, _) | (_, None) => View::default(),
            (Format::Text, Some(body)) => {
                let text = str::from_utf8(body)
                    .map_err(|_| undecodable("the body is not UTF-8 text; set `format: bytes`"))?;
                View {
                    body: Some(as_string(text)),
                    ..View::default()
                }
            }
            (Format::Bytes, Some(body)) => View {
                body: Some(format!(r#""\\x{}""#, hex::encode(body))),
                ..View::default()
            },
            (format, Some(_)) => View {
                body: self.unframe(record, "value", format)?,
                ..View::default()
            },
        };
        if let Some(format) = self.key_format.filter(|_| record.key.is_some()) {
            view.key = self.unframe(record, "key", format)?;
        }
        Ok(view)
    }

    /// Asks the registry for the schemas that the record names, and that are not known yet.
    pub async fn fetch_schemas(&self, record: &Record) -> Result<(), Pause> {
        let Some(registry) = &self.registry else {
            return Ok(());
        };
        let parts = ["value", "key"].into_iter().take(
            if self.key_format.is_some() || self.format == Format::Debezium {
                2
            } else {
                1
            },
        );
        for id in parts
            .filter_map(|part| Some(Frame::of(record, part)?.id))
            .collect::<Vec<_>>()
        {
            registry.fetch(id).await?;
        }
        Ok(())
    }

    /// `part` is `key` or `value`.
    fn unframe(
        &self,
        record: &Record,
        part: &str,
        format: Format,
    ) -> Result<Option<String>, Failure> {
        let Some(registry) = &self.registry else {
            return Ok(None);
        };
        let setting = if part == "key" {
            "key_format"
        } else {
            "format"
        };
        let frame = Frame::of(record, part).ok_or_else(|| {
            wrong_format(format!(
                "the {part} names no schema of a registry; if it is plain JSON, set `{setting}: json`"
            ))
        })?;
        let schema = registry.known(frame.id)?;
        if schema.format() != format {
            return Err(wrong_format(format!(
                "the {part} has schema {}, which is not {}; set `{setting}: {}`",
                frame.id,
                format.name(),
                schema.format().name()
            )));
        }
        let decoded = schema.decode(&frame, self.limits);
        decoded.map(Some).map_err(|why| {
            undecodable(format!(
                "the {part} does not fit schema {}: {why}",
                frame.id
            ))
            .about(part)
        })
    }

    /// Says so if a record that fails as plain JSON seems to be something else.
    pub fn explain(&self, record: &Record, failure: Failure) -> Failure {
        let Some(body) = record
            .body
            .as_deref()
            .filter(|_| self.format == Format::Json)
        else {
            return failure;
        };
        let mut tape = Tape::default();
        let looks_like =
            |what: &str, format: &str| format!("this looks like {what}; set `format: {format}`");
        let hint = match (failure.reason, Frame::of(record, "value")) {
            (FailureReason::Undecodable, Some(Frame { id, data, .. })) => {
                let (what, format) = match data {
                    [b'{', .., b'}'] => ("JSON Schema", "json_schema"),
                    [0, ..] => ("Protobuf or Avro", "protobuf` or `avro"),
                    _ => ("Avro", "avro"),
                };
                looks_like(&format!("{what} with schema id {id}"), format)
            }
            (FailureReason::MissingValue, _)
                if let Ok(json) = tape.read(body, self.limits.depth, "") =>
            {
                let has = |json: Json, names: [&str; 2]| {
                    names.iter().all(|name| json.member(name).is_some())
                };
                match () {
                    () if has(json, ["specversion", "source"])
                        || record.header("ce_specversion").is_some()
                            && failure.handler.is_none() =>
                    {
                        looks_like("a CloudEvent", "cloudevents")
                    }
                    () if has(json.member("payload").unwrap_or(json), ["op", "source"]) => {
                        looks_like("a change from Debezium", "debezium")
                    }
                    () => return failure,
                }
            }
            _ => return failure,
        };
        Failure {
            message: format!("{} ({hint})", failure.message),
            subject: Some(hint),
            ..failure
        }
    }
}
