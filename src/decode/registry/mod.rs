//! A schema registry with Confluent's API, and the formats whose schemas it holds.

pub(super) mod avro;
mod frame;
pub(super) mod protobuf;

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use reqwest::{Client, StatusCode};
use serde::Deserialize;

pub use self::frame::{Frame, Part};

use self::frame::Id;
use super::view::{undecodable, wrong_format};
use crate::config::{self, Format, Limits, Problem};
use crate::model::outcome::{Failure, FailureReason};
use crate::model::pause::{Pause, PauseReason};
use crate::model::record::Record;
use crate::net::http::{cause, read_up_to, roots};

const TIMEOUT: Duration = Duration::from_secs(10);
/// A schema may be imported later, and its events then retried.
const REFUSALS_LAST: Duration = Duration::from_secs(10);
const MAX_REFUSALS: usize = 1000;
const MAX_REFERENCES: usize = 200;
const MAX_SCHEMA_BYTES: usize = 8 << 20;

enum Schema {
    Avro(avro::Schema),
    Protobuf(protobuf::Schema),
    /// Its data is JSON, which the producer has validated.
    Json,
}

pub struct Registry {
    settings: config::Registry,
    client: Client,
    schemas: RwLock<HashMap<Id, Arc<Schema>>>,
    /// Why there is no schema for an id, and since when.
    refusals: RwLock<HashMap<Id, (String, Instant)>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

impl Schema {
    fn format(&self) -> Format {
        match self {
            Self::Avro(_) => Format::Avro,
            Self::Protobuf(_) => Format::Protobuf,
            Self::Json => Format::JsonSchema,
        }
    }

    fn decode(&self, frame: &Frame, limits: Limits) -> Result<String, &'static str> {
        let mut indexes = frame.indexes;
        let mut data = frame.data;
        match self {
            Self::Avro(schema) => schema.decode(data, limits),
            Self::Protobuf(schema) => protobuf::decode(
                schema.message(indexes.as_mut().unwrap_or(&mut data))?,
                data,
                limits,
            ),
            Self::Json => str::from_utf8(data)
                .map(str::to_owned)
                .map_err(|_| "it is not UTF-8"),
        }
    }
}

impl Registry {
    pub fn new(settings: &config::Registry) -> Result<Self, Problem> {
        let refused = |why: String| {
            Problem::new(
                settings.line,
                format!("registry: {why}"),
                "give `ca` as { file: PATH }, with certificates in PEM",
            )
        };
        let mut client = Client::builder().timeout(TIMEOUT);
        if let Some(pem) = settings
            .ca
            .as_ref()
            .map(|ca| ca.reveal())
            .transpose()
            .map_err(refused)?
        {
            let trusted = roots(pem.as_bytes());
            client = client.tls_certs_only(
                trusted.ok_or_else(|| refused("`ca` holds no certificate".into()))?,
            );
        }
        let client = client.build().map_err(|error| refused(cause(error)))?;
        Ok(Self {
            settings: settings.clone(),
            client,
            schemas: RwLock::default(),
            refusals: RwLock::default(),
        })
    }

    /// That part of the record as JSON, by a schema that has been fetched.
    pub fn decode(
        &self,
        record: &Record,
        part: Part,
        format: Format,
        limits: Limits,
    ) -> Result<String, Failure> {
        let name = part.name();
        let setting = part.setting();
        let Some(frame) = Frame::of(record, part) else {
            return Err(wrong_format(format!(
                "the {name} names no schema of a registry; if it is plain JSON, set `{setting}: json`"
            )));
        };
        let id = frame.id;
        let schema = self.known(id)?;
        if schema.format() != format {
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
        match Frame::of(record, part) {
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
        let kind = if let Id::Number(_) = id {
            "ids"
        } else {
            "guids"
        };
        let Some(root) = self.get(&["schemas", kind, &id.to_string()]).await? else {
            return Ok(Err("is not in the registry".into()));
        };
        let kind = root.schema_type.clone();
        if kind.as_deref() == Some("JSON") {
            return Ok(Ok(Schema::Json));
        }
        // Each file follows those that it refers to.
        let mut open = vec![(protobuf::ROOT.to_owned(), root)];
        let mut files = Vec::<(String, String)>::new();
        while let Some((name, mut registered)) = open.pop() {
            let Some(Reference {
                name: wanted,
                subject,
                version,
            }) = registered.references.as_mut().and_then(Vec::pop)
            else {
                files.push((name, registered.schema));
                continue;
            };
            open.push((name, registered));
            if open.len() + files.len() > MAX_REFERENCES {
                return Ok(Err(format!("refers to more than {MAX_REFERENCES} others")));
            } else if files.iter().all(|(known, _)| *known != wanted) {
                let found = self
                    .get(&["subjects", &subject, "versions", &version.to_string()])
                    .await?;
                let Some(found) = found else {
                    return Ok(Err(format!(
                        "refers to {subject}, which is not in the registry"
                    )));
                };
                open.push((wanted, found));
            }
        }
        let schema = match kind.as_deref() {
            Some("PROTOBUF") => {
                protobuf::Schema::parse(files.into_iter().collect()).map(Schema::Protobuf)
            }
            _ => avro::Schema::parse(
                &files
                    .iter()
                    .map(|(_, text)| text.as_str())
                    .collect::<Vec<_>>(),
            )
            .map(Schema::Avro),
        };
        Ok(schema.map_err(|why| format!("cannot be read: {why}")))
    }

    /// `None` if the registry says that it has no such thing.
    async fn get(&self, path: &[&str]) -> Result<Option<Registered>, Pause> {
        let pause =
            |reason, cause: String| Pause::new(reason, format!("the schema registry: {cause}"));
        let unavailable = |error| pause(PauseReason::RegistryUnavailable, cause(error));
        let refusing = |why| pause(PauseReason::RegistryAccess, why);
        let mut url = self.settings.url.clone();
        let _ = url
            .path_segments_mut()
            .map(|mut segments| _ = segments.pop_if_empty().extend(path));
        // A version that has been deleted still serves the schemas that refer to it.
        if path[0] == "subjects" {
            url.query_pairs_mut().append_pair("deleted", "true");
        }
        let mut request = self.client.get(url);
        if let Some((name, password)) = &self.settings.basic {
            request = request.basic_auth(name, Some(password.reveal().map_err(refusing)?));
        } else if let Some(token) = &self.settings.token {
            request = request.bearer_auth(token.reveal().map_err(refusing)?);
        }
        let mut response = request.send().await.map_err(unavailable)?;
        let mut body = Vec::new();
        read_up_to(&mut response, MAX_SCHEMA_BYTES, &mut body)
            .await
            .map_err(unavailable)?;
        let code =
            || serde_json::from_slice::<serde_json::Value>(&body).ok()?["error_code"].as_i64();
        match response.status() {
            StatusCode::OK => serde_json::from_slice(&body)
                .map(Some)
                .map_err(|_| refusing("its answer is no schema".into())),
            // A wrong address also gives a 404, and must not park every event.
            StatusCode::NOT_FOUND if code().is_some_and(|code| (40400..40500).contains(&code)) => {
                Ok(None)
            }
            status if status.is_server_error() || matches!(status.as_u16(), 408 | 429) => {
                Err(pause(
                    PauseReason::RegistryUnavailable,
                    format!("it answers {status}"),
                ))
            }
            status => Err(refusing(format!("it answers {status}"))),
        }
    }
}
