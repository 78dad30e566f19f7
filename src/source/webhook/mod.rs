//! Webhooks as a source: a request is verified and stored in the inbox, and only then answered.

mod claim;
mod intake;
mod verify;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::sync::{Semaphore, SemaphorePermit};

pub use self::intake::Intake;
use self::intake::NotStored;
use crate::config::{Format, Limits, Pipeline, Secret, Source, Verify, Webhook};
use crate::decode::event::identity::Identifier;
use crate::decode::event::keep::Keeper;
use crate::decode::event::{Event, Scratch};
use crate::decode::request;
use crate::decode::wire::{Translator, header_from_http};
use crate::ledger::inbox;
use crate::model::outcome::Failure;
use crate::model::record::{Header, Origin, Record, Stream};
use crate::telemetry::PipelineMetrics;

/// The bytes of all bodies in memory, counted as they arrive. A larger body counts as half of this.
const BODY_BUDGET: usize = 64 << 20;
static BODY_BYTES: Semaphore = Semaphore::const_new(BODY_BUDGET);

/// One source's path.
struct Hook {
    index: usize,
    source: Source,
    webhook: Webhook,
    stream: Arc<Stream>,
    keeper: Keeper,
    translator: Translator,
    identifier: Identifier,
    limits: Limits,
    intake: Arc<Intake>,
    metrics: Arc<PipelineMetrics>,
}

type Refusal = (StatusCode, String);

/// Adds a route for each of the pipeline's webhook sources.
pub fn route(
    mut routes: Router,
    pipeline: &Pipeline,
    intake: &Arc<Intake>,
    metrics: &Arc<PipelineMetrics>,
) -> Router {
    for (index, source) in pipeline.sources.iter().enumerate() {
        let Some(webhook) = &source.webhook else {
            continue;
        };
        let id = inbox::webhook_stream(&pipeline.name, &source.name);
        let hook = Arc::new(Hook {
            index,
            source: source.clone(),
            webhook: webhook.clone(),
            stream: Arc::new(Stream {
                id,
                topic: source.name.clone(),
                partition: Stream::UNPARTITIONED,
            }),
            keeper: Keeper::new(pipeline, index),
            translator: Translator::new(pipeline, index),
            identifier: Identifier::new(&pipeline.name, source, None),
            limits: pipeline.limits,
            intake: intake.clone(),
            metrics: metrics.clone(),
        });
        let mut methods = post(move |request| hook.answer(request));
        if source.format == Format::CloudEvents {
            methods = methods.options(grant_delivery);
        }
        routes = routes.route(&webhook.path, methods);
    }
    routes
}

/// A sender of CloudEvents first asks whether it is wanted. That grants nothing: each request is still verified.
async fn grant_delivery(headers: HeaderMap) -> Response {
    let origin = headers.get("webhook-request-origin").cloned();
    let granted = origin.map(|origin| [("webhook-allowed-origin", origin)]);
    (granted, [("allow", "POST"), ("webhook-allowed-rate", "*")]).into_response()
}

impl Hook {
    async fn answer(self: Arc<Self>, request: Request) -> Response {
        let (status, text) = match self.take(request).await {
            Ok(text) => (StatusCode::OK, text),
            Err((status, why)) => (status, why + "\n"),
        };
        self.metrics
            .count_request(&self.source.name, status.as_str());
        let wait = matches!(status.as_u16(), 429 | 503).then_some([(header::RETRY_AFTER, "5")]);
        (status, wait, text).into_response()
    }

