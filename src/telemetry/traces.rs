//! OpenTelemetry traces over OTLP, off unless a collector's address is in the environment.
//!
//! A transaction serves many producers' traces, so it is a trace of its own with links to theirs.
//! Each of theirs that was sampled also gets a child span, which leads to the transaction.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{
    Link, Span, SpanBuilder, SpanKind, Status, TraceContextExt, TracerProvider,
};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, SpanData, SpanExporter};

use super::Tally;
use crate::model::outcome::Outcome;
use crate::model::record::Record;

/// Bounds what tracing costs a transaction, and is the most links that a span keeps by default.
const TRACED_RECORDS: usize = 128;
const FLUSH_DEADLINE: Duration = Duration::from_secs(2);
const ENDPOINTS: [&str; 2] = [
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_EXPORTER_OTLP_ENDPOINT",
];

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// Sends the last spans when it is dropped.
pub struct Traces(SdkTracerProvider);

/// The error is a cause and a fix. It quotes no variable, since a URL or a header may hold a key.
pub fn init() -> Result<Option<Traces>, (String, &'static str)> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let is =
        |name, value: &str| variable(name).is_some_and(|found| found.eq_ignore_ascii_case(value));
    let endpoint = ENDPOINTS
        .into_iter()
        .find_map(|name| Some((name, variable(name)?)));
    let is_off = is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none");
    let Some((name, url)) = endpoint.filter(|_| !is_off) else {
        return Ok(None);
    };
    let fix = "give the collector's OTLP/HTTP address, such as http://collector:4318, and leave the protocol at http/protobuf";
    if !url
        .parse::<reqwest::Url>()
        .is_ok_and(|url| ["http", "https"].contains(&url.scheme()))
    {
        return Err((format!("{name} is not an HTTP URL"), fix));
    }
    let protocol = variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
        .or_else(|| variable("OTEL_EXPORTER_OTLP_PROTOCOL"));
    let unsupported = || {
        let cause =
            "OTEL_EXPORTER_OTLP_* asks for a protocol or a compression that is not supported";
        (cause.to_owned(), fix)
    };
    if protocol.is_some_and(|protocol| protocol != "http/protobuf") {
        return Err(unsupported());
    }
    let exporter = opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .build()
        .map_err(|_| unsupported())?;

    let mut resource = Resource::builder();
    let attributes = variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    if variable("OTEL_SERVICE_NAME").is_none() && !attributes.contains("service.name=") {
        resource = resource.with_service_name("counterfoil");
    }
    let exporter = LoggingExporter {
        exporter,
        is_failing: AtomicBool::new(false),
    };
    let provider = SdkTracerProvider::builder()
        .with_resource(resource.build())
        .with_batch_exporter(exporter)
        .build();
    TRACER.get_or_init(|| provider.tracer("counterfoil"));
    Ok(Some(Traces(provider)))
}

impl Drop for Traces {
    fn drop(&mut self) {
        // The exporter has logged why, if they are lost.
        let _ = self.0.shutdown_with_timeout(FLUSH_DEADLINE);
    }
}

/// Whether `committed` may have a use for the record.
pub fn may_follow(record: &Record) -> bool {
    TRACER.get().is_some() && record.header("traceparent").is_some()
}

/// Records a transaction that has just committed. Like logs, spans hold no value of a payload.
pub fn committed<'a>(
    pipeline: &str,
    records: impl ExactSizeIterator<Item = Option<&'a Record>>,
    tally: &Tally,
    took: Duration,
) {
    let Some(tracer) = TRACER.get().filter(|_| records.len() > 0) else {
        return;
    };
    let count = KeyValue::new("messaging.batch.message_count", records.len() as i64);
    let traced: Vec<_> = records
        .flatten()
        .filter_map(|record| Some((record, producer(record)?)))
        .take(TRACED_RECORDS)
        .collect();
    let end = SystemTime::now();
    let pipeline = KeyValue::new("counterfoil.pipeline", pipeline.to_owned());
    let span = |name: String, kind| {
        SpanBuilder::from_name(name)
            .with_kind(kind)
            .with_start_time(end - took)
    };

    let outcomes = Outcome::ALL.iter().map(|&outcome| {
        KeyValue::new(
            format!("counterfoil.events.{}", outcome.name()),
            tally.events(outcome) as i64,
        )
    });
    let links = traced
        .iter()
        .map(|(_, producer)| Link::with_context(producer.span().span_context().clone()));
    let mut transaction = span(format!("apply {}", pipeline.value), SpanKind::Internal)
        .with_attributes(outcomes.chain([pipeline.clone(), count]))
        .with_links(links.collect())
        .start_with_context(tracer, &Context::new());
    if tally.events(Outcome::Failed) > 0 {
        transaction.set_status(Status::error("an event was parked"));
    }
    for (Record { origin, .. }, producer) in &traced {
        span(
            format!("process {}", origin.stream.topic),
            SpanKind::Consumer,
        )
        .with_attributes([
            pipeline.clone(),
            KeyValue::new("messaging.operation.type", "process"),
            KeyValue::new("messaging.destination.name", origin.stream.topic.clone()),
            KeyValue::new(
                "messaging.destination.partition.id",
                origin.stream.partition.to_string(),
            ),
            KeyValue::new("messaging.kafka.offset", origin.offset),
        ])
        .with_links(vec![Link::with_context(transaction.span_context().clone())])
        .start_with_context(tracer, producer)
        .end_with_timestamp(end);
    }
    transaction.end_with_timestamp(end);
}

/// The span that sent the record, if its trace is being kept.
fn producer(record: &Record) -> Option<Context> {
    // The standard's limit for `tracestate`.
    let header = |name: &str| {
        let value = record
            .header(name)?
            .value
            .as_deref()
            .filter(|value| value.len() <= 512)?;
        Some((name.to_owned(), std::str::from_utf8(value).ok()?.to_owned()))
    };
    let headers: HashMap<_, _> = [header("traceparent")?]
        .into_iter()
        .chain(header("tracestate"))
        .collect();
    let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &headers);
    context
        .span()
        .span_context()
        .is_sampled()
        .then(|| context.clone())
}

/// Logs when exports start to fail and when they work again. The SDK's own lines can quote the URL.
#[derive(Debug)]
struct LoggingExporter {
    exporter: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for LoggingExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.exporter.export(batch).await;
        let is_failing = result.is_err();
        let was_failing = self.is_failing.swap(is_failing, Ordering::Relaxed);
        if is_failing && !was_failing {
            tracing::warn!(
                fix = "check OTEL_EXPORTER_OTLP_ENDPOINT and OTEL_EXPORTER_OTLP_HEADERS",
                "the collector did not take the traces; they are dropped until it does"
            );
        } else if was_failing && !is_failing {
            tracing::info!("the collector takes the traces again");
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
