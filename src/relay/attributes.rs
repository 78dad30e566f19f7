//! The CloudEvents attributes of a message.

use std::borrow::Cow;

use crate::ledger::outbox::Message;

/// A message goes out as a CloudEvent in binary mode, with these attributes in its headers.
/// A dead letter has none, since they would hide its own.
pub fn attributes<'a>(
    pipeline: &'a str,
    message: &'a Message,
) -> impl Iterator<Item = (&'static str, Cow<'a, str>)> {
    let optional = [
        ("tenant", &message.tenant),
        ("correlationid", &message.correlation),
        ("causationid", &message.causation),
    ];
    [
        ("specversion", "1.0".into()),
        ("id", message.id.to_string().into()),
        ("source", pipeline.into()),
        ("type", message.kind.as_str().into()),
        ("time", message.occurred_at.to_string().into()),
    ]
    .into_iter()
    .chain(
        optional
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_deref()?.into()))),
    )
    .filter(|_| message.dead_letter.is_none())
}
