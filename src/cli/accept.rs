//! `counterfoil accept`: ends a pause that needs a person, on the record.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::json;

use super::ledger::{Consent, Ledger};
use super::{Error, output};
use crate::engine::{accept_definitions, changed_definitions};
use crate::ledger::decisions::Decision;
use crate::ledger::streams::{self, NewStream, StoredStream};
use crate::ledger::{decisions, inbox, receipts};
use crate::model::pause::{Pause, PauseReason};
use crate::pg::Db;
use crate::source::kafka::{Inspector, Partition, View, Views, missed_deletes};

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    what: What,
    /// With `gap`, where Kafka has no topic ids: the truncated topics were deleted and created again
    #[arg(long)]
    recreated: bool,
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
}

pub async fn run(
    Arguments {
        file,
        what,
        recreated,
        consent,
    }: Arguments,
    json: bool,
) -> Result<(), Error> {
    if recreated && !matches!(what, What::Gap) {
        return Err(Error::usage(
            "--recreated goes only with `gap`",
            "leave it out",
        ));
    }
    let ledger = Ledger::open(&file).await?;
    let ask = |findings: &[String], deed: &str| match findings {
        [] => Err(Error::failed(
            "there is nothing of that kind to accept",
            "see `counterfoil status`",
        )),
        _ => consent.ask(&format!("{deed}: {}", findings.join("; "))),
    };
    let accepted = match what {
        What::Gap => gaps(&ledger, recreated, ask).await?,
        What::Change => changes(&ledger, ask).await?,
        What::Failures => failures(&ledger, ask).await?,
    };
    if json {
        return Ok(output::json_line(&json!({ "accepted": accepted }))?);
    }
    Ok(accepted
        .iter()
        .try_for_each(|finding| output::line(&format!("Accepted: {finding}")))?)
}

async fn changes(
    ledger: &Ledger,
    ask: impl Fn(&[String], &str) -> Result<(), Error>,
) -> Result<Vec<String>, Error> {
    let causes = async |accept| match if accept {
        accept_definitions(&ledger.store, &ledger.pipeline).await
    } else {
        changed_definitions(&ledger.store, &ledger.pipeline).await
    } {
        Ok(changes) => Ok(changes
            .into_iter()
            .map(|change| change.cause)
            .collect::<Vec<_>>()),
        Err(error) => Err(ledger.unfit(error)),
    };
    ask(
        &causes(false).await?,
        "let earlier events apply again if they come back, because",
    )?;
    causes(true).await
}

async fn failures(
    ledger: &Ledger,
    ask: impl Fn(&[String], &str) -> Result<(), Error>,
) -> Result<Vec<String>, Error> {
    let Views {
        answering,
        unreachable,
    } = Inspector::new(&ledger.pipeline)?
        .partial_views(&ledger.store)
        .await?;
    let behind: Vec<_> = answering
        .iter()
        .filter_map(|view| {
            Some((
                view,
                view.stored
                    .as_ref()
                    .filter(|stored| stored.next_offset < view.log.end)?,
            ))
        })
        .collect();
    let findings: Vec<String> = behind
        .iter()
        .map(|(view, _)| {
            format!(
                "any failures in {} before offset {}",
                view.partition, view.log.end
            )
        })
        .collect();
    note_unreachable(&findings, unreachable)?;
    ask(&findings, "park")?;
    let record = async |db: Db<'_>| {
        receipts::open(db, true).await?;
        for (view, stored) in &behind {
            streams::accept_failures(db, stored.id, view.log.end).await?;
            decisions::record(
                db,
                Decision::AcceptFailures {
                    topic: &stored.topic,
                    partition: stored.partition,
                    before: view.log.end,
                },
            )
            .await?;
        }
        Ok(())
    };
    ledger.store.transact(record).await?;
    Ok(findings)
}

