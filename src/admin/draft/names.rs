//! Compares the names of fields, columns and tables, however each is spelt.

pub use crate::model::spelling::normalize;
use crate::pg::catalog::Table;

/// Names for an event's id. Normalized, in order of preference.
pub const ID_NAMES: &[&str] = &["eventid", "messageid", "idempotencykey"];
/// Names for an event's time. Normalized, in order of preference.
pub const TIME_NAMES: &[&str] = &["occurredat", "eventtime", "timestamp", "time"];
/// Names for what grows with each change of a row. Normalized, in order of preference.
pub const RANK_NAMES: &[&str] = &[
    "version",
    "revision",
    "sequence",
    "seq",
    "updatedat",
    "modifiedat",
    "asof",
    "occurredat",
];

/// A plural ending and its singular. The first that fits counts.
const PLURALS: &[(&str, &str)] = &[
    ("ies", "y"),
    ("sses", "ss"),
    ("ches", "ch"),
    ("shes", "sh"),
    ("xes", "x"),
    ("ss", "ss"),
    ("us", "us"),
    ("s", ""),
];

pub fn singular(name: &str) -> String {
    for (plural, singular) in PLURALS {
        if let Some(stem) = name.strip_suffix(plural) {
            return format!("{stem}{singular}");
        }
    }
    name.to_owned()
}

/// What a history keeps versions of: `salary`, for `salary_history`.
pub fn versioned_name(table: &Table) -> String {
    let row = row_name(table);
    let stem = ["history", "version", "log"]
        .iter()
        .find_map(|suffix| row.strip_suffix(suffix))
        .filter(|stem| !stem.is_empty());
    stem.map_or_else(|| row.clone(), singular)
}

/// What one row is called: `orderline`, for `shop.order_lines`.
pub fn row_name(table: &Table) -> String {
    let unqualified = table.name.rsplit('.').next().unwrap_or_default();
    singular(&normalize(unqualified))
}
