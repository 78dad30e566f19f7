//! `merge: min` and `merge: max`.

use std::cmp::Ordering;

use super::Accumulator;
use crate::model::value::Kind;
use crate::pg::catalog::Column;
use crate::plan::values::collated;

pub enum Extreme {
    Least,
    Greatest,
}

/// `None` unless the texts alone show it.
fn order(one: &str, other: &str, kind: &Kind) -> Option<Ordering> {
    // The fields of a time have fixed widths, from the year 1 to 9999.
    let is_usual = |text: &str| text.as_bytes().get(4) == Some(&b'-') && !text.ends_with("BC");
    match kind {
        _ if one == other => Some(Ordering::Equal),
        Kind::Integer { .. } => Some(one.parse::<i64>().ok()?.cmp(&other.parse().ok()?)),
        Kind::Date | Kind::Timestamp { .. } if is_usual(one) && is_usual(other) => {
            Some(one.cmp(other))
        }
        _ => None,
    }
}

impl Accumulator for Extreme {
    fn misfit(&self, column: &Column) -> Option<(&'static str, &'static str)> {
        let has_no_order = column.of_type.kind == Kind::Json { binary: false };
        has_no_order.then_some(("its type has no order", "choose another `merge`"))
    }

    fn combine(&self, one: &str, other: &str, column: &Column) -> String {
        let function = match self {
            Self::Least => "least",
            Self::Greatest => "greatest",
        };
        format!("{function}({}, {other})", collated(one, column))
    }

    fn aggregate(&self, values: &str, column: &Column) -> String {
        let direction = match self {
            Self::Least => "ASC",
            Self::Greatest => "DESC",
        };
        format!(
            "(SELECT x FROM {values} ORDER BY {} {direction} NULLS LAST LIMIT 1)",
            collated("x", column)
        )
    }

    fn fold(&self, one: &str, other: &str, column: &Column) -> Option<String> {
        let order = order(one, other, &column.of_type.kind)?;
        let is_first = match self {
            Self::Least => order.is_le(),
            Self::Greatest => order.is_ge(),
        };
        Some(if is_first { one } else { other }.to_owned())
    }

    fn picks_one(&self) -> bool {
        true
    }
}
