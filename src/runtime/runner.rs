//! Runs one pipeline: opens it, feeds its engine, and keeps its view of the database fresh.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use uuid::Uuid;

use super::succession::Succession;
use crate::config::{Kept, Pipeline, Problem, Problems};
use crate::engine::{Engine, Role};
use crate::ledger::inbox::{self, Filter};
use crate::ledger::replicas::{self, Replica};
use crate::ledger::{outbox, pruning, retention};
use crate::model::pause::{Pause, PauseReason};
use crate::model::record::Ends;
use crate::pg::Db;
use crate::plan::PlanError;
use crate::relay::{Relay, Sender};
use crate::source::file::Watcher;
use crate::source::inbox::Retrier;
use crate::source::kafka;
use crate::source::webhook::Intake;
use crate::telemetry::{Metrics, Pauses};

const RECONNECT_EVERY: Duration = Duration::from_secs(1);
const REPORT_EVERY: Duration = Duration::from_secs(2);
/// A topic that has just been created is unknown to some brokers for a moment.
const BLIP: Duration = Duration::from_secs(2);
const RETRY_EVERY: Duration = Duration::from_millis(500);
const PRUNE_CHECK_EVERY: Duration = Duration::from_secs(60);
const RELAY_DEADLINE: Duration = Duration::from_secs(12);
const DATABASE: &str = "the database";
const WEBHOOKS: &str = "the webhooks";
const INBOX: &str = "the inbox";

