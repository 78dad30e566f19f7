//! `counterfoil pause` and `counterfoil resume`.

use std::path::PathBuf;

use super::error::Error;
use super::{output, pipeline_file};
use crate::admin::pause;
use crate::ledger::pauses::Requested;
use crate::model::pause::Pause;

#[derive(clap::Args)]
pub struct PauseArguments {
    /// The pipeline file
    file: PathBuf,
    /// Only this source
    #[arg(long)]
    source: Option<String>,
    /// Why, for `status` and the record of decisions
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(clap::Args)]
pub struct ResumeArguments {
    /// The pipeline file
    file: PathBuf,
    /// Only this source
    #[arg(long)]
    source: Option<String>,
}

pub async fn pause(arguments: PauseArguments, json: bool) -> Result<(), Error> {
    let ledger = pipeline_file::open_ledger(&arguments.file).await?;
    let source = arguments.source.as_deref();
    print(
        &pause::pause(&ledger, source, arguments.reason.as_deref()).await?,
        json,
    )
}

pub async fn resume(arguments: ResumeArguments, json: bool) -> Result<(), Error> {
    let ledger = pipeline_file::open_ledger(&arguments.file).await?;
    print(
        &pause::resume(&ledger, arguments.source.as_deref()).await?,
        json,
    )
}

fn print(pauses: &[Requested], json: bool) -> Result<(), Error> {
    if json {
        return Ok(output::json_line(&serde_json::json!({ "pauses": pauses }))?);
    }
    if pauses.is_empty() {
        output::line("Nothing is paused.")?;
    }
    for requested in pauses {
        output::line(&format!("Paused: {}", Pause::from(requested).cause))?;
    }
    Ok(())
}
