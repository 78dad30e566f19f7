//! Keeps a client supplied with tokens for SASL OAUTHBEARER.
//!
//! librdkafka asks for a token only while it is polled, which a paused lane is not, and it needs
//! libcurl to fetch one. So a task of ours hands them over unasked.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::client::Client;

use super::ffi;
use crate::config::{Kafka, OAuthClient, Problem, Property};
use crate::model::pause::{Pause, PauseReason};
use crate::net::cloud::{self, Service};
use crate::net::oauth::{Issuer, Token};

const CHECK_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(3);

/// The only one that is not librdkafka's own name.
const TOKEN: &str = "sasl.oauthbearer.token";
const ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";
const CLIENT_ID: &str = "sasl.oauthbearer.client.id";
const CLIENT_SECRET: &str = "sasl.oauthbearer.client.secret";
const SCOPE: &str = "sasl.oauthbearer.scope";
const METHOD: &str = "sasl.oauthbearer.method";
const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
const ENDPOINT_CA: &str = "https.ca.location";

/// Whether the property is acted on here, and kept from librdkafka.
pub fn takes(property: &Property) -> bool {
    [
        TOKEN,
        ENDPOINT,
        CLIENT_ID,
        CLIENT_SECRET,
        SCOPE,
        METHOD,
        EXTENSIONS,
        ENDPOINT_CA,
    ]
    .contains(&&*property.name)
}

struct Login {
    issuer: Issuer,
    /// Names and values in turn.
    extensions: Vec<String>,
}

pub fn problem(kafka: &Kafka) -> Option<Problem> {
    Login::read(kafka).err()
}

/// Where the file names a cloud, the fix for a refusal names the identity and what it needs.
pub fn advise(kafka: &Kafka, pause: Pause) -> Pause {
    use PauseReason::{DestinationAccess, KafkaAccess};
    let (Some(cloud), KafkaAccess | DestinationAccess) = (kafka.auth, pause.reason) else {
        return pause;
    };
    // That error comes back through librdkafka, as text.
    let fix = match pause.cause.contains(cloud::NO_TOKEN) {
        true => cloud::NO_TOKEN_FIX.into(),
        false => cloud::advice(cloud, &Service::kafka(&kafka.brokers)),
    };
    Pause {
        fix: Some(fix),
        ..pause
    }
}

/// Supplies the client of `holder` for as long as that lives. Does nothing for another mechanism.
pub fn supply<T, C>(kafka: &Kafka, holder: &Arc<T>, client: fn(&T) -> &Client<C>)
where
    T: Send + Sync + 'static,
    C: ClientContext + 'static,
{
    let (Ok(Some(login)), holder) = (Login::read(kafka), Arc::downgrade(holder)) else {
        return;
    };
    tokio::spawn(async move {
        let mut current = None::<Token>;
        let mut last_fault = None;
        while holder.strong_count() > 0 {
            let handed = match login.issuer.successor(current.as_ref()).await {
                Ok(None) => Ok(()),
                Ok(Some(token)) => holder.upgrade().map_or(Ok(()), |holder| {
                    ffi::set_token(
                        client(&holder),
                        &token.value,
                        token.expires_millis,
                        &login.extensions,
                    )
                    .map(|()| current = Some(token))
                    .map_err(|_| {
                        format!(
                            "the token, or {EXTENSIONS}, has a character that SASL does not allow"
                        )
                    })
                }),
                Err(cause) => Err(cause),
            };
            let fault = handed.err();
            if let Some((cause, holder)) = fault.as_ref().zip(holder.upgrade()) {
                // This keeps a token that is still good, and says why to whoever then waits in vain.
                ffi::report_no_token(client(&holder), cause);
                if fault != last_fault {
                    tracing::warn!(cause, "could not get a token for Kafka; trying again");
                }
            }
            last_fault = fault;
            tokio::time::sleep(if last_fault.is_some() {
                RETRY_AFTER
            } else {
                CHECK_EVERY
            })
            .await;
        }
    });
}

impl Login {
    fn read(kafka: &Kafka) -> Result<Option<Self>, Problem> {
        if let Some(cloud) = kafka.auth {
            return Ok(Some(Self {
                issuer: Issuer::Cloud(cloud, Service::kafka(&kafka.brokers)),
                extensions: Vec::new(),
            }));
        }
        let is = |name, value: &str| {
            kafka
                .property(name)
                .is_some_and(|found| found.value.eq_ignore_ascii_case(value))
        };
        let is_wanted = is("sasl.mechanism", "OAUTHBEARER") || is("sasl.mechanisms", "OAUTHBEARER");
        let issuer = match (kafka.property(TOKEN), kafka.property(ENDPOINT)) {
            (None, None) if !is_wanted || is("enable.sasl.oauthbearer.unsecure.jwt", "true") => {
                return Ok(None);
            }
            (Some(given), _) | (_, Some(given))
                if !is_wanted
                    || !(is("security.protocol", "sasl_ssl")
                        || is("security.protocol", "sasl_plaintext")) =>
            {
                let fix = "set `security.protocol: sasl_ssl` and `sasl.mechanism: OAUTHBEARER`";
                return Err(Problem::new(
                    given.line,
                    format!("`{}` would not be used", given.name),
                    fix,
                ));
            }
            (Some(token), None) => Issuer::Given(token.clone()),
            (None, Some(url)) => {
                let needed = |name| {
                    let lacking = || {
                        Problem::new(
                            url.line,
                            format!("a token endpoint needs `{name}`"),
                            "add it",
                        )
                    };
                    kafka.property(name).cloned().ok_or_else(lacking)
                };
                let value = |name| kafka.property(name).map(|property| property.value.clone());
                let address = url
                    .value
                    .parse::<reqwest::Url>()
                    .ok()
                    .filter(|url| url.scheme().starts_with("http"));
                let malformed = || {
                    Problem::new(
                        url.line,
                        format!("`{ENDPOINT}` is not a URL"),
                        "write https://host/path",
                    )
                };
                Issuer::Endpoint(Box::new(OAuthClient {
                    url: address.ok_or_else(malformed)?,
                    client_id: needed(CLIENT_ID)?,
                    client_secret: needed(CLIENT_SECRET)?,
                    scope: value(SCOPE),
                    ca_file: value(ENDPOINT_CA),
                }))
            }
            _ => {
                let fix = format!("set either `{TOKEN}: {{ file: PATH }}` or `{ENDPOINT}`");
                return Err(Problem::new(
                    kafka.line,
                    "OAUTHBEARER needs one source of tokens",
                    fix,
                ));
            }
        };
        let mut extensions = Vec::new();
        if let Some(Property { value, line, .. }) = kafka.property(EXTENSIONS) {
            for pair in value.split(',') {
                let malformed = || {
                    Problem::new(
                        *line,
                        format!("`{EXTENSIONS}` cannot be read"),
                        "write name=value,name=value",
                    )
                };
                extensions.extend(
                    <[&str; 2]>::from(pair.split_once('=').ok_or_else(malformed)?)
                        .map(|part| part.trim().to_owned()),
                );
            }
        }
        Ok(Some(Self { issuer, extensions }))
    }
}
