//! Asks the brokers about topics, the ends of their partitions, and the group's offsets. The number of
//! round trips does not grow with the number of topics.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use uuid::Uuid;

use super::brokers::{Found, Offsets, TIMEOUT, Wanted, list_of};
use super::ffi;
use super::ffi::{Broker, Description, Replies};
use super::member::Member;
use super::partition::Partition;
use super::start::{GroupOffset, Log};
use crate::config::{matches_topic, nearest};
use crate::model::pause::{Pause, PauseReason};
use crate::model::record::Ends;

/// What the brokers said of a pipeline's topics.
pub struct Survey {
    pub topics: BTreeMap<String, Result<Topic, Pause>>,
    /// From before the first request.
    pub taken_at: Instant,
    /// When the topics' ids had been read.
    pub described_at: Instant,
}

#[derive(Default)]
pub struct Topic {
    pub id: Option<Uuid>,
    /// Each is an error unless its leader has answered.
    pub partitions: BTreeMap<i32, Result<Led, Pause>>,
}

pub struct Led {
    pub leader: Broker,
    /// The offset after the last record that may be read.
    pub end: i64,
}

impl Survey {
    pub fn topic(&self, name: &str) -> Option<&Topic> {
        self.topics.get(name)?.as_ref().ok()
    }

    pub fn end(&self, partition: &Partition) -> Option<i64> {
        Some(
            self.topic(&partition.topic)?
                .partitions
                .get(&partition.number)?
                .as_ref()
                .ok()?
                .end,
        )
    }

    pub fn led(&self, partition: &Partition) -> Result<&Led, Pause> {
        let topic = self
            .topics
            .get(&partition.topic)
            .map(Result::as_ref)
            .transpose()
            .map_err(Pause::clone)?;
        match topic.and_then(|topic| topic.partitions.get(&partition.number)) {
            Some(led) => led.as_ref().map_err(Pause::clone),
            None => Err(leaderless(partition)),
        }
    }

    /// The partitions of the topics that have answered.
    pub fn known_partitions(&self) -> impl Iterator<Item = (Partition, &Result<Led, Pause>)> {
        self.topics.iter().flat_map(|(name, topic)| {
            let partitions = topic.iter().flat_map(|topic| &topic.partitions);
            partitions.map(move |(&number, led)| (Partition::new(name, number), led))
        })
    }

    /// Fails unless every topic has answered.
    pub fn partitions(&self) -> Result<Vec<Partition>, Pause> {
        match self.topics.values().find_map(|topic| topic.as_ref().err()) {
            Some(pause) => Err(pause.clone()),
            None => Ok(self
                .known_partitions()
                .map(|(partition, _)| partition)
                .collect()),
        }
    }

    /// Fails unless every partition has answered.
    pub fn ends(&self) -> Result<Ends, Pause> {
        let mut offsets = HashMap::new();
        for partition in self.partitions()? {
            let end = self.led(&partition)?.end;
            offsets.insert((partition.topic, partition.number), end);
        }
        Ok(Ends {
            offsets,
            seen_at: self.taken_at,
        })
    }

    pub fn is_complete(&self) -> bool {
        self.topics.values().all(|topic| {
            topic
                .as_ref()
                .is_ok_and(|topic| topic.partitions.values().all(Result::is_ok))
        })
    }
}

