//! The pipeline's seat in its consumer group.
//!
//! The member only learns which partitions are ours and commits their offsets. It keeps them
//! paused, and lanes fetch them with clients of their own. So it goes on polling however slow the
//! database is, and a rebalance never waits for Postgres: the stored offset fences the old owner.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};
use tokio::sync::Notify;

use super::known_brokers::Brokers;
use super::partition::Partition;
use super::renewal::Renewal;
use super::{oauth, settings, subscription};
use crate::config::{Kafka, Pipeline};
use crate::model::pause::{Pause, PauseReason};
use crate::model::sync::lock;

/// How long a client has to leave its group.
pub const LEAVE_DEADLINE: Duration = Duration::from_secs(5);

const POLLS_A_SERVING: usize = 16;
/// A client that never stops logging must not hold its thread.
const MAX_SERVINGS: usize = 1000;

#[derive(Debug)]
pub enum Change {
    Assigned(Vec<Partition>),
    Revoked(Vec<Partition>),
}

pub type Client = Arc<BaseConsumer<Callbacks>>;

#[derive(Clone)]
pub struct Member {
    seat: Arc<Mutex<Seat>>,
    has_events: Arc<Notify>,
    brokers: Arc<Mutex<Brokers>>,
}

/// The client changes when its credentials do.
struct Seat {
    client: Client,
    renewal: Renewal,
    /// Empty until it joins.
    topics: Vec<String>,
    /// A client that is leaving the group. Its successor joins after that.
    leaving: Option<(Client, Instant)>,
}

#[derive(Default)]
pub struct Callbacks {
    changes: Mutex<Vec<Change>>,
    owned: Mutex<HashSet<Partition>>,
    commit_failed: AtomicBool,
    /// Set by a log line or an error, which come in bursts.
    has_spoken: AtomicBool,
    /// The last word from a connection, which says more than a request's timeout does.
    last_error: Mutex<Option<(RDKafkaErrorCode, String)>>,
}

impl ClientContext for Callbacks {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, line: &str) {
        self.has_spoken.store(true, Ordering::Relaxed);
        tracing::debug!(facility, "librdkafka: {line}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.has_spoken.store(true, Ordering::Relaxed);
        match error.rdkafka_error_code() {
            None | Some(RDKafkaErrorCode::AllBrokersDown) => {}
            Some(code) => *lock(&self.last_error) = Some((code, reason.to_owned())),
        }
    }
}

impl ConsumerContext for Callbacks {
    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance) {
        let partitions =
            |list: &TopicPartitionList| list.elements().iter().map(Partition::of).collect();
        let change = match rebalance {
            Rebalance::Assign(list) => {
                // Whatever slips through is dropped by `poll`.
                let _ = consumer.pause(list);
                Change::Assigned(partitions(list))
            }
            Rebalance::Revoke(list) => Change::Revoked(partitions(list)),
            Rebalance::Error(error) => return tracing::warn!(%error, "a rebalance failed"),
        };
        match &change {
            Change::Assigned(partitions) => lock(&self.owned).extend(partitions.iter().cloned()),
            Change::Revoked(partitions) => {
                lock(&self.owned).retain(|owned| !partitions.contains(owned))
            }
        }
        lock(&self.changes).push(change);
    }

    fn commit_callback(&self, result: KafkaResult<()>, offsets: &TopicPartitionList) {
        if let Err(error) = result.and_then(|()| {
            offsets
                .elements()
                .iter()
                .try_for_each(|element| element.error())
        }) {
            tracing::debug!(%error, "Kafka did not take a commit; it will be sent again");
            self.commit_failed.store(true, Ordering::Relaxed);
        }
    }
}

/// A client that logs in as `kafka` says, and wakes `has_events`.
pub fn create(
    kafka: &Kafka,
    settings: &ClientConfig,
    has_events: &Arc<Notify>,
) -> KafkaResult<Client> {
    let mut client: BaseConsumer<_> = settings.create_with_context(Callbacks::default())?;
    let waker = has_events.clone();
    client.set_nonempty_callback(move || waker.notify_one());
    let client = Arc::new(client);
    oauth::supply(kafka, &client, Consumer::client);
    Ok(client)
}

/// Log lines go ahead of errors and rebalances in the queue, so it is served until they have run out.
/// `None` follows each callback too, and does not mean that the queue is empty.
fn serve(client: &Client) {
    for _ in 0..MAX_SERVINGS {
        for _ in 0..POLLS_A_SERVING {
            let _ = client.poll(Duration::ZERO);
        }
        if !client.context().has_spoken.swap(false, Ordering::Relaxed) {
            return;
        }
    }
}

impl Seat {
    fn subscribe(&self) -> KafkaResult<()> {
        self.client
            .subscribe(&self.topics.iter().map(String::as_str).collect::<Vec<_>>())
    }

    /// Returns what the client that leaves has to say, which ends with giving up all that it had.
    fn renew(&mut self, has_events: &Arc<Notify>) -> KafkaResult<Vec<Change>> {
        let Some((old, since)) = &self.leaving else {
            if let Some(new) = self
                .renewal
                .replacement(|kafka| create(kafka, &settings::for_member(kafka), has_events))
            {
                tracing::info!(
                    "Kafka's credentials have changed; joining the group again with the new ones"
                );
                let old = std::mem::replace(&mut self.client, new);
                // If it cannot say so, the group notices when its session ends.
                let _ = old.close_queue();
                self.leaving = Some((old, Instant::now()));
            }
            return Ok(Vec::new());
        };
        serve(old);
        let mut changes = std::mem::take(&mut *lock(&old.context().changes));
        if let Some((old, _)) = (old.closed() || since.elapsed() > LEAVE_DEADLINE)
            .then(|| self.leaving.take())
            .flatten()
        {
            changes.push(Change::Revoked(
                lock(&old.context().owned).drain().collect(),
            ));
            tokio::task::spawn_blocking(move || drop(old));
            self.subscribe()?;
        }
        Ok(changes)
    }
}

