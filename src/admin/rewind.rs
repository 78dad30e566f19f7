//! Moves the stored offsets.

use jiff::Timestamp;
use serde::Serialize;

use super::time::parse_time;
use super::{Error, Ledger};
use crate::engine;
use crate::ledger::decisions::{self, Decision};
use crate::ledger::receipts;
use crate::ledger::streams::{self, StoredStream};
use crate::model::pause::{Pause, PauseReason};
use crate::pg::Db;
use crate::source::kafka::{Inspector, Partition, View};

pub struct Request {
    pub to: Target,
    pub topic: Option<String>,
    pub partition: Option<i32>,
    /// Allows a move behind the adopted start or what was pruned, or forward over unread records.
    pub force: bool,
}

#[derive(Clone, Copy)]
pub enum Target {
    Earliest,
    /// Where the pipeline began.
    Start,
    Latest,
    /// The consumer group's offset in Kafka.
    Group,
    Offset(i64),
    Time(Timestamp),
}

impl Target {
    /// The error is the fix.
    pub fn parse(text: &str) -> Result<Self, String> {
        match text {
            "earliest" => Ok(Self::Earliest),
            "start" => Ok(Self::Start),
            "latest" => Ok(Self::Latest),
            "group" => Ok(Self::Group),
            _ => text
                .parse()
                .map(Self::Offset)
                .or_else(|_| parse_time(text).map(Self::Time))
                .map_err(|fix| format!("{fix}; or earliest, start, latest, group or an offset")),
        }
    }
}

pub struct Preview {
    moves: Vec<Move>,
    force: bool,
    /// Of this file.
    filters: i64,
}

#[derive(Serialize)]
pub struct Move {
    pub topic: String,
    pub partition: i32,
    pub from: i64,
    pub to: i64,
    #[serde(skip)]
    stream: StoredStream,
}

impl Preview {
    pub fn moves(&self) -> &[Move] {
        &self.moves
    }

    pub fn offsets_read_again(&self) -> i64 {
        let distance = |step: &Move| (step.from - step.to).max(0);
        self.moves.iter().map(distance).sum()
    }

    /// What a person who hopes to apply events again should know. `None` if none is read again.
    pub fn caveat(&self) -> Option<String> {
        let is_in_vain = |Move { to, stream, .. }: &Move| {
            let known_from = (stream.filters_since)
                .max(stream.start_offset)
                .max(stream.receipts_pruned_before)
                .max(stream.failures_pruned_before);
            stream.filters == Some(self.filters) && *to >= known_from
        };
        let mut back = self
            .moves
            .iter()
            .filter(|step| step.to < step.from)
            .peekable();
        back.peek()?;
        let effect = match back.all(is_in_vain) {
            true => {
                "this will change nothing but for records that were skipped or have lost their receipts"
            }
            false => "this will change nothing for the events that were applied",
        };
        Some(format!(
            "{effect}, since receipts stop a repeat; `counterfoil backfill` runs a new handler over earlier events, \
             and `counterfoil rebuild` repairs a table"
        ))
    }

    pub fn offsets_skipped(&self) -> i64 {
        let distance = |step: &Move| (step.to - step.from).max(0);
        self.moves.iter().map(distance).sum()
    }
}

impl Request {
    fn includes(&self, partition: &Partition) -> bool {
        let topic = self.topic.as_ref();
        topic.is_none_or(|topic| *topic == partition.topic)
            && self
                .partition
                .is_none_or(|number| number == partition.number)
    }
}

pub async fn preview(ledger: &Ledger, request: &Request) -> Result<Preview, Error> {
    if let Some(topic) = &request.topic {
        ledger.require_topic(topic)?;
    }
    let mut inspector = Inspector::new(&ledger.pipeline)?;
    let views = inspector.partial_views(&ledger.store).await?;
    for (partition, pause) in views.unreachable {
        if request.includes(&partition) {
            return Err(pause.into());
        }
    }
    let chosen: Vec<(&View, &StoredStream)> = views
        .answering
        .iter()
        .filter(|view| request.includes(&view.partition))
        .filter_map(|view| Some((view, view.stored.as_ref()?)))
        .collect();
    if chosen.is_empty() {
        return Err(Error::bad_request(
            "the pipeline has read no such partition",
            "take one from `counterfoil status`",
        ));
    }

    let offsets = target_offsets(&mut inspector, &chosen, request.to).await?;
    let mut moves = Vec::new();
    for ((view, stream), to) in chosen.into_iter().zip(offsets) {
        require_in_log(view, to)?;
        if !request.force {
            require_harmless(&view.partition, stream, to)?;
        }
        if let Some(fault) = inspector.rewritten(view).await? {
            return Err(fault.into());
        }
        moves.push(Move {
            topic: stream.topic.clone(),
            partition: stream.partition,
            from: stream.next_offset,
            to,
            stream: stream.clone(),
        });
    }
    Ok(Preview {
        moves,
        force: request.force,
        filters: engine::filters(&ledger.pipeline),
    })
}

