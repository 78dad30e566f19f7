//! A source's `format`, the parts of an event that it defines, and the schema registry.

use reqwest::Url;
use strum::{IntoStaticStr, VariantArray, VariantNames};

use super::destination::read_url;
use super::reader::Setting;
use super::{Field, Input, Secret, Selector, WhenAbsent};
use crate::model::named::named;
use crate::model::value::{Notation, Reading};

pub const UNAVAILABLE: &str = "__debezium_unavailable_value";

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Format {
    Json,
    #[strum(serialize = "jsonl")]
    JsonLines,
    Csv,
    #[strum(serialize = "cloudevents")]
    CloudEvents,
    Debezium,
    DebeziumOutbox,
    Avro,
    Protobuf,
    JsonSchema,
    Text,
    Bytes,
}
named!(Format);

/// A key of `event` that the file need not set.
#[derive(Clone, Copy)]
pub(super) struct Given {
    pub key: &'static str,
    selector: &'static str,
    is_optional: bool,
    notation: Option<Notation>,
}

#[derive(Clone, Debug)]
pub struct Debezium {
    /// Whether a record with no envelope and no `__op` is a row, and a tombstone its delete.
    pub is_flattened: bool,
    pub ignores_truncate: bool,
    /// Whether changes are ranked as they lie in Kafka, and not as they lie in the source's log.
    pub ranks_by_arrival: bool,
    /// Whether the file says that the source logs the whole row of each update and delete.
    pub has_whole_rows: bool,
    /// Whether, where there is no schema, a string is a decimal's digits and not its bytes.
    pub has_decimal_strings: bool,
    /// What the connector writes for a TOAST value that it does not have.
    pub unavailable: String,
}

#[derive(Clone)]
pub struct Registry {
    pub url: Url,
    pub basic: Option<(String, Secret)>,
    pub token: Option<Secret>,
    /// Certificates to trust, in PEM.
    pub ca: Option<Secret>,
    pub line: usize,
}

pub(super) const fn given(key: &'static str, selector: &'static str) -> Given {
    Given {
        key,
        selector,
        is_optional: false,
        notation: None,
    }
}

const fn optional(key: &'static str, selector: &'static str) -> Given {
    Given {
        is_optional: true,
        ..given(key, selector)
    }
}

impl Given {
    pub fn field(self, line: usize) -> Option<Field> {
        Some(Field {
            input: Input::Selected(Selector::parse(self.selector).ok()?),
            when_absent: if self.is_optional {
                WhenAbsent::Null
            } else {
                WhenAbsent::Fail
            },
            reading: Reading {
                notation: self.notation,
                ..Reading::default()
            },
            line,
        })
    }
}

impl Format {
    pub fn needs_registry(self) -> bool {
        matches!(self, Self::Avro | Self::Protobuf | Self::JsonSchema)
    }

    /// Whether a record's body is JSON as it is.
    pub fn is_plain(self) -> bool {
        matches!(self, Self::Json | Self::JsonLines | Self::Csv)
    }

    /// The keys of a source that may have this format.
    pub(super) fn feeds(self) -> &'static [&'static str] {
        match self {
            Self::Json | Self::CloudEvents => &["kafka", "webhook", "files"],
            Self::JsonLines | Self::Csv => &["files"],
            Self::Text | Self::Bytes => &["kafka", "webhook"],
            _ => &["kafka"],
        }
    }

    pub(super) fn envelope(self) -> Vec<Given> {
        match self {
            Self::CloudEvents => vec![
                given("id", "header.ce_source"),
                given("id", "header.ce_id"),
                given("type", "header.ce_type"),
                optional("time", "header.ce_time"),
                optional("correlation", "header.ce_correlationid"),
                optional("causation", "header.ce_causationid"),
            ],
            Self::Debezium => vec![
                given("id", "debezium.id"),
                given("type", "debezium.op"),
                Given {
                    notation: Some(Notation::EpochMillis),
                    ..optional("time", "debezium.ts_ms")
                },
                given("position", "debezium.position"),
            ],
            Self::DebeziumOutbox => vec![given("id", "header.id")],
            _ => Vec::new(),
        }
    }
}

impl Default for Debezium {
    fn default() -> Self {
        Self {
            is_flattened: false,
            ignores_truncate: false,
            ranks_by_arrival: false,
            has_whole_rows: false,
            has_decimal_strings: false,
            unavailable: UNAVAILABLE.into(),
        }
    }
}

impl Debezium {
    pub(super) fn read(setting: Setting) -> Option<Self> {
        let section = setting.section(&[
            "flattened",
            "truncate",
            "decimals",
            "order",
            "replica_identity",
            "unavailable",
        ])?;
        let is_second = |key, words: [&str; 2]| {
            section.or(key, false, |word| {
                word.choice(&words, |word| {
                    words.contains(&word).then_some(word == words[1])
                })
            })
        };
        let ignores_truncate = is_second("truncate", ["pause", "ignore"]);
        let has_decimal_strings = is_second("decimals", ["precise", "string"]);
        let ranks_by_arrival = is_second("order", ["log", "arrival"]);
        let has_whole_rows = is_second("replica_identity", ["default", "full"]);
        let is_flattened = section.or("flattened", false, Setting::flag);
        let unavailable = section.or("unavailable", UNAVAILABLE.into(), Setting::text);
        Some(Self {
            is_flattened: is_flattened?,
            ignores_truncate: ignores_truncate?,
            ranks_by_arrival: ranks_by_arrival?,
            has_whole_rows: has_whole_rows?,
            has_decimal_strings: has_decimal_strings?,
            unavailable: unavailable?,
        })
    }
}

impl Registry {
    pub(super) fn read(setting: Setting) -> Option<Self> {
        let section = setting.section(&["url", "username", "password", "token", "ca"])?;
        let url = section
            .require("url", "https://registry:8081")
            .and_then(read_url);
        let basic = match section.get("username").or(section.get("password")) {
            Some(_) if section.get("token").is_some() => {
                setting.refuse("the registry has a password and a token", "keep one")
            }
            Some(_) => {
                let name = section.require("username", "…").and_then(Setting::text);
                name.zip(
                    section
                        .require("password", "${REGISTRY_PASSWORD}")
                        .and_then(Secret::read),
                )
                .map(Some)
            }
            None => Some(None),
        };
        let token = section.optional("token", Secret::read);
        let ca = section.optional("ca", Secret::read);
        Some(Self {
            url: url?,
            basic: basic?,
            token: token?,
            ca: ca?,
            line: setting.line,
        })
    }
}
