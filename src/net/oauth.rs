//! Gets a token: from a file, from a cloud, or from an OAuth 2 server by the client credentials
//! grant. No error quotes a token.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use serde_json::Value;

use crate::config::{Cloud, OAuthClient, Property};
use crate::net::cloud::{self, Service};
use crate::net::http;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// For a token that does not say how long it lasts.
const ASSUMED_MILLIS: i64 = 600_000;
/// librdkafka counts in microseconds, which a distant expiry would overflow.
const LONGEST_MILLIS: i64 = 86_400_000;

pub struct Token {
    pub value: String,
    pub expires_millis: i64,
    renew_millis: i64,
}

pub enum Issuer {
    Given(Property),
    Endpoint(Box<OAuthClient>),
    Cloud(Cloud, Service),
}

impl Issuer {
    /// `None` while `current` will do.
    pub async fn successor(&self, current: Option<&Token>) -> Result<Option<Token>, String> {
        let now = || jiff::Timestamp::now().as_millisecond();
        let fresh = current.filter(|token| now() < token.renew_millis);
        let (value, seconds) = match self {
            Self::Given(property) => (property.current()?, None),
            _ if fresh.is_some() => return Ok(None),
            Self::Cloud(cloud, service) => {
                let issued = cloud::token(*cloud, service).await?;
                let seconds = issued.expires_seconds as f64 - now() as f64 / 1e3;
                (issued.token, Some(seconds))
            }
            Self::Endpoint(endpoint) => endpoint.ask().await?,
        };
        if fresh.is_some_and(|token| token.value == value) {
            Ok(None)
        } else {
            Token::new(value, seconds, now()).map(Some)
        }
    }
}

impl Token {
    pub fn has_expired(&self) -> bool {
        self.expires_millis <= jiff::Timestamp::now().as_millisecond()
    }

    fn new(value: String, lasts_seconds: Option<f64>, now_millis: i64) -> Result<Self, String> {
        let claims = value
            .split('.')
            .nth(1)
            .and_then(|claims| URL_SAFE_NO_PAD.decode(claims).ok());
        let expiry = claims.and_then(|claims| {
            serde_json::from_slice::<Value>(&claims)
                .ok()?
                .get("exp")?
                .as_f64()
        });
        // The broker goes by the token's own expiry.
        let left = expiry
            .map(|expiry| expiry * 1e3 - now_millis as f64)
            .or(lasts_seconds.map(|seconds| seconds * 1e3));
        match left.map_or(ASSUMED_MILLIS, |left| (left as i64).min(LONGEST_MILLIS)) {
            ..=0 => Err("the token has expired".to_owned()),
            // Half its life is left to ride out an outage of the issuer.
            left => Ok(Self {
                value,
                expires_millis: now_millis + left,
                renew_millis: now_millis + left / 2,
            }),
        }
    }
}

impl OAuthClient {
    /// The token, and how many seconds it is said to last.
    async fn ask(&self) -> Result<(String, Option<f64>), String> {
        let scope = self
            .scope
            .iter()
            .map(|scope| format!("&scope={}", utf8_percent_encode(scope, NON_ALPHANUMERIC)));
        let request = (self.client()?.post(self.url.clone()))
            .basic_auth(
                self.client_id.current()?,
                Some(self.client_secret.current()?),
            )
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(ACCEPT, "application/json")
            .body(format!(
                "grant_type=client_credentials{}",
                scope.collect::<String>()
            ));
        let mut response = request.send().await.map_err(unanswered)?;
        let mut body = Vec::new();
        if !response.status().is_success() {
            return Err(format!("the token endpoint answered {}", response.status()));
        }
        http::read_up_to(&mut response, MAX_ANSWER_BYTES, &mut body)
            .await
            .map_err(unanswered)?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        let token = answer["access_token"]
            .as_str()
            .ok_or("the token endpoint's answer has no access_token")?;
        Ok((token.to_owned(), answer["expires_in"].as_f64()))
    }

    /// Made for each request, so that a rotated CA is used.
    fn client(&self) -> Result<reqwest::Client, String> {
        // A redirect would take the client's secret somewhere that the user has not named.
        let mut client = reqwest::Client::builder()
            .timeout(TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        if let Some(path) = &self.ca_file {
            let bundle =
                std::fs::read(path).map_err(|error| format!("cannot read {path}: {error}"))?;
            client = client.tls_certs_only(
                http::roots(&bundle).ok_or_else(|| format!("{path} holds no certificate"))?,
            );
        }
        client.build().map_err(unanswered)
    }
}

fn unanswered(error: reqwest::Error) -> String {
    format!("cannot reach the token endpoint: {}", http::cause(error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tokens_own_expiry_comes_first() {
        let jwt = |claims: &str| format!("e30.{}.x", URL_SAFE_NO_PAD.encode(claims));
        for (value, lasts, expected) in [
            (jwt(r#"{"exp":110}"#), Some(60.0), Some((110_000, 105_000))),
            (
                jwt(r#"{"exp":1e300}"#),
                None,
                Some((86_500_000, 43_300_000)),
            ),
            (jwt(r#"{"exp":100}"#), None, None),
            (jwt(r#"{"exp":-1e300}"#), None, None),
            (jwt("[]"), Some(60.0), Some((160_000, 130_000))),
            ("opaque".to_owned(), None, Some((700_000, 400_000))),
        ] {
            let token = Token::new(value, lasts, 100_000).ok();
            assert_eq!(
                token.map(|token| (token.expires_millis, token.renew_millis)),
                expected
            );
        }
    }
}
