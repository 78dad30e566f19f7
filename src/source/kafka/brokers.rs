//! Asks the brokers so that one which does not answer holds up nothing but its own partitions.
//!
//! librdkafka would send what any broker can answer to the one that it takes for the controller, and
//! fail a question for several leaders as a whole.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};

use super::ffi::{Broker, Isolation, Listed, Replies, Reply};
use super::known_brokers::{Standing, is_answer};
use super::member::Member;
use super::partition::Partition;
use crate::model::pause::{Pause, PauseReason};

pub const TIMEOUT: Duration = Duration::from_secs(5);
/// How long one broker has to answer before the next is asked as well.
const HEDGE_AFTER: Duration = Duration::from_millis(500);
/// How long a leader that did not answer the last time is waited for.
const GRACE: Duration = Duration::from_millis(250);

/// Which offset of a partition is asked for.
#[derive(Clone, Copy)]
pub enum Wanted {
    Earliest,
    /// The one after the last record that may be read.
    End,
    /// The end, with the records of open transactions.
    HighWatermark,
    /// That of the first record at or after this time, in milliseconds.
    At(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: i64,
    /// Only for [`Wanted::At`].
    pub time_millis: i64,
}

/// `None` where no record is as late as the wanted time.
pub type Offsets = HashMap<Partition, Result<Option<Found>, Pause>>;

/// These block, each for a few seconds at most.
impl Member {
    /// The first reply to a request that any broker can answer. `topic` is one that it is about.
    pub(super) fn ask_any<T: Reply>(
        &self,
        topic: &str,
        send: impl Fn(&Replies<T>, i32, Instant) -> Result<(), RDKafkaErrorCode>,
    ) -> Result<Vec<T>, RDKafkaErrorCode> {
        let mut untried = self.broker_ids(topic)?.into_iter();
        let replies = Replies::new(self.client())?;
        let deadline = Instant::now() + TIMEOUT;
        let mut outstanding = 0;
        let mut error = RDKafkaErrorCode::OperationTimedOut;
        while Instant::now() < deadline {
            if let Some(broker) = untried.next() {
                send(&replies, broker, deadline)?;
                outstanding += 1;
            } else if outstanding == 0 {
                break;
            }
            match replies.next(deadline.min(Instant::now() + HEDGE_AFTER)) {
                Some((broker, Ok(reply))) => {
                    self.brokers().prefer(broker);
                    return Ok(reply);
                }
                Some((_, Err(code))) => {
                    outstanding -= 1;
                    error = code;
                }
                None => {}
            }
        }
        // The cluster may have come back with other brokers.
        self.brokers().forget();
        Err(error)
    }

    /// One result for each partition. The leaders are asked at once, with one request each.
    pub(super) fn ask_leaders(
        &self,
        partitions: impl IntoIterator<Item = (Partition, Broker)>,
        wanted: Wanted,
    ) -> Offsets {
        let mut by_leader = BTreeMap::<Broker, Vec<Partition>>::new();
        for (partition, leader) in partitions {
            by_leader.entry(leader).or_default().push(partition);
        }
        let asked_at = Instant::now();
        let send = |(leader, led): (&Broker, &Vec<Partition>)| {
            let standing = self.brokers().standing(leader.id);
            let request = (standing != Standing::Probed)
                .then(|| self.request_offsets(leader, led, wanted, asked_at));
            (standing, request.flatten())
        };
        let requests: Vec<_> = by_leader.iter().map(send).collect();

        let mut offsets = HashMap::new();
        for ((leader, led), (standing, request)) in by_leader.into_iter().zip(requests) {
            let until = asked_at
                + if standing == Standing::Answering {
                    TIMEOUT
                } else {
                    GRACE
                };
            let mut listed = request
                .and_then(|request| self.await_offsets(&leader, request, until))
                .unwrap_or_default();
            listed.retain(|listed| listed.error.is_some() || listed.offset >= -1);
            self.forget_outdated_epochs(&listed);
            if listed.len() < led.len() {
                let pause = self.unreachable(format!(
                    "{leader} does not answer, and leads {}",
                    some_of(&led)
                ));
                let pause = with_fix(pause, &leader);
                offsets.extend(
                    led.into_iter()
                        .map(|partition| (partition, Err(pause.clone()))),
                );
            }
            offsets.extend(
                listed
                    .into_iter()
                    .map(|listed| (listed.partition.clone(), self.found(&leader, listed))),
            );
        }
        offsets
    }

