//! Webhooks as a source: a request is verified and stored in the inbox, and only then answered.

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
use crate::config::{Limits, Pipeline, Secret, Source, Verify, Webhook};
use crate::decode::event::identity::Identifier;
use crate::decode::event::keep::Keeper;
use crate::decode::event::{Event, Scratch};
use crate::decode::wire::{Translator, header_from_http};
use crate::ledger::inbox;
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
        routes = routes.route(&webhook.path, post(move |request| hook.answer(request)));
    }
    routes
}

impl Hook {
    async fn answer(self: Arc<Self>, request: Request) -> Response {
        let (status, text) = self
            .take(request)
            .await
            .err()
            .unwrap_or((StatusCode::OK, "stored".into()));
        self.metrics
            .count_request(&self.source.name, status.as_str());
        let wait = matches!(status.as_u16(), 429 | 503).then_some([(header::RETRY_AFTER, "5")]);
        (status, wait, text + "\n").into_response()
    }

    async fn take(&self, request: Request) -> Result<(), Refusal> {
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
        verify::verify(
            &self.webhook,
            &secrets,
            &parts.headers,
            &body,
            now.as_second(),
        )
        .map_err(|why| (StatusCode::UNAUTHORIZED, why.into()))?;

        let mut record = Record {
            source: self.index,
            origin: Origin {
                stream: self.stream.clone(),
                offset: 0,
                epoch: None,
            },
            // It gets its time when it is stored.
            time_micros: None,
            key: None,
            headers: self.selected(&parts.headers),
            body: Some(body),
        };
        let decoded = self.keeper.strip(&mut record).and_then(|()| {
            self.identifier.receipt(&Event::decode(
                &record,
                &self.source.event,
                &self.translator,
                self.limits,
                &mut Scratch::default(),
            )?)
        });
        decoded.map_err(|failure| (StatusCode::BAD_REQUEST, failure.message))?;
        self.intake.accept(record).await.map_err(|why| match why {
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
