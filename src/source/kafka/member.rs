//! The pipeline's seat in its consumer group.
//!
//! The member only learns which partitions are ours and commits their offsets. It keeps them
//! paused, and lanes fetch them with clients of their own. So it goes on polling however slow the
//! database is, and a rebalance never waits for Postgres: the stored offset fences the old owner.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use tokio::sync::Notify;

use super::{Partition, settings};
use crate::config::Pipeline;
use crate::pause::{Pause, PauseReason};

#[derive(Debug)]
pub enum Change {
    Assigned(Vec<Partition>),
    Revoked(Vec<Partition>),
}

#[derive(Clone)]
pub struct Member {
    pub(super) client: Arc<BaseConsumer<Callbacks>>,
    has_events: Arc<Notify>,
}

#[derive(Default)]
pub struct Callbacks {
    changes: Mutex<Vec<Change>>,
    commit_failed: AtomicBool,
    /// The last word from a connection, which says more than a request's timeout does.
    last_error: Mutex<Option<(RDKafkaErrorCode, String)>>,
}

impl ClientContext for Callbacks {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, line: &str) {
        tracing::debug!(facility, "librdkafka: {line}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            None | Some(RDKafkaErrorCode::AllBrokersDown) => {}
            Some(code) => {
                *self.last_error.lock().unwrap_or_else(PoisonError::into_inner) = Some((code, reason.to_owned()))
            }
        }
    }
}

impl ConsumerContext for Callbacks {
    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance) {
        let partitions = |list: &TopicPartitionList| list.elements().iter().map(Partition::of).collect();
        let change = match rebalance {
            Rebalance::Assign(list) => {
                // Whatever slips through is dropped by `poll`.
                let _ = consumer.pause(list);
                Change::Assigned(partitions(list))
            }
            Rebalance::Revoke(list) => Change::Revoked(partitions(list)),
            Rebalance::Error(error) => return tracing::warn!(%error, "a rebalance failed"),
        };
        self.changes.lock().unwrap_or_else(PoisonError::into_inner).push(change);
    }

    fn commit_callback(&self, result: KafkaResult<()>, offsets: &TopicPartitionList) {
        if let Err(error) = result.and_then(|()| offsets.elements().iter().try_for_each(|element| element.error())) {
            tracing::debug!(%error, "Kafka did not take a commit; it will be sent again");
            self.commit_failed.store(true, Ordering::Relaxed);
        }
    }
}

impl Member {
    /// Does not join the group yet.
    pub fn new(pipeline: &Pipeline) -> KafkaResult<Self> {
        let mut client: BaseConsumer<_> =
            settings::for_member(&pipeline.kafka).create_with_context(Callbacks::default())?;
        let has_events = Arc::new(Notify::new());
        let waker = has_events.clone();
        client.set_nonempty_callback(move || waker.notify_one());
        Ok(Self { client: Arc::new(client), has_events })
    }

    pub fn join(&self, pipeline: &Pipeline) -> KafkaResult<()> {
        self.client.subscribe(&pipeline.topics().collect::<Vec<_>>())
    }

    pub async fn wait_for_events(&self) {
        self.has_events.notified().await;
    }

    /// Serves the client. The error is one after which it cannot go on.
    pub fn poll(&self) -> Result<Vec<Change>, String> {
        // `None` follows each callback too, so it does not mean that the queue is empty.
        for _ in 0..16 {
            let _ = self.client.poll(Duration::ZERO);
        }
        match self.client.client().fatal_error() {
            Some((_, reason)) => Err(reason),
            None => {
                Ok(std::mem::take(&mut self.client.context().changes.lock().unwrap_or_else(PoisonError::into_inner)))
            }
        }
    }

    /// Why the group has not let us in, if it has said so since the last call.
    pub fn take_refusal(&self) -> Option<Pause> {
        use RDKafkaErrorCode::{
            GroupAuthorizationFailed, InconsistentGroupProtocol, InvalidGroupId, InvalidSessionTimeout,
        };
        let mut last_error = self.client.context().last_error.lock().unwrap_or_else(PoisonError::into_inner);
        let (_, reason) = last_error.take_if(|(code, _)| {
            matches!(
                code,
                GroupAuthorizationFailed | InconsistentGroupProtocol | InvalidGroupId | InvalidSessionTimeout
            )
        })?;
        Some(Pause::new(PauseReason::KafkaAccess, format!("Kafka refuses this member of the group: {reason}")))
    }

    /// Commits each offset with its metadata.
    pub fn commit(&self, offsets: &[(Partition, i64, String)], mode: CommitMode) -> KafkaResult<()> {
        let mut list = TopicPartitionList::new();
        for (partition, offset, metadata) in offsets {
            let mut element = list.add_partition(&partition.topic, partition.number);
            element.set_offset(Offset::Offset(*offset))?;
            element.set_metadata(metadata);
        }
        if offsets.is_empty() { Ok(()) } else { self.client.commit(&list, mode) }
    }

    /// Whether a commit has failed since the last call.
    pub fn take_commit_failure(&self) -> bool {
        self.client.context().commit_failed.swap(false, Ordering::Relaxed)
    }

    /// The pause for a request that got no answer.
    pub(super) fn unreachable(&self, what: impl std::fmt::Display) -> Pause {
        match self.client.context().last_error.lock().unwrap_or_else(PoisonError::into_inner).clone() {
            Some((RDKafkaErrorCode::Authentication, reason)) => {
                Pause::new(PauseReason::KafkaAccess, format!("Kafka: {reason}"))
            }
            Some((_, reason)) => {
                Pause::new(PauseReason::KafkaUnavailable, format!("Kafka: {what}; the last error was: {reason}"))
            }
            None => Pause::new(PauseReason::KafkaUnavailable, format!("Kafka: {what}")),
        }
    }

    /// Commits for the last time and leaves the group. Blocks.
    pub fn leave(self, offsets: &[(Partition, i64, String)]) {
        if let Err(error) = self.commit(offsets, CommitMode::Sync) {
            tracing::warn!(%error, "Kafka did not take the last commit; the offsets in Postgres stand");
        }
        if self.client.close_queue().is_ok() {
            while !self.client.closed() {
                let _ = self.client.poll(Duration::from_millis(10));
            }
        }
    }
}
