//! Runs one pipeline: opens it, feeds its engine, and keeps its view of the database fresh.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::config::{Pipeline, Problem, Problems};
use crate::engine::Engine;
use crate::handler::PlanError;
use crate::pause::{Pause, PauseReason};
use crate::source::kafka;
use crate::store::inbox;
use crate::telemetry::{Metrics, Pauses};

const RECONNECT_EVERY: Duration = Duration::from_secs(1);
const UPKEEP_EVERY: Duration = Duration::from_secs(2);
/// The catalog is read again on every this many rounds of upkeep, and whenever an event fails.
const ROUNDS_PER_REFIT: u32 = 5;
/// A topic that has just been created is unknown to some brokers for a moment.
const BLIP: Duration = Duration::from_secs(2);
const DATABASE: &str = "the database";

pub struct Runner {
    pub engine: Arc<Engine>,
    pauses: Arc<Pauses>,
    consumer: kafka::Consumer,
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
        let prepared = kafka::Prepared::new(pipeline).map_err(|problems| pipeline.problems(problems))?;
        let metrics = metrics.for_pipeline(pipeline);
        let pauses = Pauses::new(metrics.clone());
        let engine = loop {
            match Engine::open(pipeline, metrics.clone()).await {
                Ok(engine) => break engine,
                Err(PlanError::Problems(problems)) => return Err(pipeline.problems(problems)),
                Err(PlanError::Pause(pause)) if pause.reason.needs_person() => {
                    return Err(pipeline.problems(vec![Problem::new(
                        pipeline.database.line,
                        pause.cause,
                        pause.reason.advice(),
                    )]));
                }
                Err(PlanError::Pause(pause)) => pauses.set(DATABASE, pause),
            }
            tokio::time::sleep(RECONNECT_EVERY).await;
        };
        pauses.clear(DATABASE);
        Ok(Self { consumer: prepared.feeding(engine.clone(), pauses.clone()), engine, pauses })
    }

    pub async fn run(&self, until_idle: bool, stop: &CancellationToken) -> Ending {
        tracing::info!(group = self.engine.pipeline.kafka.group, lanes = self.engine.lanes(), "consuming");
        let ending = async {
            tokio::select! {
                () = stop.cancelled() => Ending::Stopped,
                () = self.consumer.caught_up(), if until_idle => Ending::CaughtUp,
                pause = self.stuck(), if until_idle => Ending::Stuck(pause),
                never = self.keep_up() => never,
            }
        };
        self.consumer.run(ending).await.unwrap_or_else(Ending::Crashed)
    }

    async fn stuck(&self) -> Pause {
        loop {
            if let Some(pause) = self.pauses.needing_person(BLIP) {
                return pause;
            }
            tokio::time::sleep(BLIP / 10).await;
        }
    }

    /// Reports the inbox, and notices a changed table even while no event arrives.
    async fn keep_up(&self) -> Ending {
        let mut rounds_left = ROUNDS_PER_REFIT;
        loop {
            rounds_left = rounds_left.saturating_sub(1);
            if rounds_left == 0 {
                match self.engine.refit().await {
                    // The lanes report the database's other troubles, and when they are over.
                    Err(pause) if pause.reason == PauseReason::SchemaMismatch => self.pauses.set(DATABASE, pause),
                    _ => {
                        self.pauses.clear(DATABASE);
                        rounds_left = ROUNDS_PER_REFIT;
                    }
                }
            }
            if let Ok(depths) = self.engine.store.transact(async |db| inbox::depths(db).await).await {
                depths.iter().for_each(|depth| self.engine.metrics.set_inbox(depth));
            }
            tokio::time::sleep(UPKEEP_EVERY).await;
        }
    }
}
