//! Records one pipeline's figures in the process's metrics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Metrics, Tally};
use crate::config::Pipeline;
use crate::ledger::entities;
use crate::ledger::inbox::Depth;
use crate::ledger::jobs::Job;
use crate::ledger::outbox::{self, Fate};
use crate::model::outcome::{Effect, Outcome};
use crate::model::pause::PauseReason;
use crate::model::sync::lock;

const DELIVERIES: [&str; 4] = ["sent", "expired", "refused", "unknown"];
/// Producers choose types, so only so many are remembered, and only their starts.
const IGNORED_TYPES: usize = 50;
const TYPE_BYTES: usize = 200;

/// One pipeline's share of them.
pub struct PipelineMetrics {
    all: Metrics,
    pipeline: String,
    sources: Vec<String>,
    handlers: Vec<String>,
    total: Mutex<Tally>,
    ignored_types: Mutex<BTreeSet<String>>,
    /// Records, by topic and partition.
    lags: Mutex<BTreeMap<(String, i32), i64>>,
}

impl Metrics {
    /// Starts the pipeline's series at zero, so that their first rise shows as one.
    pub fn for_pipeline(&self, pipeline: &Pipeline) -> Arc<PipelineMetrics> {
        let metrics = PipelineMetrics {
            all: self.clone(),
            pipeline: pipeline.name.clone(),
            sources: pipeline
                .sources
                .iter()
                .map(|source| source.name.clone())
                .collect(),
            handlers: pipeline
                .handlers
                .iter()
                .map(|handler| handler.name.clone())
                .collect(),
            total: Mutex::new(Tally::new(pipeline)),
            ignored_types: Mutex::default(),
            lags: Mutex::default(),
        };
        metrics.add(&Tally::new(pipeline));
        metrics.set_paused(|_| false);
        metrics.set_held(&entities::Counts::default());
        for source in pipeline
            .sources
            .iter()
            .filter(|source| source.webhook.is_some())
        {
            for status in ["200", "401", "503"] {
                self.requests
                    .with_label_values(&[&pipeline.name, &source.name, status]);
            }
        }
        for destination in &pipeline.destinations {
            metrics.count_deliveries(&destination.name, std::iter::empty());
        }
        self.deadlocks.with_label_values(&[&pipeline.name]);
        Arc::new(metrics)
    }
}

impl PipelineMetrics {
    pub fn add(&self, tally: &Tally) {
        let pipeline = self.pipeline.as_str();
        for (source, counts) in self.sources.iter().zip(&tally.events) {
            for (outcome, &count) in Outcome::NAMES.iter().zip(counts) {
                self.all
                    .events
                    .with_label_values(&[pipeline, source, outcome])
                    .inc_by(count);
            }
        }
        for (index, handler) in self.handlers.iter().enumerate() {
            for skip in Effect::SKIPS {
                self.all
                    .skips
                    .with_label_values(&[pipeline, handler, skip.name()])
                    .inc_by(tally.effects(index, skip));
            }
            self.all
                .ties
                .with_label_values(&[pipeline, handler])
                .inc_by(tally.ties[index]);
        }
        lock(&self.total).add(tally);
    }

    /// Everything counted since the process started.
    pub fn total(&self) -> Tally {
        lock(&self.total).clone()
    }

    pub fn note_ignored_type(&self, kind: &str) {
        let mut known = lock(&self.ignored_types);
        let kind = &kind[..kind.floor_char_boundary(TYPE_BYTES)];
        if known.len() < IGNORED_TYPES && !known.contains(kind) {
            known.insert(kind.to_owned());
        }
    }

    /// Those of events that no handler wanted. They come from payloads, so they go into no label or log.
    pub fn ignored_types(&self) -> Vec<String> {
        lock(&self.ignored_types).iter().cloned().collect()
    }

    pub fn observe_transaction(&self, events: usize, took: Duration) {
        self.all
            .batch_events
            .with_label_values(&[&self.pipeline])
            .observe(events as f64);
        self.all
            .transaction_seconds
            .with_label_values(&[&self.pipeline])
            .observe(took.as_secs_f64());
    }

    pub fn count_deadlock(&self) {
        self.all
            .deadlocks
            .with_label_values(&[&self.pipeline])
            .inc();
    }

