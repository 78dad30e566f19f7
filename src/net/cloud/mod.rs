//! Logins as the identity that a cloud gives this process, such as a pod's workload identity.

pub mod aws;
mod azure;
mod google;

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::config::Cloud;

/// The vendors' libraries retry for a minute, or wait for ever.
const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_COMPLAINT: usize = 300;
/// How the error of [`token`] starts, and its fix.
pub const NO_TOKEN: &str = "there is no token for";
pub const NO_TOKEN_FIX: &str =
    "check the workload identity, and that it trusts this service account";

/// What a token is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    /// With the name of one of its brokers.
    Kafka(String),
    Postgres {
        host: String,
        port: u16,
        user: String,
    },
}

pub struct Issued {
    pub token: String,
    /// Since 1970.
    pub expires_seconds: i64,
}

impl Service {
    /// `brokers` is a list of `host:port`.
    pub fn kafka(brokers: &str) -> Self {
        let first = brokers.split(',').next().unwrap_or_default().trim();
        let address = first.rsplit("://").next().unwrap_or_default();
        Self::Kafka(
            address
                .rsplit_once(':')
                .map_or(address, |(host, _)| host)
                .to_owned(),
        )
    }
}

/// The error names the identity, and quotes no secret.
pub async fn token(cloud: Cloud, service: &Service) -> Result<Issued, String> {
    // Some of the libraries panic on an absurd lifetime.
    let asked = AssertUnwindSafe(ask(cloud, service)).catch_unwind();
    let why = match tokio::time::timeout(TIMEOUT, asked).await {
        Ok(Ok(Ok(issued))) => return Ok(issued),
        Ok(Ok(Err(why))) => why,
        Ok(Err(_)) => "its token service's answer cannot be read".into(),
        Err(_) => "its token service does not answer".into(),
    };
    Err(format!("{NO_TOKEN} {}: {why}", identity(cloud)))
}

/// Boxed, since the vendors' futures nest deeper than the compiler will follow.
fn ask(cloud: Cloud, service: &Service) -> BoxFuture<'_, Result<Issued, String>> {
    match cloud {
        Cloud::Aws => Box::pin(aws::token(service)),
        Cloud::Gcp => Box::pin(google::token(service)),
        Cloud::Azure => Box::pin(azure::token(service)),
    }
}

/// The fix for a token that the service has refused.
pub fn advice(cloud: Cloud, service: &Service) -> String {
    let needs = match (cloud, service) {
        (Cloud::Aws, Service::Kafka(_)) => {
            "kafka-cluster:Connect, and ReadData, WriteData or AlterGroup on what it uses".into()
        }
        (Cloud::Aws, Service::Postgres { user, .. }) => {
            format!("rds-db:connect as `{user}`, and grant that user rds_iam")
        }
        (Cloud::Gcp, Service::Kafka(_)) => "roles/managedkafka.client".into(),
        (Cloud::Gcp, Service::Postgres { user, .. }) => {
            format!("roles/cloudsql.instanceUser, and add it as the IAM user `{user}`")
        }
        (Cloud::Azure, Service::Kafka(_)) => {
            "the role Azure Event Hubs Data Receiver, and for a destination Data Sender".into()
        }
        (Cloud::Azure, Service::Postgres { user, .. }) => {
            format!("the role `{user}`, with pgaadauth_create_principal")
        }
    };
    format!("give {} {needs}", identity(cloud))
}

pub fn identity(cloud: Cloud) -> String {
    let (kind, name) = match cloud {
        Cloud::Aws => ("AWS", variable("AWS_ROLE_ARN")),
        Cloud::Gcp => ("Google", google::known_account()),
        Cloud::Azure => ("Azure", variable("AZURE_CLIENT_ID")),
    };
    match name {
        Some(name) => format!("the {kind} identity {name}"),
        None => format!("this process's {kind} identity"),
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The start of a library's error, which goes on with trace ids.
fn complaint(error: impl Display) -> String {
    let text = error.to_string();
    let line = text.lines().next().unwrap_or_default();
    line.chars().take(LONGEST_COMPLAINT).collect()
}

#[cfg(test)]
mod tests {
    use super::Service;

    #[test]
    fn a_cluster_is_known_by_its_first_brokers_name() {
        for brokers in [
            "a.example:9093, b.example:9093",
            "SASL_SSL://a.example:9093",
            "a.example",
        ] {
            assert_eq!(Service::kafka(brokers), Service::Kafka("a.example".into()));
        }
    }
}