async fn target_offsets(
    inspector: &mut Inspector<'_>,
    chosen: &[(&View, &StoredStream)],
    target: Target,
) -> Result<Vec<i64>, Pause> {
    let views: Vec<&View> = chosen.iter().map(|&(view, _)| view).collect();
    Ok(match target {
        Target::Earliest => views.iter().map(|view| view.log.earliest).collect(),
        Target::Start => chosen
            .iter()
            .map(|(view, stream)| stream.start_offset.max(view.log.earliest))
            .collect(),
        Target::Latest => views.iter().map(|view| view.log.end).collect(),
        Target::Offset(offset) => vec![offset; views.len()],
        Target::Group => {
            // A partition for which the group has no offset stays where it is.
            let committed = inspector.group_offsets(&views).await?;
            chosen
                .iter()
                .zip(committed)
                .map(|((_, stream), offset)| offset.unwrap_or(stream.next_offset))
                .collect()
        }
        Target::Time(time) => inspector.offsets_at(&views, time).await?,
    })
}

fn require_in_log(view: &View, to: i64) -> Result<(), Error> {
    // Any other fault needs more than a new offset.
    if let Some(fault) = &view.fault
        && fault.reason != PauseReason::Gap
    {
        return Err(fault.clone().into());
    }
    let log = view.log;
    if !(log.earliest..=log.end).contains(&to) {
        return Err(Error::bad_request(
            format!(
                "{} has the offsets {} to {}, and not {to}",
                view.partition, log.earliest, log.end
            ),
            "choose one of those",
        ));
    }
    Ok(())
}

/// Refuses a move that could apply an event twice, or lose one.
fn require_harmless(partition: &Partition, stream: &StoredStream, to: i64) -> Result<(), Error> {
    if to < stream.start_offset {
        return Err(Error::bad_request(
            format!(
                "{partition} was adopted at offset {}; the records before it would be applied again, unless their ids were imported",
                stream.start_offset
            ),
            "choose `--to start` or a later offset, or add --force",
        ));
    }
    if to < stream.receipts_pruned_before.min(stream.next_offset) {
        return Err(Error::bad_request(
            format!(
                "the receipts of {partition} before offset {} have been pruned, so those events would be parked as too old",
                stream.receipts_pruned_before
            ),
            "choose a later offset, or add --force",
        ));
    }
    if to > stream.next_offset {
        return Err(Error::bad_request(
            format!(
                "this would skip the offsets {} to {} of {partition}",
                stream.next_offset,
                to - 1
            ),
            "add --force to record them as a gap",
        ));
    }
    Ok(())
}

/// Makes all of the moves, or none.
pub async fn carry_out(ledger: &Ledger, preview: Preview) -> Result<(), Error> {
    let move_all = async |db: Db<'_>| {
        // With every writer waiting, the offsets that are read here are the ones that get moved.
        receipts::open(db, true).await?;
        let current = streams::all(db).await?;
        for step in &preview.moves {
            let from = current
                .iter()
                .find(|stream| stream.id == step.stream.id)
                .map(|stream| stream.next_offset)
                .filter(|&from| preview.force || from >= step.to)
                .ok_or_else(|| Error::moved_meanwhile(&step.topic, step.partition))?;
            move_stream(db, &step.stream, from, step.to).await?;
        }
        Ok(())
    };
    ledger.store.transact_or(move_all).await
}

async fn move_stream(db: Db<'_>, stream: &StoredStream, from: i64, to: i64) -> Result<(), Pause> {
    if from == to {
        return Ok(());
    }
    if from < to {
        streams::record_gap(db, stream, from, Some(to), "rewind").await?;
    }
    streams::reposition(db, stream, to).await?;
    let decision = Decision::Rewind {
        topic: &stream.topic,
        partition: stream.partition,
        from,
        to,
    };
    decisions::record(db, decision).await
}
