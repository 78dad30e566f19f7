//! `counterfoil status`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Serialize;

use super::ledger::Ledger;
use super::{Error, output};
use crate::config::Problem;
use crate::engine;
use crate::ledger::inbox::{self, Depth};
use crate::ledger::replicas::{self, Paused, Replica};
use crate::ledger::{outbox, streams};
use crate::model::pause::{Pause, PauseReason};
use crate::source::kafka::{Inspector, Partition, View, Views};

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
}

#[derive(Serialize)]
struct Status {
    pipeline: String,
    events_per_second: i64,
    replicas: Vec<Replica>,
    partitions: Vec<Position>,
    inbox: Vec<Depth>,
    outbox: Vec<outbox::Depth>,
    pauses: Vec<Paused>,
    /// Of events that no handler wanted, since the replicas started.
    ignored_types: Vec<String>,
    /// What `check` warns of.
    warnings: Vec<Problem>,
}

#[derive(Serialize)]
struct Position {
    topic: String,
    partition: i32,
    next_offset: Option<i64>,
    end_offset: Option<i64>,
    lag: Option<i64>,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let status = gather(&Ledger::open(&arguments.file).await?).await?;
    if json {
        output::json_line(&status)
    } else {
        print(&status)
    }?;
    // A replica that stands by during a rolling update holds nothing up.
    if status
        .pauses
        .iter()
        .all(|pause| pause.reason == PauseReason::Superseded.name())
    {
        Ok(())
    } else {
        Err(Error::Failed("the pipeline is paused".into()))
    }
}

async fn gather(Ledger { pipeline, store }: &Ledger) -> Result<Status, Error> {
    let (replicas, inbox, stored) = store
        .transact(async |db| {
            Ok((
                replicas::running(db).await?,
                inbox::depths(db).await?,
                streams::all(db).await?,
            ))
        })
        .await?;
    let outbox = store.transact(async |db| outbox::depths(db).await).await?;
    let mut faults: Vec<Pause> = Vec::new();
    let inspector = Inspector::new(pipeline)?;
    let partitions = match inspector.partial_views(store).await {
        Ok(Views {
            answering: views,
            unreachable,
        }) => {
            faults.extend(views.iter().filter_map(|view| view.fault.clone()));
            let position = |view: View| {
                let next_offset = view.stored.map(|stored| stored.next_offset);
                let lag = (view.log.end - next_offset.unwrap_or(view.log.earliest)).max(0);
                Position {
                    topic: view.partition.topic,
                    partition: view.partition.number,
                    next_offset,
                    end_offset: Some(view.log.end),
                    lag: Some(lag),
                }
            };
            let mut positions: Vec<Position> = views.into_iter().map(position).collect();
            for (Partition { topic, number }, pause) in unreachable {
                faults.push(pause);
                let stream = stored
                    .iter()
                    .find(|stream| stream.topic == topic && stream.partition == number);
                let next_offset = stream.map(|stream| stream.next_offset);
                positions.push(Position {
                    topic,
                    partition: number,
                    next_offset,
                    end_offset: None,
                    lag: None,
                });
            }
            positions.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
            positions
        }
        // What Postgres knows is still worth showing.
        Err(pause) => {
            faults.push(pause);
            let position = |stream: streams::StoredStream| Position {
                topic: stream.topic,
                partition: stream.partition,
                next_offset: Some(stream.next_offset),
                end_offset: None,
                lag: None,
            };
            stored.into_iter().map(position).collect()
        }
    };
    // Of two accounts of one pause, this process's is kept: it has looked further for the fix.
    let reported = replicas.iter().flat_map(|replica| replica.pauses.clone());
    let mut pauses: Vec<Paused> = faults
        .into_iter()
        .map(Paused::from)
        .chain(reported)
        .collect();
    pauses.sort_by(|a, b| (&a.reason, &a.cause).cmp(&(&b.reason, &b.cause)));
    pauses.dedup_by(|a, b| (&a.reason, &a.cause) == (&b.reason, &b.cause));
    let ignored_types: BTreeSet<String> = replicas
        .iter()
        .flat_map(|replica| replica.ignored_types.clone())
        .collect();
    // A file that does not fit, or a role that may only read, still gets the rest.
    let mut warnings = engine::warnings(store, pipeline).await.unwrap_or_default();
    warnings.extend(inspector.warnings(store).await.unwrap_or_default());
    if pauses
        .iter()
        .all(|pause| pause.reason != PauseReason::KafkaUnavailable.name())
    {
        warnings.extend(super::feeds::warnings(pipeline).await);
    }
    Ok(Status {
        warnings,
        pipeline: pipeline.name.clone(),
        events_per_second: replicas
            .iter()
            .map(|replica| replica.events_per_second)
            .sum(),
        ignored_types: ignored_types.into_iter().collect(),
        replicas,
        partitions,
        inbox,
        outbox,
        pauses,
    })
}

fn print(status: &Status) -> std::io::Result<()> {
    output::line(&match status.replicas.len() {
        0 => format!("{}: no replica is running", status.pipeline),
        count => format!(
            "{}: {count} running, {} events a second",
            status.pipeline, status.events_per_second
        ),
    })?;
    for Paused { reason, cause, fix } in &status.pauses {
        output::line(&format!("Paused ({reason}): {cause}"))?;
        output::line(&format!("  fix: {fix}"))?;
    }
    for Problem { cause, fix, .. } in &status.warnings {
        output::line(&format!("Warning: {cause}"))?;
        output::line(&format!("  fix: {fix}"))?;
    }
    output::ignored_types("", &status.ignored_types)?;
    let age =
        |seconds: f64| humantime::format_duration(std::time::Duration::from_secs(seconds as u64));
    for depth in status.inbox.iter().filter(|depth| depth.events > 0) {
        output::line(&format!(
            "Inbox: {} {}, the oldest for {}",
            depth.events,
            depth.state,
            age(depth.oldest_seconds)
        ))?;
    }
    for outbox::Depth {
        destination,
        state,
        messages,
        oldest_seconds,
    } in status.outbox.iter().filter(|depth| depth.messages > 0)
    {
        output::line(&format!(
            "Outbox to {destination}: {messages} {state}, the oldest for {}",
            age(*oldest_seconds)
        ))?;
    }
    if status.partitions.is_empty() {
        return Ok(());
    }
    let known = |number: Option<i64>| number.map_or("-".to_owned(), |number| number.to_string());
    let row = |at: &Position| {
        vec![
            format!("{}/{}", at.topic, at.partition),
            known(at.next_offset),
            known(at.end_offset),
            known(at.lag),
        ]
    };
    output::table(
        &["PARTITION", "NEXT", "END", "LAG"],
        status.partitions.iter().map(row),
    )
}
