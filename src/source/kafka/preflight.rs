//! What is asked of Kafka between reading a batch and writing it.
//!
//! librdkafka goes on at the old offset in a topic that has been created again, and a survey only
//! notices later.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use uuid::Uuid;

use super::brokers::{Found, Offsets, Wanted};
use super::compaction::Holes;
use super::ffi::Broker;
use super::member::Member;
use super::missed_deletes;
use super::partition::Partition;
use super::shared::Shared;
use super::survey::Survey;
use super::tasks::blocking;
use crate::model::pause::{Pause, PauseReason};
use crate::model::record::Stream;

const OF_ANY_TIME: Wanted = Wanted::At(0);

#[derive(Default)]
pub struct Preflight {
    /// Of topics with an event whose id is its position. It would apply now, and again from the new topic's start.
    pub topic_ids: BTreeMap<String, Uuid>,
    /// Of partitions whose topics have no id. Writing the batch would replace the stored last record,
    /// which is all that tells their logs apart.
    pub first_records: Vec<(Partition, FirstRecord)>,
    pub holes: Vec<(Arc<Stream>, Holes)>,
}

/// Stands in for a topic's id: while a log starts with the same record, it is the same log. Retention
/// and compaction change that too, so a change only means that the partition must be placed again.
#[derive(Clone)]
pub struct FirstRecord {
    leader: Broker,
    answer: Answer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    Record(Found),
    Empty,
    Refused,
}

impl FirstRecord {
    /// Blocks.
    pub fn ask(
        member: &Member,
        survey: &Survey,
        partitions: &[Partition],
    ) -> HashMap<Partition, Self> {
        let offsets = member.offsets(survey, partitions, OF_ANY_TIME);
        let first = |partition: &Partition| {
            let leader = survey.led(partition).ok()?.leader.clone();
            Some((
                partition.clone(),
                Self {
                    leader,
                    answer: answer(&offsets, partition),
                },
            ))
        };
        partitions.iter().filter_map(first).collect()
    }
}

fn answer(offsets: &Offsets, partition: &Partition) -> Answer {
    match offsets.get(partition) {
        Some(Ok(Some(found))) => Answer::Record(*found),
        Some(Ok(None)) => Answer::Empty,
        Some(Err(_)) | None => Answer::Refused,
    }
}

impl Preflight {
    /// False if the batch must be dropped, and its partitions placed again.
    pub async fn run(self, shared: &Shared) -> Result<bool, Pause> {
        let Self {
            topic_ids,
            first_records,
            holes,
        } = self;
        if !topic_ids.is_empty() || !first_records.is_empty() {
            let member = shared.member.clone();
            let confirm = move || {
                confirm_ids(&member, &topic_ids).map(|()| starts_as_before(&member, &first_records))
            };
            if !blocking(confirm).await? {
                return Ok(false);
            }
        }
        missed_deletes::record(shared, holes).await?;
        Ok(true)
    }
}

fn confirm_ids(member: &Member, ids: &BTreeMap<String, Uuid>) -> Result<(), Pause> {
    for (name, topic) in member.describe(&ids.keys().map(String::as_str).collect()) {
        if topic?.id.is_some_and(|id| ids.get(&name) != Some(&id)) {
            let cause = format!("the topic {name} was deleted and created again");
            return Err(Pause::new(PauseReason::TopicRecreated, cause));
        }
    }
    Ok(())
}

fn starts_as_before(member: &Member, before: &[(Partition, FirstRecord)]) -> bool {
    let leaders = before
        .iter()
        .map(|(partition, first)| (partition.clone(), first.leader.clone()));
    let offsets = member.ask_leaders(leaders, OF_ANY_TIME);
    before
        .iter()
        .all(|(partition, first)| answer(&offsets, partition) == first.answer)
}
