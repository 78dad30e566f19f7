//! librdkafka's settings: ours, the user's, and those that no user may change.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use super::oauth;
use crate::config::{Kafka, Problem, Property};

/// A name, its only value, and why.
const FIXED: &[(&str, &str, &str)] = &[
    (
        "enable.auto.commit",
        "false",
        "offsets are committed only after Postgres has",
    ),
    (
        "auto.commit.enable",
        "false",
        "offsets are committed only after Postgres has",
    ),
    (
        "enable.auto.offset.store",
        "false",
        "offsets are committed only after Postgres has",
    ),
    (
        "auto.offset.reset",
        "error",
        "a new pipeline starts at the group's offset or else the earliest, and a gap is never skipped in silence",
    ),
    (
        "isolation.level",
        "read_committed",
        "aborted records must never be applied",
    ),
    (
        "enable.partition.eof",
        "true",
        "the end of a partition is how transaction markers are passed",
    ),
];

/// Names that have a key of their own in the pipeline file.
const ELSEWHERE: &[(&str, &str)] = &[
    ("bootstrap.servers", "kafka.brokers"),
    ("metadata.broker.list", "kafka.brokers"),
    ("group.id", "kafka.group"),
];

const DEFAULTS: &[(&str, &str)] = &[
    ("client.id", "counterfoil"),
    ("socket.keepalive.enable", "true"),
    ("socket.nagle.disable", "true"),
    ("reconnect.backoff.max.ms", "2000"),
    ("topic.metadata.refresh.interval.ms", "30000"),
];

/// How long a connection that has gone silent holds up its partitions.
const SOCKET_TIMEOUT_MS: &str = "10000";

const CONSUMER_DEFAULTS: &[(&str, &str)] = &[
    ("check.crcs", "true"),
    ("socket.timeout.ms", SOCKET_TIMEOUT_MS),
    // The next batch is the real prefetch. A fetch is small because a compressed one grows when read.
    ("queued.min.messages", "3000"),
    ("queued.max.messages.kbytes", "1024"),
    ("fetch.max.bytes", "1048576"),
    ("fetch.queue.backoff.ms", "2"),
    ("fetch.wait.max.ms", "100"),
    // Also the wait of a compressed batch that did not fit into its fetch.
    ("fetch.error.backoff.ms", "50"),
];

/// The newer group protocol leaves these to the broker, and refuses them.
const CLASSIC_GROUP_DEFAULTS: &[(&str, &str)] = &[
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "1000"),
];

/// Whether the user has left the group on the protocol from before Kafka 4.
pub fn is_classic(kafka: &Kafka) -> bool {
    !kafka
        .property("group.protocol")
        .is_some_and(|protocol| protocol.value.eq_ignore_ascii_case("consumer"))
}

/// How long librdkafka waits for a consumer's request before it connects again.
pub fn socket_timeout(kafka: &Kafka) -> Duration {
    let millis = kafka
        .property("socket.timeout.ms")
        .map_or(SOCKET_TIMEOUT_MS, |property| &property.value);
    Duration::from_millis(millis.parse().unwrap_or(60_000))
}

/// For the client that belongs to the group, and fetches nothing.
pub fn for_member(kafka: &Kafka) -> ClientConfig {
    let mut config = for_consumer(kafka);
    if is_classic(kafka) {
        // Pinned, because librdkafka's default is due to change.
        config.set("group.protocol", "classic");
        for (name, value) in CLASSIC_GROUP_DEFAULTS {
            let value = config.get(name).unwrap_or(value).to_owned();
            config.set(*name, value);
        }
    }
    config
        .set("auto.offset.reset", "latest")
        .set("enable.partition.eof", "false");
    config
}

/// For a lane's client, which fetches what it is told to and never joins the group.
pub fn for_fetcher(kafka: &Kafka) -> ClientConfig {
    let mut config = for_consumer(kafka);
    config
        .remove("group.instance.id")
        .remove("group.remote.assignor")
        .set("group.protocol", "classic");
    // Only the member's relation to the session timeout matters.
    config
        .remove("max.poll.interval.ms")
        .remove("session.timeout.ms");
    config
}

/// A producer ignores those of the user's properties that are a consumer's.
pub fn for_producer(kafka: &Kafka) -> ClientConfig {
    let mut config = ClientConfig::new();
    let user =
        for_librdkafka(kafka).map(|property| (property.name.as_str(), property.value.as_str()));
    for (name, value) in DEFAULTS.iter().copied().chain(user) {
        config.set(name, value);
    }
    config.set("bootstrap.servers", &kafka.brokers);
    config
}

fn for_consumer(kafka: &Kafka) -> ClientConfig {
    let mut config = for_producer(kafka);
    let defaults = CONSUMER_DEFAULTS
        .iter()
        .copied()
        .filter(|(name, _)| kafka.property(name).is_none());
    let fixed = FIXED
        .iter()
        .map(|&(name, value, _)| (name, value))
        .filter(|(name, _)| *name != "auto.commit.enable");
    for (name, value) in defaults.chain(fixed) {
        config.set(name, value);
    }
    // librdkafka refuses a fetch that is smaller than the largest message it may send.
    if kafka.property("fetch.max.bytes").is_none()
        && let Some(largest) = config
            .get("message.max.bytes")
            .and_then(|bytes| bytes.parse::<u32>().ok())
    {
        config.set("fetch.max.bytes", largest.max(1 << 20).to_string());
    }
    config.set("group.id", &kafka.group);
    config
}

/// The properties that librdkafka does not take, or that would break a promise.
pub fn problems(kafka: &Kafka) -> Vec<Problem> {
    let problem = |property: &Property| {
        let name = property.name.as_str();
        let line = property.line;
        if let Some((_, key)) = ELSEWHERE.iter().find(|(known, _)| *known == name) {
            return Some(Problem::new(
                line,
                format!("`{name}` cannot be set as a property"),
                format!("set {key} instead"),
            ));
        }
        let bare = name.strip_prefix("topic.").unwrap_or(name);
        if let Some((.., why)) = FIXED
            .iter()
            .find(|(known, value, _)| *known == bare && *value != property.value)
        {
            return Some(Problem::new(
                line,
                format!("`{name}` cannot be changed: {why}"),
                "remove it",
            ));
        }
        let error = ClientConfig::new()
            .set(name, &property.value)
            .create_native_config()
            .err()?;
        let cause = match error {
            // Only this complaint is sure not to quote the value, which may be a secret.
            KafkaError::ClientConfig(
                rdkafka::types::RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN,
                complaint,
                ..,
            ) => complaint,
            _ => format!("librdkafka does not take this value for `{name}`"),
        };
        Some(Problem::new(
            line,
            cause,
            "see CONFIGURATION.md of librdkafka for the names and their values",
        ))
    };
    for_librdkafka(kafka)
        .filter_map(problem)
        .chain(oauth::problem(kafka))
        .collect()
}

fn for_librdkafka(kafka: &Kafka) -> impl Iterator<Item = &Property> {
    kafka
        .properties
        .iter()
        .filter(|property| !oauth::takes(property))
}

/// For settings that are each valid, and do not work together.
pub fn refused(kafka: &Kafka, error: KafkaError) -> Problem {
    let complaint = match error {
        KafkaError::ClientCreation(complaint) => complaint,
        other => other
            .rdkafka_error_code()
            .map(|code| code.to_string())
            .unwrap_or_default(),
    };
    Problem::new(
        kafka.line,
        format!("librdkafka refuses these settings: {complaint}"),
        "correct kafka.properties",
    )
}