    fn broker_ids(&self, topic: &str) -> Result<Vec<i32>, RDKafkaErrorCode> {
        if self.brokers().is_empty() {
            let metadata = self.client().fetch_metadata(Some(topic), TIMEOUT);
            let metadata = metadata
                .map_err(|error| error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail))?;
            let mut ids: Vec<i32> = metadata
                .brokers()
                .iter()
                .map(|broker| broker.id())
                .collect();
            // Or every replica would ask the same one.
            fastrand::shuffle(&mut ids);
            self.brokers().learn(ids);
        }
        Ok(self.brokers().in_order())
    }

    fn request_offsets(
        &self,
        leader: &Broker,
        led: &[Partition],
        wanted: Wanted,
        now: Instant,
    ) -> Option<Replies<Listed>> {
        let (offset, isolation) = match wanted {
            Wanted::Earliest => (Offset::Beginning, Isolation::Committed),
            Wanted::End => (Offset::End, Isolation::Committed),
            Wanted::HighWatermark => (Offset::End, Isolation::Uncommitted),
            Wanted::At(millis) => (Offset::Offset(millis.max(0)), Isolation::Committed),
        };
        let mut list = list_of(led);
        list.set_all_offsets(offset).ok()?;
        let request = Replies::new(self.client()).ok()?;
        request
            .list_offsets(leader.id, &list, isolation, now + TIMEOUT)
            .ok()?;
        Some(request)
    }

    fn await_offsets(
        &self,
        leader: &Broker,
        request: Replies<Listed>,
        until: Instant,
    ) -> Option<Vec<Listed>> {
        let probe = match request.next(until) {
            Some((_, Ok(listed))) if is_answer(&listed) => {
                self.brokers().note_answer(leader.id);
                return Some(listed);
            }
            Some(_) => None,
            None => Some(request),
        };
        self.brokers().note_silence(leader.id, probe);
        None
    }

    /// librdkafka keeps the highest leader epochs that it has seen for a topic without an id, even once
    /// that was created again. Only the failure of its older call for offsets makes it forget them.
    fn forget_outdated_epochs(&self, listed: &[Listed]) {
        let ahead = listed
            .iter()
            .filter(|listed| listed.error == Some(RDKafkaErrorCode::UnknownLeaderEpoch));
        let mut list = list_of(
            &ahead
                .map(|listed| listed.partition.clone())
                .collect::<Vec<_>>(),
        );
        if list.count() > 0 && list.set_all_offsets(Offset::End).is_ok() {
            let _ = self.client().offsets_for_times(list, TIMEOUT);
        }
    }

    fn found(&self, leader: &Broker, listed: Listed) -> Result<Option<Found>, Pause> {
        let Listed {
            partition,
            error,
            offset,
            time_millis,
        } = listed;
        match error {
            None => Ok((offset >= 0).then_some(Found {
                offset,
                time_millis,
            })),
            Some(code @ RDKafkaErrorCode::TopicAuthorizationFailed) => {
                Err(self.refusal(&format!("the topic {}", partition.topic), code))
            }
            Some(code) => Err(Pause::new(
                PauseReason::KafkaUnavailable,
                format!("{leader} does not serve {partition}: {code}"),
            )),
        }
    }
}

impl std::fmt::Display for Broker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "broker {} at {}", self.id, self.address)
    }
}

fn with_fix(pause: Pause, leader: &Broker) -> Pause {
    if pause.reason != PauseReason::KafkaUnavailable {
        return pause;
    }
    let fix = format!(
        "check that broker {} is up, and that {}, the address that it advertises, can be reached from here; other partitions go on",
        leader.id, leader.address
    );
    Pause {
        fix: Some(fix),
        ..pause
    }
}

/// The first few, in words.
pub fn some_of(all: &[impl ToString]) -> String {
    const NAMED: usize = 3;
    let named = all
        .iter()
        .take(NAMED)
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(", ");
    match all.len().saturating_sub(NAMED) {
        0 => named,
        others => format!("{named} and {others} more"),
    }
}

pub fn list_of(partitions: &[Partition]) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for partition in partitions {
        list.add_partition(&partition.topic, partition.number);
    }
    list
}