    pub fn set_lag(&self, topic: &str, partition: i32, records: i64, seconds: f64) {
        let labels = [&self.pipeline, topic, &partition.to_string()];
        self.all.lag_records.with_label_values(&labels).set(records);
        self.all.lag_seconds.with_label_values(&labels).set(seconds);
        lock(&self.lags).insert((topic.to_owned(), partition), records);
    }

    /// Another process reports the partition now.
    pub fn forget_lag(&self, topic: &str, partition: i32) {
        let labels = [&self.pipeline, topic, &partition.to_string()];
        let _ = self.all.lag_records.remove_label_values(&labels);
        let _ = self.all.lag_seconds.remove_label_values(&labels);
        lock(&self.lags).remove(&(topic.to_owned(), partition));
    }

    /// The records that this process's partitions are behind.
    pub fn lag(&self) -> i64 {
        lock(&self.lags).values().sum()
    }

    /// Messages, since the process started.
    pub fn sent_to(&self, destination: &str) -> u64 {
        let labels = [&self.pipeline, destination, "sent"];
        self.all.deliveries.with_label_values(&labels).get()
    }

    pub fn set_compaction_gaps(&self, gaps: usize) {
        self.all
            .compaction_gaps
            .with_label_values(&[&self.pipeline])
            .set(gaps as i64);
    }

    pub fn set_inbox(&self, depth: &Depth) {
        let labels = [&self.pipeline, depth.state];
        self.all
            .inbox_events
            .with_label_values(&labels)
            .set(depth.events);
        self.all
            .inbox_oldest_seconds
            .with_label_values(&labels)
            .set(depth.oldest_seconds);
    }

    pub fn set_held(&self, counts: &entities::Counts) {
        for (gauge, count) in [
            (&self.all.held_events, counts.held_events),
            (&self.all.held_entities, counts.held_entities),
            (&self.all.overdue_entities, counts.overdue_entities),
        ] {
            gauge.with_label_values(&[&self.pipeline]).set(count);
        }
    }

    pub fn set_jobs(&self, jobs: &[Job]) {
        let running = jobs.iter().filter(|job| job.is_running).count();
        for (state, count) in [("running", running), ("stopped", jobs.len() - running)] {
            self.all
                .jobs
                .with_label_values(&[&self.pipeline, state])
                .set(count as i64);
        }
    }

    pub fn count_request(&self, source: &str, status: &str) {
        self.all
            .requests
            .with_label_values(&[&self.pipeline, source, status])
            .inc();
    }

    pub fn set_outbox(&self, depth: &outbox::Depth) {
        let labels = [&self.pipeline, &depth.destination, &depth.state];
        self.all
            .outbox_messages
            .with_label_values(&labels)
            .set(depth.messages);
        self.all
            .outbox_oldest_seconds
            .with_label_values(&labels)
            .set(depth.oldest_seconds);
    }

    pub fn count_deliveries<'a>(&self, destination: &str, fates: impl Iterator<Item = &'a Fate>) {
        let mut counts = DELIVERIES.map(|outcome| (outcome, 0));
        for fate in fates {
            let name = match fate {
                Fate::Sent => "sent",
                Fate::Expired => "expired",
                Fate::Dead(failure) => failure.reason.name(),
                Fate::Untried | Fate::Postponed | Fate::TryAgainIn(_) => continue,
            };
            if let Some((_, count)) = counts.iter_mut().find(|(outcome, _)| *outcome == name) {
                *count += 1;
            }
        }
        for (outcome, count) in counts {
            self.all
                .deliveries
                .with_label_values(&[&self.pipeline, destination, outcome])
                .inc_by(count);
        }
    }

    /// Messages by outcome since the process started, for all of a pipeline's destinations.
    pub fn deliveries(&self, pipeline: &Pipeline) -> [(&'static str, u64); 4] {
        let count = |outcome, destination: &str| {
            self.all
                .deliveries
                .with_label_values(&[&self.pipeline, destination, outcome])
                .get()
        };
        DELIVERIES.map(|outcome| {
            let destinations = pipeline.destinations.iter();
            let counts = destinations.map(|destination| count(outcome, &destination.name));
            (outcome, counts.sum())
        })
    }

    pub(super) fn set_paused(&self, is_paused: impl Fn(PauseReason) -> bool) {
        for &reason in PauseReason::ALL {
            self.all
                .paused
                .with_label_values(&[&self.pipeline, reason.name()])
                .set(is_paused(reason).into());
        }
    }
}
