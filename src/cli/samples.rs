//! Reads a file of sample events: one JSON document, an array of them, or one after another.

use std::path::Path;

use serde_json::value::RawValue;

use super::error::Error;
use crate::config::read_saved;

const MAX_BYTES: usize = 16 << 20;
const MAX_EVENTS: usize = 1000;

/// Each event's text, as it was written.
pub fn read(path: &Path) -> Result<Vec<String>, Error> {
    let refused = |why: &dyn std::fmt::Display| {
        Error::usage(
            format!("{}: {why}", path.display()),
            format!(
                "give up to {MAX_EVENTS} events in 16 MiB, as JSON Lines or a JSON array, saved as UTF-8"
            ),
        )
    };
    let bytes = read_saved(path, MAX_BYTES)
        .map_err(|error| refused(&error))?
        .ok_or_else(|| refused(&"it is too large"))?;
    let text = String::from_utf8(bytes).map_err(|_| refused(&"it is not UTF-8"))?;
    let mut events: Vec<&RawValue> = serde_json::Deserializer::from_str(&text)
        .into_iter()
        .collect::<Result<_, _>>()
        .map_err(|error| refused(&error))?;
    if let [only] = events[..] {
        events = serde_json::from_str(only.get()).unwrap_or(events);
    }
    match events.len() {
        1..=MAX_EVENTS => Ok(events
            .into_iter()
            .map(|event| event.get().to_owned())
            .collect()),
        count => Err(refused(&format!("it holds {count} events"))),
    }
}
