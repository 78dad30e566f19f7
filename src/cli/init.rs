//! `counterfoil init`: gathers tables and sample events, and writes a pipeline for them.

use std::io::Write;
use std::path::PathBuf;

use serde_json::json;

use super::error::Error;
use super::{output, samples};
use crate::admin::init::{self, Request};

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

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let path = arguments.file;
    let request = Request {
        name: path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned(),
        tables: arguments.tables,
        topic: arguments.topic,
        samples: arguments.sample.as_deref().map(samples::read).transpose()?,
        database_url: arguments.database_url,
        brokers: arguments.brokers,
    };
    let draft = init::draft(request).await?;

    let file = path.display().to_string();
    std::fs::File::create_new(&path)
        .and_then(|mut created| created.write_all(draft.text.as_bytes()))
        .map_err(|error| {
            Error::usage(
                format!("cannot write {file}: {error}"),
                "name a new file in a folder that exists",
            )
        })?;
    if json {
        let report = json!({ "file": file, "notes": draft.notes });
        return Ok(output::json_line(&report)?);
    }
    output::line(&format!(
        "Wrote {file}. Read it, then run `counterfoil check {file}`."
    ))?;
    for note in draft.notes {
        output::line(&format!("  {note}"))?;
    }
    Ok(())
}
