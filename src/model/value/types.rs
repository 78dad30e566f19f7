//! What conversion needs to know of a Postgres type.

/// A type with its domains resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PgType {
    pub kind: Kind,
    /// The name to cast text to. It keeps a precision, which rounds as assignment does, and drops
    /// lengths and domains, because an explicit cast would cut a long string instead of refusing it.
    pub cast: String,
    /// The name as the user knows it.
    pub shown: String,
    /// Whether a length, a precision or a domain can refuse a value that converts.
    pub constrained: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Integer {
        bits: u32,
    },
    Numeric,
    Float {
        bits: u32,
    },
    Bool,
    Text,
    /// `char(n)`, which ignores trailing spaces.
    PaddedText,
    /// `citext`, which ignores case.
    CaselessText,
    Uuid,
    Date,
    Time,
    Timestamp {
        zoned: bool,
        precision: u32,
    },
    Interval,
    Json {
        binary: bool,
    },
    Bytea,
    Enum,
    Array {
        element: Box<PgType>,
        delimiter: char,
    },
    /// Read by Postgres from its text form.
    Other,
    /// A key that feeds nothing and has no `type`: it is read as an event id is.
    Identifier,
}

impl PgType {
    pub fn identifier() -> Self {
        Self {
            kind: Kind::Identifier,
            cast: "pg_catalog.text".into(),
            shown: "a key".into(),
            constrained: false,
        }
    }

    /// Whether Postgres takes every value that converts.
    pub fn is_checked_by_conversion(&self) -> bool {
        !self.constrained
            && !matches!(
                self.kind,
                Kind::Array { .. }
                    | Kind::Enum
                    | Kind::Interval
                    | Kind::Other
                    | Kind::Json { binary: true }
            )
    }

    /// Whether its input function is unknown to us, and may report bad text under any SQLSTATE.
    pub fn is_foreign(&self) -> bool {
        match &self.kind {
            Kind::Array { element, .. } => element.is_foreign(),
            kind => *kind == Kind::Other,
        }
    }
}
