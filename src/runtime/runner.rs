//! Runs one pipeline: opens it, starts its tasks, and stops them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::heartbeat::Heartbeat;
use super::succession::Succession;
use super::{inbox_worker, pruner};
use crate::config::{Pipeline, Problem, Problems};
use crate::engine::{Engine, Role};
use crate::ledger::entities::{self, Counts, HeldEntity, Which};
use crate::ledger::{inbox, outbox};
use crate::model::outcome::InboxState;
use crate::model::pause::{Pause, PauseReason};
use crate::model::record::Ends;
use crate::pg::Db;
use crate::plan::PlanError;
use crate::relay::{Relay, Sender};
use crate::source::file::Watcher;
use crate::source::kafka;
use crate::source::webhook::Intake;
use crate::telemetry::{Metrics, Pauses, PipelineMetrics};

const RECONNECT_EVERY: Duration = Duration::from_secs(1);
/// How long a pause must last to end `--until-idle`.
/// A topic that has just been created is unknown to some brokers for a moment.
const STUCK_AFTER: Duration = Duration::from_secs(2);
const POLL_EVERY: Duration = Duration::from_millis(50);
const RELAY_DEADLINE: Duration = Duration::from_secs(12);
const COUNT_WITHIN: Duration = Duration::from_secs(5);
const DATABASE: &str = "the database";

pub struct Runner {
    engine: Arc<Engine>,
    pauses: Arc<Pauses>,
    succession: Succession,
    /// `None` if no source reads Kafka. One that has left its group is replaced.
    consumer: watch::Sender<Option<kafka::Consumer>>,
    watcher: Watcher,
    relays: Vec<Arc<Relay>>,
    heartbeat: Heartbeat,
}

#[derive(Debug)]
pub enum Ending {
    CaughtUp,
    Stopped,
    /// With `until_idle`, on a pause that only a person can end.
    Stuck(Pause),
    Crashed(String),
}

impl Runner {
    /// Checks the pipeline and migrates. Waits for a database that is away.
    pub async fn open(pipeline: &Pipeline, metrics: &Metrics) -> Result<Self, Problems> {
        let prepared = pipeline
            .topics()
            .next()
            .map(|_| kafka::Prepared::new(pipeline))
            .transpose();
        let prepared = prepared.map_err(|problems| pipeline.problems(problems))?;
        let senders = Sender::all(pipeline)?;
        let metrics = metrics.for_pipeline(pipeline);
        let pauses = Pauses::new(metrics.clone());
        let engine = loop {
            match Engine::open(pipeline, metrics.clone(), Role::Replica).await {
                Ok(engine) => break engine,
                Err(PlanError::Problems(problems)) => return Err(pipeline.problems(problems)),
                Err(PlanError::Pause(pause)) if pause.reason.needs_person() => {
                    return Err(
                        pipeline.problems(vec![Problem::of_pause(pipeline.database.line, pause)])
                    );
                }
                Err(PlanError::Pause(pause)) => pauses.set(DATABASE, pause),
            }
            tokio::time::sleep(RECONNECT_EVERY).await;
        };
        pauses.clear(DATABASE);
        for Problem { line, cause, fix } in engine.warnings().await.unwrap_or_default() {
            tracing::warn!(
                file = pipeline.file,
                line,
                cause,
                fix,
                "the file may not say what is meant"
            );
        }
        Ok(Self {
            succession: Succession::new(&engine, &pauses),
            consumer: watch::Sender::new(
                prepared.map(|prepared| prepared.feeding(engine.clone(), pauses.clone())),
            ),
            heartbeat: Heartbeat::new(&engine, &pauses),
            watcher: Watcher::new(&engine),
            relays: pipeline
                .destinations
                .iter()
                .zip(senders)
                .map(|(destination, sender)| Arc::new(Relay::new(&engine, destination, sender)))
                .collect(),
            engine,
            pauses,
        })
    }

    pub fn pipeline(&self) -> &Pipeline {
        self.engine.pipeline()
    }

    pub fn metrics(&self) -> &PipelineMetrics {
        self.engine.metrics()
    }

    /// What is held now, with examples. Nothing, if the database does not answer at once.
    pub async fn held(&self) -> (Counts, Vec<HeldEntity>) {
        let pipeline = self.pipeline();
        if !pipeline.is_ordered() {
            return Default::default();
        }
        let look = self.engine.store().transact(async |db| {
            Ok((
                entities::counts(db, pipeline).await?,
                entities::held(db, pipeline, Which::Examples).await?,
            ))
        });
        tokio::time::timeout(COUNT_WITHIN, look)
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default()
    }

    /// How many events are waiting or dead. `None` if Postgres does not say in time.
    pub async fn open_failures(&self) -> Option<u64> {
        let look = self
            .engine
            .store()
            .transact(async |db| inbox::depths(db).await);
        let depths = tokio::time::timeout(COUNT_WITHIN, look).await.ok()?.ok()?;
        let failures = depths
            .iter()
            .filter(|depth| depth.state != InboxState::Accepted.name());
        Some(failures.map(|depth| depth.events as u64).sum())
    }

