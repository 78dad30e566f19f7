//! What the statements of an `upsert`, `update` or `replace` are written from.

use crate::config::{Handler, WriteMode};
use crate::model::value::{PgType, Row};
use crate::pg::catalog::{Column, Table};
use crate::pg::quote;
use crate::plan::operand::Operand;
use crate::plan::values::{expression, inputs};

#[derive(Debug, Default, PartialEq)]
pub struct Keys {
    /// Finds one row. For `replace` it is the parent's key.
    pub of_row: Vec<Operand>,
    /// Finds all the rows of an event: the parts of the key that are the same for its items.
    pub of_event: Vec<Operand>,
    pub rank: Vec<Operand>,
    /// Each list of columns in which some handler keeps its rank. A delete must beat them all.
    pub ranks_of_row: Vec<Vec<String>>,
}

#[derive(Debug, PartialEq)]
pub struct Mapping {
    pub mode: WriteMode,
    pub stored: Vec<Stored>,
    /// The values that the stored ones are made from.
    pub inputs: Vec<usize>,
    /// Of all values, quoted. A stored one's is its column's.
    pub names: Vec<String>,
}

/// A column that the handler writes.
#[derive(Debug, PartialEq)]
pub struct Stored {
    pub value: usize,
    /// The event's value, over the relation `e`.
    pub incoming: String,
    /// Set if an event can leave the column as it is.
    pub kept: Option<Kept>,
    pub is_fixed_identity: bool,
}

#[derive(Debug, PartialEq)]
pub struct Kept {
    /// What a new row gets.
    pub default: Option<String>,
    /// Whether anything looks at the column before an insert turns out to be an update.
    pub is_checked: bool,
}

impl Mapping {
    pub fn new(
        handler: &Handler,
        mode: WriteMode,
        table: &Table,
        types: &[Option<PgType>],
    ) -> Self {
        let names: Vec<String> = handler
            .values
            .iter()
            .map(|value| quote(&value.name))
            .collect();
        let stored = |value: usize| {
            let config = &handler.values[value];
            let column = table.column(&config.name);
            let incoming = expression(handler, types, value, &|input| format!("e.v{input}"));
            let can_be_kept =
                handler.may_be_kept(value) || handler.reads_changes && handler.can_keep(value);
            Stored {
                value,
                incoming,
                kept: column
                    .filter(|_| can_be_kept)
                    .map(|column| Kept::of(table, column)),
                is_fixed_identity: column.is_some_and(|column| column.is_fixed_identity),
            }
        };
        Self {
            mode,
            stored: stored_values(handler).map(stored).collect(),
            inputs: inputs(handler, stored_values(handler)),
            names,
        }
    }

    /// The made-up cells that say which columns an event leaves as they are.
    pub fn flags(&self) -> Vec<usize> {
        let kept = self.stored.iter().filter(|stored| stored.kept.is_some());
        kept.map(|stored| Row::kept_flag(stored.value)).collect()
    }
}

impl Kept {
    fn of(table: &Table, column: &Column) -> Self {
        let has_generated = table.columns.iter().any(|column| column.is_generated);
        Self {
            default: column.default.clone(),
            is_checked: table.checks_on_insert(column)
                || column.not_null
                || column.of_type.constrained
                || table.has_triggers
                || table.has_row_security
                || has_generated,
        }
    }
}

pub fn stored_values(handler: &Handler) -> impl Iterator<Item = usize> {
    (0..handler.values.len()).filter(|&value| handler.values[value].store)
}
