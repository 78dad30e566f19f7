//! Hands each record to the format that its source has.

use std::sync::Arc;

pub use super::cloudevents::header_from_http;
pub use super::hints::IF_CHANGE_FEED;

use super::registry::{Decoded, Part, Registry};
use super::view::{View, as_string, undecodable, wrong_format};
use super::{cloudevents, connect, debezium, hints, split};
use crate::config::{Format, Limits, Pipeline, Problem, SCHEMA_NAME, Segment, Selector};
use crate::model::json::Tape;
use crate::model::outcome::Failure;
use crate::model::pause::Pause;
use crate::model::record::Record;

/// Buffers that one record after another can use.
#[derive(Default)]
pub(super) struct Scratch {
    tape: Tape,
    connect: connect::Scratch,
}

/// Reads one source's records.
pub struct Translator {
    format: Format,
    /// Set if the key is framed for a registry.
    key_format: Option<Format>,
    /// Set if the key is an integer of so many bytes.
    key_width: Option<usize>,
    /// `None` for a webhook too, which is split before it is stored.
    split: Option<Vec<Segment>>,
    debezium: debezium::Reader,
    registry: Option<Arc<Registry>>,
    limits: Limits,
}

impl Translator {
    /// One for each source. They share what they learn from the registry.
    pub fn all(pipeline: &Pipeline) -> Result<Vec<Self>, Problem> {
        let registry = match &pipeline.registry {
            Some(settings) => Some(Arc::new(Registry::new(settings)?)),
            None => None,
        };
        let translator = |source| Self {
            registry: registry.clone(),
            ..Self::new(pipeline, source)
        };
        Ok((0..pipeline.sources.len()).map(translator).collect())
    }

    /// With no registry, a record of a format that needs one is read as the JSON that it would become.
    pub fn new(pipeline: &Pipeline, index: usize) -> Self {
        let source = &pipeline.sources[index];
        let selects_into_key = pipeline.reads_whole_key(index)
            || pipeline
                .reads(index)
                .iter()
                .any(|read| matches!(read.selector, Selector::Key(path) if !path.is_empty()));
        let key_format = source
            .key_format
            .or(selects_into_key.then_some(source.format))
            .filter(|format| format.needs_registry() && source.key_width.is_none());
        Self {
            format: source.format,
            key_format,
            key_width: source.key_width,
            split: source.split.clone().filter(|_| source.webhook.is_none()),
            debezium: debezium::Reader::new(pipeline, index),
            registry: None,
            limits: pipeline.limits,
        }
    }

    pub(super) fn translate(
        &self,
        record: &Record,
        scratch: &mut Scratch,
    ) -> Result<View, Failure> {
        if let Some(path) = &self.split {
            split::require_element(record, path, self.limits)?;
        }
        let mut view = match (self.format, record.body.as_deref()) {
            (Format::CloudEvents, _) => {
                cloudevents::translate(record, self.limits, &mut scratch.tape)?
            }
            (Format::Debezium, _) => {
                let registry = self.registry.as_deref();
                return self
                    .debezium
                    .translate(record, registry, &mut scratch.connect);
            }
            (Format::DebeziumOutbox, _) => {
                debezium::outbox::translate(record, self.limits, &mut scratch.connect)?
            }
            (Format::ConnectJson, _) => {
                connect::translate(record, self.limits, &mut scratch.connect)?
            }
            (Format::Json | Format::JsonLines | Format::Csv, _) | (_, None) => View::default(),
            (Format::Text, Some(body)) => {
                let text = str::from_utf8(body)
                    .map_err(|_| undecodable("the body is not UTF-8 text; set `format: bytes`"))?;
                View::of_body(Some(as_string(text)))
            }
            (Format::Bytes, Some(body)) => {
                View::of_body(Some(format!(r#""\\x{}""#, hex::encode(body))))
            }
            (Format::Avro | Format::Protobuf | Format::JsonSchema, Some(_)) => {
                let decoded = self.by_schema(record, Part::Value, self.format)?;
                decoded.map(view_of).unwrap_or_default()
            }
        };
        if let Some(format) = self.key_format.filter(|_| record.key.is_some())
            && let Some(key) = self.by_schema(record, Part::Key, format)?
        {
            view.key = Some(key.json);
            view.key_schema = Some(key.schema);
        }
        if let Some((width, key)) = self.key_width.zip(record.key.as_deref()) {
            view.key = Some(binary_number(key, width)?.to_string());
        }
        Ok(view)
    }

    /// Asks the registry for the schemas that the record names, and that are not known yet.
    pub async fn fetch_schemas(&self, record: &Record) -> Result<(), Pause> {
        let Some(registry) = &self.registry else {
            return Ok(());
        };
        registry.fetch_for(record, Part::Value).await?;
        if self.key_format.is_some() || self.format == Format::Debezium {
            registry.fetch_for(record, Part::Key).await?;
        }
        Ok(())
    }

    /// Says so if a record that fails as plain JSON seems to be something else.
    pub fn explain(&self, record: &Record, failure: Failure) -> Failure {
        if self.format != Format::Json {
            return failure;
        }
        let Some(hint) = hints::other_format(record, &failure, self.limits) else {
            return failure;
        };
        Failure {
            message: format!("{} ({hint})", failure.message),
            subject: Some(hint),
            ..failure
        }
    }

    fn by_schema(
        &self,
        record: &Record,
        part: Part,
        format: Format,
    ) -> Result<Option<Decoded>, Failure> {
        self.registry
            .as_ref()
            .map(|registry| registry.decode(record, part, Some(format), self.limits))
            .transpose()
    }
}

fn view_of(decoded: Decoded) -> View {
    let name = decoded.name.map(|name| (SCHEMA_NAME.into(), name));
    View {
        attributes: Vec::from_iter(name),
        schema: Some(decoded.schema),
        branches: decoded.branches,
        ..View::of_body(Some(decoded.json))
    }
}

/// As Kafka's own serializers write one.
fn binary_number(key: &[u8], width: usize) -> Result<i64, Failure> {
    let number = match width {
        4 => key.try_into().map(i32::from_be_bytes).map(i64::from),
        _ => key.try_into().map(i64::from_be_bytes),
    };
    number.map_err(|_| {
        let found = key.len();
        wrong_format(format!(
            "the key has {found} bytes, where its `key_format` has {width}; correct that"
        ))
    })
}
