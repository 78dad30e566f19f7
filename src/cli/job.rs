//! What `backfill` and `rebuild` share on the command line.

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;

use super::consent::Consent;
use super::error::Error;
use super::output;
use crate::admin::Ledger;
use crate::admin::job::{self, Kind};

#[derive(clap::Args)]
pub struct JobFlags {
    /// At most this many events a second
    #[arg(long, value_name = "EVENTS", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1_000_000_000))]
    pub rate: Option<usize>,
    /// Vouch that SQL which cannot be judged, such as a counter, gives one result in any order
    #[arg(long)]
    pub any_order: bool,
    /// A file that was loaded, and is in no source's folder; may be repeated
    #[arg(long = "file", value_name = "PATH")]
    pub files: Vec<PathBuf>,
    /// Stop such a job, wherever it runs, and remove what it has left
    #[arg(long, conflicts_with = "dry_run")]
    pub cancel: bool,
    #[command(flatten)]
    pub consent: Consent,
}

pub async fn cancel(
    ledger: &Ledger,
    kinds: &[Kind],
    handlers: &[String],
    json: bool,
) -> Result<(), Error> {
    let cancelled = job::cancel(ledger, kinds, handlers).await?;
    if cancelled.is_empty() {
        return Err(Error::failed(
            "there is no such job",
            "see `counterfoil status`",
        ));
    }
    for job in cancelled {
        match json {
            true => output::json_line(&job)?,
            false => output::line(&format!(
                "Cancelled the {} of {}.",
                job.kind,
                job.handlers.join(", ")
            ))?,
        }
    }
    Ok(())
}

/// Ctrl-C cancels the job. Any other signal leaves it to be taken up again.
pub async fn unless_interrupted<T>(
    ledger: &Ledger,
    kind: Kind,
    handlers: &[String],
    work: impl Future<Output = Result<T, crate::admin::Error>>,
) -> Result<T, Error> {
    tokio::select! {
        done = work => return Ok(done?),
        Ok(()) = tokio::signal::ctrl_c() => {}
    }
    job::cancel(ledger, &[kind], handlers).await?;
    Err(Error::Failed("the job is cancelled".into()))
}
