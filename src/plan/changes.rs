//! What is particular to the rows of a change feed: their positions, and how their values are spelt.

use std::cmp::Ordering;

use super::Step;
use crate::config::UNAVAILABLE;
use crate::decode::event::Event;
use crate::decode::wire::{self, Change, Op, Standing, Turn};
use crate::engine::handlers::{Context, Fault};
use crate::model::json::Json;
use crate::model::outcome::{Failure, FailureReason};
use crate::model::value::{Datum, Kind, Mismatch, PgType, Reading, array_element, convert};

const NO_ORDER: &str = "nothing shows whether the change is newer than its row, which was last written from another \
                        partition or without a position; look at the row, then retry the change by its id or discard it";

/// How the step's position stands against the one that its row holds. `None` if as their numbers do.
pub fn standing(
    context: Context,
    event: usize,
    step: &Step,
    own: &str,
    held: &str,
) -> Result<Option<Ordering>, Fault> {
    let noted = step.feed.as_ref().and_then(|notes| notes.turn);
    let turn = if context.is_retry {
        noted.unwrap_or(Turn::Retried)
    } else {
        Turn::Fresh
    };
    match wire::standing(own, held, turn) {
        Standing::Numeric => Ok(None),
        Standing::Is(order) => Ok(Some(order)),
        Standing::Unknown => {
            let failure = Failure::new(FailureReason::TooOld, NO_ORDER).in_handler(step.handler);
            Err(Fault::Event {
                culprit: Some(event),
                failure: Box::new(failure),
            })
        }
    }
}

/// Whether the source left the value out, because it is large and has not changed.
pub fn is_unavailable(event: &Event, datum: Datum) -> bool {
    event.view.change.is_some() && matches!(datum, Datum::Text(UNAVAILABLE))
}

/// Whether there can be a stored value to keep. A row whose key has changed arrives as a new one.
pub fn is_update(event: &Event) -> bool {
    event
        .view
        .change
        .as_ref()
        .is_some_and(|change| change.op == Op::Update)
}

pub const NOT_SENT: &str = "was not sent by Debezium; set REPLICA IDENTITY FULL on the source table, and retry with a whole payload";

/// As `convert`, for a value that may be from the row of a `change`.
pub fn convert_for(
    change: Option<&Change>,
    datum: Datum,
    to: &PgType,
    reading: &Reading,
    out: &mut String,
) -> Result<(), Mismatch> {
    let Some(change) = change else {
        return convert(datum, to, reading, out);
    };
    // Base64 can consist of digits, too.
    let is_in_doubt = |datum: Datum, to: &PgType| {
        matches!(
            (datum, &to.kind),
            (
                Datum::Text(_),
                Kind::Numeric | Kind::Float { .. } | Kind::Integer { .. }
            )
        ) && !change.has_plain_decimals
    };
    match (datum, &to.kind) {
        // A JSON column comes as its text. A string that is not JSON stays a string.
        (Datum::Text(text), Kind::Json { .. })
            if serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() =>
        {
            out.push_str(text);
            Ok(())
        }
        (Datum::Array(list), Kind::Array { element, .. })
            if matches!(element.kind, Kind::Json { .. }) =>
        {
            let quoted = |item: Json| match item.into() {
                Datum::Null => Ok("NULL".to_owned()),
                item => {
                    let mut text = String::new();
                    convert_for(Some(change), item, element, reading, &mut text)?;
                    Ok(array_element(&text))
                }
            };
            let items: Vec<String> = list
                .elements()
                .map(quoted)
                .collect::<Result<_, Mismatch>>()?;
            out.extend(["{", &items.join(","), "}"]);
            Ok(())
        }
        (Datum::Array(list), Kind::Array { element, .. })
            if list
                .elements()
                .any(|item| is_in_doubt(item.into(), element)) =>
        {
            Err(IN_DOUBT.into())
        }
        (Datum::Text("NaN" | "Infinity" | "-Infinity"), _) => convert(datum, to, reading, out),
        _ if is_in_doubt(datum, to) => Err(IN_DOUBT.into()),
        _ => convert(datum, to, reading, out),
    }
}

const IN_DOUBT: &str = "is a string, and only a schema could say how it spells a decimal; have the connector send schemas, \
                        or set its decimal.handling.mode=string and here `debezium: { decimals: string }`";
