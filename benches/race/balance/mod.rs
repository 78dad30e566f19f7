//! The workloads on one bare table, `balance`, which any consumer can be set to keep up to date.

pub mod drain;
mod events;
pub mod files;
mod floor;
mod formats;
pub mod latency;
pub mod ledger;
mod pipeline;
mod producer;
pub mod relay;
pub mod replicas;
mod secured;
pub mod traffic;
pub mod webhooks;
