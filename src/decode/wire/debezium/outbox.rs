//! The messages of Debezium's outbox router.

use crate::decode::wire::{Scratch, Translator, View, as_string, connect};
use crate::model::json::Shape;
use crate::model::outcome::Failure;
use crate::model::record::Record;

impl Translator {
    pub(in crate::decode::wire) fn outbox_message(
        &self,
        record: &Record,
        scratch: &mut Scratch,
    ) -> Result<View, Failure> {
        let Scratch {
            tapes: [tape, inner],
            envelopes,
        } = scratch;
        let depth = self.limits.depth;
        let mut view = View::default();
        if let Some((key, _)) = record
            .key
            .as_deref()
            .and_then(|key| envelopes.open(key, inner, depth, "key").ok())
        {
            key.write(view.key.insert(String::new()));
        }
        let Some(body) = &record.body else {
            return Ok(view);
        };
        let (payload, of_type) = envelopes.open(body, tape, depth, "body")?;
        match payload.shape() {
            // Unless it is told to expand it, the router sends the payload as a string.
            Shape::Text(text) if inner.read(text.as_bytes(), depth, "").is_ok() => {
                view.body = Some(text.to_owned())
            }
            Shape::Text(text) => view.body = Some(as_string(text)),
            _ => connect::write(payload, of_type.as_ref(), view.body.insert(String::new()))?,
        }
        Ok(view)
    }
}
