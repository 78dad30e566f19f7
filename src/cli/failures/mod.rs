//! `counterfoil failures`.

mod list;
mod retry;

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::Timestamp;
use serde_json::json;

use super::consent::{self, Consent};
use super::error::Error;
use super::{output, pipeline_file, progress};
use crate::admin::Ledger;
use crate::admin::failures::{self, discard};
use crate::admin::time::parse_time;
use crate::model::outcome::{FailureReason, InboxState};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List waiting and dead events, oldest first
    List {
        #[command(flatten)]
        choice: Choice,
        /// Group them by cause
        #[arg(long)]
        summary: bool,
        /// Print CSV, in which no cell runs as a formula
        #[arg(long, conflicts_with_all = ["summary", "json"])]
        csv: bool,
    },
    /// Show events with their payloads
    Show {
        #[command(flatten)]
        choice: Choice,
    },
    /// Apply events now. A conflict, an event that is too old or whose number is used up, or a message whose fate is unknown, is retried only when chosen by its id or by --reason
    Retry {
        #[command(flatten)]
        choice: Choice,
        /// Report what would happen, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// A corrected body for one event. The original is kept
        #[arg(long, value_name = "PATH")]
        payload: Option<PathBuf>,
    },
    /// Erase events' payloads, and treat their ids as done. One that is held or was corrected is chosen by its id, or by --state
    Discard {
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        consent: Consent,
    },
}

/// Which failures a command is about. Every filter that is given must hold.
#[derive(clap::Args)]
pub struct Choice {
    /// The pipeline file
    file: PathBuf,
    /// Ids from `failures list`
    #[arg(value_name = "ID", conflicts_with = "all")]
    ids: Vec<i64>,
    /// Every waiting and dead event that passes the filters
    #[arg(long)]
    all: bool,
    /// Only events in this state
    #[arg(long, value_parser = PossibleValuesParser::new(InboxState::NAMES).try_map(|name| InboxState::named(&name).ok_or("unknown")))]
    state: Option<InboxState>,
    /// Only events that failed for this reason
    #[arg(long, value_parser = PossibleValuesParser::new(FailureReason::NAMES).try_map(|name| FailureReason::named(&name).ok_or("unknown")))]
    reason: Option<FailureReason>,
    /// Only events of this type
    #[arg(long = "type", value_name = "TYPE")]
    event_type: Option<String>,
    /// Only events that failed in this handler
    #[arg(long, value_name = "NAME")]
    handler: Option<String>,
    /// Only events from this source
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Only events of this tenant
    #[arg(long)]
    tenant: Option<String>,
    /// Only events of this entity; once for each part of its name
    #[arg(long, allow_negative_numbers = true)]
    entity: Vec<String>,
    /// Only events that failed at or after this time, or within this age, such as 2h
    #[arg(long, visible_alias = "from", value_name = "WHEN", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Only events that failed before this time or age
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    until: Option<Timestamp>,
}

impl From<Choice> for failures::Choice {
    fn from(choice: Choice) -> Self {
        Self {
            ids: choice.ids,
            all: choice.all,
            state: choice.state,
            reason: choice.reason,
            event_type: choice.event_type,
            handler: choice.handler,
            source: choice.source,
            tenant: choice.tenant,
            entity: choice.entity,
            since: choice.since,
            until: choice.until,
            ..Self::default()
        }
    }
}

pub async fn run(command: Command, json: bool) -> Result<(), Error> {
    match command {
        Command::List {
            choice,
            summary,
            csv,
        } => {
            let ledger = Ledger::new(pipeline_file::load(&choice.file)?)?;
            if !ledger.exists().await? {
                Ok(list::nothing(json || csv)?)
            } else if csv {
                list::as_csv(&ledger, &choice.into()).await
            } else if summary {
                list::summarize(&ledger, &choice.into(), json).await
            } else {
                list::list(&ledger, &choice.into(), json).await
            }
        }
        Command::Show { choice } => {
            let file = choice.file.clone();
            let choice = failures::Choice::from(choice);
            choice.require_ids_or_all()?;
            let ledger = pipeline_file::open_ledger(&file).await?;
            list::show(&ledger, &choice, json).await
        }
        Command::Retry {
            choice,
            dry_run,
            payload,
        } => {
            let ledger = pipeline_file::open_ledger(&choice.file).await?;
            retry::run(&ledger, choice.into(), dry_run, payload.as_deref(), json).await
        }
        Command::Discard { choice, consent } => {
            let ledger = pipeline_file::open_ledger(&choice.file).await?;
            run_discard(&ledger, &choice.into(), &consent, json).await
        }
    }
}

async fn run_discard(
    ledger: &Ledger,
    choice: &failures::Choice,
    consent: &Consent,
    json: bool,
) -> Result<(), Error> {
    let preview = discard::preview(ledger, choice).await?;
    let events = preview.events;
    let action = format!("erase {events} events for ever, and treat their ids as done");
    if consent.dry_run {
        return consent::only_say(&action, json);
    }
    if events > 0 {
        consent.ask(&action)?;
    }
    let (discarded, released) = discard::carry_out(ledger, preview, progress::bar()).await?;
    if json {
        output::json_with_released(json!({ "discarded": discarded }), released)?;
    } else {
        output::line(&format!("{discarded} discarded"))?;
        output::released(released)?;
    }
    Ok(())
}
