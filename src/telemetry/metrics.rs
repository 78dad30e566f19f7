//! The Prometheus metrics. Every label's values come from the pipeline file, from Kafka's
//! partitions or from a fixed list, never from events.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder,
};

use super::Tally;
use crate::config::Pipeline;
use crate::ledger::inbox::Depth;
use crate::ledger::outbox::{self, Fate};
use crate::model::outcome::{Effect, Outcome};
use crate::model::pause::PauseReason;
use crate::model::sync::lock;

const DELIVERIES: [&str; 4] = ["sent", "expired", "refused", "unknown"];
/// Producers choose types, so only so many are remembered, and only their starts.
const IGNORED_TYPES: usize = 50;
const TYPE_BYTES: usize = 200;

/// The metrics of a process.
#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    events: IntCounterVec,
    skips: IntCounterVec,
    ties: IntCounterVec,
    deadlocks: IntCounterVec,
    lag_records: IntGaugeVec,
    lag_seconds: GaugeVec,
    batch_events: HistogramVec,
    transaction_seconds: HistogramVec,
    inbox_events: IntGaugeVec,
    inbox_oldest_seconds: GaugeVec,
    outbox_messages: IntGaugeVec,
    outbox_oldest_seconds: GaugeVec,
    deliveries: IntCounterVec,
    requests: IntCounterVec,
    paused: IntGaugeVec,
    compaction_gaps: IntGaugeVec,
}

/// One pipeline's share of them.
pub struct PipelineMetrics {
    all: Metrics,
    pipeline: String,
    sources: Vec<String>,
    handlers: Vec<String>,
    total: Mutex<Tally>,
    ignored_types: Mutex<BTreeSet<String>>,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("counterfoil");
        let counter =
            |name, help, labels| register(&registry, IntCounterVec::new(opts(name, help), labels));
        let count =
            |name, help, labels| register(&registry, IntGaugeVec::new(opts(name, help), labels));
        let seconds =
            |name, help, labels| register(&registry, GaugeVec::new(opts(name, help), labels));
        let histogram = |name, help, buckets: &[f64]| {
            register(
                &registry,
                HistogramVec::new(
                    HistogramOpts::from(opts(name, help)).buckets(buckets.to_vec()),
                    &["pipeline"],
                ),
            )
        };
        let by_partition = &["pipeline", "topic", "partition"];
        Ok(Self {
            events: counter(
                "events_total",
                "Events by outcome, counted once their transaction has committed.",
                &["pipeline", "source", "outcome"],
            )?,
            skips: counter(
                "handler_skips_total",
                "Applied events that a handler skipped.",
                &["pipeline", "handler", "reason"],
            )?,
            ties: counter(
                "rank_ties_total",
                "Events whose rank equalled their key's newest.",
                &["pipeline", "handler"],
            )?,
            deadlocks: counter(
                "deadlocks_total",
                "Transactions that were tried again after a deadlock.",
                &["pipeline"],
            )?,
            lag_records: count(
                "lag_records",
                "Offsets between the stored one and the end of a partition that this process owns.",
                by_partition,
            )?,
            lag_seconds: seconds(
                "lag_seconds",
                "Age of the oldest record of the partition that is not yet applied.",
                by_partition,
            )?,
            batch_events: histogram(
                "batch_size_events",
                "Events in a committed transaction.",
                &[1., 10., 100., 1e3, 5e3, 1e4, 2e4, 1e5],
            )?,
            transaction_seconds: histogram(
                "transaction_duration_seconds",
                "Time that a committed transaction took.",
                &[
                    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 10., 60.,
                ],
            )?,
            inbox_events: count(
                "inbox_events",
                "Events in the inbox.",
                &["pipeline", "state"],
            )?,
            inbox_oldest_seconds: seconds(
                "inbox_oldest_age_seconds",
                "Age of the oldest event in the inbox.",
                &["pipeline", "state"],
            )?,
            outbox_messages: count(
                "outbox_messages",
                "Messages that wait, or are dead.",
                &["pipeline", "destination", "state"],
            )?,
            outbox_oldest_seconds: seconds(
                "outbox_oldest_age_seconds",
                "Age of the oldest such message.",
                &["pipeline", "destination", "state"],
            )?,
            deliveries: counter(
                "outbox_deliveries_total",
                "Messages that the relay is done with.",
                &["pipeline", "destination", "outcome"],
            )?,
            requests: counter(
                "webhook_requests_total",
                "Webhook requests by the status of their answer.",
                &["pipeline", "source", "status"],
            )?,
            paused: count(
                "paused",
                "1 while the pipeline, or a part of it, is paused for this reason.",
                &["pipeline", "reason"],
            )?,
            compaction_gaps: count(
                "compaction_gaps",
                "Partitions that may have lost deletes to compaction, until a person accepts that.",
                &["pipeline"],
            )?,
            registry: registry.clone(),
        })
    }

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
        };
        metrics.add(&Tally::new(pipeline));
        metrics.set_paused(|_| false);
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
        pipeline.destinations.iter().for_each(|destination| {
            metrics.count_deliveries(&destination.name, std::iter::empty())
        });
        self.deadlocks.with_label_values(&[&pipeline.name]);
        Arc::new(metrics)
    }

    pub fn render(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: prometheus::Result<C>,
) -> prometheus::Result<C> {
    let collector = collector?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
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
    }

    /// Another process reports the partition now.
    pub fn forget_lag(&self, topic: &str, partition: i32) {
        let labels = [&self.pipeline, topic, &partition.to_string()];
        let _ = self.all.lag_records.remove_label_values(&labels);
        let _ = self.all.lag_seconds.remove_label_values(&labels);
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
            counts
                .iter_mut()
                .filter(|(outcome, _)| *outcome == name)
                .for_each(|(_, count)| *count += 1);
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
            (
                outcome,
                pipeline
                    .destinations
                    .iter()
                    .map(|destination| count(outcome, &destination.name))
                    .sum(),
            )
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
