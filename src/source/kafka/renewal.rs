//! Notices rotated passwords and certificates. librdkafka reads them once, when a client is made,
//! so only a new client can use them.

use std::path::Path;
use std::time::{Duration, Instant};

use rdkafka::error::KafkaResult;

use super::{oauth, settings};
use crate::config::Kafka;

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// Properties that name a file for librdkafka to read.
const LOCATIONS: &[&str] = &[
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.keystore.location",
    "ssl.crl.location",
];

pub struct Renewal {
    kafka: Kafka,
    seen: blake3::Hash,
    check_at: Instant,
}

impl Renewal {
    /// Comes before the client is made, so that no rotation falls between the two.
    pub fn new(kafka: &Kafka) -> Self {
        Self {
            kafka: kafka.clone(),
            seen: digest(kafka),
            check_at: Instant::now() + CHECK_EVERY,
        }
    }

    /// The settings with the newest credentials.
    pub fn kafka(&self) -> &Kafka {
        &self.kafka
    }

    /// A new client, if the files have changed. Cheap enough to call often.
    pub fn replacement<T>(&mut self, create: impl FnOnce(&Kafka) -> KafkaResult<T>) -> Option<T> {
        if Instant::now() < self.check_at {
            return None;
        }
        self.check_at = Instant::now() + CHECK_EVERY;
        for property in self.kafka.properties.iter_mut() {
            // A file can be empty or missing while it is being replaced.
            property.value = property
                .current()
                .unwrap_or_else(|_| property.value.clone());
        }
        let now = digest(&self.kafka);
        if std::mem::replace(&mut self.seen, now) == now {
            return None;
        }
        let keep_old = |error| {
            let cause = settings::refused(&self.kafka, error).cause;
            tracing::warn!(
                cause,
                "Kafka's credentials have changed and cannot be used; keeping the old ones"
            );
        };
        create(&self.kafka).map_err(keep_old).ok()
    }
}

fn digest(kafka: &Kafka) -> blake3::Hash {
    let mut digest = blake3::Hasher::new();
    // Tokens are renewed within a client.
    for property in kafka
        .properties
        .iter()
        .filter(|property| !oauth::takes(property))
    {
        digest.update(property.value.as_bytes()).update(&[0]);
        if LOCATIONS.contains(&property.name.as_str()) && Path::new(&property.value).is_file() {
            digest.update(&std::fs::read(&property.value).unwrap_or_default());
        }
    }
    digest.finalize()
}
