//! Finds the handlers that want an event, and makes a step for each.

use std::sync::Arc;

use super::doubts::{self, not_logged};
use super::step::{Step, Steps};
use super::value_reader::ValueReader;
use super::{Plan, Work};
use crate::config::{DeleteWhen, EventPart, Handler, Pipeline, Selector};
use crate::decode::event::{Event, Holds};
use crate::model::outcome::{Failure, FailureReason};
use crate::model::value::{Datum, Row};

/// The handlers from which an event is kept.
#[derive(Clone, Default, PartialEq)]
pub struct Withheld(Arc<[bool]>);

impl Withheld {
    pub fn from(pipeline: &Pipeline, is_withheld: impl Fn(&Handler) -> bool) -> Self {
        Self(pipeline.handlers.iter().map(is_withheld).collect())
    }

    pub fn has(&self, handler: usize) -> bool {
        self.0.get(handler) == Some(&true)
    }
}

/// Adds a step for each handler that wants the event, unless that is `withheld`. `scratch` is a
/// buffer to reuse.
pub fn bind(
    pipeline: &Pipeline,
    plan: &Plan,
    event: &Event,
    withheld: &Withheld,
    scratch: &mut Row,
    steps: &mut Steps,
) -> Result<(), Failure> {
    let has_made_up_type = event.doubt(&Selector::Event(EventPart::Type)).is_some();
    let event_type = if has_made_up_type {
        Datum::Absent
    } else {
        event.part(EventPart::Type)?
    };
    for (index, handler) in pipeline.handlers.iter().enumerate() {
        if withheld.has(index) {
            continue;
        }
        match step_for(pipeline, plan, index, event, event_type, scratch) {
            Ok(Some(step)) => steps.push(step),
            Ok(None) => {}
            Err(failure) => {
                return Err(suggest_types(failure, handler, event_type).in_handler(index));
            }
        }
    }
    Ok(())
}

/// Why each value of the handler with this index does not convert, where `bind` stops at the first.
pub fn bad_values(pipeline: &Pipeline, plan: &Plan, index: usize, event: &Event) -> Vec<Failure> {
    let handler = &pipeline.handlers[index];
    let planned = &plan.handlers[index];
    let reader = ValueReader {
        handler,
        planned,
        event,
        deletes: is_delete(handler, event) == Ok(true),
        matching: None,
    };
    let mut faults = reader.faults();
    if let Work::Mirror(mirror) = &planned.work
        && !reader.deletes
        && let Ok(row) = reader.read_row(None, &mut Row::default())
    {
        faults.extend(mirror.faults(handler, event, row).unwrap_or_default());
    }
    faults.retain(|fault| fault.reason == FailureReason::BadValue);
    faults
}

/// The names of the handlers that want the event, or may want it.
pub fn wanted_by(pipeline: &Pipeline, event: &Event) -> Vec<String> {
    let Ok(event_type) = event.part(EventPart::Type) else {
        return Vec::new();
    };
    pipeline
        .handlers
        .iter()
        .filter(|handler| wants(handler, event, event_type) != Ok(Holds::No))
        .map(|handler| handler.name.clone())
        .collect()
}

/// The step of the handler with this index, or `None` if that does not want the event.
#[inline]
fn step_for(
    pipeline: &Pipeline,
    plan: &Plan,
    index: usize,
    event: &Event,
    event_type: Datum,
    scratch: &mut Row,
) -> Result<Option<Step>, Failure> {
    let handler = &pipeline.handlers[index];
    let wanted = wants(handler, event, event_type)?;
    if wanted == Holds::No {
        return Ok(None);
    }
    let deletes = is_delete(handler, event)?;
    if let Holds::TurnsOn(column) = wanted {
        // The filter needs a column that the source did not log. A delete can still go ahead: to
        // delete a row that the handler never wrote does no harm.
        let is_harmless = deletes && doubts::reads_one_table(pipeline, handler);
        if !is_harmless {
            return Err(not_logged(column));
        }
    }
    let feed = match event.change() {
        Some(change) => doubts::notes(pipeline, handler, event, change, deletes)?,
        None => None,
    };

    let planned = &plan.handlers[index];
    let reader = ValueReader {
        handler,
        planned,
        event,
        deletes,
        matching: feed.as_ref().and_then(|notes| notes.matching.as_ref()),
    };
    let row = reader.read_row(None, scratch)?;
    let items = reader.read_items(scratch)?;
    let step = Step {
        handler: index,
        deletes,
        row,
        items,
        feed,
    };
    match &planned.work {
        Work::Mirror(mirror) => mirror.bind(handler, event, step),
        _ => Ok(Some(step)),
    }
}

/// Whether the event passes the handler's `sources`, `types` and `when`.
fn wants<'a>(
    handler: &'a Handler,
    event: &'a Event,
    event_type: Datum,
) -> Result<Holds<'a>, Failure> {
    if !handler.sources.contains(&event.record.source) {
        return Ok(Holds::No);
    }
    // A filter on what a tombstone cannot have does not keep it from the handler that asked for it.
    let takes_tombstone =
        event.is_tombstone() && matches!(handler.delete_when, Some(DeleteWhen::Tombstone));
    let by_type = wants_type(handler, event, event_type, takes_tombstone);
    if by_type == Holds::No {
        return Ok(Holds::No);
    }
    let Some(when) = &handler.when else {
        return Ok(by_type);
    };
    let is_excused = |selector: &Selector| takes_tombstone && lacks(event, selector);
    match event.satisfies(when, &is_excused)? {
        Holds::Yes => Ok(by_type),
        by_condition => Ok(by_condition),
    }
}

/// Whether the event passes the handler's `types`.
fn wants_type<'a>(
    handler: &Handler,
    event: &'a Event,
    event_type: Datum,
    takes_tombstone: bool,
) -> Holds<'a> {
    if handler.types.is_empty() {
        return Holds::Yes;
    }
    if let Some((_, column)) = event.doubt(&Selector::Event(EventPart::Type)) {
        return Holds::TurnsOn(column);
    }
    let is_wanted = match event_type.text() {
        Ok(name) => handler.types.iter().any(|wanted| *wanted == name),
        Err(_) => takes_tombstone,
    };
    if is_wanted { Holds::Yes } else { Holds::No }
}

/// Whether the selector reads the body or the envelope, and finds nothing there.
fn lacks(event: &Event, selector: &Selector) -> bool {
    matches!(selector, Selector::Body(_) | Selector::Event(_))
        && event.select(selector).is_ok_and(Datum::is_missing)
}

/// Whether the event meets the handler's `delete_when`.
fn is_delete(handler: &Handler, event: &Event) -> Result<bool, Failure> {
    match &handler.delete_when {
        None => Ok(false),
        Some(DeleteWhen::Tombstone) => Ok(event.is_tombstone()),
        // A condition is in doubt only when the source has deleted its row, so doubt counts as yes.
        Some(DeleteWhen::Condition(condition)) => {
            Ok(event.satisfies(condition, &|_| false)? != Holds::No)
        }
    }
}

/// A handler without `types` also gets any type that its producer adds, so a missing value may only
/// mean that the event is not for it.
fn suggest_types(mut failure: Failure, handler: &Handler, event_type: Datum) -> Failure {
    let may_be_new_type = handler.types.is_empty()
        && failure.reason == FailureReason::MissingValue
        && !handler.reads_changes;
    if may_be_new_type && let Ok(name) = event_type.text() {
        failure.message = format!(
            "{}; or, if {name} is not for this handler, give it `types`",
            failure.message
        );
    }
    failure
}
