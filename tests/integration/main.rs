//! The real binary, between a real Kafka and a real Postgres.

mod bad_events;
mod brokers;
mod captures;
mod changes;
mod commands;
mod compaction;
mod connectors;
mod consumer;
mod crashes;
mod debezium;
mod drafts;
mod failures;
mod files;
mod formats;
mod getting_started;
mod handlers;
mod harness;
mod imports;
mod ledger;
mod limits;
mod locked_sources;
mod lost_logs;
mod manual;
mod operating;
mod outages;
mod outbox;
mod retention;
mod retries;
mod rust_handlers;
mod startup;
#[path = "../support/mod.rs"]
mod support;
mod unsent_values;
mod upgrades;
mod webhooks;
mod world;
