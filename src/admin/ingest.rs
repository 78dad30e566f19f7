//! Loads files of events. All of them are read through once before any is applied.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Error, Ledger, Progress};
use crate::config::{Conflicts, FilePart, Pipeline, Read, Selector};
use crate::engine::{Engine, Role};
use crate::model::outcome::Outcome;
use crate::source::file::{Opened, Stopped, Surveyed, name_of};
use crate::telemetry::Tally;

pub struct Request {
    pub inputs: Vec<Input>,
    /// Needed only if several sources could be meant.
    pub source: Option<String>,
    /// Apply nothing unless the inputs hold this many records in all.
    pub expect_records: Option<u64>,
    pub dry_run: bool,
}

pub struct Input {
    /// What reports and errors call it.
    pub label: String,
    /// What `file.name` is made from. A pipe has none of its own.
    pub name: Option<PathBuf>,
    /// Called once the pipeline is known to fit. The file is read several times, so it cannot be a pipe.
    pub open: Box<dyn FnOnce() -> io::Result<File> + Send>,
}

/// Inputs that have been read through, and are ready to load.
pub struct Survey {
    pub files: Vec<SurveyedFile>,
    engine: Arc<Engine>,
    dry_run: bool,
    parks_conflicts: bool,
}

pub struct SurveyedFile {
    pub label: String,
    contents: Arc<Surveyed>,
}

pub struct Loaded {
    /// What was found out about the file, such as its encoding and its delimiter.
    pub detected: Vec<String>,
    pub read: u64,
    pub tally: Tally,
    /// The records that went to the inbox, or would.
    pub not_applied: u64,
}

/// Applies nothing.
pub async fn survey(ledger: &Ledger, request: Request) -> Result<Survey, Error> {
    let source = choose_source(ledger, request.source.as_deref())?;
    require_fit_for_files(&ledger.pipeline, source, &request.inputs)?;
    let engine = ledger.engine(Role::of_command(request.dry_run)).await?;
    let mut files = Vec::new();
    for Input { label, name, open } in request.inputs {
        let name = name_of(name.as_deref().unwrap_or(Path::new("stdin")));
        let read = async {
            Opened::new(&engine, source, name, open()?)
                .await?
                .survey()
                .await
        };
        match read.await {
            Ok(contents) => files.push(SurveyedFile { label, contents }),
            Err(stopped) => return Err(error(&label, stopped, "nothing was applied")),
        }
    }
    let survey = Survey {
        files,
        engine,
        dry_run: request.dry_run,
        parks_conflicts: ledger.pipeline.sources[source].conflicts == Conflicts::Park,
    };
    let total = survey.records();
    if let Some(expected) = request.expect_records
        && expected != total
    {
        return Err(Error::failed(
            format!("there are {total} records, and {expected} were expected; nothing was applied"),
            "check that the export is whole. A header and empty rows are no records, and a record can span lines",
        ));
    }
    Ok(survey)
}

impl Survey {
    pub fn records(&self) -> u64 {
        self.files.iter().map(|file| file.contents.records).sum()
    }

    /// Applies one of `files`; in a dry run, tries it and rolls back.
    pub async fn load(
        &self,
        file: &SurveyedFile,
        progress: impl Fn(Progress),
    ) -> Result<Loaded, Error> {
        let total = file.contents.records;
        let report = |tally: &Tally| {
            let done = tally.all_events();
            progress(Progress { done, total });
        };
        let loaded = file.contents.load(self.dry_run, report).await;
        let tally = loaded.map_err(|stopped| {
            let consequence = "run this again to load the rest; nothing applies twice";
            error(&file.label, stopped, consequence)
        })?;
        let mut not_applied = tally.events(Outcome::Failed);
        if self.parks_conflicts {
            not_applied += tally.events(Outcome::Conflict);
        }
        Ok(Loaded {
            detected: file.contents.detected(),
            read: total,
            tally,
            not_applied,
        })
    }

    /// Of the events so far that no handler wanted.
    pub fn ignored_types(&self) -> Vec<String> {
        self.engine.metrics().ignored_types()
    }
}

fn choose_source(ledger: &Ledger, name: Option<&str>) -> Result<usize, Error> {
    if let Some(name) = name {
        return ledger.source_index(name);
    }
    let sources = &ledger.pipeline.sources;
    let with_files: Vec<usize> = (0..sources.len())
        .filter(|&source| sources[source].files.is_some())
        .collect();
    match with_files[..] {
        [only] => Ok(only),
        [] if sources.len() == 1 => Ok(0),
        _ => Err(Error::bad_request(
            "it is not clear which source the files belong to",
            "name one with --source",
        )),
    }
}

/// A source of topics or webhooks can take files too, unless it reads what a file does not have.
fn require_fit_for_files(pipeline: &Pipeline, index: usize, inputs: &[Input]) -> Result<(), Error> {
    let source = &pipeline.sources[index];
    let reads = pipeline.reads(index);
    let is_not_in_a_file = |read: &&Read| {
        !read.is_optional
            && matches!(
                read.selector,
                Selector::Key(_) | Selector::Header(_) | Selector::Origin(_)
            )
    };
    if source.files.is_none()
        && let Some(read) = reads.iter().find(is_not_in_a_file)
    {
        return Err(Error::bad_request(
            format!(
                "a file has no {}, which the source `{}` needs",
                read.selector, source.name
            ),
            "add a source with `files: {}`, and with this one's name as its `event.scope`",
        ));
    }
    if source.event.id.is_empty() || source.format.needs_registry() {
        return Err(Error::bad_request(
            "this source's ids or its format are a topic's alone",
            "add a source with `files: {}`",
        ));
    }
    let is_of_name = |read: &Read| {
        matches!(
            read.selector,
            Selector::File(FilePart::Name | FilePart::Stem)
        )
    };
    if reads.iter().any(is_of_name) && inputs.iter().any(|input| input.name.is_none()) {
        return Err(Error::bad_request(
            "the pipeline reads the file's name, and standard input has none",
            "give one with --name",
        ));
    }
    Ok(())
}

fn error(file: &str, stopped: Stopped, consequence: &'static str) -> Error {
    let (cause, fix) = match stopped {
        Stopped::Refused(why) => (why.cause, why.fix),
        Stopped::Paused(pause) => (pause.cause.clone(), pause.advice().to_owned()),
    };
    Error::Ingest {
        file: file.to_owned(),
        cause,
        fix,
        consequence,
    }
}
