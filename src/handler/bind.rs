//! Finds the handlers that want an event, and reads their values from it.

use smallvec::SmallVec;
use uuid::Uuid;

use super::changes::{NOT_SENT, convert_for, is_unavailable, is_update};
use super::plan::{HandlerPlan, Plan, Work};
use crate::config::{Carried, DeleteWhen, EventPart, Field, Handler, Pipeline, Selector, WhenAbsent};
use crate::event::identity::Receipt;
use crate::event::{Event, unfit};
use crate::json::Json;
use crate::key::Key;
use crate::outcome::{Failure, FailureReason};
use crate::store::outbox;
use crate::value::{Datum, Row, clamped_instant};

/// What one handler is to do for one event.
#[derive(Clone, Debug)]
pub struct Step {
    pub handler: usize,
    pub deletes: bool,
    /// One cell for each of the handler's values.
    pub row: Row,
    /// With `for_each`, a row for each element. It holds the values that read the item, and `row`
    /// holds the rest.
    pub items: Box<[Row]>,
}

/// Most events have one.
pub type Steps = SmallVec<[Step; 1]>;

impl Step {
    pub fn cell<'a>(&'a self, item: Option<&'a Row>, value: usize) -> Option<&'a str> {
        self.row.cell(value).or_else(|| item?.cell(value))
    }

    /// Whether it leaves a column as it is.
    pub fn keeps(&self) -> bool {
        !self.deletes && (self.row.has_kept() || self.items.iter().any(Row::has_kept))
    }

    /// The memory that it holds beyond its own.
    pub fn size(&self) -> usize {
        self.row.size() + self.items.iter().map(|item| size_of::<Row>() + item.size()).sum::<usize>()
    }
}

/// Adds a step for each handler that wants the event. `row` is scratch space.
pub fn bind(pipeline: &Pipeline, plan: &Plan, event: &Event, row: &mut Row, steps: &mut Steps) -> Result<(), Failure> {
    let kind = event.part(EventPart::Type)?;
    for (index, (handler, planned)) in pipeline.handlers.iter().zip(&plan.handlers).enumerate() {
        let mut step = || -> Result<Option<Step>, Failure> {
            if !wants(handler, event, kind)? {
                return Ok(None);
            }
            let deletes = match &handler.delete_when {
                Some(DeleteWhen::Tombstone) => event.is_tombstone(),
                Some(DeleteWhen::Condition(condition)) => event.satisfies(condition)?,
                None => false,
            };
            let mut read = |item| read_values(handler, planned, event, deletes, item, row).map(|()| row.snug());
            let row = read(None)?;
            let items = match handler.for_each.as_ref().filter(|_| !deletes) {
                Some(field) => {
                    let elements = list(event, field)?.into_iter().flat_map(Json::elements);
                    let in_item = |number: usize, failure: Failure| Failure {
                        message: format!("in item {number}, {}", failure.message),
                        ..failure
                    };
                    elements
                        .zip(1..)
                        .map(|(item, number)| read(Some(item)).map_err(|failure| in_item(number, failure)))
                        .collect::<Result<_, _>>()?
                }
                None => Box::default(),
            };
            let mut step = Step { handler: index, deletes, row, items };
            if let Work::Mirror(mirror) = &planned.work {
                mirror.bind(event, &mut step)?;
            }
            Ok(Some(step))
        };
        if let Some(step) = step().map_err(|failure| suggesting_types(failure, handler, kind).in_handler(index))? {
            steps.push(step);
        }
    }
    Ok(())
}

/// A handler that takes every type also gets one that its producer has just added.
fn suggesting_types(failure: Failure, handler: &Handler, kind: Datum) -> Failure {
    let may_be_foreign =
        handler.types.is_empty() && failure.reason == FailureReason::MissingValue && !handler.reads_changes;
    match kind.text() {
        Ok(kind) if may_be_foreign => Failure {
            message: format!("{}; or, if {kind} is not for this handler, give it `types`", failure.message),
            ..failure
        },
        _ => failure,
    }
}

/// The names of the handlers that want the event, or may want it.
pub fn wanted_by(pipeline: &Pipeline, event: &Event) -> Vec<String> {
    let Ok(kind) = event.part(EventPart::Type) else { return Vec::new() };
    let wanting = pipeline.handlers.iter().filter(|handler| wants(handler, event, kind).unwrap_or(true));
    wanting.map(|handler| handler.name.clone()).collect()
}

