//! The fixed words from which a setting chooses.

use strum::{IntoStaticStr, VariantArray, VariantNames};

use crate::model::named::named;

/// What to do when a known id comes with other content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Conflicts {
    Park,
    Count,
    Apply,
}
named!(Conflicts);

/// `auth`, under `kafka` and `database`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Cloud {
    Aws,
    Gcp,
    Azure,
}
named!(Cloud);

/// A destination's `delivery`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Delivery {
    AtLeastOnce,
    AtMostOnce,
}
named!(Delivery);

/// A source's `key_format`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum KeyFormat {
    Json,
    Avro,
    Protobuf,
    JsonSchema,
    Int32,
    Int64,
}

impl KeyFormat {
    /// The bytes of a binary integer.
    pub fn width(self) -> Option<usize> {
        match self {
            Self::Int32 => Some(4),
            Self::Int64 => Some(8),
            _ => None,
        }
    }
}

/// A handler's `tables`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Tables {
    #[default]
    Manual,
    Evolve,
    Create,
}

/// `registry.kind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum RegistryKind {
    Confluent,
    Apicurio,
    Glue,
}

/// `registry.ids`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum ApicurioIds {
    Global,
    Content,
}

/// `csv.totals`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Totals {
    Skip,
    Keep,
}

/// `debezium.truncate`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Truncate {
    Pause,
    Ignore,
}

/// `debezium.decimals`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Decimals {
    Precise,
    String,
}

/// `debezium.order`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Order {
    Log,
    Arrival,
}

/// `debezium.replica_identity`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum ReplicaIdentity {
    Default,
    Full,
}

/// A value's `merge`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Merge {
    Newest,
    Oldest,
    Sum,
    Min,
    Max,
    Union,
}
named!(Merge);

impl Merge {
    /// Whether every event's value counts, whatever its rank.
    pub fn accumulates(self) -> bool {
        !matches!(self, Self::Newest | Self::Oldest)
    }
}

/// A handler's `ranks`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Ranks {
    PerRow,
    PerColumn,
}

/// A source's `order`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum EntityOrder {
    Any,
    Arrival,
    Sequence,
}
named!(EntityOrder);
