//! Posts messages to an HTTP endpoint.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::join_all;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Response, redirect};

use super::attributes::attributes;
use super::fates::Answer;
use crate::config::{Delivery, Destination, Endpoint};
use crate::ledger::outbox::Message;
use crate::model::pause::{Pause, PauseReason};
use crate::model::signature;
use crate::net::http::{cause, read_up_to};

/// What CloudEvents has percent-encoded in a header.
const UNSAFE_IN_ATTRIBUTE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
/// These frame or route a request, so no message may set them.
const RESERVED: &[&str] = &[
    "connection",
    "content-encoding",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "authorization",
    "webhook-signature",
];
/// `HeaderMap` panics when it is full.
const MAX_HEADERS: usize = 1000;
const QUOTED_BYTES: usize = 500;

pub struct Poster {
    client: Client,
    endpoint: Endpoint,
    pipeline: String,
}

/// Read anew for each batch, since their files may be rotated.
struct Credentials {
    headers: HeaderMap,
    keys: Vec<Vec<u8>>,
}

impl Poster {
    pub fn new(
        pipeline: &str,
        destination: &Destination,
        endpoint: &Endpoint,
    ) -> Result<Self, String> {
        // A connection that was closed while idle would leave a message's fate unknown.
        let idle = if destination.delivery == Delivery::AtMostOnce {
            0
        } else {
            usize::MAX
        };
        let client = Client::builder()
            .user_agent(concat!("counterfoil/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .retry(reqwest::retry::never())
            .pool_max_idle_per_host(idle)
            .connect_timeout(destination.timeout / 2)
            .timeout(destination.timeout)
            .build();
        let poster = Self {
            client: client.map_err(cause)?,
            endpoint: endpoint.clone(),
            pipeline: pipeline.to_owned(),
        };
        poster.credentials().map(|_| poster)
    }

    pub async fn send(&self, messages: &[&Message]) -> Vec<Answer> {
        let credentials = match self.credentials() {
            Ok(credentials) => credentials,
            Err(cause) => {
                let pause = Pause::new(PauseReason::DestinationAccess, cause);
                return vec![Answer::NotSent(pause); messages.len()];
            }
        };
        let posts = messages
            .iter()
            .map(|message| self.post(message, &credentials));
        join_all(posts).await
    }

    fn credentials(&self) -> Result<Credentials, String> {
        let mut headers = HeaderMap::new();
        for (name, secret) in &self.endpoint.headers {
            let value = HeaderValue::try_from(secret.reveal()?);
            headers.insert(
                name,
                value.map_err(|_| format!("the header {name} holds a control character"))?,
            );
        }
        let mut keys = Vec::new();
        for secret in &self.endpoint.secrets {
            let Some(key) = signature::standard_key(&secret.reveal()?) else {
                return Err(format!("the secret {}", signature::NOT_A_STANDARD_SECRET));
            };
            keys.push(key);
        }
        Ok(Credentials { headers, keys })
    }

    fn headers(&self, message: &Message, body: &[u8], credentials: &Credentials) -> HeaderMap {
        let mut headers = HeaderMap::new();
        let mut set = |name: &str, value: &dyn AsRef<[u8]>, unsafe_set| {
            let encoded = percent_encode(value.as_ref(), unsafe_set).to_string();
            if let Ok(name) = HeaderName::try_from(name)
                && let Ok(value) = HeaderValue::try_from(encoded)
            {
                headers.insert(name, value);
            }
        };
        // Later ones replace earlier ones, so the message's own come first.
        set("content-type", &"application/json", CONTROLS);
        if let Some(letter) = &message.dead_letter {
            set("content-type", &"application/octet-stream", CONTROLS);
            // A record's producer must not choose the headers by which a request is routed or trusted.
            for own in letter.headers.iter().take(MAX_HEADERS / 2) {
                let name = format!("counterfoil-header-{}", String::from_utf8_lossy(&own.name));
                set(
                    &name,
                    &own.value.as_deref().unwrap_or_default(),
                    UNSAFE_IN_ATTRIBUTE,
                );
            }
            if let Some(key) = &letter.key {
                set("counterfoil-key", key, UNSAFE_IN_ATTRIBUTE);
            }
        }
        for (name, value) in &message.headers {
            if !RESERVED.contains(&name.to_ascii_lowercase().as_str()) {
                set(name, value, CONTROLS);
            }
        }
        for (name, value) in attributes(&self.pipeline, message) {
            set(
                &format!("ce-{name}"),
                &value.as_bytes(),
                UNSAFE_IN_ATTRIBUTE,
            );
        }
        if let Some(key) = &message.key {
            set("ce-partitionkey", key, UNSAFE_IN_ATTRIBUTE);
        }
        let id = message.id.to_string();
        let now = jiff::Timestamp::now().as_second().to_string();
        for (name, value) in [
            ("idempotency-key", &id),
            ("webhook-id", &id),
            ("webhook-timestamp", &now),
        ] {
            set(name, value, CONTROLS);
        }
        let sign = |key: &Vec<u8>| signature::standard(key, id.as_bytes(), now.as_bytes(), body);
        let signatures: Vec<_> = credentials
            .keys
            .iter()
            .filter_map(sign)
            .map(|mac| format!("v1,{}", STANDARD.encode(mac)))
            .collect();
        if !signatures.is_empty() {
            set("webhook-signature", &signatures.join(" "), CONTROLS);
        }
        headers.extend(credentials.headers.clone());
        headers
    }

    async fn post(&self, message: &Message, credentials: &Credentials) -> Answer {
        if message.headers.len() > MAX_HEADERS {
            return Answer::Refused(format!(
                "it has more than {MAX_HEADERS} headers; emit it again with fewer"
            ));
        }
        let body = message.body.clone().unwrap_or_default();
        let request = self
            .client
            .post(self.endpoint.url.clone())
            .headers(self.headers(message, &body, credentials));
        let unavailable = |cause| Pause::new(PauseReason::DestinationUnavailable, cause);
        let response = match request.body(body).send().await {
            Ok(response) => response,
            Err(error) if error.is_connect() => return Answer::NotSent(unavailable(cause(error))),
            Err(error) => return Answer::Doubtful(unavailable(cause(error))),
        };
        let status = response.status();
        let wait = retry_after(&response);
        let answered = format!("it answers {status}");
        let quoted = quote(response).await;
        match status.as_u16() {
            200..300 => Answer::Taken,
            429 | 503 => Answer::Busy(unavailable(answered), wait),
            408 | 425 | 502 | 504 => Answer::Doubtful(unavailable(answered)),
            300..400 => Answer::Doubtful(Pause::new(
                PauseReason::DestinationAccess,
                format!("{answered}, and no redirect is followed"),
            )),
            401 | 403 | 404 | 405 | 407 | 410 => {
                Answer::Doubtful(Pause::new(PauseReason::DestinationAccess, answered))
            }
            400..500 => Answer::Refused(format!("the destination answered {status}: {quoted}")),
            _ if wait.is_some() => Answer::Busy(unavailable(answered), wait),
            _ => Answer::Failed(
                format!("the destination answered {status}: {quoted}"),
                unavailable(answered),
            ),
        }
    }
}

fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    let until = || {
        httpdate::parse_http_date(text)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    };
    text.parse().ok().map(Duration::from_secs).or_else(until)
}

/// The start of the answer's body. Reading a short one to its end frees the connection for reuse.
async fn quote(mut response: Response) -> String {
    let mut start = Vec::new();
    let _ = read_up_to(&mut response, QUOTED_BYTES, &mut start).await;
    String::from_utf8_lossy(&start).replace('\0', " ")
}
