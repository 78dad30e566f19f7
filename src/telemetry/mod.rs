//! Logs, metrics, traces, and the HTTP endpoints.

pub mod http;
pub mod logs;
mod metrics;
mod pauses;
mod tally;
pub mod traces;

pub use metrics::{Metrics, PipelineMetrics};
pub use pauses::Pauses;
pub use tally::Tally;