    /// `intake` is there if the pipeline takes webhooks.
    pub async fn run(
        &self,
        intake: Option<&Intake>,
        until_idle: bool,
        stop: &CancellationToken,
    ) -> Ending {
        tracing::info!(
            group = self.pipeline().kafka.group,
            lanes = self.engine.lanes(),
            "consuming"
        );
        let started = Instant::now();
        let is_caught_up = AtomicBool::new(false);
        let catch_up = async {
            self.caught_up().await;
            is_caught_up.store(true, Ordering::Relaxed);
            std::future::pending().await
        };
        let idle = async {
            inbox_worker::retry_until(&self.engine, &self.pauses, &is_caught_up, started).await;
            self.relayed().await;
        };
        let mut relays = JoinSet::new();
        let stop_relays = CancellationToken::new();
        for relay in &self.relays {
            let relay = relay.clone();
            let pauses = self.pauses.clone();
            let stop = stop_relays.clone();
            relays.spawn(async move { relay.run(&pauses, &stop).await }.in_current_span());
        }
        let stop_sources = CancellationToken::new();
        let ending = async {
            // Whatever ends the run also stops these two.
            let _relays = stop_relays.clone().drop_guard();
            let _sources = stop_sources.clone().drop_guard();
            tokio::select! {
                () = stop.cancelled() => Ending::Stopped,
                () = stop_sources.cancelled() => Ending::Stopped,
                () = idle => Ending::CaughtUp,
                _ = relays.join_next(), if !self.relays.is_empty() => Ending::Crashed("a relay has crashed".into()),
                pause = self.stuck(), if until_idle => Ending::Stuck(pause),
                never = catch_up, if until_idle => never,
                never = self.succession.run() => never,
                never = inbox_worker::apply_webhooks(&self.engine, &self.pauses, intake) => never,
                never = self.watcher.run(&self.pauses) => never,
                never = self.keep_pruning(), if !until_idle => never,
                never = self.heartbeat.run() => never,
            }
        };
        let consuming = async {
            self.consume(&stop_sources)
                .await
                .inspect_err(|_| stop_sources.cancel())
        };
        let ending = match tokio::join!(ending, consuming) {
            (_, Err(cause)) => Ending::Crashed(cause),
            (ending, Ok(())) => ending,
        };
        stop_relays.cancel();
        wait_for_relays(relays).await;
        self.heartbeat.leave().await;
        ending
    }

    /// Reads Kafka until `stop`. While it stands by it leaves the group, so that its partitions go
    /// to the replicas of the current file.
    async fn consume(&self, stop: &CancellationToken) -> Result<(), String> {
        loop {
            let Some(consumer) = self.consumer.borrow().clone() else {
                return Ok(());
            };
            let standing_by = stop.run_until_cancelled(self.succession.until_standing_by(true));
            if consumer.run(standing_by).await?.is_none() {
                return Ok(());
            }
            // No one is left to end the pauses of its lanes and partitions. Any other is set again.
            self.pauses.retain(|pause| pause.reason.outdates_process());
            if stop
                .run_until_cancelled(self.succession.until_standing_by(false))
                .await
                .is_none()
            {
                return Ok(());
            }
            self.pauses.retain(|pause| !pause.reason.outdates_process());
            let pipeline = self.pipeline();
            let prepared = kafka::Prepared::new(pipeline)
                .map_err(|problems| pipeline.problems(problems).to_string())?;
            self.consumer.send_replace(Some(
                prepared.feeding(self.engine.clone(), self.pauses.clone()),
            ));
        }
    }

    async fn topics_caught_up(&self) {
        let mut consumers = self.consumer.subscribe();
        loop {
            let Some(consumer) = consumers.borrow_and_update().clone() else {
                return;
            };
            tokio::select! {
                () = consumer.caught_up() => return,
                _ = consumers.changed() => {}
            }
        }
    }

    /// Waits until the sources have reached the ends that were first seen.
    async fn caught_up(&self) {
        self.topics_caught_up().await;
        self.watcher.caught_up().await;
        inbox_worker::webhooks_caught_up(self.engine.store()).await;
    }

    /// `None` until the ends of the topics have been seen.
    fn ends(&self) -> Option<Ends> {
        match &*self.consumer.borrow() {
            Some(consumer) => consumer.ends(),
            None => Some(Ends {
                offsets: Default::default(),
                seen_at: Instant::now(),
            }),
        }
    }

    /// Waits until none of the messages that are there now is due.
    async fn relayed(&self) {
        let store = self.engine.store();
        let mut newest = None;
        while !self.relays.is_empty() {
            let has_due = async |db: Db<'_>| {
                let up_to = match newest {
                    Some(number) => number,
                    None => outbox::last_number(db).await?,
                };
                newest = Some(up_to);
                let destinations = self.relays.iter().map(|relay| relay.id()).collect();
                outbox::has_due(db, destinations, up_to).await
            };
            if store.transact(has_due).await == Ok(false) {
                return;
            }
            tokio::time::sleep(POLL_EVERY).await;
        }
    }

    /// Waits for a pause that will not end by itself.
    async fn stuck(&self) -> Pause {
        loop {
            // A run that is to end has no use for standing by.
            let superseded = self
                .pauses
                .all()
                .into_iter()
                .find(|pause| pause.reason == PauseReason::Superseded);
            if let Some(pause) = self.pauses.needing_person(STUCK_AFTER).or(superseded) {
                return pause;
            }
            tokio::time::sleep(STUCK_AFTER / 10).await;
        }
    }

    async fn keep_pruning(&self) -> Ending {
        // An event that was sent again while the pipeline was down must still meet its receipt.
        let parts = &self.pipeline().retention.0;
        if parts.iter().any(|(part, _)| part.follows_progress()) {
            self.caught_up().await;
        }
        pruner::run(&self.engine, || self.ends()).await
    }
}

/// Lets the relays finish what they are sending.
async fn wait_for_relays(mut relays: JoinSet<()>) {
    let all_ended = async { while relays.join_next().await.is_some() {} };
    if tokio::time::timeout(RELAY_DEADLINE, all_ended)
        .await
        .is_err()
    {
        tracing::warn!(
            "a destination did not answer in time; its messages wait until their lease has run out"
        );
    }
}
