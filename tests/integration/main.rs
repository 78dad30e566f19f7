//! The real binary, between a real Kafka and a real Postgres.

mod bad_events;
mod commands;
mod consumer;
mod crashes;
mod handlers;
mod ledger;
mod outages;
mod proxy;
mod startup;
#[path = "../support/mod.rs"]
mod support;
mod world;
