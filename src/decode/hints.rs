//! Guesses the format of a record that fails as plain JSON.

use super::registry::{Frame, Part};
use crate::config::Limits;
use crate::config::RegistryApi;
use crate::model::json::{Json, Tape};
use crate::model::outcome::{Failure, FailureReason};
use crate::model::record::Record;

/// For a drafted pipeline whose samples have an `op` and a payload.
pub const IF_CHANGE_FEED: &str =
    "If these are Debezium's changes, `format: debezium` knows their ids, ranks and deletes.";

pub fn other_format(record: &Record, failure: &Failure, limits: Limits) -> Option<String> {
    let body = record.body.as_deref()?;
    match failure.reason {
        FailureReason::Undecodable => {
            Frame::of(record, Part::Value, &RegistryApi::Confluent).map(of_frame)
        }
        FailureReason::MissingValue => {
            let mut tape = Tape::default();
            let json = tape.read(body, limits.depth, "").ok()?;
            of_json(record, json, failure)
        }
        _ => None,
    }
}

fn of_frame(frame: Frame) -> String {
    let (what, format) = match frame.data {
        [b'{', .., b'}'] => ("JSON Schema", "json_schema"),
        [0, ..] => ("Protobuf or Avro", "protobuf` or `avro"),
        _ => ("Avro", "avro"),
    };
    looks_like(&format!("{what} with schema id {}", frame.id), format)
}

fn of_json(record: &Record, json: Json, failure: &Failure) -> Option<String> {
    let has = |json: Json, names: [&str; 2]| names.iter().all(|name| json.member(name).is_some());
    // The body of a binary CloudEvent is its data, so a handler can read it as plain JSON.
    let is_binary = record.header("ce_specversion").is_some() && failure.handler.is_none();
    if is_binary || has(json, ["specversion", "source"]) {
        Some(looks_like("a CloudEvent", "cloudevents"))
    } else if has(json.member("payload").unwrap_or(json), ["op", "source"]) {
        Some(looks_like("a change from Debezium", "debezium"))
    } else {
        None
    }
}

fn looks_like(what: &str, format: &str) -> String {
    format!("this looks like {what}; set `format: {format}`")
}
