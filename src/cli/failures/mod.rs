//! `counterfoil failures`.

mod list;
mod retry;

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::Timestamp;
use serde_json::json;

use super::ledger::{Consent, Ledger, parse_time, progress};
use super::{Error, output};
use crate::ledger::inbox::{self, Filter};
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
    /// Apply events now. A conflict, an event that is too old, or a message whose fate is unknown, is retried only when chosen by its id or by --reason
    Retry {
        #[command(flatten)]
        choice: Choice,
        /// Report what would happen, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// A corrected body for one event. The original is kept
        #[arg(long, value_name = "FILE")]
        payload: Option<PathBuf>,
    },
    /// Erase events' payloads, and treat their ids as done. One that was corrected is chosen by its id, or by --state resolved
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
    /// Only events parked at or after this time, or within this age, such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Only events parked before this time or age
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
}

pub async fn run(command: Command, json: bool) -> Result<(), Error> {
    match command {
        Command::List {
            choice,
            summary,
            csv,
        } => match Ledger::find(&choice.file).await? {
            Ok(ledger) if csv => list::as_csv(&ledger, &choice.to_read(&ledger).await?).await,
            Ok(ledger) if summary => {
                list::summarize(&ledger, &choice.to_read(&ledger).await?, json).await
            }
            Ok(ledger) => list::list(&ledger, &choice.to_read(&ledger).await?, json).await,
            Err(_no_ledger) => Ok(list::nothing(json || csv)?),
        },
        Command::Show { choice } => {
            choice.require_something()?;
            let ledger = Ledger::open(&choice.file).await?;
            list::show(&ledger, &choice.to_read(&ledger).await?, json).await
        }
        Command::Retry {
            choice,
            dry_run,
            payload,
        } => {
            let ledger = Ledger::open(&choice.file).await?;
            retry::retry(
                &ledger,
                choice.to_change(&ledger).await?,
                dry_run,
                payload.as_deref(),
                json,
            )
            .await
        }
        Command::Discard { choice, consent } => {
            let ledger = Ledger::open(&choice.file).await?;
            discard(&ledger, &choice.to_erase(&ledger).await?, &consent, json).await
        }
    }
}

impl Choice {
    fn require_something(&self) -> Result<(), Error> {
        if self.ids.is_empty() && !self.all {
            return Err(Error::usage(
                "no failure was chosen",
                "give ids from `counterfoil failures list`, or --all",
            ));
        }
        Ok(())
    }

    /// A closed row can be read when it is asked for by its id or its state.
    async fn to_read(&self, ledger: &Ledger) -> Result<Filter, Error> {
        self.filter(
            ledger,
            Filter {
                with_closed: self.names_rows(),
                ..Filter::default()
            },
        )
        .await
    }

    async fn to_change(&self, ledger: &Ledger) -> Result<Filter, Error> {
        self.require_something()?;
        self.filter(ledger, Filter::default()).await
    }

    async fn to_erase(&self, ledger: &Ledger) -> Result<Filter, Error> {
        self.require_something()?;
        self.filter(
            ledger,
            Filter {
                with_unerased: self.names_rows(),
                ..Filter::default()
            },
        )
        .await
    }

    fn names_rows(&self) -> bool {
        !self.ids.is_empty() || self.state.is_some()
    }

    /// Narrows `everything` to this choice.
    async fn filter(&self, ledger: &Ledger, everything: Filter) -> Result<Filter, Error> {
        let exists = async |filter: Filter| {
            ledger
                .store
                .transact(async |db| filter.list(db, 0).await)
                .await
                .map(|rows| !rows.is_empty())
        };
        // A name that the file no longer has can still be in the inbox.
        if let Some(name) = &self.handler
            && let Err(unknown) = ledger.handler(name)
            && !exists(Filter {
                handler: self.handler.clone(),
                ..everything.clone()
            })
            .await?
        {
            return Err(unknown);
        }
        if let Some(name) = &self.source
            && let Err(unknown) = ledger.source(name)
            && !exists(Filter {
                source: self.source.clone(),
                ..everything.clone()
            })
            .await?
        {
            return Err(unknown);
        }
        for &id in &self.ids {
            if !exists(Filter {
                ids: vec![id],
                ..everything.clone()
            })
            .await?
            {
                let kind = if everything.with_closed {
                    ""
                } else {
                    "waiting or dead "
                };
                return Err(Error::failed(
                    format!("there is no {kind}failure with the id {id}"),
                    "take an id from `counterfoil failures list`",
                ));
            }
        }
        Ok(Filter {
            ids: self.ids.clone(),
            state: self.state.map(InboxState::name),
            reason: self.reason.map(FailureReason::name),
            event_type: self.event_type.clone(),
            handler: self.handler.clone(),
            source: self.source.clone(),
            since: self.since,
            until: self.until,
            ..everything
        })
    }
}

async fn discard(
    ledger: &Ledger,
    filter: &Filter,
    consent: &Consent,
    json: bool,
) -> Result<(), Error> {
    // Events that are parked while the question is open were not part of it.
    let (filter, total) = ledger
        .store
        .transact(async |db| filter.as_of_now(db).await)
        .await?;
    if total > 0 {
        consent.ask(&format!(
            "erase {total} events for ever, and treat their ids as done"
        ))?;
    }
    let bar = progress(total);
    let mut discarded = 0;
    while let count @ 1.. = ledger
        .store
        .transact(async |db| inbox::discard(db, &filter).await)
        .await?
    {
        discarded += count;
        bar.inc(count as u64);
    }
    drop(bar);
    Ok(if json {
        output::json_line(&json!({ "discarded": discarded }))
    } else {
        output::line(&format!("{discarded} discarded"))
    }?)
}
