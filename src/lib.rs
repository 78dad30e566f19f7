//! Counterfoil applies events from Kafka to Postgres exactly once.
//!
//! An event's receipt, its effects and its partition's offset commit in one transaction. The
//! program is driven by a pipeline file; see the README.

#![deny(unsafe_code)]
#![cfg_attr(
    not(test),
    warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout, clippy::print_stderr)
)]

mod cli;
mod config;
mod engine;
mod event;
mod format;
mod handler;
mod key;
mod outcome;
mod pause;
mod planted;
mod record;
mod retention;
mod runner;
mod source;
mod store;
mod telemetry;
mod value;

pub use cli::main;
