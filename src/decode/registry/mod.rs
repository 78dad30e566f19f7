//! A schema registry, and the formats whose schemas it holds.

mod apis;
pub(super) mod avro;
mod built_in;
mod client;
mod frame;
pub(super) mod protobuf;

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

pub use self::frame::{Frame, Part};

use self::client::Client;
use self::frame::{Choice, Id};
use super::schema::Type;
use super::view::{undecodable, wrong_format};
use crate::config::{self, Format, Limits, Problem};
use crate::model::outcome::{Failure, FailureReason};
use crate::model::pause::Pause;
use crate::model::record::Record;

/// A schema may be imported later, and its events then retried.
const REFUSALS_LAST: Duration = Duration::from_secs(10);
const MAX_REFUSALS: usize = 1000;
const MAX_REFERENCES: usize = 200;

enum Schema {
    Avro(avro::Schema),
    Protobuf(protobuf::Schema),
    /// Its data is JSON, which the producer has validated.
    Json(Arc<Type>),
}

/// A key or a value, as its schema explains it.
#[derive(Debug)]
pub struct Decoded {
    pub json: String,
    pub schema: Arc<Type>,
    /// The full name of its record or its message.
    pub name: Option<String>,
    /// A hash of the records that its unions have chosen among several. Zero if there are none.
    pub branches: u64,
}

pub struct Registry {
    client: Client,
    schemas: RwLock<HashMap<Id, Arc<Schema>>>,
    /// Why there is no schema for an id, and since when.
    refusals: RwLock<HashMap<Id, (String, Instant)>>,
}

impl Schema {
    fn format(&self) -> Format {
        match self {
            Self::Avro(_) => Format::Avro,
            Self::Protobuf(_) => Format::Protobuf,
            Self::Json(_) => Format::JsonSchema,
        }
    }

    fn decode(&self, frame: &Frame, limits: Limits) -> Result<Decoded, &'static str> {
        let inflated = frame.inflated(limits.event_bytes)?;
        let mut data = &*inflated;
        match self {
            Self::Avro(schema) => schema.decode(data, limits),
            Self::Protobuf(schema) => {
                let message = match frame.message {
                    Choice::Indexes(Some(mut indexes)) => schema.message(&mut indexes)?,
                    Choice::Indexes(None) => schema.message(&mut data)?,
                    Choice::Name(name) => schema.message_named(name, &mut data)?,
                    Choice::Sorted => schema.message_in_order(&mut data)?,
                };
                Ok(Decoded {
                    schema: schema.type_of(&message),
                    name: Some(message.full_name().to_owned()),
                    json: protobuf::decode(message, data, limits)?,
                    branches: 0,
                })
            }
            Self::Json(of_type) => Ok(Decoded {
                json: str::from_utf8(data)
                    .map_err(|_| "it is not UTF-8")?
                    .to_owned(),
                schema: of_type.clone(),
                name: None,
                branches: 0,
            }),
        }
    }
}

impl Registry {
    pub fn new(settings: &config::Registry) -> Result<Self, Problem> {
        let refused = |why: String| {
            Problem::new(
                settings.line,
                format!("registry: {why}"),
                "give `ca`, `certificate` and `key` as { file: PATH }, in PEM",
            )
        };
        Ok(Self {
            client: Client::new(settings).map_err(refused)?,
            schemas: RwLock::default(),
            refusals: RwLock::default(),
        })
    }

