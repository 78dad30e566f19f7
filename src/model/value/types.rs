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
    pub is_domain: bool,
    pub limit: Option<Limit>,
}

/// A length or a precision that a value's text can be checked against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Characters(usize),
    /// Before the decimal point.
    Digits(usize),
}

impl Limit {
    /// Where it is false, only Postgres can tell: it drops trailing spaces, and rounds.
    pub fn surely_allows(self, text: &str) -> bool {
        match self {
            Self::Characters(most) => text.len() <= most || text.chars().count() <= most,
            Self::Digits(most) => {
                let unsigned = text.strip_prefix('-').unwrap_or(text);
                let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
                let mut digits = whole.bytes().chain(fraction.bytes());
                let may_round_up = whole.bytes().all(|digit| digit == b'9');
                let has_room = whole.len() + usize::from(may_round_up) <= most;
                has_room && digits.all(|digit| digit.is_ascii_digit())
            }
        }
    }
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
            is_domain: false,
            limit: None,
        }
    }

    /// Its name in the catalog, without its schema.
    pub fn base_name(&self) -> &str {
        let name = self.cast.rsplit('.').next().unwrap_or_default();
        name.trim_matches('"')
    }

    pub fn is_temporal(&self) -> bool {
        matches!(
            self.kind,
            Kind::Date | Kind::Time | Kind::Timestamp { .. } | Kind::Interval
        )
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

    /// Whether Postgres takes every value that converts, and that `limit` allows.
    pub fn is_checked_here(&self) -> bool {
        self.is_checked_by_conversion() || self.limit.is_some() && !self.is_domain
    }

    /// Whether it has a length that neither `cast` nor `limit` knows of, as `bit(8)` and `varchar(8)[]` do.
    pub fn has_hidden_length(&self) -> bool {
        match &self.kind {
            Kind::Array { element, .. } => element.constrained,
            kind => *kind == Kind::Other && self.constrained,
        }
    }

    /// Whether its input function is unknown to us, and may report bad text under any SQLSTATE.
    pub fn is_foreign(&self) -> bool {
        match &self.kind {
            Kind::Array { element, .. } => element.is_foreign(),
            kind => *kind == Kind::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Limit::{Characters, Digits};

    #[test]
    fn a_limit_allows_nothing_that_postgres_could_refuse() {
        for (limit, text, is_allowed) in [
            (Characters(3), "äöü", true),
            (Characters(3), "abcd", false),
            (Digits(3), "-123.456", true),
            (Digits(3), "99.999", true),
            (Digits(3), "999.999", false),
            (Digits(3), "1234", false),
            (Digits(3), "1e9", false),
            (Digits(3), "1.0e9", false),
            (Digits(9), "Infinity", false),
        ] {
            assert_eq!(limit.surely_allows(text), is_allowed, "{text}");
        }
    }
}
