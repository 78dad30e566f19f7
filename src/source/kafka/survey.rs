//! Asks the brokers about topics, the ends of their partitions, and the group's offsets.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};
use uuid::Uuid;

use super::member::Member;
use super::start::Log;
use super::{Partition, ffi};
use crate::config::{matches_topic, nearest};
use crate::pause::{Pause, PauseReason};
use crate::record::Ends;

const TIMEOUT: Duration = Duration::from_secs(5);

/// What the brokers said of a pipeline's topics.
pub struct Survey {
    pub topics: BTreeMap<String, Result<Topic, Pause>>,
    pub taken_at: Instant,
}

pub struct Topic {
    pub id: Option<Uuid>,
    /// For each partition, the offset after the last record that may be read; `None` while it has
    /// no leader.
    pub ends: BTreeMap<i32, Option<i64>>,
}

/// An offset that the group has committed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupOffset {
    pub offset: i64,
    pub metadata: Vec<u8>,
}

impl Survey {
    pub fn topic(&self, name: &str) -> Option<&Topic> {
        self.topics.get(name)?.as_ref().ok()
    }

    pub fn end(&self, partition: &Partition) -> Option<i64> {
        *self.topic(&partition.topic)?.ends.get(&partition.number)?
    }

    /// Fails unless every topic has answered.
    pub fn partitions(&self) -> Result<Vec<Partition>, Pause> {
        let mut partitions = Vec::new();
        for (name, topic) in &self.topics {
            partitions
                .extend(topic.as_ref().map_err(Pause::clone)?.ends.keys().map(|&number| Partition::new(name, number)));
        }
        Ok(partitions)
    }

    /// Fails unless every partition has answered.
    pub fn ends(&self) -> Result<Ends, Pause> {
        let mut offsets = HashMap::new();
        for (name, topic) in &self.topics {
            for (&number, end) in &topic.as_ref().map_err(Pause::clone)?.ends {
                let leaderless = || Pause::new(PauseReason::KafkaUnavailable, format!("{name}/{number} has no leader"));
                offsets.insert((name.clone(), number), end.ok_or_else(leaderless)?);
            }
        }
        Ok(Ends { offsets, seen_at: self.taken_at })
    }

    pub fn is_complete(&self) -> bool {
        self.topics.values().all(|topic| topic.as_ref().is_ok_and(|topic| topic.ends.values().all(Option::is_some)))
    }
}

