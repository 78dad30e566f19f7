//! `counterfoil rewind`.

use std::path::PathBuf;

use serde::Serialize;

use super::ledger::{Consent, Ledger, parse_time, position};
use super::{Error, output};
use crate::ledger::streams::{self, StoredStream};
use crate::ledger::{decisions, receipts};
use crate::model::pause::PauseReason;
use crate::pg::Db;
use crate::source::kafka::{Inspector, Partition, View, Views};

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    /// earliest, start (where the pipeline began), latest, group (the group's offset in Kafka), an offset, a time, or an age such as 2h
    #[arg(long, value_name = "WHERE", value_parser = parse_target)]
    to: Target,
    /// Only this topic
    #[arg(long)]
    topic: Option<String>,
    /// Only this partition
    #[arg(long)]
    partition: Option<i32>,
    /// Show the moves, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Allow a move behind the adopted start or what was pruned, or forward over unread records
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Clone, Copy)]
enum Target {
    Earliest,
    Start,
    Latest,
    Group,
    Offset(i64),
    Time(jiff::Timestamp),
}

#[derive(Serialize)]
struct Move<'a> {
    topic: &'a str,
    partition: i32,
    from: i64,
    to: i64,
    #[serde(skip)]
    stream: &'a StoredStream,
}

fn parse_target(text: &str) -> Result<Target, String> {
    match text {
        "earliest" => Ok(Target::Earliest),
        "start" => Ok(Target::Start),
        "latest" => Ok(Target::Latest),
        "group" => Ok(Target::Group),
        _ => text
            .parse()
            .map(Target::Offset)
            .or_else(|_| parse_time(text).map(Target::Time))
            .map_err(|fix| format!("{fix}; or earliest, start, latest, group or an offset")),
    }
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let ledger = Ledger::open(&arguments.file).await?;
    if let Some(topic) = arguments
        .topic
        .as_ref()
        .filter(|topic| ledger.pipeline.source_of(topic).is_none())
    {
        position(
            "topic",
            topic,
            ledger.pipeline.topics().collect::<Vec<_>>().into_iter(),
        )?;
    }
    let mut inspector = Inspector::new(&ledger.pipeline)?;
    let Views {
        answering,
        unreachable,
    } = inspector.partial_views(&ledger.store).await?;
    let is_chosen = |partition: &Partition| {
        arguments
            .topic
            .as_ref()
            .is_none_or(|topic| *topic == partition.topic)
            && arguments
                .partition
                .is_none_or(|number| number == partition.number)
    };
    if let Some((_, pause)) = unreachable
        .into_iter()
        .find(|(partition, _)| is_chosen(partition))
    {
        return Err(pause.into());
    }
    let chosen = answering.iter().filter(|view| is_chosen(&view.partition));
    let (views, stored): (Vec<&View>, Vec<&StoredStream>) = chosen
        .filter_map(|view| Some((view, view.stored.as_ref()?)))
        .unzip();
    if views.is_empty() {
        return Err(Error::usage(
            "the pipeline has read no such partition",
            "take one from `counterfoil status`",
        ));
    }
    let targets: Vec<Option<i64>> = match arguments.to {
        Target::Earliest => views.iter().map(|view| Some(view.log.earliest)).collect(),
        Target::Start => views
            .iter()
            .zip(&stored)
            .map(|(view, stream)| Some(stream.start_offset.max(view.log.earliest)))
            .collect(),
        Target::Latest => views.iter().map(|view| Some(view.log.end)).collect(),
        Target::Offset(offset) => vec![Some(offset); views.len()],
        Target::Group => inspector.group_offsets(&views).await?,
        Target::Time(time) => inspector
            .offsets_at(&views, time)
            .await?
            .into_iter()
            .map(Some)
            .collect(),
    };
    let mut moves = Vec::new();
    for ((view, stream), to) in views.into_iter().zip(stored).zip(targets) {
        let to = to.unwrap_or(stream.next_offset);
        check(view, stream, to, arguments.force)?;
        if let Some(fault) = inspector.rewritten(view).await? {
            return Err(fault.into());
        }
        moves.push(Move {
            topic: &stream.topic,
            partition: stream.partition,
            from: stream.next_offset,
            to,
            stream,
        });
    }

    let row = |step: &Move| {
        vec![
            format!("{}/{}", step.topic, step.partition),
            step.from.to_string(),
            step.to.to_string(),
        ]
    };
    if json {
        moves.iter().try_for_each(output::json_line)
    } else {
        output::table(&["PARTITION", "FROM", "TO"], moves.iter().map(row))
    }?;
    if arguments.dry_run {
        return Ok(());
    }
    let distance = |sign: i64| {
        moves
            .iter()
            .map(|step| (sign * (step.to - step.from)).max(0))
            .sum::<i64>()
    };
    arguments.consent.ask(&format!(
        "read {} offsets again, and skip {}",
        distance(-1),
        distance(1)
    ))?;
    ledger
        .store
        .transact_or(async |db| carry_out(db, &moves, arguments.force).await)
        .await
}

fn check(view: &View, stream: &StoredStream, to: i64, force: bool) -> Result<(), Error> {
    let partition = &view.partition;
    let log = view.log;
    let (cause, fix) = match &view.fault {
        // These need more than a new offset.
        Some(fault) if fault.reason != PauseReason::Gap => return Err(fault.clone().into()),
        _ if !(log.earliest..=log.end).contains(&to) => (
            format!(
                "{partition} has the offsets {} to {}, and not {to}",
                log.earliest, log.end
            ),
            "choose one of those",
        ),
        _ if to < stream.start_offset && !force => (
            format!(
                "{partition} was adopted at offset {}; the records before it would be applied again, unless their ids were imported",
                stream.start_offset
            ),
            "choose `--to start` or a later offset, or add --force",
        ),
        _ if to < stream.receipts_pruned_before.min(stream.next_offset) && !force => (
            format!(
                "the receipts of {partition} before offset {} have been pruned, so those events would be parked as too old",
                stream.receipts_pruned_before
            ),
            "choose a later offset, or add --force",
        ),
        _ if to > stream.next_offset && !force => (
            format!(
                "this would skip the offsets {} to {} of {partition}",
                stream.next_offset,
                to - 1
            ),
            "add --force to record them as a gap",
        ),
        _ => return Ok(()),
    };
    Err(Error::usage(cause, fix))
}

async fn carry_out(db: Db<'_>, moves: &[Move<'_>], force: bool) -> Result<(), Error> {
    // With every writer waiting, the offsets that are read here are the ones that get moved.
    receipts::open(db, true).await?;
    let current = streams::all(db).await?;
    for Move {
        topic,
        partition,
        to,
        stream,
        ..
    } in moves
    {
        let moved = || {
            Error::failed(
                format!("{topic}/{partition} was moved meanwhile, and nothing was changed"),
                "run this again",
            )
        };
        let from = current
            .iter()
            .find(|now| now.id == stream.id && (force || now.next_offset >= *to))
            .ok_or_else(moved)?
            .next_offset;
        if from < *to {
            streams::record_gap(db, stream, from, Some(*to), "rewind").await?;
        }
        if from != *to {
            streams::reposition(db, stream, *to).await?;
            decisions::record(
                db,
                decisions::Decision::Rewind {
                    topic,
                    partition: *partition,
                    from,
                    to: *to,
                },
            )
            .await?;
        }
    }
    Ok(())
}
