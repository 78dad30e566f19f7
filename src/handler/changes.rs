//! What is particular to the rows of a change feed: their positions, and how their values are spelt.

use std::cmp::Ordering;

use crate::config::UNAVAILABLE;
use crate::event::Event;
use crate::json::Json;
use crate::value::{Datum, Kind, Mismatch, PgType, Reading, array_element, convert};
use crate::wire::Change;

/// How a position stands against its key's, where their numbers mislead.
///
/// A streamed change has a fraction, a snapshot's row has none, and 0 is no position at all. A
/// snapshot lacks the transactions that were open during it, though their changes lie before it in
/// the log, so between those kinds the order of arrival decides. A retry has lost its place in that order.
pub fn standing(own: &str, held: &str, is_retry: bool) -> Option<Ordering> {
    let is_streamed = |position: &str| position.contains('.');
    match (is_streamed(own), is_streamed(held)) {
        (false, true) if is_retry => Some(Ordering::Less),
        (true, false) if !is_retry => Some(Ordering::Greater),
        _ if own == "0" && !is_retry => Some(Ordering::Greater),
        _ => None,
    }
}

/// Whether the source left the value out, because it is large and has not changed.
pub fn is_unavailable(event: &Event, datum: Datum) -> bool {
    event.view.change.is_some() && matches!(datum, Datum::Text(UNAVAILABLE))
}

/// Whether there can be a stored value to keep. A row whose key has changed arrives as a new one.
pub fn is_update(event: &Event) -> bool {
    event.view.change.as_ref().is_some_and(|change| change.is_update)
}

pub const NOT_SENT: &str =
    "was not sent by Debezium; set REPLICA IDENTITY FULL on the source table, and retry with a whole payload";

/// As `convert`, for a value that may be from the row of a `change`.
pub fn convert_for(
    change: Option<&Change>,
    datum: Datum,
    to: &PgType,
    reading: &Reading,
    out: &mut String,
) -> Result<(), Mismatch> {
    let Some(change) = change else { return convert(datum, to, reading, out) };
    // Base64 can consist of digits, too.
    let is_in_doubt = |datum: Datum, to: &PgType| {
        matches!((datum, &to.kind), (Datum::Text(_), Kind::Numeric | Kind::Float { .. } | Kind::Integer { .. }))
            && !change.has_plain_decimals
    };
    match (datum, &to.kind) {
        // A JSON column comes as its text. A string that is not JSON stays a string.
        (Datum::Text(text), Kind::Json { .. }) if serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => {
            out.push_str(text);
            Ok(())
        }
        (Datum::Array(list), Kind::Array { element, .. }) if matches!(element.kind, Kind::Json { .. }) => {
            let quoted = |item: Json| match item.into() {
                Datum::Null => Ok("NULL".to_owned()),
                item => {
                    let mut text = String::new();
                    convert_for(Some(change), item, element, reading, &mut text)?;
                    Ok(array_element(&text))
                }
            };
            let items: Vec<String> = list.elements().map(quoted).collect::<Result<_, Mismatch>>()?;
            out.extend(["{", &items.join(","), "}"]);
            Ok(())
        }
        (Datum::Array(list), Kind::Array { element, .. })
            if list.elements().any(|item| is_in_doubt(item.into(), element)) =>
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arrival_decides_only_between_a_snapshot_and_a_change() {
        let (wins, loses) = (Some(Ordering::Greater), Some(Ordering::Less));
        for (own, held, new, retried) in [
            ("5.5", "9", wins, None),
            ("9", "5.5", None, loses),
            ("0", "5.5", wins, loses),
            ("5.5", "6.6", None, None),
            ("5", "6", None, None),
        ] {
            assert_eq!((standing(own, held, false), standing(own, held, true)), (new, retried), "{own} {held}");
        }
    }
}
