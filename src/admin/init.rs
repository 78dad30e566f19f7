//! Gathers tables and sample events, and drafts a pipeline for them.

use serde_json::Value;

use super::{Error, Ledger, cases};
use crate::config::Pipeline;
use crate::pg::catalog::{self, Table};
use crate::pg::{Db, Store};
use crate::source::kafka::Inspector;

pub use super::draft::Draft;

/// Enough of a pipeline to connect with.
const PROVISIONAL: &str = "name: init
database: { url: '${URL}' }
kafka: { brokers: '${BROKERS}' }
sources: [{ name: init, kafka: { topics: ['${TOPIC}'] }, event: { id: position } }]
handlers: [{ name: init, sql: SELECT }]";

const EVENTS_FROM_TOPIC: usize = 100;

pub struct Request {
    /// What to name the pipeline after. Characters that a name cannot have become dashes.
    pub name: String,
    /// Parents first.
    pub tables: Vec<String>,
    /// By default, the pipeline's name.
    pub topic: Option<String>,
    /// Events as JSON. By default, the topic's first ones.
    pub samples: Option<Vec<String>>,
    pub database_url: String,
    pub brokers: String,
}

pub struct Drafted {
    pub draft: Draft,
    /// The events that it has learnt from, as JSON.
    samples: Vec<String>,
    database_url: String,
}

impl Drafted {
    /// The text of a file with one case, if any sample suits. Runs it as `test` would.
    pub async fn first_case(&self) -> Option<String> {
        let variable = |name: &str| (name == "DATABASE_URL").then(|| self.database_url.clone());
        let pipeline = Pipeline::parse("the draft", &self.draft.text, &variable).ok()?;
        Box::pin(cases::first_case(&pipeline, &self.samples)).await
    }
}

/// Writes nothing.
pub async fn draft(request: Request) -> Result<Drafted, Error> {
    let name = pipeline_name(&request.name);
    let topic = request.topic.as_ref().unwrap_or(&name);
    let variable = |name: &str| match name {
        "URL" => Some(request.database_url.clone()),
        "BROKERS" => Some(request.brokers.clone()),
        "TOPIC" => Some(topic.clone()),
        _ => None,
    };
    let ledger = Ledger::new(Pipeline::parse("the options", PROVISIONAL, &variable)?)?;

    let mut tables = Vec::new();
    for name in &request.tables {
        tables.push(table(&ledger.store, name).await?);
    }
    let bodies = match request.samples {
        Some(samples) => samples.into_iter().map(String::into_bytes).collect(),
        None => {
            Inspector::new(&ledger.pipeline)?
                .first_bodies(EVENTS_FROM_TOPIC)
                .await?
        }
    };
    let object = |body: Vec<u8>| {
        let event = serde_json::from_slice(&body)
            .ok()
            .filter(Value::is_object)?;
        Some((String::from_utf8(body).ok()?, event))
    };
    let (samples, events): (Vec<String>, Vec<Value>) =
        bodies.into_iter().filter_map(object).unzip();
    if events.is_empty() {
        return Err(Error::bad_request(
            "there is no event that is a JSON object to learn from",
            "give one in a file with --sample",
        ));
    }
    Ok(Drafted {
        draft: Draft::new(&name, &request.brokers, topic, &tables, &events)?,
        samples,
        database_url: request.database_url,
    })
}

pub(super) fn pipeline_name(text: &str) -> String {
    let name = text.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
    name.chars().take(100).collect()
}

async fn table(store: &Store, name: &str) -> Result<Table, Error> {
    let find = async |db: Db<'_>| {
        db.begin_probing().await?;
        catalog::table(db, name).await
    };
    store.transact(find).await?.ok_or_else(|| {
        Error::bad_request(
            format!("there is no table `{name}`"),
            "create it, or name it with its schema",
        )
    })
}
