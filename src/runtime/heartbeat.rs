//! What a replica does every few seconds: it tells `status` and the console how it is doing, gives up on webhooks
//! whose source is gone and on abandoned jobs, and measures the inbox, the outbox and the held events.

use std::sync::Arc;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::sampler::Sampler;
use crate::engine::Engine;
use crate::ledger::replicas::{self, Replica};
use crate::ledger::{entities, inbox, jobs, outbox};
use crate::pg::{Db, Store};
use crate::telemetry::{Pauses, PipelineMetrics};

const BEAT_EVERY: Duration = Duration::from_secs(2);
const LEAVE_WITHIN: Duration = Duration::from_secs(1);
/// Counting held entities reads them all, so it takes at most one part in this many of the time.
const COUNTS_APART: u32 = 100;
const COUNT_AT_LEAST_EVERY: Duration = Duration::from_secs(60);

pub struct Heartbeat {
    engine: Arc<Engine>,
    pauses: Arc<Pauses>,
    /// Of this process's row in the table `replica`.
    id: Uuid,
}

impl Heartbeat {
    pub fn new(engine: &Arc<Engine>, pauses: &Arc<Pauses>) -> Self {
        Self {
            engine: engine.clone(),
            pauses: pauses.clone(),
            id: Uuid::from_u128(fastrand::u128(..)),
        }
    }

    /// Errors are dropped: the next beat tries again, and the lanes report a database that is away.
    pub async fn run<Never>(&self) -> Never {
        let store = self.engine.store();
        let metrics = self.engine.metrics();
        let pipeline = self.engine.pipeline();
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "process".into());
        let name = format!("{host} ({})", std::process::id());
        let mut last_beat = Instant::now();
        let mut last_events = 0;
        let mut count_held_at = Instant::now();
        let mut sampler = Sampler::new(&self.engine, self.id);
        loop {
            let events = metrics.total().all_events();
            let seconds = last_beat.elapsed().as_secs_f64().max(0.001);
            let rate = (events - last_events) as f64 / seconds;
            last_beat = Instant::now();
            last_events = events;

            let replica = Replica {
                name: name.clone(),
                events_per_second: rate.ceil() as i64,
                pauses: self.pauses.all().into_iter().map(Into::into).collect(),
                ignored_types: metrics.ignored_types(),
            };
            let report =
                async |db: Db<'_>| replicas::report(db, self.id, pipeline.digest, &replica).await;
            let _ = store.transact(report).await;
            sampler.sample(&self.engine).await;

            if self.engine.is_current() {
                let sources = pipeline.sources.iter().map(|source| source.name.as_str());
                let give_up =
                    async |db: Db<'_>| inbox::give_up_on_others(db, sources.collect()).await;
                let _ = store.transact(give_up).await;
            }
            measure_queues(store, metrics).await;
            self.tend_jobs().await;
            let started = Instant::now();
            if pipeline.is_ordered() && started >= count_held_at {
                if let Ok(counts) = store
                    .transact(async |db| entities::counts(db, pipeline).await)
                    .await
                {
                    metrics.set_held(&counts);
                }
                count_held_at =
                    started + (started.elapsed() * COUNTS_APART).min(COUNT_AT_LEAST_EVERY);
            }
            tokio::time::sleep(BEAT_EVERY).await;
        }
    }

    async fn tend_jobs(&self) {
        let store = self.engine.store();
        let Ok(jobs) = store.transact(async |db| jobs::all(db).await).await else {
            return;
        };
        self.engine.metrics().set_jobs(&jobs);
        for job in jobs {
            if job.is_abandoned && self.engine.is_current() {
                let _ = store
                    .transact(async |db| jobs::remove(db, job.id).await)
                    .await;
            }
        }
    }

    /// Removes this replica's row. If that fails, the row soon counts as gone anyway.
    pub async fn leave(&self) {
        let leave = async |db: Db<'_>| replicas::leave(db, self.id).await;
        let _ = tokio::time::timeout(LEAVE_WITHIN, self.engine.store().transact(leave)).await;
    }
}

async fn measure_queues(store: &Store, metrics: &PipelineMetrics) {
    if let Ok(depths) = store.transact(async |db| inbox::depths(db).await).await {
        depths.iter().for_each(|depth| metrics.set_inbox(depth));
    }
    if let Ok(depths) = store.transact(async |db| outbox::depths(db).await).await {
        depths.iter().for_each(|depth| metrics.set_outbox(depth));
    }
}
