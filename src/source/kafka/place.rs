//! Finds, in Postgres and in Kafka, where newly owned or interrupted partitions go on.

use std::collections::{BTreeSet, HashMap};

use uuid::Uuid;

use super::member::Member;
use super::start::{self, Log};
use super::survey::GroupOffset;
use super::{Partition, Shared, blocking};
use crate::pause::{Pause, PauseReason};
use crate::store::streams::{self, StoredStream};

pub type TopicIds = BTreeSet<(String, Uuid)>;

pub struct Placement {
    pub stored: StoredStream,
    pub fetch_from: i64,
}

/// What Kafka says of some partitions.
struct Asked {
    logs: Vec<(Partition, Result<Log, Pause>)>,
    committed: Result<HashMap<Partition, GroupOffset>, Pause>,
}

/// One result for each partition, unless the database failed them all.
pub async fn place(
    shared: &Shared,
    partitions: Vec<Partition>,
) -> Result<Vec<(Partition, Result<Placement, Pause>)>, Pause> {
    let store = &shared.engine.store;
    let names: Vec<(&str, i32)> =
        partitions.iter().map(|partition| (partition.topic.as_str(), partition.number)).collect();
    // Before Kafka is asked, or another owner's progress could look like a truncated log.
    let stored = store.transact(async |db| streams::settled(db, &names).await).await?;
    let (member, wanted) = (shared.member.clone(), partitions.clone());
    let Asked { logs, committed } = blocking(move || ask(&member, &wanted)).await;

    let mut placements = Vec::new();
    for (partition, log) in logs {
        let known = stored.iter().find(|stream| partition.is(stream));
        let group_offset = committed.as_ref().map(|offsets| offsets.get(&partition));
        let placement = match (log, known, group_offset) {
            (Err(pause), ..) => Err(pause),
            (_, None, Err(pause)) => Err(pause.clone()),
            (Ok(log), known, group_offset) => {
                let stored = stream(shared, &partition, log, known, group_offset.ok().flatten()).await?;
                start::resume(&partition, &stored, log).map(|fetch_from| Placement { stored, fetch_from })
            }
        };
        placements.push((partition, placement));
    }
    Ok(placements)
}

/// Fails if a topic is no longer the one with that id.
///
/// librdkafka goes on at the old offset in a topic that has been created again, and a survey only
/// notices later. An event whose id is its position would apply then, and again from the new start.
pub async fn confirm_topics(shared: &Shared, topics: TopicIds) -> Result<(), Pause> {
    for (name, was) in topics {
        let (member, asked) = (shared.member.clone(), name.clone());
        if blocking(move || member.topic_id(&asked)).await?.is_some_and(|is| is != was) {
            return Err(Pause::new(
                PauseReason::TopicRecreated,
                format!("the topic {name} was deleted and created again"),
            ));
        }
    }
    Ok(())
}

/// The partition's row, which is written if this is the pipeline's first sight of it.
async fn stream(
    shared: &Shared,
    partition: &Partition,
    log: Log,
    known: Option<&StoredStream>,
    committed: Option<&GroupOffset>,
) -> Result<StoredStream, Pause> {
    let pipeline = &shared.engine.pipeline.name;
    if let Some(known) = known.filter(|known| known.topic_id.is_some() || log.topic_id.is_none()) {
        if let Some(reset) = committed.filter(|committed| {
            committed.offset != known.next_offset && start::own_start(pipeline, committed).is_none()
        }) {
            let (kafka, postgres) = (reset.offset, known.next_offset);
            tracing::warn!(%partition, kafka, postgres, "the group's offset was moved in Kafka, which has no effect: to take it, stop the pipeline, move it again and run `counterfoil rewind FILE --to group`");
        }
        return Ok(known.clone());
    }
    let first = start::first_offset(pipeline, committed, log);
    if known.is_none() && committed.is_some() {
        tracing::info!(%partition, offset = first, "Postgres has no offset; starting from what the group recorded");
    }
    shared
        .engine
        .store
        .transact(async |db| streams::start(db, &partition.topic, partition.number, log.topic_id, first).await)
        .await
}

fn ask(member: &Member, partitions: &[Partition]) -> Asked {
    let survey = member.survey(partitions.iter().map(|partition| partition.topic.as_str()).collect::<BTreeSet<_>>());
    let logs = member.logs(&survey, partitions);
    let answering: Vec<Partition> =
        logs.iter().filter(|(_, log)| log.is_ok()).map(|(partition, _)| partition.clone()).collect();
    Asked { logs, committed: if answering.is_empty() { Ok(HashMap::new()) } else { member.group_offsets(&answering) } }
}
