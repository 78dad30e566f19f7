//! The Prometheus metrics. Every label's values come from the pipeline file, from Kafka's
//! partitions or from a fixed list, never from events.

use prometheus::core::Collector;
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder,
};

/// The metrics of a process.
#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    pub(super) events: IntCounterVec,
    pub(super) skips: IntCounterVec,
    pub(super) ties: IntCounterVec,
    pub(super) deadlocks: IntCounterVec,
    pub(super) lag_records: IntGaugeVec,
    pub(super) lag_seconds: GaugeVec,
    pub(super) batch_events: HistogramVec,
    pub(super) transaction_seconds: HistogramVec,
    pub(super) inbox_events: IntGaugeVec,
    pub(super) inbox_oldest_seconds: GaugeVec,
    pub(super) outbox_messages: IntGaugeVec,
    pub(super) outbox_oldest_seconds: GaugeVec,
    pub(super) deliveries: IntCounterVec,
    pub(super) requests: IntCounterVec,
    pub(super) paused: IntGaugeVec,
    pub(super) compaction_gaps: IntGaugeVec,
    pub(super) held_events: IntGaugeVec,
    pub(super) held_entities: IntGaugeVec,
    pub(super) overdue_entities: IntGaugeVec,
    pub(super) jobs: IntGaugeVec,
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
                "Transactions that were tried again after a deadlock, or that succeeded after a lock timeout.",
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
            held_events: count(
                "held_events",
                "Events that wait for an earlier one of their entity.",
                &["pipeline"],
            )?,
            held_entities: count(
                "held_entities",
                "Entities that have held events.",
                &["pipeline"],
            )?,
            overdue_entities: count(
                "overdue_entities",
                "Entities that have lacked a number for longer than sequence.overdue_after.",
                &["pipeline"],
            )?,
            jobs: count(
                "jobs",
                "Backfills and rebuilds that have not ended.",
                &["pipeline", "state"],
            )?,
            registry: registry.clone(),
        })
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
