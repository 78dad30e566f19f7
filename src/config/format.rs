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
    ConnectJson,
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

    pub(super) fn may_have_schema(self) -> bool {
        self.needs_registry() || matches!(self, Self::ConnectJson | Self::Debezium)
    }

    /// Whether a record's body is JSON as it is.
    pub fn is_plain(self) -> bool {
        matches!(self, Self::Json | Self::JsonLines | Self::Csv)
    }

    pub(super) fn is_plain_json(self) -> bool {
        matches!(self, Self::Json | Self::JsonLines)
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
            KeyFormat::Json | KeyFormat::Int32 | KeyFormat::Int64 => Self::Json,
            KeyFormat::Avro => Self::Avro,
            KeyFormat::Protobuf => Self::Protobuf,
            KeyFormat::JsonSchema => Self::JsonSchema,
        }
    }
}
