//! `counterfoil ingest`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::error::Error;
use super::{output, pipeline_file, progress};
use crate::admin::Ledger;
use crate::admin::ingest::{self, Input, Loaded, Request};
use crate::config::Pipeline;

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    /// CSV, JSON Lines or JSON, gzipped or not; - is standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The source to load them as, if there are several with `files`
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Apply nothing unless the files hold this many records in all
    #[arg(long, value_name = "N")]
    expect_records: Option<u64>,
    /// Report what would happen, and apply nothing
    #[arg(long)]
    dry_run: bool,
    /// What `file.name` is for standard input. As with a path, its folder and .gz are left out
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let ledger = Ledger::new(pipeline_file::load(&arguments.file)?)?;
    let dry_run = arguments.dry_run;
    let name = arguments.name.as_deref();
    let request = Request {
        inputs: arguments
            .paths
            .into_iter()
            .map(|path| input(path, name))
            .collect(),
        source: arguments.source,
        expect_records: arguments.expect_records,
        dry_run,
    };
    let survey = ingest::survey(&ledger, request).await?;
    let mut not_applied = 0;
    for file in &survey.files {
        let loaded = survey.load(file, progress::bar()).await?;
        if json {
            output::json_line(&to_json(&ledger.pipeline, &file.label, &loaded, dry_run))?;
        } else {
            print(&file.label, &loaded, dry_run)?;
        }
        not_applied += loaded.not_applied;
    }
    if !json {
        output::ignored_types("", &survey.ignored_types())?;
    }
    let total = survey.records();
    match not_applied {
        0 => Ok(()),
        count if dry_run => Err(Error::Failed(format!(
            "{count} of {total} records would not be applied"
        ))),
        count => Err(Error::Failed(format!(
            "{count} of {total} records were not applied; see `counterfoil failures list`"
        ))),
    }
}

fn input(path: PathBuf, name_for_pipes: Option<&str>) -> Input {
    let label = path.display().to_string();
    let is_pipe = path == Path::new("-") || (path.exists() && !path.is_file());
    if is_pipe {
        Input {
            label,
            name: name_for_pipes.map(PathBuf::from),
            open: Box::new(move || copy_of_pipe(&path)),
        }
    } else {
        Input {
            label,
            name: Some(path.clone()),
            open: Box::new(move || File::open(path)),
        }
    }
}

/// An input is read several times, which a pipe cannot be.
fn copy_of_pipe(path: &Path) -> io::Result<File> {
    let mut copy = tempfile::tempfile()?;
    if path == "-" {
        io::copy(&mut io::stdin(), &mut copy)?;
    } else {
        io::copy(&mut File::open(path)?, &mut copy)?;
    }
    Ok(copy)
}

fn to_json(pipeline: &Pipeline, file: &str, loaded: &Loaded, dry_run: bool) -> Value {
    let failure =
        |(record, message): &(i64, String)| json!({ "record": record, "message": message });
    let mut report = loaded.tally.to_json(pipeline);
    report["file"] = file.into();
    report["read"] = loaded.read.into();
    report["dry_run"] = dry_run.into();
    report["detected"] = json!(loaded.detected);
    report["failures"] = loaded.tally.examples().iter().map(failure).collect();
    report
}

fn print(file: &str, loaded: &Loaded, dry_run: bool) -> io::Result<()> {
    let opening = if dry_run { "Dry run of " } else { "" };
    output::line(&format!("{opening}{file}: {}", loaded.detected.join(", ")))?;
    output::line(&format!(
        "  {} read: {}",
        loaded.read,
        loaded.tally.summary()
    ))?;
    for (record, message) in loaded.tally.examples() {
        output::line(&format!("  #{record}: {message}"))?;
    }
    Ok(())
}
