//! `counterfoil rewind`.

use std::path::PathBuf;

use super::consent::Consent;
use super::error::Error;
use super::{output, pipeline_file};
use crate::admin::rewind::{self, Move, Request, Target};

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    /// earliest, start (where the pipeline began), latest, group (the group's offset in Kafka), an offset, a time, or an age such as 2h
    #[arg(long, value_name = "WHERE", value_parser = Target::parse)]
    to: Target,
    /// Only this topic
    #[arg(long)]
    topic: Option<String>,
    /// Only this partition
    #[arg(long)]
    partition: Option<i32>,
    /// Allow a move behind the adopted start or what was pruned, or forward over unread records
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let ledger = pipeline_file::open_ledger(&arguments.file).await?;
    let request = Request {
        to: arguments.to,
        topic: arguments.topic,
        partition: arguments.partition,
        force: arguments.force,
    };
    let preview = rewind::preview(&ledger, &request).await?;
    if json {
        preview.moves().iter().try_for_each(output::json_line)?;
    } else {
        output::table(
            &["PARTITION", "FROM", "TO"],
            preview.moves().iter().map(row),
        )?;
    }
    if let Some(caveat) = preview.caveat() {
        output::note(&caveat, json)?;
    }
    if arguments.consent.dry_run {
        return Ok(());
    }
    arguments.consent.ask(&format!(
        "read {} offsets again, and skip {}",
        preview.offsets_read_again(),
        preview.offsets_skipped()
    ))?;
    Ok(rewind::carry_out(&ledger, preview).await?)
}

fn row(step: &Move) -> Vec<String> {
    vec![
        format!("{}/{}", step.topic, step.partition),
        step.from.to_string(),
        step.to.to_string(),
    ]
}
