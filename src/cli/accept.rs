//! `counterfoil accept`: ends a pause that needs a person, on the record.

use std::path::PathBuf;

use serde_json::json;

use super::ledger::{Consent, Ledger};
use super::{Error, output};
use crate::engine::changed_definitions;
use crate::pause::{Pause, PauseReason};
use crate::source::kafka::{Inspector, View};
use crate::store::streams::{self, StoredStream};
use crate::store::{Db, decisions, inbox, receipts};

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    what: What,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum What {
    /// Go on without the records that Kafka has lost
    Gap,
    /// Take the file's changed identity, key or rank
    Change,
    /// Let the breaker pass the events that are in the topics now
    Failures,
}

pub async fn run(Arguments { file, what, consent }: Arguments, json: bool) -> Result<(), Error> {
    let ledger = Ledger::open(&file).await?;
    let ask = |findings: &[String], deed: &str| match findings {
        [] => Err(Error::failed("there is nothing of that kind to accept", "see `counterfoil status`")),
        _ => consent.ask(&format!("{deed}: {}", findings.join("; "))),
    };
    let accepted = match what {
        What::Gap => gaps(&ledger, ask).await?,
        What::Change => changes(&ledger, ask).await?,
        What::Failures => failures(&ledger, ask).await?,
    };
    if json {
        return Ok(output::json_line(&json!({ "accepted": accepted }))?);
    }
    Ok(accepted.iter().try_for_each(|finding| output::line(&format!("Accepted: {finding}")))?)
}

async fn changes(ledger: &Ledger, ask: impl Fn(&[String], &str) -> Result<(), Error>) -> Result<Vec<String>, Error> {
    let causes = async |accept| match changed_definitions(&ledger.store, &ledger.pipeline, accept).await {
        Ok(changes) => Ok(changes.into_iter().map(|change| change.cause).collect::<Vec<_>>()),
        Err(error) => Err(ledger.unfit(error)),
    };
    ask(&causes(false).await?, "let earlier events apply again if they come back, because")?;
    causes(true).await
}

async fn failures(ledger: &Ledger, ask: impl Fn(&[String], &str) -> Result<(), Error>) -> Result<Vec<String>, Error> {
    let views = Inspector::new(&ledger.pipeline)?.views(&ledger.store).await?;
    let behind: Vec<_> = views
        .iter()
        .filter_map(|view| Some((view, view.stored.as_ref().filter(|stored| stored.next_offset < view.log.end)?)))
        .collect();
    let findings: Vec<String> = behind
        .iter()
        .map(|(view, _)| format!("any failures in {} before offset {}", view.partition, view.log.end))
        .collect();
    ask(&findings, "park")?;
    let record = async |db: Db<'_>| {
        receipts::open(db, true).await?;
        for ((view, stored), finding) in behind.iter().zip(&findings) {
            streams::accept_failures(db, stored.id, view.log.end).await?;
            decisions::record(db, &format!("accepted {finding}")).await?;
        }
        Ok(())
    };
    ledger.store.transact(record).await?;
    Ok(findings)
}

async fn gaps(ledger: &Ledger, ask: impl Fn(&[String], &str) -> Result<(), Error>) -> Result<Vec<String>, Error> {
    let (mut inspector, mut broken) = (Inspector::new(&ledger.pipeline)?, Vec::new());
    for view in inspector.views(&ledger.store).await? {
        let fault = match &view.fault {
            None => inspector.rewritten(&view).await?,
            fault => fault.clone(),
        };
        broken.extend(fault.zip(view.stored.clone()).map(|(fault, stored)| (view, stored, fault)));
    }
    let findings: Vec<String> = broken.iter().map(|(.., fault)| fault.cause.clone()).collect();
    ask(&findings, "go on without the lost records")?;
    let record = async |db: Db<'_>| {
        receipts::open(db, true).await?;
        let current = streams::all(db).await?;
        for (view, stored, fault) in &broken {
            if !current.iter().any(|now| (now.id, now.next_offset) == (stored.id, stored.next_offset)) {
                return Err(Error::failed(
                    format!("{} was moved meanwhile, and nothing was changed", view.partition),
                    "run this again",
                ));
            }
            go_on(db, view, stored, fault.reason).await?;
            decisions::record(db, &format!("accepted that {}", fault.cause)).await?;
        }
        Ok(())
    };
    ledger.store.transact_or(record).await?;
    Ok(findings)
}

async fn go_on(db: Db<'_>, view: &View, stored: &StoredStream, reason: PauseReason) -> Result<(), Pause> {
    let (log, is_gap) = (view.log, reason == PauseReason::Gap);
    streams::record_gap(db, stored, stored.next_offset, is_gap.then_some(log.earliest), reason.name()).await?;
    match reason {
        PauseReason::TopicRecreated => {
            streams::remove(db, stored.id).await?;
            streams::start(db, &stored.topic, stored.partition, log.topic_id, log.earliest).await.map(drop)
        }
        // No one knows where the two logs part, so all of it is read again, and receipts stop the repeats.
        PauseReason::LogTruncated => {
            inbox::detach(db, stored.id).await?;
            let from = if stored.start_offset <= log.end { stored.start_offset.max(log.earliest) } else { log.end };
            streams::reposition(db, stored, from).await
        }
        _ => streams::reposition(db, stored, log.earliest).await,
    }
}
