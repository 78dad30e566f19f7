//! Decides when a change that a later one of its row supersedes need not be written.

use crate::model::value::Row;
use crate::pg::catalog::{Column, Table};

/// What one table asks of a row that is skipped.
#[derive(Debug, PartialEq)]
pub struct Folding {
    /// The columns in which it must equal the row that is written, since only Postgres can check them.
    must_agree: Vec<usize>,
}

impl Folding {
    pub fn of(table: &Table) -> Self {
        let has_generated = table.columns.iter().any(|column| column.is_generated);
        let is_checked_by_postgres = |column: &Column| {
            let of_type = &column.of_type;
            let is_constrained = |names: &[String]| names.contains(&column.name);
            table.has_row_security
                || has_generated
                || column.is_fixed_identity
                || !of_type.is_checked_here()
                || is_constrained(&table.links.referenced_columns)
                || table
                    .constraints
                    .iter()
                    .any(|each| is_constrained(&each.columns))
        };
        let places = 0..table.columns.len();
        Self {
            must_agree: places
                .filter(|&place| is_checked_by_postgres(&table.columns[place]))
                .collect(),
        }
    }

    pub fn can_skip(&self, table: &Table, skipped: &Row, kept: &Row) -> bool {
        let passes = |(place, column): (usize, &Column)| match column.of_type.limit {
            _ if skipped.is_null(place) => !column.not_null || column.is_generated,
            Some(limit) => skipped
                .cell(place)
                .is_some_and(|text| limit.surely_allows(text)),
            None => true,
        };
        let agree = |&place: &usize| skipped.cell(place) == kept.cell(place);
        skipped.keeps_same(kept)
            && table.columns.iter().enumerate().all(passes)
            && self.must_agree.iter().all(agree)
    }
}