/// These block, each for a few seconds at most.
impl Member {
    pub fn survey<'a>(&self, topics: impl IntoIterator<Item = &'a str>) -> Survey {
        let taken_at = Instant::now();
        let (patterns, named): (BTreeSet<&str>, BTreeSet<&str>) =
            topics.into_iter().partition(|name| name.contains('*'));
        let (matched, outage) = self.matching(&patterns);
        let names = named
            .iter()
            .copied()
            .chain(matched.iter().map(String::as_str))
            .collect();
        let mut described = self.describe(&names);
        // A topic that was deleted since it was listed is simply no longer matched.
        described.retain(|name, topic| {
            named.contains(name.as_str())
                || !topic
                    .as_ref()
                    .is_err_and(|pause| pause.reason == PauseReason::TopicMissing)
        });
        let described_at = Instant::now();

        let ends = self.ask_leaders(
            described.values().flatten().flat_map(leaders_of),
            Wanted::End,
        );
        let mut topics: BTreeMap<_, _> = described
            .into_iter()
            .map(|(name, topic)| (name, topic.map(|topic| with_ends(topic, &ends))))
            .collect();
        // A pattern has no partition of its own, and can be paused.
        for pattern in patterns {
            topics.insert(
                pattern.to_owned(),
                outage.clone().map_or(Ok(Topic::default()), Err),
            );
        }
        let survey = Survey {
            topics,
            taken_at,
            described_at,
        };
        if !survey.is_complete() {
            self.brokers().rotate();
        }
        survey
    }

    /// Lists every topic of the cluster, which is too much to ask on each of a replica's surveys.
    pub fn suggest_topics(&self, survey: &mut Survey) {
        let mut all = None;
        let own: Vec<String> = survey.topics.keys().cloned().collect();
        for (name, topic) in &mut survey.topics {
            let Some(pause) = topic
                .as_mut()
                .err()
                .filter(|pause| pause.reason == PauseReason::TopicMissing)
            else {
                continue;
            };
            let all = all.get_or_insert_with(|| self.all_topics().unwrap_or_default());
            let near = nearest(
                name,
                all.iter()
                    .filter(|other| !own.contains(other))
                    .map(String::as_str),
            );
            pause.fix = near.map(|near| format!("did you mean `{near}`? If not, create the topic"));
        }
    }

    /// One result for each partition.
    pub fn logs(
        &self,
        survey: &Survey,
        partitions: &[Partition],
    ) -> Vec<(Partition, Result<Log, Pause>)> {
        let earliest = self.offsets(survey, partitions, Wanted::Earliest);
        let log = |partition: &Partition| {
            Ok(Log {
                topic_id: survey.topic(&partition.topic).and_then(|topic| topic.id),
                end: survey.led(partition)?.end,
                earliest: required(&earliest, partition)?.offset,
            })
        };
        partitions
            .iter()
            .map(|partition| (partition.clone(), log(partition)))
            .collect()
    }

    /// Leaves out the partitions that did not answer the survey.
    pub fn offsets(&self, survey: &Survey, partitions: &[Partition], wanted: Wanted) -> Offsets {
        let with_leader = |partition: &Partition| {
            Some((
                partition.clone(),
                survey.led(partition).ok()?.leader.clone(),
            ))
        };
        self.ask_leaders(partitions.iter().filter_map(with_leader), wanted)
    }

    pub fn group_offsets(
        &self,
        partitions: &[Partition],
    ) -> Result<HashMap<Partition, GroupOffset>, Pause> {
        let refused = |error: rdkafka::error::KafkaError| {
            self.refusal(
                "the group's offsets",
                error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail),
            )
        };
        let answer = self
            .client()
            .committed_offsets(list_of(partitions), TIMEOUT)
            .map_err(refused)?;
        let mut offsets = HashMap::new();
        for (element, metadata) in answer.elements().iter().zip(ffi::commit_metadata(&answer)) {
            element.error().map_err(refused)?;
            let offset = element.offset().to_raw().filter(|offset| *offset >= 0);
            offsets.extend(
                offset.map(|offset| (Partition::of(element), GroupOffset { offset, metadata })),
            );
        }
        Ok(offsets)
    }

    /// One result for each name, from one request.
    pub fn describe(&self, names: &BTreeSet<&str>) -> BTreeMap<String, Result<Description, Pause>> {
        let names: Vec<&str> = names.iter().copied().collect();
        let Some(first) = names.first() else {
            return BTreeMap::new();
        };
        let send = |replies: &Replies<Description>, broker, deadline| {
            replies.describe_topics(broker, &names, deadline)
        };
        let descriptions = match self.ask_any(first, send) {
            Ok(descriptions) => descriptions,
            Err(code) => {
                let outage = self.unreachable(format!("no answer about the topic {first}: {code}"));
                return names
                    .iter()
                    .map(|&name| (name.to_owned(), Err(outage.clone())))
                    .collect();
            }
        };
        self.brokers().learn(
            descriptions
                .iter()
                .flat_map(|topic| topic.leaders.values().flatten())
                .map(|leader| leader.id),
        );
        let mut by_name: HashMap<_, _> = descriptions
            .into_iter()
            .map(|topic| (topic.name.clone(), topic))
            .collect();
        let result = |&name: &&str| {
            let topic = by_name.remove(name).ok_or(RDKafkaErrorCode::UnknownTopic);
            let topic = topic.and_then(|topic| topic.error.map_or(Ok(topic), Err));
            (
                name.to_owned(),
                topic.map_err(|code| self.refusal(&format!("the topic {name}"), code)),
            )
        };
        names.iter().map(result).collect()
    }

    /// The topics that match. If they cannot be listed: those that matched before, and why.
    fn matching(&self, patterns: &BTreeSet<&str>) -> (Vec<String>, Option<Pause>) {
        if patterns.is_empty() {
            return (Vec::new(), None);
        }
        let outage = self
            .all_topics()
            .map(|all| self.brokers().topics = all)
            .err();
        let is_matched =
            |name: &&String| patterns.iter().any(|pattern| matches_topic(pattern, name));
        (
            self.brokers()
                .topics
                .iter()
                .filter(is_matched)
                .cloned()
                .collect(),
            outage,
        )
    }

    fn all_topics(&self) -> Result<Vec<String>, Pause> {
        let metadata = self
            .client()
            .fetch_metadata(None, TIMEOUT)
            .map_err(|error| self.unreachable(error))?;
        Ok(metadata
            .topics()
            .iter()
            .map(|topic| topic.name().to_owned())
            .collect())
    }

    pub(super) fn refusal(&self, what: &str, code: RDKafkaErrorCode) -> Pause {
        match code {
            RDKafkaErrorCode::UnknownTopicOrPartition
            | RDKafkaErrorCode::UnknownTopic
            | RDKafkaErrorCode::InvalidTopic => {
                Pause::new(PauseReason::TopicMissing, format!("{what} does not exist"))
            }
            RDKafkaErrorCode::TopicAuthorizationFailed
            | RDKafkaErrorCode::GroupAuthorizationFailed => {
                self.denied(format!("Kafka does not let this client read {what}"))
            }
            _ => self.unreachable(format!("no answer about {what}: {code}")),
        }
    }
}

