//! `/metrics`, `/healthz` and `/readyz`.

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;

use super::Metrics;

/// Liveness passes while paused, since a restart cures nothing. Readiness fails only while the
/// process starts or stops, or cannot store webhooks.
pub fn routes(
    metrics: Metrics,
    unready: impl Fn() -> Option<&'static str> + Clone + Send + Sync + 'static,
) -> Router {
    let scrape = async move || match metrics.render() {
        Ok(text) => Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    };
    let readiness = async move || match unready() {
        None => (StatusCode::OK, "ready\n"),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why),
    };
    Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
}
