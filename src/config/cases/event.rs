//! An item of a case's `events`.

use jiff::Timestamp;

use super::{Written, named};
use crate::config::reader::{Section, Setting};
use crate::config::{Pipeline, Source, matches_topic, suggest};

pub const EVENT_KEYS: [&str; 7] = [
    "body",
    "source",
    "key",
    "headers",
    "topic",
    "timestamp",
    "file",
];

#[derive(Clone, Debug)]
pub struct Event {
    pub line: usize,
    /// Index into the pipeline's sources.
    pub source: usize,
    /// Null is a tombstone.
    pub body: Written,
    pub key: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    /// The name of its topic, or of its file.
    pub stream: Option<String>,
    pub timestamp: Option<Timestamp>,
}

impl Event {
    /// One that is only a body, which is passed on as it is.
    pub fn of_json(json: String, source: usize) -> Self {
        Self {
            line: 0,
            source,
            body: Written { json, text: None },
            key: None,
            headers: Vec::new(),
            stream: None,
            timestamp: None,
        }
    }

    /// `usual` is the source of an event that names neither one nor a topic.
    pub(super) fn read(setting: Setting, pipeline: &Pipeline, usual: usize) -> Option<Self> {
        let section = named(setting, "event").section_with(&EVENT_KEYS)?;
        let body = section.require("body", "{ … }");
        let headers = section.or("headers", Vec::new(), read_headers);
        let timestamp = section.optional("timestamp", |time| {
            time.parsed("a time such as 2026-03-01T10:00:00Z", |text| {
                text.parse().ok()
            })
        });
        let topic = section.optional("topic", Setting::text);
        let file = section.optional("file", Setting::text);

        let topic = topic?;
        let of_topic = topic.as_ref().and_then(|topic| pipeline.source_of(topic));
        let index = section.or("source", of_topic.unwrap_or(usual), |name| {
            read_source(name, pipeline)
        })?;
        let Some(source) = pipeline.sources.get(index) else {
            return setting.refuse(
                "the pipeline has no source for the event to be from",
                "test a pipeline that has `sources`",
            );
        };
        refuse_foreign_keys(section, source);
        if let Some(topic) = &topic {
            require_topic(section.get("topic")?, topic, source);
        }
        let body = body?;
        let written = Written::of(body.content());
        if written.is_null() && source.topics.is_empty() {
            return body.refuse(
                format!(
                    "`{}` reads no topic, and only Kafka has tombstones",
                    source.name
                ),
                "give the event a body",
            );
        }
        Some(Self {
            line: setting.line,
            source: index,
            body: written,
            key: section.get("key").and_then(bytes),
            headers: headers?,
            stream: topic.or(file?),
            timestamp: timestamp?,
        })
    }
}

fn bytes(setting: Setting) -> Option<Vec<u8>> {
    Written::of(setting.content()).bytes()
}

fn read_headers(setting: Setting) -> Option<Vec<(String, Option<Vec<u8>>)>> {
    let header = |header: Setting| (header.key.to_owned(), bytes(header));
    Some(setting.entries()?.into_iter().map(header).collect())
}

fn read_source(setting: Setting, pipeline: &Pipeline) -> Option<usize> {
    let names: Vec<&str> = pipeline.sources.iter().map(|own| &*own.name).collect();
    setting.choice(&names, |name| names.iter().position(|own| *own == name))
}

fn require_topic(setting: Setting, topic: &str, source: &Source) {
    let is_read = source.topics.iter().any(|own| matches_topic(own, topic));
    if !is_read && !source.topics.is_empty() {
        setting.refuse::<()>(
            format!(
                "the source `{}` does not read the topic `{topic}`",
                source.name
            ),
            suggest(topic, source.topics.iter().map(String::as_str)),
        );
    }
}

/// Refuses what no record of this kind of source has.
fn refuse_foreign_keys(section: Section, source: &Source) {
    let (kind, foreign): (_, &[&str]) = if source.files.is_some() {
        ("files", &["key", "headers", "topic", "timestamp"])
    } else if source.webhook.is_some() {
        ("webhooks", &["key", "topic", "file"])
    } else {
        ("topics", &["file"])
    };
    for setting in foreign.iter().filter_map(|key| section.get(key)) {
        setting.refuse::<()>(
            format!(
                "the source `{}` reads {kind}, whose events have no `{}`",
                source.name, setting.key
            ),
            "remove it, or name another `source`",
        );
    }
}
