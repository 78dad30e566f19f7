//! `counterfoil import`: takes over what the consumer being replaced has done.

use std::path::PathBuf;

use serde_json::json;

use super::error::Error;
use super::{output, pipeline_file};
use crate::admin::Ledger;
use crate::admin::import::{self, Imported, Request, Seed, What};

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    /// A query on the pipeline's database. For ids: a column for each part, and one named `tenant`
    /// where the source has one. With --sequences: the same for the entity, and one named `sequence`.
    /// With --handler: columns named as its values
    #[arg(long, value_name = "QUERY")]
    sql: String,
    /// The source whose event ids or numbers these are, if there are several
    #[arg(long, value_name = "NAME", conflicts_with = "handler")]
    source: Option<String>,
    /// Load the last number that was applied for each entity, instead of event ids
    #[arg(long, conflicts_with = "handler")]
    sequences: bool,
    /// Load this handler's business keys instead of event ids
    #[arg(long, value_name = "NAME")]
    handler: Option<String>,
    /// Instead, load each key's newest rank, for a handler whose rows do not hold it
    #[arg(long, requires = "handler")]
    ranks: bool,
    /// Instead, load the keys that were deleted, each with the rank of its delete
    #[arg(long, requires = "handler", conflicts_with = "ranks")]
    deleted: bool,
    /// Count what would be imported and show the first row, then roll back
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let ledger = Ledger::new(pipeline_file::load(&arguments.file)?)?;
    let seed = if arguments.ranks {
        Seed::Ranks
    } else if arguments.deleted {
        Seed::Deletes
    } else {
        Seed::BusinessKeys
    };
    let what = match arguments.handler {
        Some(handler) => What::OfHandler { handler, seed },
        None if arguments.sequences => What::Sequences {
            source: arguments.source,
        },
        None => What::EventIds {
            source: arguments.source,
        },
    };
    let request = Request {
        what,
        sql: arguments.sql,
        dry_run: arguments.dry_run,
    };
    let Imported {
        imported,
        known,
        first_row,
        released,
    } = import::import(&ledger, &request).await?;

    if json {
        let mut report = json!({ "imported": imported, "known": known });
        if request.dry_run {
            report["dry_run"] = true.into();
            report["first"] = first_row.into();
        }
        return Ok(output::json_with_released(report, released)?);
    }
    let verb = if request.dry_run {
        "would be imported"
    } else {
        "imported"
    };
    let mut line = format!("{imported} {verb}, {known} known already");
    if let Some(row) = first_row {
        line += &format!(". The first is ({row})");
        if matches!(request.what, What::EventIds { .. }) {
            line += ", and only an event that spells it so is stopped";
        }
    }
    output::line(&line)?;
    Ok(output::released(released)?)
}
