//! `counterfoil erase`.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;

use serde_json::json;

use super::consent::Consent;
use super::entity::EntityFlags;
use super::error::Error;
use super::{output, pipeline_file};
use crate::admin::erase::{self, OUT_OF_REACH, Unattributed};

/// How many ids a line names.
const EXAMPLES: usize = 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    #[command(flatten)]
    entity: EntityFlags,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let Some(entity) = arguments.entity.named() else {
        return Err(Error::usage("no entity was named", "add --entity"));
    };
    let ledger = pipeline_file::open_ledger(&arguments.file).await?;
    let preview = erase::preview(&ledger, &entity).await?;
    let done;
    let erased = if arguments.consent.dry_run {
        &preview.erased
    } else {
        arguments
            .consent
            .ask(&format!("erase for ever {}", preview.erased))?;
        done = erase::carry_out(&ledger, &preview).await?;
        &done
    };
    if json {
        return Ok(output::json_line(&json!({
            "dry_run": arguments.consent.dry_run,
            "erased": erased,
            "unattributed": preview.unattributed,
            "out_of_reach": OUT_OF_REACH,
        }))?);
    }
    let verb = if arguments.consent.dry_run {
        "Would erase"
    } else {
        "Erased"
    };
    output::line(&format!("{verb} {erased}."))?;
    print_left(&preview.unattributed)?;
    output::line(
        "Kept: the hashes and ranks that stop repeats and stale events, and the names of loaded files.",
    )?;
    Ok(output::line(&format!("Out of reach: {OUT_OF_REACH}."))?)
}

fn print_left(left: &Unattributed) -> io::Result<()> {
    let discard = "look with `counterfoil failures show`, and discard those that are its own";
    print_ids(
        &format!("stored events mention it, and may be another's; {discard}"),
        &left.failures,
    )?;
    print_ids(
        &format!("stored events have no entity that can be read; {discard}"),
        &left.unreadable,
    )?;
    print_ids(
        "messages mention it, and may be another's; `retention.outbox` removes them",
        &left.messages,
    )?;
    if left.partial_rows > 0 {
        output::line(&format!(
            "Left: {} partial rows hold others' values too.",
            left.partial_rows
        ))?;
    }
    Ok(())
}

fn print_ids(what: &str, ids: &[impl Display]) -> io::Result<()> {
    if ids.is_empty() {
        return Ok(());
    }
    let shown: Vec<String> = ids.iter().take(EXAMPLES).map(ToString::to_string).collect();
    let rest = if ids.len() > EXAMPLES {
        " and more, which --json lists"
    } else {
        ""
    };
    output::line(&format!(
        "Left: {} {what}: {}{rest}",
        ids.len(),
        shown.join(", ")
    ))
}
