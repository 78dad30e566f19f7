//! Which values of a deleted row are true.
//!
//! Unless a table is set up to log its rows whole, only the key is logged. Debezium fills each other
//! column with null, its default, or the zero of its type, and does not say that it has.

use crate::config::UNAVAILABLE;
use crate::decode::change::Trust;
use crate::decode::schema::Type;
use crate::decode::view::{as_json, scalar};
use crate::model::json::{Json, Shape};

/// What is known about the row of a delete.
pub struct Before<'a> {
    pub row: Json<'a>,
    pub of_type: Option<&'a Type>,
    pub key: Option<Json<'a>>,
    pub is_whole: bool,
}

impl Before<'_> {
    /// For each of its columns. `spelt` is the row as handlers see it.
    pub fn trust(&self, spelt: Json) -> Vec<(String, Trust)> {
        let trust = |(name, value)| {
            let name = scalar(name)?;
            Some((name.to_owned(), self.of_column(name, value)))
        };
        spelt.members().filter_map(trust).collect()
    }

    fn of_column(&self, name: &str, spelt: Json) -> Trust {
        let sent = self.row.member(name);
        // A transform may have made the key a single value, or another converter may have written it.
        let names_columns = self
            .key
            .is_some_and(|key| matches!(key.shape(), Shape::Object(_)));
        let is_key = self.key.is_some_and(|key| {
            if names_columns {
                key.member(name).is_some()
            } else {
                scalar(key).is_some() && scalar(key) == sent.and_then(scalar)
            }
        });
        let default = self.of_type.and_then(|row| row.default_of(name));
        if spelt.shape() == Shape::Text(UNAVAILABLE) {
            Trust::Absent
        } else if is_key || self.is_whole {
            Trust::Logged
        } else if is_blank(spelt) {
            Trust::Blank
        } else if default.is_some() && default == sent.map(as_json).as_deref() {
            Trust::Unproven
        } else if self.of_type.is_some() || !names_columns {
            Trust::Logged
        } else {
            Trust::Unproven
        }
    }
}

/// Null, or the zero of some type. It errs towards yes.
fn is_blank(value: Json) -> bool {
    match value.shape() {
        Shape::Null | Shape::Bool(false) => true,
        Shape::Bool(true) => false,
        Shape::Number(digits) => digits.parse::<f64>() == Ok(0.0),
        Shape::Text(text) => {
            // Such as 0.00, 00:00:00Z, P0Y0M0DT0H0M0S, an empty document or the nil UUID.
            let is_zero = text.contains('0')
                && text
                    .trim_end_matches(" microseconds")
                    .chars()
                    .all(|letter| "0.:-+PYMDTHSZ".contains(letter));
            is_zero || ["", "{}", "AA=="].contains(&text) || text.starts_with("1970-01-01")
        }
        Shape::Array(_) => value.elements().next().is_none(),
        Shape::Object(_) => value.members().all(|(_, member)| is_blank(member)),
    }
}
