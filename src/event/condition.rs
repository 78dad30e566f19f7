//! Decides whether a condition holds for an event.

use std::cmp::Ordering;

use super::Event;
use crate::config::{Clause, Condition, Literal, Selector, Test};
use crate::outcome::{Failure, FailureReason};
use crate::value::{Datum, Decimal, Reading, instant_micros, parse_uuid};

impl Event<'_> {
    pub fn satisfies(&self, condition: &Condition) -> Result<bool, Failure> {
        self.satisfies_except(condition, &|_| false)
    }

    /// Takes every test of an `excused` selector as passed.
    pub fn satisfies_except(
        &self,
        condition: &Condition,
        excused: &dyn Fn(&Selector) -> bool,
    ) -> Result<bool, Failure> {
        let holds = |clause: &Clause| match clause {
            Clause::Tests { selector, .. } if excused(selector) => Ok(true),
            Clause::Tests { selector, tests, .. } => {
                let datum = self.select(selector)?;
                unless_first(
                    false,
                    tests.iter().map(|test| passes(datum, test).ok_or_else(|| incomparable(selector, test))),
                )
            }
            Clause::Any(conditions) => {
                unless_first(true, conditions.iter().map(|condition| self.satisfies_except(condition, excused)))
            }
        };
        unless_first(false, condition.0.iter().map(holds))
    }
}

/// Stops at the first result that is `decisive` or an error; without one, the opposite.
fn unless_first(decisive: bool, mut results: impl Iterator<Item = Result<bool, Failure>>) -> Result<bool, Failure> {
    results.find(|result| *result != Ok(!decisive)).unwrap_or(Ok(!decisive))
}

fn incomparable(selector: &Selector, test: &Test) -> Failure {
    let message =
        format!("{selector} has a type that `{test}` cannot be asked of; correct the condition or the producer");
    Failure::new(FailureReason::BadValue, message).about(selector.to_string())
}

/// `None` when the value has no order against the test's limit.
fn passes(datum: Datum, test: &Test) -> Option<bool> {
    let is_among = |values: &[Literal]| values.iter().any(|value| equals(datum, value.datum()));
    Some(match test {
        Test::OneOf(values) => is_among(values),
        Test::NoneOf(values) => !is_among(values),
        Test::Exists(wanted) => matches!(datum, Datum::Absent) != *wanted,
        Test::Bound(..) if datum.is_missing() => false,
        Test::Bound(bound, limit) => bound.admits(order(datum, limit.datum())?),
    })
}

/// Keys and headers are always text, so a number or a boolean also equals its spelling.
fn equals(datum: Datum, wanted: Datum) -> bool {
    match (datum, wanted) {
        (_, Datum::Null) => matches!(datum, Datum::Null),
        (_, Datum::Number(_)) | (Datum::Instant(_), _) => order(datum, wanted) == Some(Ordering::Equal),
        _ => match (datum.text(), wanted.text()) {
            (Ok(text), Ok(wanted)) => {
                text == wanted || text.eq_ignore_ascii_case(&wanted) && parse_uuid(&text).is_some()
            }
            _ => false,
        },
    }
}

/// The limit decides how to compare: as a number, as a time, or else as text.
fn order(datum: Datum, limit: Datum) -> Option<Ordering> {
    let (text, limit_text) = (datum.text().ok()?, limit.text().ok()?);
    if matches!(limit, Datum::Number(_)) || matches!(datum, Datum::Number(_) | Datum::Integer(_)) {
        return Some(Decimal::parse(&text)?.cmp(&Decimal::parse(&limit_text)?));
    }
    let utc = Reading { zone: Some(jiff::tz::TimeZone::UTC), ..Reading::default() };
    match instant_micros(limit, &utc) {
        Ok(limit) => Some(instant_micros(datum, &utc).ok()?.cmp(&limit)),
        Err(_) => Some(text.cmp(&limit_text)),
    }
}
