//! `counterfoil init`: gathers tables and sample events, and writes a pipeline for them.

use std::io::Write;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::draft::Draft;
use super::ledger::Ledger;
use super::{Error, output, samples};
use crate::config::Pipeline;
use crate::pg::catalog;
use crate::source::kafka::Inspector;

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file to write. It must not exist
    file: PathBuf,
    /// The table to keep up to date. Repeat it for others, parents first
    #[arg(long = "table", value_name = "TABLE", required = true)]
    tables: Vec<String>,
    /// The topic to read. Without --sample, its first events are the sample
    #[arg(long, required_unless_present = "sample")]
    topic: Option<String>,
    /// Sample events: JSON Lines, or a JSON array
    #[arg(long, value_name = "EVENTS")]
    sample: Option<PathBuf>,
    /// Only used now; the file refers to ${DATABASE_URL}
    #[arg(long, env = "DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: String,
    #[arg(long, env = "KAFKA_BROKERS", default_value = "localhost:9092")]
    brokers: String,
}

/// Enough of a pipeline to connect with.
const PROVISIONAL: &str = "name: init
database: { url: '${URL}' }
kafka: { brokers: '${BROKERS}' }
sources: [{ name: init, kafka: { topics: ['${TOPIC}'] }, event: { id: position } }]
handlers: [{ name: init, sql: SELECT }]";

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let Arguments {
        file,
        tables: names,
        sample,
        database_url,
        brokers,
        ..
    } = &arguments;
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let name: String = stem
        .chars()
        .map(|letter| {
            if letter.is_ascii_alphanumeric() {
                letter
            } else {
                '-'
            }
        })
        .take(100)
        .collect();
    let topic = arguments.topic.as_ref().unwrap_or(&name);
    let variables = [
        ("URL", database_url),
        ("BROKERS", brokers),
        ("TOPIC", topic),
    ];
    let lookup = |wanted: &str| {
        variables
            .iter()
            .find(|(name, _)| *name == wanted)
            .map(|(_, value)| (*value).clone())
    };
    let ledger = Ledger::new(Pipeline::parse("the options", PROVISIONAL, &lookup)?)?;

    let mut tables = Vec::new();
    for name in names {
        let found = ledger.store.transact(async |db| {
            db.begin_probing().await?;
            catalog::table(db, name).await
        });
        let absent = || {
            Error::usage(
                format!("there is no table `{name}`"),
                "create it, or name it with its schema",
            )
        };
        tables.push(found.await?.ok_or_else(absent)?);
    }
    let bodies = match sample {
        Some(path) => samples::read(path)?
            .into_iter()
            .map(String::into_bytes)
            .collect(),
        None => Inspector::new(&ledger.pipeline)?.first_bodies(100).await?,
    };
    let events: Vec<Value> = bodies
        .iter()
        .filter_map(|body| serde_json::from_slice(body).ok())
        .filter(Value::is_object)
        .collect();
    if events.is_empty() {
        return Err(Error::usage(
            "there is no event that is a JSON object to learn from",
            "give one in a file with --sample",
        ));
    }

    let draft = Draft::new(&name, brokers, topic, &tables, &events)?;
    std::fs::File::create_new(file)
        .and_then(|mut created| created.write_all(draft.text.as_bytes()))
        .map_err(|error| {
            Error::usage(
                format!("cannot write {}: {error}", file.display()),
                "name a new file in a folder that exists",
            )
        })?;
    if json {
        return Ok(output::json_line(
            &json!({ "file": file.display().to_string(), "notes": draft.notes }),
        )?);
    }
    output::line(&format!(
        "Wrote {0}. Read it, then run `counterfoil check {0}`.",
        file.display()
    ))?;
    Ok(draft
        .notes
        .iter()
        .try_for_each(|note| output::line(&format!("  {note}")))?)
}
