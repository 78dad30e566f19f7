//! The messages of Debezium's outbox router.

use crate::config::Limits;
use crate::decode::connect::{self, Scratch};
use crate::decode::view::{View, as_string};
use crate::model::json::Shape;
use crate::model::outcome::Failure;
use crate::model::record::Record;

pub fn translate(record: &Record, limits: Limits, scratch: &mut Scratch) -> Result<View, Failure> {
    let Scratch {
        body_tape,
        key_tape,
        envelopes,
    } = scratch;
    let depth = limits.depth;
    let mut view = View::default();
    if let Some(bytes) = &record.key
        && let Ok((key, _)) = envelopes.open(bytes, key_tape, depth, "key")
    {
        key.write(view.key.insert(String::new()));
    }
    let Some(body) = &record.body else {
        return Ok(view);
    };
    let (payload, of_type) = envelopes.open(body, body_tape, depth, "body")?;
    match payload.shape() {
        // Unless it is told to expand it, the router sends the payload as a string.
        Shape::Text(text) if key_tape.read(text.as_bytes(), depth, "").is_ok() => {
            view.body = Some(text.to_owned())
        }
        Shape::Text(text) => view.body = Some(as_string(text)),
        _ => connect::write(payload, of_type.as_ref(), view.body.insert(String::new()))?,
    }
    Ok(view)
}
