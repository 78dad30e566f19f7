//! What a record's schema says of its values, whichever format it came in.

mod connect;
mod json_schema;
pub(super) mod values;

use std::sync::Arc;

pub(super) use self::json_schema::connect_size;

use super::logical::Logical;
use crate::config::Segment;

/// Postgres's limit on a bit string's length is far higher, and Debezium gives a larger one for none.
const MOST_BITS: i64 = 1 << 16;

#[derive(Debug)]
pub enum Type {
    /// The schema does not say, or allows several.
    Unknown,
    /// With the name of its Postgres type.
    Plain(&'static str),
    Logical(Logical),
    Array(Arc<Type>),
    /// With the type of its values.
    Map(Arc<Type>),
    Struct(Vec<Member>),
}

#[derive(Debug)]
pub struct Member {
    name: String,
    of_type: Arc<Type>,
    /// In JSON.
    default: Option<String>,
}

impl Type {
    /// In JSON they are base64.
    pub(super) const BYTES: Self = Self::Plain("bytea");

    pub(super) fn of_fields(fields: impl Iterator<Item = (String, Arc<Self>)>) -> Self {
        let member = |(name, of_type)| Member {
            name,
            of_type,
            default: None,
        };
        Self::Struct(fields.map(member).collect())
    }

    fn members(&self) -> &[Member] {
        match self {
            Self::Struct(members) => members,
            _ => &[],
        }
    }

    fn member(&self, name: &str) -> Option<&Member> {
        self.members().iter().find(|member| member.name == name)
    }

    pub fn field(&self, name: &str) -> Option<&Arc<Self>> {
        Some(&self.member(name)?.of_type)
    }

    /// The same, for a field that is probably in this place.
    pub fn field_at(&self, place: usize, name: &str) -> Option<&Arc<Self>> {
        match self.members().get(place) {
            Some(member) if member.name == name => Some(&member.of_type),
            _ => self.field(name),
        }
    }

    /// In JSON, as a record would have it.
    pub(super) fn default_of(&self, name: &str) -> Option<&str> {
        self.member(name)?.default.as_deref()
    }

    /// The type of what lies at the end of the path.
    pub fn at(&self, path: &[Segment]) -> Option<&Self> {
        path.iter()
            .try_fold(self, |outer, segment| match (outer, segment) {
                (Self::Array(inner), Segment::Index(_))
                | (Self::Map(inner), Segment::Member(_)) => Some(&**inner),
                (_, Segment::Member(name)) => Some(&**outer.field(name)?),
                _ => None,
            })
    }

    /// For a decimal, how many digits may follow its point.
    pub fn decimal_places(&self) -> Option<i64> {
        match self {
            Self::Logical(Logical::Decimal(scale)) => Some(*scale),
            Self::Logical(Logical::VariableDecimal) | Self::Plain("numeric") => Some(i64::MAX),
            _ => None,
        }
    }

    /// The Postgres type that holds all its values.
    pub fn in_postgres(&self) -> String {
        match self {
            Self::Plain(name) => name,
            Self::Array(items) => match items.in_postgres() {
                // Postgres's arrays cannot be ragged.
                nested
                    if nested == "jsonb" && !matches!(**items, Self::Plain(_))
                        || nested.ends_with(']') =>
                {
                    "jsonb"
                }
                single => return single + "[]",
            },
            Self::Unknown | Self::Map(_) | Self::Struct(_) => "jsonb",
            Self::Logical(logical) => match logical {
                Logical::Decimal(_) | Logical::VariableDecimal => "numeric",
                Logical::Date => "date",
                Logical::Time(_) => "time",
                // As JDBC sinks have it, in UTC.
                Logical::Instant(_) | Logical::Local(_) => "timestamp",
                Logical::Duration => "interval",
                Logical::Uuid => "uuid",
                Logical::Bits(length @ 1..=MOST_BITS) => return format!("bit({length})"),
                Logical::Bits(_) => "bytea",
            },
        }
        .to_owned()
    }
}

/// The Postgres type of a logical type that is a string, or an object with a text form of its own.
pub(super) fn plain_named(name: &str) -> Option<&'static str> {
    Some(
        match name.strip_prefix("io.debezium.")?.rsplit('.').next()? {
            "Json" => "jsonb",
            "Uuid" => "uuid",
            "ZonedTimestamp" => "timestamptz",
            "ZonedTime" => "timetz",
            "Interval" => "interval",
            "IsoDate" => "date",
            "IsoTime" => "time",
            "IsoTimestamp" => "timestamp",
            "StructuredDate" => "date",
            "StructuredTime" => "time",
            "StructuredTimestamp" => "timestamp",
            "StructuredZonedTime" => "timetz",
            "StructuredZonedTimestamp" => "timestamptz",
            "StructuredDuration" => "interval",
            "Tsvector" => "tsvector",
            "Xml" => "xml",
            _ => return None,
        },
    )
}
