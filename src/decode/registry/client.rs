//! Sends requests to a registry, with whatever login it needs.

use std::time::Duration;

use openssl::pkey::PKey;
use reqwest::{Identity, RequestBuilder, StatusCode};
use tokio::sync::Mutex;

use crate::config::{self, RegistryApi, RegistryLogin, Secret};
use crate::model::pause::{Pause, PauseReason};
use crate::net::cloud::aws;
use crate::net::http::{cause, read_up_to, roots};
use crate::net::oauth::{Issuer, Token};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 8 << 20;

pub struct Client {
    pub settings: config::Registry,
    token: Mutex<Option<Token>>,
}

pub struct Answer {
    pub status: StatusCode,
    pub body: Vec<u8>,
}

pub fn refusing(why: impl AsRef<str>) -> Pause {
    Pause::new(
        PauseReason::RegistryAccess,
        format!("the schema registry: {}", why.as_ref()),
    )
}

pub fn unavailable(why: impl AsRef<str>) -> Pause {
    Pause::new(
        PauseReason::RegistryUnavailable,
        format!("the schema registry: {}", why.as_ref()),
    )
}

impl Client {
    pub fn new(settings: &config::Registry) -> Result<Self, String> {
        let client = Self {
            settings: settings.clone(),
            token: Mutex::default(),
        };
        client.connect().map(|_| client)
    }

    pub async fn get(&self, path: &[&str], query: Option<&str>) -> Result<Answer, Pause> {
        let mut url = self.settings.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        if let Some(query) = query {
            url.query_pairs_mut().extend_pairs(query.split_once('='));
        }
        self.send(self.connect().map_err(refusing)?.get(url)).await
    }

    /// As AWS's JSON services take a call.
    pub async fn call(&self, action: &str, body: String) -> Result<Answer, Pause> {
        let request = self
            .connect()
            .map_err(refusing)?
            .post(self.settings.url.clone());
        let request = request.header("content-type", "application/x-amz-json-1.1");
        self.send(request.header("x-amz-target", action).body(body))
            .await
    }

    /// Made for each request, so that rotated certificates are used. A schema is fetched only once.
    fn connect(&self) -> Result<reqwest::Client, String> {
        let mut client = reqwest::Client::builder().timeout(TIMEOUT);
        if let Some(ca) = &self.settings.ca {
            let trusted = roots(ca.reveal()?.as_bytes());
            client = client.tls_certs_only(trusted.ok_or("`ca` holds no certificate")?);
        }
        if let Some([certificate, key]) = &self.settings.identity {
            client = client.identity(identity(certificate, key)?);
        }
        client.build().map_err(cause)
    }

    async fn send(&self, mut request: RequestBuilder) -> Result<Answer, Pause> {
        for (name, secret) in &self.settings.headers {
            request = request.header(name, secret.reveal().map_err(refusing)?);
        }
        let (client, request) = self.log_in(request).await?.build_split();
        let mut request = request.map_err(|error| refusing(cause(error)))?;
        if let RegistryApi::Glue { region } = &self.settings.api {
            aws::sign(&mut request, "glue", region)
                .await
                .map_err(refusing)?;
        }
        let unanswered = |error| unavailable(cause(error));
        let mut response = client.execute(request).await.map_err(unanswered)?;
        let mut body = Vec::new();
        read_up_to(&mut response, MAX_ANSWER_BYTES, &mut body)
            .await
            .map_err(unanswered)?;
        let status = response.status();
        if status == StatusCode::UNAUTHORIZED {
            // It may have been revoked.
            *self.token.lock().await = None;
        }
        Ok(Answer { status, body })
    }

    async fn log_in(&self, request: RequestBuilder) -> Result<RequestBuilder, Pause> {
        let reveal = |secret: &Secret| secret.reveal().map_err(refusing);
        Ok(match &self.settings.login {
            RegistryLogin::None => request,
            RegistryLogin::Basic(name, password) => {
                request.basic_auth(name, Some(reveal(password)?))
            }
            RegistryLogin::Token(token) => request.bearer_auth(reveal(token)?),
            RegistryLogin::OAuth(client) => {
                let mut token = self.token.lock().await;
                let issuer = Issuer::Endpoint(client.clone());
                if let Some(new) = issuer.successor(token.as_ref()).await.map_err(refusing)? {
                    *token = Some(new);
                }
                request.bearer_auth(token.as_ref().map_or("", |token| &token.value))
            }
        })
    }
}

impl Answer {
    /// For one that is neither what was asked for, nor says that there is no such thing.
    pub fn into_pause(self) -> Pause {
        let status = self.status;
        match status.is_server_error() || matches!(status.as_u16(), 408 | 429) {
            true => unavailable(format!("it answers {status}")),
            false => refusing(format!("it answers {status}")),
        }
    }

    /// Null if it is none.
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

fn identity(certificate: &Secret, key: &Secret) -> Result<Identity, String> {
    // With no passphrase given, OpenSSL would ask for one on the terminal.
    let key = PKey::private_key_from_pem_passphrase(key.reveal()?.as_bytes(), b"");
    let key = key.and_then(|key| key.private_key_to_pem_pkcs8());
    let key = key.map_err(|_| "`key` holds no private key, or one with a passphrase")?;
    Identity::from_pkcs8_pem(certificate.reveal()?.as_bytes(), &key)
        .map_err(|_| "`certificate` holds no certificate".into())
}
