//! How an event's value combines with the one that a column holds. Each way is one file here.

mod newest;

use crate::config::Value;

pub trait Merge {
    /// The column's new value in SQL, from expressions for the stored one and the event's. Either
    /// may be NULL. It is not used for a value that is absent and kept, nor for a stale event.
    fn combine(&self, stored: &str, incoming: &str) -> String;

    /// Whether the newest event alone decides the column. Only then can a batch skip older versions.
    fn is_decided_by_newest(&self) -> bool;
}

/// The merge that the file gives a value.
pub fn of(_value: &Value) -> &'static dyn Merge {
    &newest::Newest
}