    /// Returns the text of the answer.
    async fn take(&self, request: Request) -> Result<String, Refusal> {
        let (parts, body) = request.into_parts();
        let slow = |_| {
            (
                StatusCode::REQUEST_TIMEOUT,
                "the body did not arrive in time".into(),
            )
        };
        let (body, _room) = tokio::time::timeout(self.limits.request_time, self.read(body))
            .await
            .map_err(slow)??;
        let now = jiff::Timestamp::now();
        // A file is read each time, so that a rotation needs no restart.
        let secrets: Vec<String> = self
            .webhook
            .secrets
            .iter()
            .map(Secret::reveal)
            .filter_map(Result::ok)
            .collect();
        if secrets.is_empty() && self.webhook.verify != Verify::None {
            return Err((
                StatusCode::SERVICE_UNAVAILABLE,
                "the secrets cannot be read".into(),
            ));
        }
        verify::verify(&self.webhook, &secrets, &parts, &body, now.as_second())
            .map_err(|why| (StatusCode::UNAUTHORIZED, why.into()))?;

        if self.may_be_slacks()
            && let Some(challenge) = request::slacks_challenge(&body)
        {
            return Ok(challenge);
        }
        let records = self.records(&parts.headers, body);
        let records = records.map_err(|failure| (StatusCode::BAD_REQUEST, failure.message))?;
        let stored = self
            .intake
            .accept(records)
            .await
            .map(|()| "stored\n".into());
        stored.map_err(|why| match why {
            NotStored::InboxFull => (
                StatusCode::TOO_MANY_REQUESTS,
                "too many webhooks are waiting to be applied".into(),
            ),
            NotStored::Uncertain => (
                StatusCode::SERVICE_UNAVAILABLE,
                "it may not have been stored; send it again".into(),
            ),
        })
    }

    fn may_be_slacks(&self) -> bool {
        match &self.webhook.verify {
            Verify::Hmac(hmac) => hmac.header.eq_ignore_ascii_case("x-slack-signature"),
            other => *other == Verify::Slack,
        }
    }

    /// Fails unless each event can be read and has an id.
    fn records(&self, headers: &HeaderMap, body: Vec<u8>) -> Result<Vec<Record>, Failure> {
        let content_type = headers.get(header::CONTENT_TYPE);
        let content_type = content_type.and_then(|value| value.to_str().ok());
        let bodies = request::bodies(&self.source, content_type.unwrap_or(""), body, self.limits)?;
        let headers = self.selected(headers);
        let mut scratch = Scratch::default();
        let record = |(body, number)| {
            let record = self.record(headers.clone(), body, &mut scratch);
            record.map_err(|failure| match self.source.split {
                Some(_) => Failure {
                    message: format!("in event {number}, {}", failure.message),
                    ..failure
                },
                None => failure,
            })
        };
        bodies.into_iter().zip(1..).map(record).collect()
    }

    fn record(
        &self,
        headers: Vec<Header>,
        body: Vec<u8>,
        scratch: &mut Scratch,
    ) -> Result<Record, Failure> {
        let mut record = Record {
            source: self.index,
            origin: Origin {
                stream: self.stream.clone(),
                offset: 0,
                element: None,
                epoch: None,
            },
            // It gets its time when it is stored.
            time_micros: None,
            key: None,
            headers,
            body: Some(body),
        };
        self.keeper.strip(&mut record)?;
        let envelope = &self.source.event;
        let event = Event::decode(&record, envelope, &self.translator, self.limits, scratch)?;
        self.identifier.receipt(&event)?;
        drop(event);
        Ok(record)
    }

    async fn read(&self, mut body: Body) -> Result<(Vec<u8>, SemaphorePermit<'static>), Refusal> {
        let limit = self.limits.event_bytes;
        let mut bytes = Vec::new();
        let busy = |_| {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "too many large requests at once".into(),
            )
        };
        let mut room = BODY_BYTES.try_acquire_many(0).map_err(busy)?;
        while bytes.len() as u64 + body.size_hint().lower() <= limit as u64 {
            let Some(frame) = body.frame().await else {
                return Ok((bytes, room));
            };
            let frame =
                frame.map_err(|_| (StatusCode::BAD_REQUEST, "the body was cut short".into()))?;
            let Some(data) = frame.data_ref() else {
                continue;
            };
            let counted = data
                .len()
                .min((BODY_BUDGET / 2).saturating_sub(bytes.len()));
            room.merge(BODY_BYTES.try_acquire_many(counted as u32).map_err(busy)?);
            bytes.extend_from_slice(data);
        }
        Err((
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body has more than {limit} bytes"),
        ))
    }

    /// Others may hold credentials, and are never stored.
    fn selected(&self, headers: &HeaderMap) -> Vec<Header> {
        let header = |name: &String| {
            let value = header_from_http(name, headers).or_else(|| {
                let value = headers
                    .get(name)
                    .or_else(|| headers.get(name.replace("webhook-", "svix-")))?;
                Some(value.as_bytes().to_vec())
            })?;
            Some(Header {
                name: name.clone().into_bytes(),
                value: Some(value),
            })
        };
        self.keeper.headers.iter().filter_map(header).collect()
    }
}
