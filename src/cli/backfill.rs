//! `counterfoil backfill`.

use std::path::PathBuf;

use super::error::Error;
use super::job::{self, JobFlags};
use super::{consent, output, pipeline_file, progress};
use crate::admin::backfill::{self, Outcome, Request};
use crate::admin::job::Kind;
use crate::admin::time::{Start, parse_start};

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    /// The handler to run
    #[arg(long, value_name = "NAME", required_unless_present = "cancel")]
    handler: Option<String>,
    /// earliest, a time, an age such as 2h, or now to go without the earlier events
    #[arg(long, visible_alias = "since", value_name = "WHEN", value_parser = parse_start, default_value = "earliest")]
    from: Start,
    /// Let the handler send messages for the earlier events
    #[arg(long)]
    emit: bool,
    /// Vouch that it is no earlier handler under a new name
    #[arg(long)]
    not_renamed: bool,
    /// Go without the events that are gone, and vouch that it has seen none whose receipts were pruned or imported
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    job: JobFlags,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let ledger = pipeline_file::open_ledger(&arguments.file).await?;
    let handlers = Vec::from_iter(arguments.handler.clone());
    if arguments.job.cancel {
        return job::cancel(&ledger, &[Kind::Backfill], &handlers, json).await;
    }
    let handler = arguments.handler.unwrap_or_default();
    let request = Request {
        handler: handler.clone(),
        from: arguments.from.0,
        rate: arguments.job.rate,
        emit: arguments.emit,
        any_order: arguments.job.any_order,
        not_renamed: arguments.not_renamed,
        force: arguments.force,
        files: arguments.job.files,
    };
    let Some(preview) = backfill::preview(&ledger, request).await? else {
        let nothing = Outcome {
            handler,
            is_file_current: true,
            ..Outcome::default()
        };
        return report(&nothing, json);
    };
    for note in &preview.notes {
        output::note(note, json)?;
    }
    let action = format!(
        "run `{handler}` over {} events that were applied without it, and over any that were ignored",
        preview.events
    );
    if arguments.job.consent.dry_run {
        return consent::only_say(&action, json);
    }
    arguments.job.consent.ask(&action)?;
    let work = backfill::carry_out(&ledger, preview, progress::bar());
    report(
        &job::unless_interrupted(&ledger, Kind::Backfill, &handlers, work).await?,
        json,
    )
}

fn report(outcome: &Outcome, json: bool) -> Result<(), Error> {
    let Outcome {
        handler,
        applied,
        failed,
        lost,
        is_file_current,
    } = outcome;
    if json {
        output::json_line(outcome)?;
    } else {
        output::line(&format!(
            "{handler}: {applied} applied, {failed} failed, {lost} gone"
        ))?;
    }
    if !is_file_current {
        output::note(
            "the pipeline's current file is another; deploy this one, and run this again for the events in between",
            json,
        )?;
    }
    match failed {
        0 => Ok(()),
        _ => Err(Error::failed(
            format!("{failed} events have failed for `{handler}`"),
            "see `counterfoil failures list FILE`; a retry runs only this handler",
        )),
    }
}
