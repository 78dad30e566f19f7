//! Which of a table's columns each field, and each override, feeds.

use foldhash::HashMap;

use super::folding::Folding;
use crate::config::{AllColumns, Value};
use crate::model::spelling::{is_same_name, normalize};
use crate::pg::catalog::{Column, Table};

#[derive(Debug, PartialEq)]
pub struct Layout {
    pub folding: Folding,
    /// For each override, its column.
    pub overridden: Vec<Option<usize>>,
    /// Columns by their normalized names. `None` where two share one.
    by_letters: HashMap<String, Option<usize>>,
}

impl Layout {
    pub fn of(table: &Table, settings: &AllColumns) -> Self {
        let mut layout = Self {
            folding: Folding::of(table),
            overridden: Vec::new(),
            by_letters: HashMap::default(),
        };
        for (place, column) in table.columns.iter().enumerate() {
            let known = layout.by_letters.entry(normalize(&column.name));
            known
                .and_modify(|shared| *shared = None)
                .or_insert(Some(place));
        }
        layout.by_letters.remove("");
        let column = |own: &Value| {
            exactly(table, &own.name, 0)
                .or(layout.loosely(&own.name))
                .filter(|_| own.store)
        };
        layout.overridden = settings.overrides.iter().map(column).collect();
        layout
    }

    /// The one column whose name differs only in case and punctuation.
    pub fn loosely(&self, name: &str) -> Option<usize> {
        *self.by_letters.get(&normalize(name))?
    }
}

/// Tries `likely` first, since a table's columns are usually in the source's order.
#[inline]
pub fn exactly(table: &Table, name: &str, likely: usize) -> Option<usize> {
    let has_name = |column: &Column| column.name == name;
    if table.columns.get(likely).is_some_and(has_name) {
        Some(likely)
    } else {
        table.columns.iter().position(has_name)
    }
}

/// Whether an override stands in for the field, so that it is not written by its own name.
#[inline]
pub fn is_replaced(settings: &AllColumns, field: &str) -> bool {
    settings.overrides.iter().any(|own| {
        let is_read = own
            .field
            .selector()
            .is_some_and(|selector| selector.is_member(field));
        is_read || is_same_name(&own.name, field)
    })
}