/// These block, each for a few seconds at most.
impl Member {
    pub fn survey<'a>(&self, topics: impl IntoIterator<Item = &'a str>) -> Survey {
        let (taken_at, mut found, mut outage, mut led) = (Instant::now(), BTreeMap::new(), None::<Pause>, Vec::new());
        let (patterns, mut names): (Vec<String>, Vec<String>) =
            topics.into_iter().map(String::from).partition(|name| name.contains('*'));
        let named = names.len();
        if !patterns.is_empty() {
            let all = self.all_topics();
            names.extend(
                all.iter()
                    .flatten()
                    .filter(|name| patterns.iter().any(|pattern| matches_topic(pattern, name)))
                    .cloned(),
            );
            outage = all.err();
            // A pattern has no partition of its own, and can be paused.
            found.extend(
                patterns.into_iter().map(|pattern| {
                    (pattern, outage.clone().map_or(Ok(Topic { id: None, ends: BTreeMap::new() }), Err))
                }),
            );
        }
        for (place, name) in names.iter().enumerate() {
            // One timeout says enough; waiting for each topic's would only delay the next survey.
            let topic = outage.clone().map_or_else(|| self.describe(name, &mut led), Err);
            outage = topic.as_ref().err().filter(|pause| pause.reason == PauseReason::KafkaUnavailable).cloned();
            if place < named || !topic.as_ref().is_err_and(|pause| pause.reason == PauseReason::TopicMissing) {
                found.insert(name.to_owned(), topic);
            }
        }
        for (partition, end) in self.ask_offsets(&led, Offset::End).unwrap_or_default() {
            if let Some(Ok(topic)) = found.get_mut(&partition.topic) {
                topic.ends.insert(partition.number, Some(end));
            }
        }
        Survey { topics: found, taken_at }
    }

    /// Lists every topic of the cluster, which is too much to ask on each of a replica's surveys.
    pub fn suggest_topics(&self, survey: &mut Survey) {
        let mut all = None;
        let own: Vec<String> = survey.topics.keys().cloned().collect();
        for (name, topic) in &mut survey.topics {
            let Some(pause) = topic.as_mut().err().filter(|pause| pause.reason == PauseReason::TopicMissing) else {
                continue;
            };
            let all = all.get_or_insert_with(|| self.all_topics().unwrap_or_default());
            let near = nearest(name, all.iter().filter(|other| !own.contains(other)).map(String::as_str));
            pause.fix = near.map(|near| format!("did you mean `{near}`? If not, create the topic"));
        }
    }

    /// One result for each partition.
    pub fn logs(&self, survey: &Survey, partitions: &[Partition]) -> Vec<(Partition, Result<Log, Pause>)> {
        let led: Vec<Partition> =
            partitions.iter().filter(|partition| survey.end(partition).is_some()).cloned().collect();
        let earliest = self.ask_offsets(&led, Offset::Beginning).unwrap_or_default();
        let log = |partition: &Partition| match (
            survey.topics.get(&partition.topic),
            earliest.get(partition).zip(survey.end(partition)),
        ) {
            (Some(Err(pause)), _) => Err(pause.clone()),
            (Some(Ok(topic)), Some((&earliest, end))) => Ok(Log { topic_id: topic.id, earliest, end }),
            _ => Err(Pause::new(PauseReason::KafkaUnavailable, format!("the leader of {partition} does not answer"))),
        };
        partitions.iter().map(|partition| (partition.clone(), log(partition))).collect()
    }

    /// The earliest or the latest offsets, or the first at a time in milliseconds where there is one.
    pub fn ask_offsets(&self, partitions: &[Partition], which: Offset) -> Result<HashMap<Partition, i64>, Pause> {
        if partitions.is_empty() {
            return Ok(HashMap::new());
        }
        let mut list = list_of(partitions);
        let answer = list.set_all_offsets(which).and_then(|()| self.client().offsets_for_times(list, TIMEOUT));
        let answer = answer.map_err(|error| self.unreachable(error))?;
        Ok(answer
            .elements()
            .iter()
            .filter_map(|element| Some((Partition::of(element), known_offset(element)?)))
            .collect())
    }

    pub fn group_offsets(&self, partitions: &[Partition]) -> Result<HashMap<Partition, GroupOffset>, Pause> {
        let refused = |error: rdkafka::error::KafkaError| {
            self.refusal("the group's offsets", error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail))
        };
        let answer = self.client().committed_offsets(list_of(partitions), TIMEOUT).map_err(refused)?;
        let mut offsets = HashMap::new();
        for (element, metadata) in answer.elements().iter().zip(ffi::commit_metadata(&answer)) {
            element.error().map_err(refused)?;
            offsets
                .extend(known_offset(element).map(|offset| (Partition::of(element), GroupOffset { offset, metadata })));
        }
        Ok(offsets)
    }

    fn all_topics(&self) -> Result<Vec<String>, Pause> {
        let metadata = self.client().fetch_metadata(None, TIMEOUT).map_err(|error| self.unreachable(error))?;
        Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    /// `None` on brokers that have no ids.
    pub fn topic_id(&self, name: &str) -> Result<Option<Uuid>, Pause> {
        ffi::topic_id(&self.client(), name, TIMEOUT).map_err(|code| self.refusal(&format!("the topic {name}"), code))
    }

    /// Adds the partitions that have a leader to `led`. Asking for the end of one that has none
    /// would fail the request for all of them.
    fn describe(&self, name: &str, led: &mut Vec<Partition>) -> Result<Topic, Pause> {
        let refused = |code| self.refusal(&format!("the topic {name}"), code);
        let metadata = self.client().fetch_metadata(Some(name), TIMEOUT);
        let metadata =
            metadata.map_err(|error| refused(error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail)))?;
        let topic = metadata.topics().first().ok_or_else(|| refused(RDKafkaErrorCode::UnknownTopicOrPartition))?;
        if let Some(error) = topic.error() {
            return Err(refused(error.into()));
        }
        let id = self.topic_id(name)?;
        let with_leader = topic.partitions().iter().filter(|partition| partition.leader() >= 0);
        led.extend(with_leader.map(|partition| Partition::new(name, partition.id())));
        Ok(Topic { id, ends: topic.partitions().iter().map(|partition| (partition.id(), None)).collect() })
    }

    fn refusal(&self, what: &str, code: RDKafkaErrorCode) -> Pause {
        match code {
            RDKafkaErrorCode::UnknownTopicOrPartition
            | RDKafkaErrorCode::UnknownTopic
            | RDKafkaErrorCode::InvalidTopic => Pause::new(PauseReason::TopicMissing, format!("{what} does not exist")),
            RDKafkaErrorCode::TopicAuthorizationFailed | RDKafkaErrorCode::GroupAuthorizationFailed => {
                Pause::new(PauseReason::KafkaAccess, format!("Kafka does not let this client read {what}"))
            }
            _ => self.unreachable(format!("no answer about {what}: {code}")),
        }
    }
}

fn known_offset(element: &rdkafka::topic_partition_list::TopicPartitionListElem) -> Option<i64> {
    element.offset().to_raw().filter(|offset| *offset >= 0 && element.error().is_ok())
}

pub fn list_of(partitions: &[Partition]) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for partition in partitions {
        list.add_partition(&partition.topic, partition.number);
    }
    list
}