async fn gaps(
    ledger: &Ledger,
    recreated: bool,
    ask: impl Fn(&[String], &str) -> Result<(), Error>,
) -> Result<Vec<String>, Error> {
    let mut inspector = Inspector::new(&ledger.pipeline)?;
    let Views {
        answering: mut views,
        unreachable,
    } = inspector.partial_views(&ledger.store).await?;
    for view in views.iter_mut().filter(|view| view.fault.is_none()) {
        view.fault = inspector.rewritten(view).await?;
    }
    if recreated {
        take_for_recreated(&mut views, &unreachable)?;
    }
    let broken: Vec<(&View, &StoredStream, &Pause)> = views
        .iter()
        .filter_map(|view| Some((view, view.stored.as_ref()?, view.fault.as_ref()?)))
        .collect();
    let compacted = ledger
        .store
        .transact(async |db| streams::open_compactions(db).await)
        .await?;
    let missed = compacted
        .iter()
        .map(|gap| missed_deletes(&Partition::new(&gap.topic, gap.partition), gap.from_offset));
    let findings: Vec<String> = broken
        .iter()
        .map(|(.., fault)| fault.cause.clone())
        .chain(missed)
        .collect();
    note_unreachable(&findings, unreachable)?;
    ask(&findings, "go on without the lost records")?;
    let record = async |db: Db<'_>| {
        receipts::open(db, true).await?;
        let current = streams::all(db).await?;
        for (view, stored, fault) in &broken {
            if !current
                .iter()
                .any(|now| (now.id, now.next_offset) == (stored.id, stored.next_offset))
            {
                return Err(Error::failed(
                    format!(
                        "{} was moved meanwhile, and nothing was changed",
                        view.partition
                    ),
                    "run this again",
                ));
            }
            go_on(db, view, stored, fault.reason).await?;
            let decision = Decision::AcceptGap {
                topic: &stored.topic,
                partition: stored.partition,
                from: stored.next_offset,
                reason: fault.reason.name(),
                shown: &fault.cause,
            };
            decisions::record(db, decision).await?;
        }
        for (gap, shown) in compacted.iter().zip(&findings[broken.len()..]) {
            streams::accept_compaction(db, gap).await?;
            let decision = Decision::AcceptGap {
                topic: &gap.topic,
                partition: gap.partition,
                from: gap.from_offset,
                reason: "compacted",
                shown,
            };
            decisions::record(db, decision).await?;
        }
        Ok(())
    };
    ledger.store.transact_or(record).await?;
    Ok(findings)
}

/// Without an id, a topic that was created again looks truncated, and perhaps only in some partitions.
fn take_for_recreated(views: &mut [View], unreachable: &[(Partition, Pause)]) -> Result<(), Pause> {
    let is_truncated = |view: &&View| {
        view.fault
            .as_ref()
            .is_some_and(|fault| fault.reason == PauseReason::LogTruncated)
    };
    let without_ids = views.iter().filter(|view| view.log.topic_id.is_none());
    let topics: BTreeSet<String> = without_ids
        .filter(is_truncated)
        .map(|view| view.partition.topic.clone())
        .collect();
    if let Some((_, pause)) = unreachable
        .iter()
        .find(|(partition, _)| topics.contains(&partition.topic))
    {
        return Err(pause.clone());
    }
    for view in views
        .iter_mut()
        .filter(|view| topics.contains(&view.partition.topic))
    {
        let Partition { topic, .. } = &view.partition;
        let cause = format!(
            "the topic {topic} was deleted and created again, so {} is read from its start",
            view.partition
        );
        view.fault = Some(Pause::new(PauseReason::TopicRecreated, cause));
    }
    Ok(())
}

/// What was found can be accepted while a broker is away, but "nothing to accept" cannot be said.
fn note_unreachable(
    findings: &[String],
    unreachable: Vec<(Partition, Pause)>,
) -> Result<(), Pause> {
    match unreachable.into_iter().next() {
        Some((_, pause)) if findings.is_empty() => return Err(pause),
        Some((_, pause)) => {
            tracing::warn!(cause = pause.cause, "some partitions were not looked at")
        }
        None => {}
    }
    Ok(())
}

async fn go_on(
    db: Db<'_>,
    view: &View,
    stored: &StoredStream,
    reason: PauseReason,
) -> Result<(), Pause> {
    let log = view.log;
    let is_gap = reason == PauseReason::Gap;
    streams::record_gap(
        db,
        stored,
        stored.next_offset,
        is_gap.then_some(log.earliest),
        reason.name(),
    )
    .await?;
    match reason {
        PauseReason::TopicRecreated => {
            streams::remove(db, stored.id).await?;
            let successor = NewStream {
                topic: &stored.topic,
                partition: stored.partition,
                topic_id: log.topic_id,
                offset: log.earliest,
                succeeds: Some(stored.id),
            };
            streams::start_all(db, &[successor]).await.map(drop)
        }
        // No one knows where the two logs part, so all of it is read again, and receipts stop the repeats.
        PauseReason::LogTruncated => {
            inbox::detach(db, stored.id).await?;
            let from = if stored.start_offset <= log.end {
                stored.start_offset.max(log.earliest)
            } else {
                log.end
            };
            streams::reposition(db, stored, from).await
        }
        _ => streams::reposition(db, stored, log.earliest).await,
    }
}
