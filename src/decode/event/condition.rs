//! Decides whether a condition holds for an event.

use std::cmp::Ordering;

use super::Event;
use crate::config::{Clause, Condition, Literal, Selector, Test};
use crate::decode::change::Op;
use crate::model::outcome::{Failure, FailureReason};
use crate::model::value::{Datum, Decimal, Reading, instant_micros, parse_uuid};

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds<'a> {
    Yes,
    No,
    /// It turns on this column of a deleted row, which the source may have made up.
    TurnsOn(&'a str),
}

impl Event<'_> {
    /// Takes every test of an `excused` selector as passed.
    pub fn satisfies<'s>(
        &'s self,
        condition: &'s Condition,
        excused: &dyn Fn(&Selector) -> bool,
    ) -> Result<Holds<'s>, Failure> {
        // No clause negates another, so the best and the worst case bound all the rest.
        let assuming = |doubtful: bool| {
            self.holds(condition, &|selector| match self.doubt(selector) {
                Some(_) => Some(doubtful),
                None => excused(selector).then_some(true),
            })
        };
        if !assuming(true)? {
            return Ok(Holds::No);
        }
        let selectors = if self.op() == Some(Op::Delete) {
            condition.selectors()
        } else {
            Vec::new()
        };
        match selectors
            .into_iter()
            .find_map(|(selector, _)| self.doubt(selector))
        {
            Some((_, column)) if !assuming(false)? => Ok(Holds::TurnsOn(column)),
            _ => Ok(Holds::Yes),
        }
    }

    fn holds(
        &self,
        condition: &Condition,
        assumed: &dyn Fn(&Selector) -> Option<bool>,
    ) -> Result<bool, Failure> {
        let holds = |clause: &Clause| match clause {
            Clause::Tests { selector, .. } if let Some(passes) = assumed(selector) => Ok(passes),
            Clause::Tests {
                selector, tests, ..
            } => {
                let datum = self.select(selector)?;
                unless_first(
                    false,
                    tests.iter().map(|test| {
                        passes(datum, test).ok_or_else(|| incomparable(selector, test))
                    }),
                )
            }
            Clause::Any(conditions) => unless_first(
                true,
                conditions
                    .iter()
                    .map(|condition| self.holds(condition, assumed)),
            ),
        };
        unless_first(false, condition.0.iter().map(holds))
    }
}

/// Stops at the first result that is `decisive` or an error; without one, the opposite.
fn unless_first(
    decisive: bool,
    mut results: impl Iterator<Item = Result<bool, Failure>>,
) -> Result<bool, Failure> {
    results
        .find(|result| *result != Ok(!decisive))
        .unwrap_or(Ok(!decisive))
}

fn incomparable(selector: &Selector, test: &Test) -> Failure {
    let message = format!(
        "{selector} has a type that `{test}` cannot be asked of; correct the condition or the producer"
    );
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
        (_, Datum::Number(_)) | (Datum::Instant(_), _) => {
            order(datum, wanted) == Some(Ordering::Equal)
        }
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
    let text = datum.text().ok()?;
    let limit_text = limit.text().ok()?;
    if matches!(limit, Datum::Number(_)) || matches!(datum, Datum::Number(_) | Datum::Integer(_)) {
        return Some(Decimal::parse(&text)?.cmp(&Decimal::parse(&limit_text)?));
    }
    let utc = Reading {
        zone: Some(jiff::tz::TimeZone::UTC),
        ..Reading::default()
    };
    match instant_micros(limit, &utc) {
        Ok(limit) => Some(instant_micros(datum, &utc).ok()?.cmp(&limit)),
        Err(_) => Some(text.cmp(&limit_text)),
    }
}
