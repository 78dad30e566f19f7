//! A source's `format`.

use strum::{IntoStaticStr, VariantArray, VariantNames};

use super::words::KeyFormat;
use crate::model::named::named;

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

impl Format {
    /// Whether a record's values are known by their places, and not by names beside them.
    pub fn has_rows(self) -> bool {
        self == Self::Csv
    }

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
}

impl From<KeyFormat> for Format {
    fn from(format: KeyFormat) -> Self {
        match format {
            KeyFormat::Json => Self::Json,
            KeyFormat::Avro => Self::Avro,
            KeyFormat::Protobuf => Self::Protobuf,
            KeyFormat::JsonSchema => Self::JsonSchema,
        }
    }
}
