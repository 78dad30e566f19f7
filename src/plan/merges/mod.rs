//! The merges in which every event's value counts. Each is one file here.
//!
//! All are commutative and associative, and skip nulls.

mod extreme;
mod sum;
mod union;

use crate::config::Merge;
use crate::pg::catalog::Column;

pub trait Accumulator {
    /// Why the column cannot be merged so, and the fix.
    fn misfit(&self, column: &Column) -> Option<(&'static str, &'static str)>;

    /// SQL for the merge of two values, of which either may be NULL.
    fn combine(&self, one: &str, other: &str, column: &Column) -> String;

    /// SQL for the merge of the values `x` in the relation `values`.
    fn aggregate(&self, values: &str, column: &Column) -> String;

    /// The merge of two texts of the column's type, unless only Postgres can tell.
    fn fold(&self, one: &str, other: &str, column: &Column) -> Option<String>;

    /// SQL for what a new row holds if no event has given a value, and NULL will not do.
    fn neutral(&self) -> Option<&'static str> {
        None
    }

    /// Whether the column ends as one of the values, so that each must pass its constraints.
    fn picks_one(&self) -> bool {
        false
    }

    /// Whether a text that `fold` has made is too large for the column.
    fn overflows(&self, _total: &str, _column: &Column) -> bool {
        false
    }

    /// Why a value that fits the column cannot be merged.
    fn refusal(&self, _text: &str) -> Option<&'static str> {
        None
    }
}

/// `None` where ranks decide.
pub fn of(merge: Merge) -> Option<&'static dyn Accumulator> {
    match merge {
        Merge::Newest | Merge::Oldest => None,
        Merge::Sum => Some(&sum::Sum),
        Merge::Min => Some(&extreme::Extreme::Least),
        Merge::Max => Some(&extreme::Extreme::Greatest),
        Merge::Union => Some(&union::Union),
    }
}
