//! Logs, metrics and the HTTP endpoints that serve them.

pub mod http;
pub mod logs;
mod metrics;
mod pauses;
mod tally;

pub use metrics::{Metrics, PipelineMetrics};
pub use pauses::Pauses;
pub use tally::Tally;
