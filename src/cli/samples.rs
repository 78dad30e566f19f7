//! Reads a file of sample events: one JSON document, an array of them, or one after another.

use std::fmt::Display;
use std::path::Path;

use serde_json::value::RawValue;

use super::error::Error;
use crate::admin::check::{Content, Samples};
use crate::config::read_saved;

const MAX_BYTES: usize = 16 << 20;
const MAX_EVENTS: usize = 1000;

/// Each event's text, as it was written.
pub fn read(path: &Path) -> Result<Vec<String>, Error> {
    split(path, &read_text(path)?)
}

/// The same, or a YAML list of events.
pub fn read_events(path: &Path) -> Result<Samples, Error> {
    let text = read_text(path)?;
    let content = if is_yaml_list(&text) {
        Content::Yaml(text.replace("\r\n", "\n"))
    } else {
        Content::Json(split(path, &text)?)
    };
    Ok(Samples {
        file: path.display().to_string(),
        content,
    })
}

/// No JSON starts with a comment, with `---`, or with a dash on its own.
fn is_yaml_list(text: &str) -> bool {
    let first = text.split_whitespace().next().unwrap_or_default();
    first.starts_with('#') || ["-", "---"].contains(&first)
}

fn read_text(path: &Path) -> Result<String, Error> {
    let bytes = read_saved(path, MAX_BYTES)
        .map_err(|error| refused(path, error))?
        .ok_or_else(|| refused(path, "it is too large"))?;
    String::from_utf8(bytes).map_err(|_| refused(path, "it is not UTF-8"))
}

fn split(path: &Path, text: &str) -> Result<Vec<String>, Error> {
    let mut events: Vec<&RawValue> = serde_json::Deserializer::from_str(text)
        .into_iter()
        .collect::<Result<_, _>>()
        .map_err(|error| refused(path, error))?;
    if let [only] = events[..] {
        events = serde_json::from_str(only.get()).unwrap_or(events);
    }
    match events.len() {
        1..=MAX_EVENTS => Ok(events
            .into_iter()
            .map(|event| event.get().to_owned())
            .collect()),
        count => Err(refused(path, format!("it holds {count} events"))),
    }
}

fn refused(path: &Path, why: impl Display) -> Error {
    Error::usage(
        format!("{}: {why}", path.display()),
        format!(
            "give up to {MAX_EVENTS} events in 16 MiB, as JSON Lines or a JSON array, saved as UTF-8"
        ),
    )
}
