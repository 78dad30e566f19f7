//! What a handler written in Rust is given, and what it can return.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, WrongType};

use super::outcome::{Failure, FailureReason};

/// An event, with its body read as a `T`. With `for_each`, the body is the element.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event<T> {
    /// `event.id`; the parts of a list are joined by colons.
    pub id: String,
    /// `event.type`.
    pub kind: Option<String>,
    /// `event.time`, or else the record's own timestamp.
    pub time: Option<SystemTime>,
    /// `event.tenant`.
    pub tenant: Option<String>,
    /// `event.correlation`.
    pub correlation: Option<String>,
    /// `event.causation`.
    pub causation: Option<String>,
    /// A tombstone reads as JSON's `null`.
    pub body: T,
}

/// The transaction that holds the event's receipt. A handler can neither commit nor end it.
///
/// An error from Postgres decides the event's fate, as it would in an `sql` handler, even if the
/// handler goes on. Use `ON CONFLICT` for what may be there already.
#[derive(Clone, Copy)]
pub struct Transaction<'a>(&'a dyn Session);

/// A message for one of the pipeline's destinations.
#[derive(Clone, Debug)]
pub struct Message {
    pub(crate) destination: String,
    pub(crate) kind: String,
    pub(crate) key: Option<String>,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) body: Result<String, Error>,
}

/// Why a handler did not apply its event. What it wrote is rolled back.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    reason: FailureReason,
    message: String,
    /// Whether a Rust type does not fit its column or parameter, which is no event's fault.
    pub(crate) is_mismatch: bool,
}

/// An `async fn(Event<T>, Transaction<'_>) -> Result<(), Error>`.
pub trait Handler<'a, T>:
    Fn(Event<T>, Transaction<'a>) -> Self::Call + Send + Sync + 'static
{
    #[doc(hidden)]
    type Call: Future<Output = Result<(), Error>> + Send + 'a;
}

impl<'a, T, F, Call> Handler<'a, T> for F
where
    F: Fn(Event<T>, Transaction<'a>) -> Call + Send + Sync + 'static,
    Call: Future<Output = Result<(), Error>> + Send + 'a,
{
    type Call = Call;
}

pub(crate) trait Session: Sync {
    /// The statement's rows, and the number that it affected.
    fn run<'a>(
        &'a self,
        sql: &'a str,
        params: &'a [&'a (dyn ToSql + Sync)],
    ) -> BoxFuture<'a, Result<(Vec<Row>, u64), Error>>;

    fn emit(&self, message: Message) -> BoxFuture<'_, Result<String, Error>>;
}

type Function =
    dyn for<'a> Fn(Event<&str>, &'a dyn Session) -> BoxFuture<'a, Result<(), Error>> + Send + Sync;

/// Handlers by name.
#[derive(Clone, Default)]
pub(crate) struct Functions(BTreeMap<String, Arc<Function>>);

impl Event<&str> {
    /// The same event, with the JSON of its body read as a `T`.
    fn deserialize<T: DeserializeOwned>(self) -> Result<Event<T>, Error> {
        let body = serde_json::from_str(self.body).map_err(|error| {
            let message = format!("the body is not a {}: {error}", std::any::type_name::<T>());
            Error {
                reason: FailureReason::BadValue,
                ..Error::reject(message)
            }
        })?;
        Ok(Event {
            id: self.id,
            kind: self.kind,
            time: self.time,
            tenant: self.tenant,
            correlation: self.correlation,
            causation: self.causation,
            body,
        })
    }
}

impl Functions {
    pub fn add<T: DeserializeOwned>(&mut self, name: &str, handler: impl for<'a> Handler<'a, T>) {
        let function: Arc<Function> = Arc::new(move |event, session| match event.deserialize() {
            Ok(event) => Box::pin(handler(event, Transaction(session))),
            Err(error) => Box::pin(std::future::ready(Err(error))),
        });
        self.0.insert(name.to_owned(), function);
    }

    pub fn get(&self, name: &str) -> Option<&Function> {
        self.0.get(name).map(Arc::as_ref)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

impl Transaction<'_> {
    /// Runs one statement with parameters `$1`, `$2`…, and returns its rows.
    pub async fn query(
        &self,
        sql: &str,
        params: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>, Error> {
        Ok(self.0.run(sql, params).await?.0)
    }

    /// Runs one statement, and returns the number of rows that it affected.
    pub async fn execute(&self, sql: &str, params: &[&(dyn ToSql + Sync)]) -> Result<u64, Error> {
        Ok(self.0.run(sql, params).await?.1)
    }

    /// Adds a message to the outbox, and returns its id. It is sent once the transaction has
    /// committed, with the event as its causation, and with the event's tenant and correlation.
    pub async fn emit(&self, message: Message) -> Result<String, Error> {
        self.0.emit(message).await
    }
}

impl Message {
    /// The body is sent as JSON.
    pub fn new(destination: &str, kind: &str, body: &impl Serialize) -> Self {
        let body = serde_json::to_string(body)
            .map_err(|error| Error::reject(format!("the message is not JSON: {error}")));
        Self {
            destination: destination.to_owned(),
            kind: kind.to_owned(),
            key: None,
            headers: Vec::new(),
            body,
        }
    }

    /// Sets the key, which chooses its Kafka partition.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self {
            key: Some(key.into()),
            ..self
        }
    }

    /// Adds a header.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }
}

impl Error {
    /// Time may cure it: the event waits, and is tried again as the pipeline's `retry` says.
    pub fn retry(why: impl fmt::Display) -> Self {
        Self {
            reason: FailureReason::NotYet,
            ..Self::reject(why)
        }
    }

    /// The event is dead at once, and stays in the failure store for a person.
    pub fn reject(why: impl fmt::Display) -> Self {
        Self {
            reason: FailureReason::Rejected,
            message: why.to_string(),
            is_mismatch: false,
        }
    }

    pub(crate) fn of_driver(error: &tokio_postgres::Error) -> Self {
        match std::error::Error::source(error) {
            Some(cause) => Self {
                is_mismatch: cause.is::<WrongType>(),
                ..Self::reject(format!("{error}: {cause}"))
            },
            None => Self::reject(error),
        }
    }

    pub(crate) fn into_failure(self) -> Failure {
        Failure::new(self.reason, self.message)
    }
}

/// For a column that is not of the type that it is read as.
impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::of_driver(&error)
    }
}
