//! The parts of an event that its format, or its webhook's provider, puts in a known place.

use super::{Field, Format, Input, Selector, WhenAbsent};
use crate::model::value::{Notation, Reading};

/// The attribute that holds the full name of an Avro record or a Protobuf message.
pub const SCHEMA_NAME: &str = "schema.name";

/// A key of `event` that the file need not set.
#[derive(Clone, Copy)]
pub(super) struct Given {
    pub key: &'static str,
    selector: &'static str,
    is_optional: bool,
    notation: Option<Notation>,
}

pub(super) const fn given(key: &'static str, selector: &'static str) -> Given {
    Given {
        key,
        selector,
        is_optional: false,
        notation: None,
    }
}

pub(super) const fn optional(key: &'static str, selector: &'static str) -> Given {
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
            Self::Avro | Self::Protobuf => vec![optional("type", "header.schema.name")],
            Self::DebeziumOutbox => vec![given("id", "header.id")],
            _ => Vec::new(),
        }
    }
}
