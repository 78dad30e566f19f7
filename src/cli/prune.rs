//! `counterfoil prune`.

use std::path::PathBuf;

use serde_json::json;

use super::consent::{self, Consent};
use super::error::Error;
use super::{output, pipeline_file, progress};
use crate::admin::prune::{self, Cutoff, Pruned};
use crate::config::Kept;

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let ledger = pipeline_file::open_ledger(&arguments.file).await?;
    let cutoffs = prune::preview(&ledger).await?;
    let describe = |cutoff: &Cutoff| {
        let before = cutoff.before?;
        Some(format!("{} from before {before:.0}", cutoff.part.name()))
    };
    let parts: Vec<String> = cutoffs.iter().filter_map(describe).collect();
    let action = match parts.is_empty() {
        true => "delete nothing".to_owned(),
        false => format!("delete {}", parts.join(", ")),
    };
    if arguments.consent.dry_run {
        return consent::only_say(&action, json);
    }
    if !parts.is_empty() {
        arguments.consent.ask(&action)?;
    }

    let spinner = progress::spinner();
    let show = move |part: Kept, deleted| {
        spinner.set_message(format!("{}: {deleted} deleted", part.name()));
    };
    let pruned = prune::carry_out(&ledger, cutoffs, show).await?;

    if json {
        let mut report = json!({});
        for Pruned { cutoff, deleted } in pruned {
            report[cutoff.part.name()] = json!({ "deleted": deleted, "before": cutoff.before });
        }
        return Ok(output::json_line(&report)?);
    }
    let header = ["PART", "DELETED", "FROM BEFORE"];
    Ok(output::table(&header, pruned.into_iter().map(row))?)
}

fn row(Pruned { cutoff, deleted }: Pruned) -> Vec<String> {
    let before = match cutoff.before {
        Some(time) => format!("{time:.0}"),
        None => "held back by a partition that has not been read".to_owned(),
    };
    vec![cutoff.part.name().to_owned(), deleted.to_string(), before]
}