pub struct Runner {
    pub engine: Arc<Engine>,
    pauses: Arc<Pauses>,
    succession: Succession,
    /// `None` if no source reads Kafka. One that has left its group is replaced.
    consumer: watch::Sender<Option<kafka::Consumer>>,
    watcher: Watcher,
    relays: Vec<Arc<Relay>>,
    id: Uuid,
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
            watcher: Watcher::new(&engine),
            relays: pipeline
                .destinations
                .iter()
                .zip(senders)
                .map(|(destination, sender)| Arc::new(Relay::new(&engine, destination, sender)))
                .collect(),
            engine,
            pauses,
            id: Uuid::from_u128(fastrand::u128(..)),
        })
    }

    /// `intake` is there if the pipeline takes webhooks.
    pub async fn run(
        &self,
        intake: Option<&Intake>,
        until_idle: bool,
        stop: &CancellationToken,
    ) -> Ending {
        tracing::info!(
            group = self.engine.pipeline.kafka.group,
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
            self.retry_until(&is_caught_up, started).await;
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
            let _on_ending = (
                stop_relays.clone().drop_guard(),
                stop_sources.clone().drop_guard(),
            );
            tokio::select! {
                () = stop.cancelled() => Ending::Stopped,
                () = stop_sources.cancelled() => Ending::Stopped,
                () = idle => Ending::CaughtUp,
                _ = relays.join_next(), if !self.relays.is_empty() => Ending::Crashed("a relay has crashed".into()),
                pause = self.stuck(), if until_idle => Ending::Stuck(pause),
                never = catch_up, if until_idle => never,
                never = self.succession.run() => never,
                never = self.keep_applying_webhooks(intake) => never,
                never = self.watcher.run(&self.pauses) => never,
                never = self.keep_pruning(), if !until_idle => never,
                never = self.keep_reporting() => never,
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
        if tokio::time::timeout(RELAY_DEADLINE, async {
            while relays.join_next().await.is_some() {}
        })
        .await
        .is_err()
        {
            tracing::warn!(
                "a destination did not answer in time; its messages wait until their lease has run out"
            );
        }
        // If this fails, the row soon counts as gone anyway.
        let _ = tokio::time::timeout(
            RECONNECT_EVERY,
            self.engine
                .store
                .transact(async |db| replicas::leave(db, self.id).await),
        )
        .await;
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
            let pipeline = &self.engine.pipeline;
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
        let mut filter = Filter::accepted();
        loop {
            match self
                .engine
                .store
                .transact(async |db| filter.as_of_now(db).await)
                .await
            {
                Ok((_, 0)) => return,
                Ok((narrowed, _)) => filter = narrowed,
                Err(_) => {}
            }
            tokio::time::sleep(RETRY_EVERY / 10).await;
        }
    }

    fn ends(&self) -> Option<Ends> {
        self.consumer.borrow().as_ref().map_or(
            Some(Ends {
                offsets: Default::default(),
                seen_at: Instant::now(),
            }),
            kafka::Consumer::ends,
        )
    }

    /// Waits until none of the messages that are there now is due.
    async fn relayed(&self) {
        let store = &self.engine.store;
        let mut last = None;
        while !self.relays.is_empty() {
            let has_due = async |db: Db<'_>| {
                let last = *last.insert(match last {
                    Some(last) => last,
                    None => outbox::last_number(db).await?,
                });
                outbox::has_due(
                    db,
                    self.relays.iter().map(|relay| relay.id()).collect(),
                    last,
                )
                .await
            };
            if store.transact(has_due).await == Ok(false) {
                return;
            }
            tokio::time::sleep(RETRY_EVERY / 10).await;
        }
    }

    /// Works the retries that are due, until a pass that began when caught up has cured nothing.
    async fn retry_until(&self, is_caught_up: &AtomicBool, started: Instant) {
        let mut retrier = Retrier::new(&self.engine);
        let mut has_had_last_try = false;
        loop {
            let is_ending = is_caught_up.load(Ordering::Relaxed);
            let pass = async {
                // A child whose parent came later in this run should not have to wait for the next,
                // and neither should its own children.
                let has_cured =
                    is_ending && retrier.work_parked_since(started, has_had_last_try).await?;
                has_had_last_try = is_ending;
                let due = Filter {
                    due: true,
                    first_retry_is_due: is_ending,
                    ..Filter::default()
                };
                Ok(retrier.work(&due).await? || has_cured)
            };
            match pass.await {
                Ok(false) if is_ending => return,
                Ok(true) if is_ending => continue,
                Ok(_) => self.pauses.clear(INBOX),
                Err(pause) => self.pauses.set(INBOX, pause),
            }
            for _ in 0..10 {
                tokio::time::sleep(RETRY_EVERY / 10).await;
                if !is_ending && is_caught_up.load(Ordering::Relaxed) {
                    break;
                }
            }
        }
    }

    /// Also finds those that another replica has accepted, and left.
    async fn keep_applying_webhooks(&self, intake: Option<&Intake>) -> Ending {
        let Some(intake) = intake else {
            return std::future::pending().await;
        };
        let mut worker = Retrier::new(&self.engine);
        loop {
            match worker.work(&Filter::accepted()).await {
                Ok(_) => {
                    self.pauses.clear(WEBHOOKS);
                    let _ = tokio::time::timeout(RETRY_EVERY, intake.has_accepted.notified()).await;
                }
                Err(pause) => {
                    self.pauses.set(WEBHOOKS, pause);
                    tokio::time::sleep(RECONNECT_EVERY).await;
                    let _ = self.engine.refit().await;
                }
            }
        }
    }

    async fn stuck(&self) -> Pause {
        loop {
            // A run that is to end has no use for standing by.
            let superseded = self
                .pauses
                .all()
                .into_iter()
                .find(|pause| pause.reason == PauseReason::Superseded);
            if let Some(pause) = self.pauses.needing_person(BLIP).or(superseded) {
                return pause;
            }
            tokio::time::sleep(BLIP / 10).await;
        }
    }

    async fn keep_pruning(&self) -> Ending {
        let spans = &self.engine.pipeline.retention.0;
        let shortest = spans
            .iter()
            .map(|&(_, span)| retention::sweep_period(span))
            .min();
        // What came back while the pipeline was down must still meet its receipts.
        if spans.iter().any(|&(kept, _)| kept.follows_progress()) {
            self.caught_up().await;
        }
        loop {
            tokio::time::sleep(shortest.unwrap_or(PRUNE_CHECK_EVERY).min(PRUNE_CHECK_EVERY)).await;
            for &(kept, span) in spans.iter().filter(|_| self.engine.outdated().is_none()) {
                if let Err(pause) = self.prune(kept, span).await {
                    tracing::warn!(
                        part = kept.name(),
                        cause = pause.cause,
                        "could not prune; the next sweep will"
                    );
                }
            }
        }
    }

    async fn prune(&self, kept: Kept, span: Duration) -> Result<(), Pause> {
        let store = &self.engine.store;
        let period = retention::sweep_period(span);
        if let Some(cutoff) = retention::cutoff(store, kept, span, self.ends().as_ref()).await?
            && store
                .transact(async |db| pruning::take_turn(db, kept, period).await)
                .await?
            && let rows @ 1.. = retention::sweep(store, kept, cutoff, |_| {}).await?
        {
            tracing::info!(part = kept.name(), rows, before = %cutoff, "pruned");
        }
        Ok(())
    }

    /// Every few seconds: tells `status` how this process is doing, gives up on webhooks whose source
    /// is gone, and measures the inbox and the outbox.
    async fn keep_reporting(&self) -> Ending {
        let store = &self.engine.store;
        let metrics = &self.engine.metrics;
        let name = format!(
            "{} ({})",
            std::env::var("HOSTNAME").unwrap_or_else(|_| "process".into()),
            std::process::id()
        );
        let mut before = (Instant::now(), 0);
        loop {
            let now = (Instant::now(), metrics.total().all_events());
            let events_per_second = ((now.1 - before.1) as f64
                / (now.0 - before.0).as_secs_f64().max(0.001))
            .ceil() as i64;
            before = now;
            let pauses = self.pauses.all().into_iter().map(Into::into).collect();
            let replica = Replica {
                name: name.clone(),
                events_per_second,
                pauses,
                ignored_types: metrics.ignored_types(),
            };
            let _ = store
                .transact(async |db| {
                    replicas::report(db, self.id, self.engine.pipeline.digest, &replica).await
                })
                .await;
            let sources = self
                .engine
                .pipeline
                .sources
                .iter()
                .map(|source| source.name.as_str());
            if self.engine.is_current() {
                let _ = store
                    .transact(async |db| inbox::give_up_on_others(db, sources.collect()).await)
                    .await;
            }
            if let Ok(depths) = store.transact(async |db| inbox::depths(db).await).await {
                depths.iter().for_each(|depth| metrics.set_inbox(depth));
            }
            if let Ok(depths) = store.transact(async |db| outbox::depths(db).await).await {
                depths.iter().for_each(|depth| metrics.set_outbox(depth));
            }
            tokio::time::sleep(REPORT_EVERY).await;
        }
    }
}
