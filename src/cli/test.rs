//! `counterfoil test`.

mod junit;
mod text;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::error::Error;
use super::{output, pipeline_file};
use crate::admin::cases::{self, Report};
use crate::config::Pipeline;
use crate::config::cases::CaseFile;

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    /// Files of cases, each a YAML list
    #[arg(required = true, value_name = "CASES")]
    cases: Vec<PathBuf>,
    /// Also write the results there, as JUnit XML
    #[arg(long, value_name = "PATH")]
    junit: Option<PathBuf>,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let started = Instant::now();
    let pipeline = pipeline_file::load(&arguments.file)?;
    let files = load(&arguments.cases, &pipeline)?;
    // Now, so that a wrong path shows at once and no earlier report outlives this run.
    let junit = arguments.junit.as_deref().map(create).transpose()?;

    let mut reports = Vec::new();
    let mut printed = Ok(());
    let ended = Box::pin(cases::test(&pipeline, &files, |report| {
        if printed.is_ok() {
            printed = print(&report, json);
        }
        reports.push(report);
    }))
    .await;
    if let Some(mut file) = junit {
        let error = ended.as_ref().err().map(ToString::to_string);
        junit::write(&mut file, &pipeline, &reports, error.as_deref())?;
        file.flush()?;
    }
    ended?;
    printed?;

    let failed = reports.iter().filter(|report| !report.passed).count();
    if !json {
        let passed = reports.len() - failed;
        let seconds = started.elapsed().as_secs_f64();
        output::line(&format!(
            "{passed} passed, {failed} failed, in {seconds:.1} s"
        ))?;
    }
    match failed {
        0 => Ok(()),
        _ => Err(Error::Failed(format!("{failed} of the cases failed"))),
    }
}

/// Reports the problems of all the files at once.
fn load(paths: &[PathBuf], pipeline: &Pipeline) -> Result<Vec<CaseFile>, Error> {
    let mut files = Vec::new();
    let mut problems = Vec::new();
    for path in paths {
        match CaseFile::load(path, pipeline) {
            Ok(file) => files.push(file),
            Err(found) => problems.push(found.to_string()),
        }
    }
    match problems.is_empty() {
        true => Ok(files),
        false => Err(Error::Usage(problems.join("\n"))),
    }
}

fn create(path: &Path) -> Result<BufWriter<File>, Error> {
    File::create(path).map(BufWriter::new).map_err(|error| {
        Error::usage(
            format!("cannot write {}: {error}", path.display()),
            "give --junit a file in a folder that exists",
        )
    })
}

fn print(report: &Report, json: bool) -> io::Result<()> {
    if json {
        return output::json_line(report);
    }
    output::line(&text::heading(report))?;
    for line in text::details(report) {
        output::line(&format!("  {line}"))?;
    }
    Ok(())
}
