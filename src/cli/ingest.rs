//! `counterfoil ingest`.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::ledger::{Ledger, progress};
use super::{Error, output};
use crate::config::{FilePart, Selector};
use crate::engine::{Engine, Role};
use crate::model::outcome::Outcome;
use crate::source::file::{Opened, Stopped, Surveyed, name_of};
use crate::telemetry::Tally;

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
    let ledger = Ledger::new(super::load(&arguments.file)?)?;
    let source = choose_source(&ledger, &arguments)?;
    let engine = ledger.engine(Role::of_command(arguments.dry_run)).await?;
    let mut files = Vec::new();
    for path in &arguments.paths {
        files.push(
            survey(&engine, source, path, arguments.name.as_deref())
                .await
                .map_err(|stopped| explain(path, stopped, "nothing was applied"))?,
        );
    }
    let total: u64 = files.iter().map(|file| file.records).sum();
    if let Some(expected) = arguments
        .expect_records
        .filter(|&expected| expected != total)
    {
        let fix = "check that the export is whole. A header and empty rows are no records, and a record can span lines";
        return Err(Error::failed(
            format!("there are {total} records, and {expected} were expected; nothing was applied"),
            fix,
        ));
    }
    let mut failed = 0;
    let mut conflicts = 0;
    for (path, file) in arguments.paths.iter().zip(files) {
        let bar = progress(file.records as i64);
        let loaded = file
            .load(arguments.dry_run, |tally| {
                bar.set_position(tally.all_events())
            })
            .await;
        drop(bar);
        let tally = loaded.map_err(|stopped| {
            explain(
                path,
                stopped,
                "run this again to load the rest; nothing applies twice",
            )
        })?;
        report(&engine, path, &file, &tally, arguments.dry_run, json)?;
        (failed, conflicts) = (
            failed + tally.events(Outcome::Failed),
            conflicts + tally.events(Outcome::Conflict),
        );
    }
    if !json {
        output::ignored_types("", &engine.metrics.ignored_types())?;
    }
    let parks_conflicts =
        ledger.pipeline.sources[source].conflicts == crate::config::Conflicts::Park;
    match failed + if parks_conflicts { conflicts } else { 0 } {
        0 => Ok(()),
        count if arguments.dry_run => Err(Error::Failed(format!(
            "{count} of {total} records would not be applied"
        ))),
        count => Err(Error::Failed(format!(
            "{count} of {total} records were not applied; see `counterfoil failures list`"
        ))),
    }
}

fn choose_source(ledger: &Ledger, arguments: &Arguments) -> Result<usize, Error> {
    let sources = &ledger.pipeline.sources;
    let of_files: Vec<usize> = (0..sources.len())
        .filter(|&source| sources[source].files.is_some())
        .collect();
    let source = match (&arguments.source, &of_files[..]) {
        (Some(name), _) => ledger.source(name)?,
        (None, &[only]) => only,
        (None, []) if sources.len() == 1 => 0,
        _ => {
            return Err(Error::usage(
                "it is not clear which source the files belong to",
                "name one with --source",
            ));
        }
    };
    let is_needed = |read: &&crate::config::Read| {
        !read.is_optional
            && sources[source].files.is_none()
            && matches!(
                read.selector,
                Selector::Key(_) | Selector::Header(_) | Selector::Origin(_)
            )
    };
    let reads = ledger.pipeline.reads(source);
    if let Some(read) = reads.iter().find(is_needed) {
        let fix = "add a source with `files: {}`, and with this one's name as its `event.scope`";
        return Err(Error::usage(
            format!(
                "a file has no {}, which the source `{}` needs",
                read.selector, sources[source].name
            ),
            fix,
        ));
    }
    if sources[source].event.id.is_empty() || sources[source].format.needs_registry() {
        return Err(Error::usage(
            "this source's ids or its format are a topic's alone",
            "add a source with `files: {}`",
        ));
    }
    let reads_name = reads.iter().any(|read| {
        matches!(
            read.selector,
            Selector::File(FilePart::Name | FilePart::Stem)
        )
    });
    if reads_name
        && arguments.name.is_none()
        && arguments
            .paths
            .iter()
            .any(|path| path == "-" || !path.is_file() && path.exists())
    {
        return Err(Error::usage(
            "the pipeline reads the file's name, and standard input has none",
            "give one with --name",
        ));
    }
    Ok(source)
}

async fn survey(
    engine: &Arc<Engine>,
    source: usize,
    path: &Path,
    name: Option<&str>,
) -> Result<Arc<Surveyed>, Stopped> {
    let (name, handle) = if path != "-" && path.metadata()?.is_file() {
        (name_of(path), File::open(path)?)
    } else {
        // It is read several times, which a pipe cannot be.
        let mut copy = tempfile::tempfile()?;
        if path == "-" {
            std::io::copy(&mut std::io::stdin(), &mut copy)
        } else {
            std::io::copy(&mut File::open(path)?, &mut copy)
        }?;
        (name_of(Path::new(name.unwrap_or("stdin"))), copy)
    };
    Opened::new(engine, source, name, handle)
        .await?
        .survey()
        .await
}

fn explain(path: &Path, stopped: Stopped, consequence: &str) -> Error {
    let (cause, fix) = match stopped {
        Stopped::Refused(why) => (why.cause, why.fix),
        Stopped::Paused(pause) => (pause.cause.clone(), pause.advice().to_owned()),
    };
    Error::Failed(format!(
        "{}: {cause}\n  fix: {fix}\n  {consequence}",
        path.display()
    ))
}

fn report(
    engine: &Engine,
    path: &Path,
    file: &Surveyed,
    tally: &Tally,
    dry_run: bool,
    json: bool,
) -> Result<(), Error> {
    let examples = tally.examples();
    if json {
        let mut report = tally.to_json(&engine.pipeline);
        let failures = examples
            .iter()
            .map(|(record, message)| serde_json::json!({ "record": record, "message": message }));
        (report["file"], report["read"], report["dry_run"]) = (
            path.display().to_string().into(),
            file.records.into(),
            dry_run.into(),
        );
        (report["detected"], report["failures"]) = (file.detected().into(), failures.collect());
        return Ok(output::json_line(&report)?);
    }
    output::line(&format!(
        "{}{}: {}",
        if dry_run { "Dry run of " } else { "" },
        path.display(),
        file.detected().join(", ")
    ))?;
    output::line(&format!("  {} read: {}", file.records, tally.summary()))?;
    Ok(examples
        .iter()
        .try_for_each(|(record, message)| output::line(&format!("  #{record}: {message}")))?)
}