/// Fills in what messages take from the receipt. `seed` is what their ids are made from.
pub fn stamp(
    pipeline: &Pipeline,
    steps: &mut [Step],
    receipt: Receipt,
    seed: impl Fn() -> Key,
    time_micros: Option<i64>,
) {
    for step in steps {
        let handler = &pipeline.handlers[step.handler];
        let [Some(id), Some(key), Some(time)] =
            [Carried::MessageId, Carried::Receipt, Carried::Time].map(|part| handler.carried(part))
        else {
            continue;
        };
        step.row.fill(key, &Uuid::from(receipt.key).to_string());
        if let Some(micros) = time_micros {
            step.row.fill(time, &clamped_instant(micros).to_string());
        }
        let seed = [&seed().to_bytes(), handler.name.as_bytes()].concat();
        let rows = if handler.for_each.is_some() { &mut step.items } else { std::slice::from_mut(&mut step.row) };
        for (place, row) in rows.iter_mut().enumerate() {
            row.fill(id, &outbox::message_id(&seed, place).to_string());
        }
    }
}

fn wants(handler: &Handler, event: &Event, kind: Datum) -> Result<bool, Failure> {
    if !handler.sources.contains(&event.record.source) {
        return Ok(false);
    }
    // A filter on what a tombstone cannot have does not keep it from the handler that asked for it.
    let takes_tombstone = event.is_tombstone() && matches!(handler.delete_when, Some(DeleteWhen::Tombstone));
    let has_type = kind.text().map_or(takes_tombstone, |kind| handler.types.iter().any(|wanted| *wanted == kind));
    if !handler.types.is_empty() && !has_type {
        return Ok(false);
    }
    let Some(when) = &handler.when else { return Ok(true) };
    let is_lacking = |selector: &Selector| {
        matches!(selector, Selector::Body(_) | Selector::Event(_))
            && event.select(selector).is_ok_and(Datum::is_missing)
    };
    event.satisfies_except(when, &|selector| takes_tombstone && is_lacking(selector))
}

/// The array that `for_each` selects; `None` if it is optional and not there.
fn list<'a>(event: &'a Event, field: &'a Field) -> Result<Option<Json<'a>>, Failure> {
    match event.read(field)? {
        Datum::Array(list) => Ok(Some(list)),
        Datum::Null if matches!(field.when_absent, WhenAbsent::Null) => Ok(None),
        Datum::Absent => Err(event.missing("for_each", field, Datum::Absent)),
        _ => Err(unfit("for_each", field, &"is not an array".into())),
    }
}

fn read_values(
    handler: &Handler,
    planned: &HandlerPlan,
    event: &Event,
    deletes: bool,
    item: Option<Json>,
    row: &mut Row,
) -> Result<(), Failure> {
    let is_read = |index| handler.reads_item(index) == item.is_some() && (!deletes || handler.feeds_key_or_rank(index));
    row.clear();
    for (index, (value, of_type)) in handler.values.iter().zip(&planned.types).enumerate() {
        let Some(of_type) = of_type.as_ref().filter(|_| is_read(index)) else {
            row.push_null();
            continue;
        };
        let is_of_row =
            matches!(value.field.selector(), Some(Selector::Body(_) | Selector::Key(_) | Selector::Item(_)));
        let change = event.view.change.as_ref().filter(|_| is_of_row);
        match event.read_with(&value.field, item)? {
            Datum::Absent if matches!(value.field.when_absent, WhenAbsent::Keep) => row.push_kept(),
            Datum::Null if !handler.is_guarding(index) || value.field.sql().is_some() => row.push_null(),
            datum @ (Datum::Null | Datum::Absent) => return Err(event.missing(&value.name, &value.field, datum)),
            datum if is_unavailable(event, datum) && is_update(event) && handler.can_keep(index) => row.push_kept(),
            datum if is_unavailable(event, datum) => {
                return Err(Failure {
                    reason: FailureReason::MissingValue,
                    ..unfit(&value.name, &value.field, &NOT_SENT.into())
                });
            }
            datum => {
                row.push_with(|out| convert_for(change, datum, of_type, &value.field.reading, out)).map_err(|why| {
                    unfit(&value.name, &value.field, &format!("cannot be {}: it {why}", of_type.shown).into())
                })?
            }
        }
    }
    Ok(())
}
