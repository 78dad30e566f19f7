//! Says where merges and histories are allowed, so that no draft has one that `check` refuses.

use super::columns::{ColumnSource, source_of, writable_columns};
use super::names::normalize;
use crate::model::value::Kind;
use crate::pg::catalog::{Column, Table};
use crate::pg::interference::Meddling;

/// Whether the ledger can know what the table holds, and a merge can write each fed column.
pub fn are_allowed(table: &Table, key: &[&String], sources: &[ColumnSource]) -> bool {
    let interference = &table.interference;
    let writes_are_plain = interference.on_write() == Meddling::None && !interference.hides_rows;
    let is_fit = |source: &ColumnSource| {
        let column = source.column;
        if key.contains(&&column.name) {
            let collation = column.collation.as_ref();
            collation.is_none_or(|collation| collation.is_deterministic)
        } else {
            !column.is_fixed_identity
        }
    };
    writes_are_plain && sources.iter().all(is_fit)
}

/// Whether no trigger or rule may drop a delete.
pub fn deletes_are_plain(table: &Table) -> bool {
    table.interference.on_delete == Meddling::None
}

/// The column for `soft_delete`. One that the events feed is theirs to set.
pub fn delete_mark<'a>(table: &'a Table, sources: &[ColumnSource]) -> Option<&'a Column> {
    writable_columns(table)
        .filter(|column| source_of(sources, &column.name).is_none())
        .find(|column| marks_deletes(column))
}

fn marks_deletes(column: &Column) -> bool {
    let name = normalize(&column.name);
    match column.of_type.kind {
        Kind::Bool => name == "deleted" || name == "isdeleted",
        // A newer write must be able to clear it.
        Kind::Timestamp { .. } | Kind::Date => name == "deletedat" && !column.not_null,
        _ => false,
    }
}
