//! What is holding a pipeline up. Each pause is logged when it starts and ends, and shown in the
//! paused gauge while it lasts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::PipelineMetrics;
use crate::model::pause::Pause;
use crate::model::sync::lock;

pub struct Pauses {
    metrics: Arc<PipelineMetrics>,
    /// By the part that is paused, such as a lane or a partition.
    current: Mutex<BTreeMap<String, (Pause, Instant)>>,
}

impl Pauses {
    pub fn new(metrics: Arc<PipelineMetrics>) -> Arc<Self> {
        Arc::new(Self {
            metrics,
            current: Mutex::default(),
        })
    }

    pub fn set(&self, part: &str, pause: Pause) {
        let mut current = lock(&self.current);
        // Thousands of partitions can each report the same pause every second.
        if current.get(part).is_some_and(|(known, _)| *known == pause) {
            return;
        }
        let since = current
            .get(part)
            .filter(|(known, _)| known.reason == pause.reason)
            .map(|&(_, since)| since);
        let is_logged = current.values().any(|(known, _)| *known == pause);
        // An outage's cause is worded anew on every try, so only its start is logged.
        if !is_logged && (since.is_none() || pause.reason.needs_person()) {
            tracing::warn!(
                reason = pause.reason.name(),
                cause = pause.cause,
                fix = pause.advice(),
                "paused"
            );
        }
        current.insert(part.to_owned(), (pause, since.unwrap_or_else(Instant::now)));
        if since.is_none() {
            self.publish(&current);
        }
    }

    pub fn clear(&self, part: &str) {
        let mut current = lock(&self.current);
        if let Some((pause, _)) = current.remove(part) {
            self.publish(&current);
            if current.is_empty() {
                tracing::info!(was = pause.reason.name(), "resumed");
            }
        }
    }

    pub fn retain(&self, is_kept: impl Fn(&Pause) -> bool) {
        let mut current = lock(&self.current);
        current.retain(|_, (pause, _)| is_kept(pause));
        self.publish(&current);
    }

    /// Each distinct one.
    pub fn all(&self) -> Vec<Pause> {
        let mut all: Vec<Pause> = lock(&self.current)
            .values()
            .map(|(pause, _)| pause.clone())
            .collect();
        all.sort_by(|a, b| (a.reason, &a.cause).cmp(&(b.reason, &b.cause)));
        all.dedup();
        all
    }

    /// A pause that only a person can end, once it has lasted long enough not to be a blip.
    pub fn needing_person(&self, lasting: Duration) -> Option<Pause> {
        let current = lock(&self.current);
        current
            .values()
            .find(|(pause, since)| pause.reason.needs_person() && since.elapsed() >= lasting)
            .map(|(pause, _)| pause.clone())
    }

    fn publish(&self, current: &BTreeMap<String, (Pause, Instant)>) {
        let reasons: BTreeSet<_> = current.values().map(|(pause, _)| pause.reason).collect();
        self.metrics.set_paused(|reason| reasons.contains(&reason));
    }
}
