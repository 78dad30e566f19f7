//! Finds, in Postgres and in Kafka, where newly owned or interrupted partitions go on.

use std::collections::{BTreeSet, HashMap};

use super::brokers::Wanted;
use super::member::Member;
use super::partition::Partition;
use super::preflight::FirstRecord;
use super::shared::Shared;
use super::start::GroupOffset;
use super::start::{self, LastRecord, Log};
use super::tasks::blocking;
use crate::ledger::entities::{Fullness, limit_pause};
use crate::ledger::streams::{self, NewStream, StoredStream};
use crate::model::pause::Pause;

pub struct Unplaced {
    pub partition: Partition,
    /// The offset that had been read up to, if the record before it has turned out to be another.
    pub rewritten_before: Option<i64>,
}

pub struct Placement {
    pub stored: StoredStream,
    pub fetch_from: i64,
    pub last_record: Option<LastRecord>,
    /// Only for a topic that has no id.
    pub first_record: Option<FirstRecord>,
}

type Streams = HashMap<Partition, StoredStream>;

/// What Kafka says of some partitions.
struct Asked {
    logs: Vec<(Partition, Result<Log, Pause>)>,
    committed: Result<HashMap<Partition, GroupOffset>, Pause>,
    first_records: HashMap<Partition, FirstRecord>,
    /// Those that end before their stored offset, even with the records of open transactions.
    short: BTreeSet<Partition>,
}

/// One result for each partition, unless the database failed them all.
pub async fn place(
    shared: &Shared,
    unplaced: Vec<Unplaced>,
) -> Result<Vec<(Partition, Result<Placement, Pause>)>, Pause> {
    let store = shared.engine.store();
    let partitions: Vec<Partition> = unplaced
        .iter()
        .map(|unplaced| unplaced.partition.clone())
        .collect();
    let names: Vec<(&str, i32)> = partitions
        .iter()
        .map(|partition| (partition.topic.as_str(), partition.number))
        .collect();
    // Before Kafka is asked, or another owner's progress could look like a truncated log.
    let mut stored = by_partition(
        store
            .transact(async |db| streams::settled(db, &names).await)
            .await?,
    );
    let member = shared.member.clone();
    let known = stored.clone();
    let mut asked = blocking(move || ask(&member, &partitions, &known)).await;

    let new = new_streams(&shared.engine.pipeline().name, &asked, &stored);
    if !new.is_empty() {
        stored.extend(by_partition(
            store
                .transact(async |db| streams::start_all(db, &new).await)
                .await?,
        ));
    }
    let pipeline = shared.engine.pipeline();
    let fullness = match pipeline.is_ordered() {
        true => store.transact(async |db| Fullness::read(db).await).await?,
        false => Fullness::default(),
    };
    let mut placements = Vec::new();
    for (
        (partition, log),
        Unplaced {
            rewritten_before, ..
        },
    ) in asked.logs.into_iter().zip(unplaced)
    {
        let source = pipeline.source_of(&partition.topic);
        if let Some(pause) = source.and_then(|source| shared.engine.paused(source)) {
            placements.push((partition, Err(pause)));
            continue;
        }
        let placement = match (log, stored.remove(&partition), &asked.committed) {
            (_, Some(stored), _)
                if fullness.stops(pipeline.limits, stored.id, stored.next_offset) =>
            {
                Err(limit_pause(pipeline.limits, &partition))
            }
            (Ok(log), Some(mut stored), _) => {
                if start::must_mark_truncated(
                    &stored,
                    log,
                    asked.short.contains(&partition),
                    rewritten_before,
                ) {
                    stored = store
                        .transact(async |db| streams::mark_truncated(db, &stored).await)
                        .await?;
                }
                start::resume(&partition, &stored, log).map(|fetch_from| Placement {
                    fetch_from,
                    last_record: LastRecord::of(&stored, log),
                    first_record: asked.first_records.remove(&partition),
                    stored,
                })
            }
            (Err(pause), ..) => Err(pause),
            (_, None, Err(pause)) => Err(pause.clone()),
            // Its row has just been written.
            (_, None, Ok(_)) => continue,
        };
        placements.push((partition, placement));
    }
    Ok(placements)
}

pub fn by_partition(streams: Vec<StoredStream>) -> Streams {
    streams
        .into_iter()
        .map(|stream| (Partition::new(&stream.topic, stream.partition), stream))
        .collect()
}

/// The rows to write: for partitions that the pipeline sees for the first time, or with an id for the first time.
fn new_streams<'a>(pipeline: &str, asked: &'a Asked, stored: &Streams) -> Vec<NewStream<'a>> {
    let mut new = Vec::new();
    for (partition, log) in &asked.logs {
        let Ok(log) = log else { continue };
        let committed = asked
            .committed
            .as_ref()
            .ok()
            .and_then(|offsets| offsets.get(partition));
        let offset = start::first_offset(pipeline, committed, *log);
        match stored.get(partition) {
            Some(known) if known.topic_id.is_some() || log.topic_id.is_none() => {
                warn_of_reset(pipeline, partition, known, committed);
                continue;
            }
            None if asked.committed.is_err() => continue,
            None if committed.is_some() => {
                tracing::info!(%partition, offset, "Postgres has no offset; starting from what the group recorded");
            }
            _ => {}
        }
        new.push(NewStream {
            topic: &partition.topic,
            partition: partition.number,
            topic_id: log.topic_id,
            offset,
            succeeds: None,
        });
    }
    new
}

fn warn_of_reset(
    pipeline: &str,
    partition: &Partition,
    known: &StoredStream,
    committed: Option<&GroupOffset>,
) {
    if let Some(reset) = committed.filter(|committed| {
        committed.offset != known.next_offset && start::own_start(pipeline, committed).is_none()
    }) {
        let kafka = reset.offset;
        let postgres = known.next_offset;
        tracing::warn!(%partition, kafka, postgres, "the group's offset was moved in Kafka, which has no effect: to take it, stop the pipeline, move it again and run `counterfoil rewind FILE --to group`");
    }
}

fn ask(member: &Member, partitions: &[Partition], stored: &Streams) -> Asked {
    let survey = member.survey(partitions.iter().map(|partition| partition.topic.as_str()));
    let logs = member.logs(&survey, partitions);
    let answering = |holds: &dyn Fn(&Partition, &Log) -> bool| -> Vec<Partition> {
        let found = logs
            .iter()
            .filter(|(partition, log)| log.as_ref().is_ok_and(|log| holds(partition, log)));
        found.map(|(partition, _)| partition.clone()).collect()
    };
    let is_short = |partition: &Partition, end| {
        stored
            .get(partition)
            .is_some_and(|stored| end < stored.next_offset)
    };

    let all = answering(&|_, _| true);
    let committed = if all.is_empty() {
        Ok(HashMap::new())
    } else {
        member.group_offsets(&all)
    };
    let first_records = FirstRecord::ask(
        member,
        &survey,
        &answering(&|_, log| log.topic_id.is_none()),
    );
    let suspects = answering(&|partition, log| is_short(partition, log.end));
    let short = member
        .offsets(&survey, &suspects, Wanted::HighWatermark)
        .into_iter()
        .filter(|(partition, found)| matches!(found, Ok(Some(found)) if is_short(partition, found.offset)))
        .map(|(partition, _)| partition)
        .collect();
    Asked {
        logs,
        committed,
        first_records,
        short,
    }
}
