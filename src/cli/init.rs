//! `counterfoil init`: gathers tables and sample events, and writes a pipeline and its first case.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::error::Error;
use super::{output, samples};
use crate::admin::init::{self, Drafted, Request};

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file to write. It must not exist. A first case goes beside it, in NAME.cases.yaml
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
    let drafted = init::draft(request).await?;
    let draft = &drafted.draft;

    let file = path.display().to_string();
    write_new(&path, &draft.text).map_err(|error| {
        Error::usage(
            format!("cannot write {file}: {error}"),
            "name a new file in a folder that exists",
        )
    })?;
    let cases = write_case(&path.with_extension("cases.yaml"), &drafted).await;
    if json {
        let report = json!({ "file": file, "notes": draft.notes, "cases": cases.ok() });
        return Ok(output::json_line(&report)?);
    }
    output::line(&format!(
        "Wrote {file}. Read it, then run `counterfoil check {file}`."
    ))?;
    for note in &draft.notes {
        output::line(&format!("  {note}"))?;
    }
    Ok(output::line(&match cases {
        Ok(cases) => format!("A first case is in {cases}. Run `counterfoil test {file} {cases}`."),
        Err(why) => format!("No first case was written: {why}."),
    })?)
}

/// Returns its path, or why there is none. The pipeline is of use without it.
async fn write_case(path: &Path, drafted: &Drafted) -> Result<String, String> {
    let file = path.display().to_string();
    if path.exists() {
        return Err(format!("{file} exists"));
    }
    let text = drafted.first_case().await;
    let text = text.ok_or("the draft is not complete, or the samples are too large")?;
    write_new(path, &text).map_err(|error| format!("cannot write {file}: {error}"))?;
    Ok(file)
}

fn write_new(path: &Path, text: &str) -> std::io::Result<()> {
    std::fs::File::create_new(path)?.write_all(text.as_bytes())
}