impl Member {
    /// Does not join the group yet.
    pub fn new(pipeline: &Pipeline) -> KafkaResult<Self> {
        let kafka = &pipeline.kafka;
        let has_events = Arc::new(Notify::new());
        let renewal = Renewal::new(kafka);
        let client = create(kafka, &settings::for_member(kafka), &has_events)?;
        let seat = Seat {
            client,
            renewal,
            topics: Vec::new(),
            leaving: None,
        };
        Ok(Self {
            seat: Arc::new(Mutex::new(seat)),
            has_events,
            brokers: Arc::default(),
        })
    }

    pub(super) fn client(&self) -> Client {
        lock(&self.seat).client.clone()
    }

    pub(super) fn brokers(&self) -> MutexGuard<'_, Brokers> {
        lock(&self.brokers)
    }

    pub fn join(&self, pipeline: &Pipeline) -> KafkaResult<()> {
        let mut seat = lock(&self.seat);
        seat.topics = subscription::of(pipeline.topics());
        seat.subscribe()
    }

    pub async fn wait_for_events(&self) {
        self.has_events.notified().await;
    }

    /// Serves the client. The error is one after which it cannot go on.
    pub fn poll(&self) -> Result<Vec<Change>, String> {
        let mut changes = lock(&self.seat)
            .renew(&self.has_events)
            .map_err(|error| error.to_string())?;
        let client = self.client();
        serve(&client);
        changes.append(&mut lock(&client.context().changes));
        client
            .client()
            .fatal_error()
            .map_or(Ok(changes), |(_, reason)| Err(reason))
    }

    /// Why the group has not let us in, if it has said so since the last call.
    pub fn take_refusal(&self) -> Option<Pause> {
        use RDKafkaErrorCode::{
            GroupAuthorizationFailed, InconsistentGroupProtocol, InvalidGroupId,
            InvalidSessionTimeout,
        };
        let (_, reason) = lock(&self.client().context().last_error).take_if(|(code, _)| {
            matches!(
                code,
                GroupAuthorizationFailed
                    | InconsistentGroupProtocol
                    | InvalidGroupId
                    | InvalidSessionTimeout
            )
        })?;
        Some(self.denied(format!("Kafka refuses this member of the group: {reason}")))
    }

    /// Commits each offset with its metadata.
    pub fn commit(
        &self,
        offsets: &[(Partition, i64, String)],
        mode: CommitMode,
    ) -> KafkaResult<()> {
        let mut list = TopicPartitionList::new();
        for (partition, offset, metadata) in offsets {
            let mut element = list.add_partition(&partition.topic, partition.number);
            element.set_offset(Offset::Offset(*offset))?;
            element.set_metadata(metadata);
        }
        if offsets.is_empty() {
            Ok(())
        } else {
            self.client().commit(&list, mode)
        }
    }

    /// Whether a commit has failed since the last call.
    pub fn take_commit_failure(&self) -> bool {
        self.client()
            .context()
            .commit_failed
            .swap(false, Ordering::Relaxed)
    }

    /// The pause for a login or a request that the brokers have refused.
    pub(super) fn denied(&self, cause: String) -> Pause {
        let pause = Pause::new(PauseReason::KafkaAccess, cause);
        oauth::advise(lock(&self.seat).renewal.kafka(), pause)
    }

    /// The pause for a request that got no answer.
    pub(super) fn unreachable(&self, what: impl std::fmt::Display) -> Pause {
        let client = self.client();
        // Nothing else serves a client that only asks questions, and its errors wait in its queue.
        if lock(&self.seat).topics.is_empty() {
            serve(&client);
        }
        let last_error = lock(&client.context().last_error).clone();
        match last_error {
            Some((code, reason)) if is_refused_login(code, &reason) => {
                self.denied(format!("Kafka: {reason}"))
            }
            Some((_, reason)) => Pause::new(
                PauseReason::KafkaUnavailable,
                format!("Kafka: {what}; the last error was: {reason}"),
            ),
            None => Pause::new(PauseReason::KafkaUnavailable, format!("Kafka: {what}")),
        }
    }

    /// Commits for the last time and leaves the group. Blocks.
    pub fn leave(self, offsets: &[(Partition, i64, String)]) {
        if let Err(error) = self.commit(offsets, CommitMode::Sync) {
            tracing::warn!(%error, "Kafka did not take the last commit; the offsets in Postgres stand");
        }
        let client = self.client();
        if client.close_queue().is_ok() {
            while !client.closed() {
                let _ = client.poll(Duration::from_millis(10));
            }
        }
    }
}

/// Whether a connection's error is one that waiting will not cure. TLS also fails when a broker
/// goes away during a handshake, and only the wording tells that from a refused certificate.
pub fn is_refused_login(code: RDKafkaErrorCode, reason: &str) -> bool {
    code == RDKafkaErrorCode::Authentication
        || reason.contains("certificate")
        || reason.contains("alert unknown ca")
}
