//! One pipeline's consumer, from joining its group to leaving it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tracing::Instrument;

use super::group::Group;
use super::lane::Lane;
use super::member::{LEAVE_DEADLINE, Member};
use super::partition::Partition;
use super::shared::Shared;
use super::survey::Survey;
use super::tasks::blocking;
use super::{compaction, missed_deletes, monitor, place, settings};
use crate::config::{Pipeline, Problem};
use crate::engine::Engine;
use crate::ledger::streams::{self, StoredStream};
use crate::model::record::Ends;
use crate::telemetry::Pauses;

/// The newer group protocol says nothing to a member that gets no partition.
const SILENT_ASSIGNMENT: Duration = Duration::from_secs(5);
/// With `LEAVE_DEADLINE`, this fits within the 30 seconds that Kubernetes allows by default.
const DRAIN_DEADLINE: Duration = Duration::from_secs(20);

/// Clients whose settings librdkafka has taken, and which have not joined the group.
pub struct Prepared(pub(super) Member);

/// One pipeline's consumer.
#[derive(Clone)]
pub struct Consumer(Arc<Shared>);

impl Prepared {
    pub fn new(pipeline: &Pipeline) -> Result<Self, Vec<Problem>> {
        match settings::problems(&pipeline.kafka) {
            problems if problems.is_empty() => Member::new(pipeline)
                .map(Self)
                .map_err(|error| vec![settings::refused(&pipeline.kafka, error)]),
            problems => Err(problems),
        }
    }

    pub fn feeding(self, engine: Arc<Engine>, pauses: Arc<Pauses>) -> Consumer {
        Consumer(Arc::new(Shared {
            engine,
            pauses,
            member: self.0,
            surveys: watch::Sender::new(None),
            assignment: watch::Sender::new(None),
            progress: Mutex::default(),
            compaction: compaction::Cache::default(),
        }))
    }
}

impl Consumer {
    /// Consumes until `stop`, then finishes the open transactions, commits and leaves the group.
    pub async fn run<T>(&self, stop: impl Future<Output = T>) -> Result<T, String> {
        let shared = &self.0;
        let mut lanes = JoinSet::new();
        let mut senders = Vec::new();
        for number in 0..shared.engine.lanes() {
            let (sender, commands) = mpsc::unbounded_channel();
            lanes.spawn(
                Lane::new(number, shared)
                    .map_err(|error| error.to_string())?
                    .run(commands)
                    .in_current_span(),
            );
            senders.push(sender);
        }
        shared
            .member
            .join(shared.engine.pipeline())
            .map_err(|error| error.to_string())?;
        let mut group = Group::new(shared, senders);
        let result = tokio::select! {
            reason = stop => Ok(reason),
            fatal = group.serve() => Err(format!("Kafka has shut this consumer out: {fatal}")),
            _ = lanes.join_next() => Err("a lane has crashed".to_owned()),
            never = monitor::keep_surveying(shared) => never,
            never = monitor::keep_watching_coordinator(shared) => never,
            never = missed_deletes::keep_counting_gaps(shared) => never,
        };

        group.close_lanes();
        let drained = async { while lanes.join_next().await.is_some() {} };
        tokio::select! {
            finished = tokio::time::timeout(DRAIN_DEADLINE, drained) => if finished.is_err() {
                tracing::warn!("a transaction did not finish in time, and is left to roll back");
            },
            _ = group.serve(), if result.is_ok() => {}
        }
        let member = shared.member.clone();
        let offsets = group.offsets();
        if tokio::time::timeout(LEAVE_DEADLINE, blocking(move || member.leave(&offsets)))
            .await
            .is_err()
        {
            tracing::warn!(
                "Kafka did not answer in time; the group will notice that this consumer has gone"
            );
        }
        for partition in shared.assignment.borrow().iter().flatten() {
            shared
                .engine
                .metrics()
                .forget_lag(&partition.topic, partition.number);
        }
        result
    }

    /// Waits until the pipeline, on whichever replicas, has reached the ends that were first seen.
    pub async fn caught_up(&self) {
        let shared = &self.0;
        let mut surveys = shared.surveys.subscribe();
        let first = surveys
            .wait_for(|survey| survey.as_ref().is_some_and(|survey| survey.is_complete()))
            .await
            .map(|survey| survey.clone());
        let Ok(Some(first)) = first else {
            return std::future::pending().await;
        };
        let started = Instant::now();
        let is_classic = settings::is_classic(&shared.engine.pipeline().kafka);
        loop {
            let is_left_out = !is_classic && started.elapsed() > SILENT_ASSIGNMENT;
            // Our own partitions first: that needs no query, and shows that each has been checked.
            let is_done = |partition: &Partition| {
                shared
                    .progress()
                    .get(partition)
                    .is_some_and(|progress| Some(progress.stored) >= first.end(partition))
            };
            if shared
                .assignment
                .borrow()
                .as_ref()
                .map_or(is_left_out, |owned| owned.iter().all(is_done))
            {
                let stored = shared
                    .engine
                    .store()
                    .transact(async |db| streams::all(db).await)
                    .await;
                if stored.is_ok_and(|stored| has_reached(&first, stored)) {
                    return;
                }
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// `None` while any partition does not answer.
    pub fn ends(&self) -> Option<Ends> {
        self.0.surveys.borrow().as_ref()?.ends().ok()
    }
}

fn has_reached(survey: &Survey, stored: Vec<StoredStream>) -> bool {
    let stored = place::by_partition(stored);
    survey.known_partitions().all(|(partition, _)| {
        let id = survey.topic(&partition.topic).and_then(|topic| topic.id);
        stored.get(&partition).is_some_and(|stream| {
            stream.topic_id.zip(id).is_none_or(|(was, is)| was == is)
                && Some(stream.next_offset) >= survey.end(&partition)
        })
    })
}
