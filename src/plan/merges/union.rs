//! `merge: union`: the sorted, distinct elements of arrays.

use super::Accumulator;
use crate::model::value::Kind;
use crate::pg::catalog::Column;
use crate::plan::values::collated;

pub struct Union;

impl Accumulator for Union {
    fn misfit(&self, column: &Column) -> Option<(&'static str, &'static str)> {
        let is_array = matches!(column.of_type.kind, Kind::Array { .. });
        (!is_array).then_some(("it is no array", "make the column an array, such as text[]"))
    }

    fn combine(&self, one: &str, other: &str, column: &Column) -> String {
        let union = self.aggregate(&format!("(VALUES ({one}), ({other})) AS c (x)"), column);
        format!("CASE WHEN {other} IS NULL THEN {one} ELSE {union} END")
    }

    fn aggregate(&self, values: &str, column: &Column) -> String {
        let element = collated("element", column);
        format!(
            "ARRAY(SELECT DISTINCT {element} FROM (SELECT unnest(x) FROM {values}) AS elements (element)
                   WHERE num_nulls(element) = 0 ORDER BY 1)"
        )
    }

    fn fold(&self, one: &str, other: &str, _: &Column) -> Option<String> {
        (one == other).then(|| one.to_owned())
    }

    fn neutral(&self) -> Option<&'static str> {
        Some("'{}'")
    }
}
