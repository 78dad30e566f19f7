//! Decides, from a table's constraints, how far its rows may be written out of arrival order.

use crate::config::Handler;
use crate::model::value::PgType;
use crate::pg::catalog::{Table, UniqueIndex};

#[derive(Debug, PartialEq)]
pub struct Folding {
    /// Whether one key's write can change what another's does, so that their order matters. A
    /// trigger can do anything.
    pub keys_interact: bool,
    /// Values that versions of a key must share to be folded, because a constraint on them looks
    /// beyond the version itself: at another table, or at a column that the handler does not write.
    pub must_agree: Vec<usize>,
    /// Whether Postgres may refuse a version whose values have all converted.
    pub can_refuse: bool,
    /// Values whose column refuses a NULL.
    pub not_null: Vec<usize>,
}

impl Folding {
    pub fn of(handler: &Handler, table: &Table, types: &[Option<PgType>]) -> Self {
        let stored: Vec<usize> = (0..handler.values.len())
            .filter(|&value| handler.values[value].store)
            .collect();
        let name = |value: usize| &handler.values[value].name;
        let is_written = |column: &String| stored.iter().any(|&value| name(value) == column);
        let is_generated = |column: &String| {
            table
                .column(column)
                .is_some_and(|column| column.is_generated)
        };

        let spans_keys = |index: &UniqueIndex| {
            let is_within_key = index.is_unique
                && handler
                    .key
                    .values
                    .iter()
                    .all(|&value| index.columns.contains(name(value)));
            !is_within_key
                && (index.is_computed
                    || index
                        .columns
                        .iter()
                        .any(|column| is_written(column) || is_generated(column)))
        };
        let looks_beyond = |&value: &usize| {
            table
                .constraints
                .iter()
                .filter(|constraint| {
                    constraint.is_foreign_key || !constraint.columns.iter().all(is_written)
                })
                .any(|constraint| {
                    constraint
                        .columns
                        .iter()
                        .any(|column| column == name(value) || is_generated(column))
                })
        };
        // Another table may refer to a unique column, and refuse or follow each change to it.
        let is_referable = |&value: &usize| {
            table
                .indexes
                .iter()
                .any(|index| index.columns.contains(name(value)))
        };
        let is_checked = |&value: &usize| {
            let column = table.column(name(value)).map(|column| &column.of_type);
            types[value].as_ref() == column && column.is_some_and(PgType::is_checked_by_conversion)
        };

        Self {
            keys_interact: table.indexes.iter().any(spans_keys)
                || table.referenced.contains(&table.root)
                || table.has_triggers
                || table.interference.has_meddling(),
            must_agree: stored
                .iter()
                .copied()
                .filter(|value| {
                    !handler.key.values.contains(value)
                        && (looks_beyond(value) || is_referable(value))
                })
                .collect(),
            can_refuse: table.has_row_security
                || table
                    .constraints
                    .iter()
                    .any(|constraint| !constraint.is_foreign_key)
                || table.columns.iter().any(|column| column.is_generated)
                || !stored.iter().all(is_checked),
            not_null: stored
                .iter()
                .copied()
                .filter(|&value| {
                    table
                        .column(name(value))
                        .is_some_and(|column| column.not_null)
                })
                .collect(),
        }
    }
}

/// Whether writes to the two tables cannot see each other.
pub fn are_independent(a: &Table, b: &Table) -> bool {
    a.root != b.root && !a.referenced.contains(&b.root) && !b.referenced.contains(&a.root)
}
