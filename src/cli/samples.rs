//! Reads a file of sample events: one JSON document, an array of them, or one after another.

use std::io::Read;
use std::path::Path;

use serde_json::value::RawValue;

use super::Error;

const MAX_BYTES: usize = 16 << 20;
const MAX_EVENTS: usize = 1000;

/// Each event's text, as it was written.
pub fn read(path: &Path) -> Result<Vec<String>, Error> {
    let refused = |why: &dyn std::fmt::Display| {
        Error::Usage(format!(
            "{}: {why}\n  fix: give up to {MAX_EVENTS} events in 16 MiB, as JSON Lines or a JSON array, saved as UTF-8",
            path.display()
        ))
    };
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| refused(&error))?;
    if bytes.len() > MAX_BYTES {
        return Err(refused(&"it is too large"));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        return Err(refused(&"it is not UTF-8"));
    }
    let mut events: Vec<&RawValue> = serde_json::Deserializer::from_str(&text)
        .into_iter()
        .collect::<Result<_, _>>()
        .map_err(|error| refused(&error))?;
    if let [only] = events[..] {
        events = serde_json::from_str(only.get()).unwrap_or(events);
    }
    match events.len() {
        1..=MAX_EVENTS => Ok(events.into_iter().map(|event| event.get().to_owned()).collect()),
        count => Err(refused(&format!("it holds {count} events"))),
    }
}
