//! Logs, metrics, traces, and the HTTP endpoints.

pub mod http;
pub mod logs;
mod metrics;
mod pauses;
mod pipeline_metrics;
mod tally;
pub mod traces;

pub use metrics::Metrics;
pub use pauses::Pauses;
pub use pipeline_metrics::PipelineMetrics;
pub use tally::Tally;
