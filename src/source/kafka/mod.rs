//! Kafka as a source: a member of the consumer group, and lanes that fetch and apply.

mod backoff;
mod brokers;
mod compaction;
mod cursor;
mod fetcher;
mod ffi;
mod group;
mod holds;
mod inflate;
mod inspect;
mod intake;
mod known_brokers;
mod lane;
mod member;
mod monitor;
mod oauth;
mod place;
mod preflight;
mod quota;
mod reader;
mod renewal;
mod settings;
mod stall;
mod start;
mod subscription;
mod survey;
mod track;
mod turns;
mod warnings;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rdkafka::topic_partition_list::TopicPartitionListElem;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinError, JoinSet};
use tracing::Instrument;

pub use self::compaction::missed_deletes;
pub use self::inspect::{Inspector, View, Views};
pub use self::member::is_refused_login;
pub use self::oauth::supply as supply_tokens;
pub use self::renewal::Renewal;
pub use self::settings::for_producer;
pub use self::warnings::of_gaps as gap_warnings;

use self::group::Group;
use self::lane::Lane;
use self::member::Member;
use self::survey::Survey;
use crate::config::{Pipeline, Problem};
use crate::engine::Engine;
use crate::ledger::streams::{self, StoredStream};
use crate::model::record::Ends;
use crate::model::sync::lock;
use crate::telemetry::Pauses;

/// The newer group protocol says nothing to a member that gets no partition.
const SILENT_ASSIGNMENT: Duration = Duration::from_secs(5);
/// Together these fit within the 30 seconds that Kubernetes allows by default.
const DRAIN_DEADLINE: Duration = Duration::from_secs(20);
const LEAVE_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    pub topic: String,
    pub number: i32,
}

/// What a lane has made of a partition.
struct Progress {
    stored: i64,
    start_offset: i64,
    /// The timestamp of the oldest record that is known to be waiting.
    oldest_micros: Option<i64>,
}

/// What the parts of one consumer share.
struct Shared {
    engine: Arc<Engine>,
    pauses: Arc<Pauses>,
    member: Member,
    surveys: watch::Sender<Option<Arc<Survey>>>,
    /// `None` until the group has answered.
    assignment: watch::Sender<Option<Vec<Partition>>>,
    progress: Mutex<HashMap<Partition, Progress>>,
    compaction: compaction::Cache,
}

/// Clients whose settings librdkafka has taken, and which have not joined the group.
pub struct Prepared(Member);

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
            .join(&shared.engine.pipeline)
            .map_err(|error| error.to_string())?;
        let mut group = Group::new(shared, senders);
        let result = tokio::select! {
            reason = stop => Ok(reason),
            fatal = group.serve() => Err(format!("Kafka has shut this consumer out: {fatal}")),
            _ = lanes.join_next() => Err("a lane has crashed".to_owned()),
            never = monitor::keep_surveying(shared) => never,
            never = monitor::keep_watching_coordinator(shared) => never,
            never = compaction::keep_counting_gaps(shared) => never,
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
                .metrics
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
        let is_classic = settings::is_classic(&shared.engine.pipeline.kafka);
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
                    .store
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

impl Shared {
    fn progress(&self) -> MutexGuard<'_, HashMap<Partition, Progress>> {
        lock(&self.progress)
    }
}

impl Partition {
    pub fn new(topic: &str, number: i32) -> Self {
        Self {
            topic: topic.to_owned(),
            number,
        }
    }

    fn of(element: &TopicPartitionListElem) -> Self {
        Self::new(element.topic(), element.partition())
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.number)
    }
}

/// Runs a call of librdkafka that blocks.
async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    let span = tracing::Span::current();
    joined(tokio::task::spawn_blocking(move || span.in_scope(call)).await).await
}

/// A task's output. Its panic is passed on; it is only cancelled when the process is ending.
async fn joined<T>(result: Result<T, JoinError>) -> T {
    match result.map_err(JoinError::try_into_panic) {
        Ok(output) => output,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_cancelled)) => std::future::pending().await,
    }
}
