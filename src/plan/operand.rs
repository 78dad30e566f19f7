//! A part of a key or a rank, and whether its text alone shows how it compares.

use crate::model::value::{Kind, PgType};
use crate::pg::catalog::{Collation, Column};

/// A value that is part of a key or a rank.
#[derive(Clone, Debug, PartialEq)]
pub struct Operand {
    /// Index into the handler's values.
    pub value: usize,
    pub kind: Kind,
    /// What turns the value's text into the type that it is compared as: `::type`.
    pub cast: String,
    pub collation: Option<Collation>,
    /// False when the text was written for another type than it is compared as.
    pub is_own_text: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Question {
    Equality,
    Order,
}

impl Operand {
    pub fn new(value: usize, of_type: &PgType) -> Self {
        Self {
            value,
            kind: of_type.kind.clone(),
            cast: format!("::{}", of_type.cast),
            collation: None,
            is_own_text: true,
        }
    }

    /// Operands of one family can be compared with each other.
    pub fn family(&self) -> &str {
        match self.kind {
            Kind::Integer { .. } | Kind::Numeric => "number",
            Kind::Text | Kind::Identifier => "text",
            Kind::Timestamp { zoned: true, .. } => "timestamptz",
            Kind::Timestamp { zoned: false, .. } => "timestamp",
            _ => self
                .cast
                .trim_start_matches("::")
                .trim_start_matches("pg_catalog."),
        }
    }

    /// Whether the text alone answers the question.
    pub fn answers(&self, question: Question) -> bool {
        self.is_own_text
            && match self.kind {
                Kind::Integer { .. }
                | Kind::Bool
                | Kind::Uuid
                | Kind::Date
                | Kind::Timestamp { .. }
                | Kind::Bytea => true,
                Kind::Text | Kind::Enum | Kind::Identifier => {
                    question == Question::Equality && self.has_one_spelling()
                }
                _ => false,
            }
    }

    /// False under a collation for which different strings can be equal.
    pub fn has_one_spelling(&self) -> bool {
        self.collation
            .as_ref()
            .is_none_or(|collation| collation.is_deterministic)
    }

    /// The value as its type, in a query over `relation`.
    pub fn expression(&self) -> String {
        let collate = self
            .collation
            .as_ref()
            .map(|collation| format!(" COLLATE {}", collation.name))
            .unwrap_or_default();
        format!("(e.v{}{}{collate})", self.value, self.cast)
    }

    /// An expression for the one text that all equal values share, whatever the session's settings.
    pub fn canonical_expression(&self) -> String {
        let value = self.expression();
        match self.kind {
            _ if self.answers(Question::Equality) => format!("e.v{}", self.value),
            Kind::Numeric => format!("trim_scale({value})::text"),
            Kind::Float { .. } => format!("encode(float8send({value} + 0::float8), 'hex')"),
            Kind::CaselessText => format!("lower({value}::text COLLATE \"default\")"),
            Kind::Interval => format!("extract(epoch FROM justify_interval({value}))::text"),
            Kind::Date | Kind::Timestamp { .. } => format!("extract(epoch FROM {value})::text"),
            _ => format!("{value}::text"),
        }
    }

    /// A key is compared as its column's type, which decides the row. A rank keeps its own `type`.
    pub fn of_column(
        value: usize,
        of_type: &PgType,
        column: Option<&Column>,
        is_key: bool,
    ) -> Self {
        let own = Self::new(value, of_type);
        match column {
            Some(column) if column.of_type.cast == of_type.cast => Self {
                collation: column.collation.clone(),
                ..own
            },
            Some(column) if is_key => Self {
                kind: column.of_type.kind.clone(),
                cast: format!("{}::{}", own.cast, column.of_type.cast),
                collation: column.collation.clone(),
                is_own_text: false,
                value,
            },
            _ => own,
        }
    }
}
