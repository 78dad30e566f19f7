//! Counterfoil as production runs it: secured connections, the chart, and monitoring.

mod acls;
mod chart;
mod clouds;
mod cluster;
mod directory;
mod http;
mod kafka_logins;
mod kubelet;
mod monitoring;
mod nodes;
mod postgres_logins;
mod rollout;
mod scheduling;
#[path = "../support/mod.rs"]
mod support;
mod tools;
mod traces;
#[allow(dead_code, reason = "the integration tests use the rest")]
#[path = "../integration/world.rs"]
mod world;
