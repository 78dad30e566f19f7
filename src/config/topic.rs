//! The names of Kafka topics, and patterns for them.

use super::keys;
use super::reader::Setting;

const LEGAL: &str = "a topic's name: letters, digits, dots, dashes and underscores";

/// The `kafka` section of a source. Its topics may be patterns.
pub(super) fn read_topics(kafka: Setting) -> Option<Vec<String>> {
    let section = kafka.section::<keys::KafkaSource>()?;
    let expected = format!("{LEGAL}, with * for any of them");
    section.require("topics", "[orders]")?.list(|topic| {
        topic.parsed(&expected, |pattern| {
            is_legal(&pattern.replace('*', "-")).then(|| pattern.to_owned())
        })
    })
}

/// The `kafka` section of a destination.
pub(super) fn read_topic(kafka: Setting) -> Option<String> {
    let section = kafka.section::<keys::KafkaDestination>()?;
    let topic = section.require("topic", "notices")?;
    topic.parsed(LEGAL, |name| is_legal(name).then(|| name.to_owned()))
}

fn is_legal(topic: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    topic.len() <= 249 && topic.bytes().all(is_allowed)
}

/// `*` in the pattern stands for anything, but never matches one of Kafka's own topics. A pattern
/// that starts with `*` does not match the topics of Confluent's servers either.
pub fn matches_topic(pattern: &str, topic: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return pattern == topic;
    };
    let is_confluents = topic == "_schemas" || topic.starts_with("_confluent");
    if topic.starts_with("__") || (is_confluents && start.is_empty()) {
        return false;
    }
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = topic
        .strip_prefix(start)
        .and_then(|rest| rest.strip_suffix(end));
    let Some(mut unmatched) = between else {
        return false;
    };
    for part in middle.split('*') {
        let Some((_, after)) = unmatched.split_once(part) else {
            return false;
        };
        unmatched = after;
    }
    true
}
