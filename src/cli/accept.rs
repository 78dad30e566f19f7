//! `counterfoil accept`: ends a pause that needs a person, on the record.

use std::path::PathBuf;

use serde_json::json;

use super::consent::{self, Consent};
use super::entity::EntityFlags;
use super::error::Error;
use super::{output, pipeline_file};
use crate::admin::accept::{self, Request};

/// How many findings the question names.
const SHOWN: usize = 50;

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    what: What,
    /// With `gap`, where Kafka has no topic ids: the truncated topics were deleted and created again
    #[arg(long)]
    recreated: bool,
    #[command(flatten)]
    entity: EntityFlags,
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
    /// Skip the numbers that --entity lacks; without it, all that are overdue
    Sequence,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let recreated = arguments.recreated;
    if recreated && !matches!(arguments.what, What::Gap) {
        return Err(Error::usage(
            "--recreated goes only with `gap`",
            "leave it out",
        ));
    }
    let entity = arguments.entity.named();
    if arguments.entity.are_given()
        && (entity.is_none() || !matches!(arguments.what, What::Sequence))
    {
        return Err(Error::usage(
            "--entity, with its --tenant and --source, goes only with `sequence`",
            "write `accept FILE sequence --entity E`, or leave them out",
        ));
    }
    let (request, action) = match arguments.what {
        What::Gap => (Request::Gap { recreated }, "go on without the lost records"),
        What::Change => (
            Request::Change,
            "let earlier events apply again if they come back, because",
        ),
        What::Failures => (Request::Failures, "park"),
        What::Sequence => (Request::Sequence(entity), "give up waiting"),
    };
    let ledger = pipeline_file::open_ledger(&arguments.file).await?;
    let preview = accept::preview(&ledger, request).await?;
    let mut findings = preview.findings[..preview.findings.len().min(SHOWN)].join("; ");
    if preview.findings.len() > SHOWN {
        findings += &format!("; and {} more", preview.findings.len() - SHOWN);
    }
    let action = format!("{action}: {findings}");
    if arguments.consent.dry_run {
        return consent::only_say(&action, json);
    }
    arguments.consent.ask(&action)?;
    let accepted = accept::carry_out(&ledger, preview).await?;

    if json {
        return Ok(output::json_with_released(
            json!({ "accepted": accepted.findings }),
            accepted.released,
        )?);
    }
    for finding in accepted.findings {
        output::line(&format!("Accepted: {finding}"))?;
    }
    Ok(output::released(accepted.released)?)
}
