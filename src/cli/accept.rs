//! `counterfoil accept`: ends a pause that needs a person, on the record.

use std::path::PathBuf;

use serde_json::json;

use super::consent::Consent;
use super::error::Error;
use super::{output, pipeline_file};
use crate::admin::accept::{self, Request};

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    what: What,
    /// With `gap`, where Kafka has no topic ids: the truncated topics were deleted and created again
    #[arg(long)]
    recreated: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum What {
    /// Go on without the records that Kafka has lost, or may have compacted away
    Gap,
    /// Take the file's changed identity, key or rank
    Change,
    /// Let the breaker pass the events that are in the topics now
    Failures,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let recreated = arguments.recreated;
    if recreated && !matches!(arguments.what, What::Gap) {
        return Err(Error::usage(
            "--recreated goes only with `gap`",
            "leave it out",
        ));
    }
    let (request, action) = match arguments.what {
        What::Gap => (Request::Gap { recreated }, "go on without the lost records"),
        What::Change => (
            Request::Change,
            "let earlier events apply again if they come back, because",
        ),
        What::Failures => (Request::Failures, "park"),
    };
    let ledger = pipeline_file::open_ledger(&arguments.file).await?;
    let preview = accept::preview(&ledger, request).await?;
    let findings = preview.findings.join("; ");
    arguments.consent.ask(&format!("{action}: {findings}"))?;
    let accepted = accept::carry_out(&ledger, preview).await?;

    if json {
        return Ok(output::json_line(&json!({ "accepted": accepted }))?);
    }
    for finding in accepted {
        output::line(&format!("Accepted: {finding}"))?;
    }
    Ok(())
}
