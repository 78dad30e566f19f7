//! Tells the ledger what this replica has done in the last few seconds, for the console.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use uuid::Uuid;

use crate::engine::Engine;
use crate::ledger::activity::{self, Sample, part};
use crate::model::outcome::{Effect, Outcome};
use crate::pg::Db;

const SAMPLE_AFTER: Duration = Duration::from_secs(3);
const CLEAN_EVERY: Duration = Duration::from_secs(600);

pub struct Sampler {
    replica: Uuid,
    last: Counts,
    clean_at: Instant,
}

/// Since the process started.
struct Counts {
    at: Instant,
    outcomes: Vec<u64>,
    parts: BTreeMap<String, u64>,
}

impl Sampler {
    pub fn new(engine: &Engine, replica: Uuid) -> Self {
        Self {
            replica,
            last: Counts::of(engine),
            clean_at: Instant::now(),
        }
    }

    /// Does nothing unless a sample is due. One that cannot be stored is lost.
    pub async fn sample(&mut self, engine: &Engine) {
        if self.last.at.elapsed() < SAMPLE_AFTER {
            return;
        }
        let before = std::mem::replace(&mut self.last, Counts::of(engine));
        let now = &self.last;
        let outcomes = now.outcomes.iter().zip(before.outcomes);
        let parts = now.parts.values().zip(before.parts);
        let sample = Sample {
            took: now.at - before.at,
            outcomes: outcomes
                .map(|(now, before)| now.saturating_sub(before) as i64)
                .collect(),
            lag: engine.metrics().lag(),
            parts: parts
                .map(|(now, (name, before))| (name, now.saturating_sub(before)))
                .filter(|(_, count)| *count > 0)
                .collect(),
        };
        let store = async |db: Db<'_>| activity::add(db, self.replica, &sample).await;
        let _ = engine.store().transact(store).await;
        if Instant::now() >= self.clean_at {
            self.clean_at = Instant::now() + CLEAN_EVERY;
            let _ = engine
                .store()
                .transact(async |db| activity::remove_old(db).await)
                .await;
        }
    }
}

impl Counts {
    fn of(engine: &Engine) -> Self {
        let pipeline = engine.pipeline();
        let total = engine.metrics().total();
        let mut parts = BTreeMap::new();
        for (index, source) in pipeline.sources.iter().enumerate() {
            parts.insert(part("source", &source.name), total.events_of(index));
        }
        for (index, handler) in pipeline.handlers.iter().enumerate() {
            let wanted = Effect::ALL.iter().filter(|effect| effect.was_wanted());
            let events = wanted.map(|&effect| total.effects(index, effect)).sum();
            parts.insert(part("handler", &handler.name), events);
        }
        for destination in &pipeline.destinations {
            let sent = engine.metrics().sent_to(&destination.name);
            parts.insert(part("destination", &destination.name), sent);
        }
        Self {
            at: Instant::now(),
            outcomes: Outcome::ALL
                .iter()
                .map(|&outcome| total.events(outcome))
                .collect(),
            parts,
        }
    }
}
