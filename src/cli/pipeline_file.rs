//! Reads the pipeline file that a command names.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::error::Error;
use crate::admin::Ledger;
use crate::config::{Pipeline, Problem, Problems};
use crate::model::custom::Functions;

/// This program's Rust handlers, which a file can name.
static FUNCTIONS: OnceLock<Functions> = OnceLock::new();

pub fn set_functions(functions: Functions) {
    FUNCTIONS.get_or_init(|| functions);
}

pub fn load(file: &Path) -> Result<Pipeline, Problems> {
    Ok(Pipeline {
        functions: FUNCTIONS.get().cloned().unwrap_or_default(),
        ..Pipeline::load(file)?
    })
}

/// Fails if the file's database has no ledger.
pub async fn open_ledger(file: &Path) -> Result<Ledger, Error> {
    Ok(Ledger::open(load(file)?).await?)
}

/// For one process. Reports the problems of all of them at once.
pub fn load_all(files: &[PathBuf]) -> Result<Vec<Pipeline>, Error> {
    let pipelines = all_or_problems(files.iter().map(|file| load(file)))?;
    refuse_shared_names(&pipelines)?;
    Ok(pipelines)
}

pub fn all_or_problems<T>(
    results: impl IntoIterator<Item = Result<T, Problems>>,
) -> Result<Vec<T>, Error> {
    let mut values = Vec::new();
    let mut reports = Vec::new();
    for result in results {
        match result {
            Ok(value) => values.push(value),
            Err(problems) => reports.push(problems.to_string()),
        }
    }
    if reports.is_empty() {
        Ok(values)
    } else {
        Err(Error::Usage(reports.join("\n")))
    }
}

fn refuse_shared_names(pipelines: &[Pipeline]) -> Result<(), Problems> {
    for (index, pipeline) in pipelines.iter().enumerate() {
        for earlier in &pipelines[..index] {
            if let Some(problem) = clash(earlier, pipeline) {
                return Err(pipeline.problems(vec![problem]));
            }
        }
    }
    Ok(())
}

fn clash(earlier: &Pipeline, later: &Pipeline) -> Option<Problem> {
    if earlier.name == later.name {
        return Some(Problem::new(
            later.name_line,
            format!("{} has the same name", earlier.file),
            "give each pipeline its own `name`",
        ));
    }
    let both_read_kafka = earlier.topics().next().is_some() && later.topics().next().is_some();
    let is_same_group =
        earlier.kafka.group == later.kafka.group && earlier.kafka.brokers == later.kafka.brokers;
    // Two pipelines in one group would each get only some of the partitions.
    (both_read_kafka && is_same_group).then(|| {
        Problem::new(
            later.kafka.line,
            format!("{} uses the same consumer group", earlier.file),
            "give each pipeline its own `group`",
        )
    })
}
