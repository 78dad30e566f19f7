//! `counterfoil init`: writes a pipeline, from tables and sample events or from a sink's configuration.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::error::Error;
use super::{output, samples};
use crate::admin::connector;
use crate::admin::init::{self, Draft, Drafted, Request};
use crate::config::{Problems, read_connector};

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file to write. It must not exist. A first case goes beside it, in NAME.cases.yaml
    file: PathBuf,
    /// The table to keep up to date. Repeat it for others, parents first
    #[arg(
        long = "table",
        value_name = "TABLE",
        required_unless_present = "from_connector"
    )]
    tables: Vec<String>,
    /// The topic to read. Without --sample, its first events are the sample
    #[arg(long, required_unless_present_any = ["sample", "from_connector"])]
    topic: Option<String>,
    /// Sample events: JSON Lines, or a JSON array
    #[arg(long, value_name = "EVENTS")]
    sample: Option<PathBuf>,
    /// Instead of those, a JDBC sink's configuration: JSON, a KafkaConnector, or a .properties file
    #[arg(long, value_name = "CONFIGURATION", conflicts_with_all = ["tables", "topic", "sample"])]
    from_connector: Option<PathBuf>,
    /// Only used now; the file refers to ${DATABASE_URL}
    #[arg(
        long,
        env = "DATABASE_URL",
        hide_env_values = true,
        value_name = "URL",
        required_unless_present = "from_connector"
    )]
    database_url: Option<String>,
    #[arg(long, env = "KAFKA_BROKERS", default_value = "localhost:9092")]
    brokers: String,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let path = arguments.file;
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    if let Some(sink) = &arguments.from_connector {
        return from_connector(&path, &name, sink, &arguments.brokers, json);
    }
    let request = Request {
        name: name.into_owned(),
        tables: arguments.tables,
        topic: arguments.topic,
        samples: arguments.sample.as_deref().map(samples::read).transpose()?,
        database_url: arguments.database_url.unwrap_or_default(),
        brokers: arguments.brokers,
    };
    let drafted = init::draft(request).await?;
    let draft = &drafted.draft;

    let file = write_draft(&path, draft)?;
    let cases = write_case(&path.with_extension("cases.yaml"), &drafted).await;
    if json {
        let report = json!({ "file": file, "notes": draft.notes, "cases": cases.ok() });
        return Ok(output::json_line(&report)?);
    }
    tell(&file, draft)?;
    Ok(output::line(&match cases {
        Ok(cases) => format!("A first case is in {cases}. Run `counterfoil test {file} {cases}`."),
        Err(why) => format!("No first case was written: {why}."),
    })?)
}

fn from_connector(
    path: &Path,
    name: &str,
    sink: &Path,
    brokers: &str,
    json: bool,
) -> Result<(), Error> {
    let unreadable = |problem| Problems::new(&sink.display().to_string(), vec![problem]);
    let settings = read_connector(sink).map_err(unreadable)?;
    let connector::Converted { draft, lost } = connector::convert(name, brokers, settings)?;
    let file = write_draft(path, &draft)?;
    if json {
        let report = json!({ "file": file, "notes": draft.notes, "not_carried_over": lost });
        return Ok(output::json_line(&report)?);
    }
    tell(&file, &draft)?;
    output::line(match lost.is_empty() {
        true => "Every setting that decides a row was carried over.",
        false => "Not carried over:",
    })?;
    for own in &lost {
        output::line(&format!("  {}: {}", own.setting, own.advice))?;
    }
    Ok(())
}

/// Returns its path.
fn write_draft(path: &Path, draft: &Draft) -> Result<String, Error> {
    let file = path.display().to_string();
    match write_new(path, &draft.text) {
        Ok(()) => Ok(file),
        Err(error) => Err(Error::usage(
            format!("cannot write {file}: {error}"),
            "name a new file in a folder that exists",
        )),
    }
}

fn tell(file: &str, draft: &Draft) -> Result<(), Error> {
    output::line(&format!(
        "Wrote {file}. Read it, then run `counterfoil check {file}`."
    ))?;
    for note in &draft.notes {
        output::line(&format!("  {note}"))?;
    }
    Ok(())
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
