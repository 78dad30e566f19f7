//! A source's `split`: the events of a record that holds several.

use super::view::{as_json, check_size, undecodable};
use crate::config::{Limits, Pipeline, Segment, Selector};
use crate::model::json::{Shape, Tape};
use crate::model::outcome::{Failure, FailureReason};
use crate::model::record::{Origin, Record, StoredOffset};

/// They commit in one transaction.
const MOST_EVENTS: usize = 10_000;
const _: () = assert!(MOST_EVENTS <= 1 << StoredOffset::ELEMENT_BITS);

/// One for each element, with the record's key and headers. A record that is not to be split, or
/// cannot be, stays whole.
#[inline]
pub fn records(pipeline: &Pipeline, record: Record) -> impl Iterator<Item = Record> + use<> {
    let parts = parts(pipeline, &record);
    let whole = parts.is_none().then_some(record);
    whole.into_iter().chain(parts.into_iter().flatten())
}

/// The same, but `None` for a record that stays whole.
#[inline]
pub fn parts(pipeline: &Pipeline, record: &Record) -> Option<Vec<Record>> {
    let path = pipeline.sources[record.source].split.as_deref()?;
    if !is_whole(record) {
        return None;
    }
    let part = |(body, index)| Record {
        source: record.source,
        origin: Origin {
            element: Some(index),
            ..record.origin.clone()
        },
        time_micros: record.time_micros,
        key: record.key.clone(),
        headers: record.headers.clone(),
        body: Some(body),
    };
    let bodies = bodies(record, path, pipeline.limits).ok()?;
    Some(bodies.into_iter().zip(0..).map(part).collect())
}

/// A record of a source that splits is no event, unless it is a tombstone.
pub(super) fn require_element(
    record: &Record,
    path: &[Segment],
    limits: Limits,
) -> Result<(), Failure> {
    if !is_whole(record) {
        return Ok(());
    }
    let count = bodies(record, path, limits)?.len();
    let message = format!("it holds {count} events; `counterfoil failures retry` takes it apart");
    Err(undecodable(message).about("split"))
}

fn is_whole(record: &Record) -> bool {
    record.origin.element.is_none() && record.body.is_some()
}

fn bodies(record: &Record, path: &[Segment], limits: Limits) -> Result<Vec<Vec<u8>>, Failure> {
    check_size(record, limits)?;
    let body = record.body.as_deref().unwrap_or_default();
    let bodies = elements(body, path, limits)?;
    let copied = (record.memory() - body.len()).saturating_mul(bodies.len());
    if copied > limits.event_bytes.max(32 << 20) {
        let message = "its key and headers are too large to be copied for each of its events; raise limits.event_bytes";
        return Err(Failure::new(FailureReason::TooLarge, message));
    }
    Ok(bodies)
}

/// The JSON of each element of the array at `path`.
pub(super) fn elements(
    body: &[u8],
    path: &[Segment],
    limits: Limits,
) -> Result<Vec<Vec<u8>>, Failure> {
    let mut tape = Tape::default();
    let document = tape.read(body, limits.depth, "body")?;
    let list = path
        .iter()
        .try_fold(document, |json, segment| match segment {
            Segment::Member(name) => json.member(name),
            Segment::Index(index) => json.elements().nth(*index),
        });
    let Some(list) = list.filter(|list| matches!(list.shape(), Shape::Array(_))) else {
        let selector = Selector::Body(path.to_vec());
        let message = format!("{selector} is no array; correct `split` or the producer");
        return Err(undecodable(message).about("split"));
    };
    if list.elements().nth(MOST_EVENTS).is_some() {
        let message = format!(
            "it holds more than {MOST_EVENTS} events; have the producer send fewer at a time"
        );
        return Err(Failure::new(FailureReason::TooLarge, message));
    }
    Ok(list
        .elements()
        .map(|element| as_json(element).into_bytes())
        .collect())
}
