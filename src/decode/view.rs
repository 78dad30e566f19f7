//! What every format makes of a record: a body and a key in JSON, and attributes that are selected
//! as headers are. The record itself stays as it is, since that is what the inbox keeps.

use std::borrow::Cow;
use std::sync::Arc;

use super::change::{Change, Occurrence};
use super::schema::Type;
use crate::config::Limits;
use crate::model::json::{Json, Shape, write_string};
use crate::model::outcome::{Failure, FailureReason};
use crate::model::record::Record;

#[derive(Default)]
pub struct View {
    /// `None` if the record's own body is used.
    pub body: Option<String>,
    /// `None` if the record's own key is used.
    pub key: Option<String>,
    pub(super) attributes: Vec<(Cow<'static, str>, String)>,
    /// For a record that is no event, such as the tombstone after a delete.
    pub is_ignored: bool,
    /// Whether the format has made the event's id from the record's offset.
    pub(super) is_named_by_position: bool,
    /// Set if other events can have this one's id, with the id that they share.
    pub(super) occurrence: Option<(Occurrence, String)>,
    /// The id that an earlier release gave the record, if that was another.
    pub(super) former_id: Option<String>,
    /// Set if the body is a row of a change feed.
    pub change: Option<Change>,
    /// The types of the body and of the key, if the format has them.
    pub(super) schema: Option<Arc<Type>>,
    pub(super) key_schema: Option<Arc<Type>>,
    /// A hash of the records that its unions have chosen, which the body does not show. Zero if there are none.
    pub(super) branches: u64,
}

impl View {
    pub(super) fn ignored() -> Self {
        Self {
            is_ignored: true,
            ..Self::default()
        }
    }

    pub(super) fn of_body(body: Option<String>) -> Self {
        Self {
            body,
            ..Self::default()
        }
    }

    pub(super) fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes
            .iter()
            .find(|(known, _)| known == name)
            .map(|(_, value)| value.as_str())
    }
}

pub fn undecodable(message: impl Into<String>) -> Failure {
    Failure::new(FailureReason::Undecodable, message)
}

/// Its subject names the format too, since that is what the breaker reports.
pub fn wrong_format(message: String) -> Failure {
    undecodable(&message).about(message)
}

pub fn as_json(json: Json) -> String {
    let mut text = String::new();
    json.write(&mut text);
    text
}

pub fn as_string(text: &str) -> String {
    let mut json = String::new();
    write_string(text, &mut json);
    json
}

/// A string, or a number's digits.
pub fn scalar(json: Json<'_>) -> Option<&str> {
    if let Shape::Text(text) | Shape::Number(text) = json.shape() {
        Some(text)
    } else {
        None
    }
}

pub(super) fn check_size(record: &Record, limits: Limits) -> Result<(), Failure> {
    let size = record.size();
    let limit = limits.event_bytes;
    if size > limit {
        let message = format!(
            "the record has {size} bytes, and the limit is {limit}; raise limits.event_bytes to take it"
        );
        return Err(Failure::new(FailureReason::TooLarge, message));
    }
    Ok(())
}