    /// `None` if that part of the record names no schema.
    pub fn frame<'a>(&self, record: &'a Record, part: Part) -> Option<Frame<'a>> {
        Frame::of(record, part, &self.client.settings.api)
    }

    /// That part of the record as JSON, by a schema that has been fetched. With no `format`, any will do.
    pub fn decode(
        &self,
        record: &Record,
        part: Part,
        format: Option<Format>,
        limits: Limits,
    ) -> Result<Decoded, Failure> {
        let name = part.name();
        let setting = part.setting();
        let Some(frame) = self.frame(record, part) else {
            return Err(wrong_format(format!(
                "the {name} names no schema of a registry; if it is plain JSON, set `{setting}: json`, and else check registry.kind"
            )));
        };
        let id = frame.id;
        let schema = self.known(id)?;
        if let Some(format) = format.filter(|&format| format != schema.format()) {
            return Err(wrong_format(format!(
                "the {name} has schema {id}, which is not {}; set `{setting}: {}`",
                format.name(),
                schema.format().name()
            )));
        }
        schema.decode(&frame, limits).map_err(|why| {
            undecodable(format!("the {name} does not fit schema {id}: {why}")).about(name)
        })
    }

    /// Fetches the schema that this part of the record names, if it names one.
    pub async fn fetch_for(&self, record: &Record, part: Part) -> Result<(), Pause> {
        match self.frame(record, part) {
            Some(frame) => self.fetch(frame.id).await,
            None => Ok(()),
        }
    }

    /// The failure is final only just after `fetch`.
    fn known(&self, id: Id) -> Result<Arc<Schema>, Failure> {
        self.schemas
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&id)
            .cloned()
            .ok_or_else(|| {
                let why = self
                    .refusal(id)
                    .map_or("is not in the registry".into(), |(why, _)| why);
                let message =
                    format!("schema {id} {why}; check that registry.url is the producer's");
                Failure::new(FailureReason::UnknownSchema, message).about(format!("schema {id}"))
            })
    }

    async fn fetch(&self, id: Id) -> Result<(), Pause> {
        let is_known = self
            .schemas
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .contains_key(&id);
        if is_known
            || self
                .refusal(id)
                .is_some_and(|(_, since)| since.elapsed() < REFUSALS_LAST)
        {
            return Ok(());
        }
        match self.assemble(id).await? {
            Ok(schema) => {
                _ = self
                    .schemas
                    .write()
                    .unwrap_or_else(PoisonError::into_inner)
                    .insert(id, Arc::new(schema))
            }
            Err(why) => {
                let mut refusals = self
                    .refusals
                    .write()
                    .unwrap_or_else(PoisonError::into_inner);
                if refusals.len() >= MAX_REFUSALS {
                    refusals.clear();
                }
                refusals.insert(id, (why, Instant::now()));
            }
        }
        Ok(())
    }

    fn refusal(&self, id: Id) -> Option<(String, Instant)> {
        self.refusals
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&id)
            .cloned()
    }

    async fn assemble(&self, id: Id) -> Result<Result<Schema, String>, Pause> {
        let Some(root) = apis::by_id(&self.client, id).await? else {
            return Ok(Err("is not in the registry".into()));
        };
        let format = root.format;
        if format == Format::JsonSchema {
            let json = serde_json::from_str(&root.text).unwrap_or_default();
            return Ok(Ok(Schema::Json(Type::of_json_schema(&json).into())));
        }
        // Each file follows those that it refers to.
        let mut open = vec![(protobuf::ROOT.to_owned(), root)];
        let mut files = Vec::<(String, String)>::new();
        while let Some((name, mut registered)) = open.pop() {
            let Some(wanted) = registered.references.pop() else {
                files.push((name, registered.text));
                continue;
            };
            open.push((name, registered));
            if open.len() + files.len() > MAX_REFERENCES {
                return Ok(Err(format!("refers to more than {MAX_REFERENCES} others")));
            } else if files.iter().all(|(known, _)| *known != wanted.name) {
                let Some(found) = apis::by_reference(&self.client, &wanted).await? else {
                    let subject = wanted.subject;
                    return Ok(Err(format!(
                        "refers to {subject}, which is not in the registry"
                    )));
                };
                open.push((wanted.name, found));
            }
        }
        let schema = if format == Format::Protobuf {
            protobuf::Schema::parse(files.into_iter().collect()).map(Schema::Protobuf)
        } else {
            let texts: Vec<&str> = files.iter().map(|(_, text)| text.as_str()).collect();
            avro::Schema::parse(&texts).map(Schema::Avro)
        };
        Ok(schema.map_err(|why| format!("cannot be read: {why}")))
    }
}