fn leaders_of(topic: &Description) -> impl Iterator<Item = (Partition, Broker)> {
    topic.leaders.iter().filter_map(|(&number, leader)| {
        Some((Partition::new(&topic.name, number), leader.clone()?))
    })
}

fn with_ends(
    Description {
        name, id, leaders, ..
    }: Description,
    ends: &Offsets,
) -> Topic {
    let led = |number, leader: Option<Broker>| {
        let partition = Partition::new(&name, number);
        let leader = leader.ok_or_else(|| leaderless(&partition))?;
        Ok(Led {
            leader,
            end: required(ends, &partition)?.offset,
        })
    };
    Topic {
        id,
        partitions: leaders
            .into_iter()
            .map(|(number, leader)| (number, led(number, leader)))
            .collect(),
    }
}

/// For an offset that every partition has.
fn required(offsets: &Offsets, partition: &Partition) -> Result<Found, Pause> {
    offsets
        .get(partition)
        .cloned()
        .unwrap_or(Ok(None))?
        .ok_or_else(|| leaderless(partition))
}

fn leaderless(partition: &Partition) -> Pause {
    Pause {
        fix: Some("start a broker that has a replica of it; other partitions go on".to_owned()),
        ..Pause::new(
            PauseReason::KafkaUnavailable,
            format!("{partition} has no leader"),
        )
    }
}
