//! Finds the handlers that want an event, and reads their values from it.

use smallvec::SmallVec;
use uuid::Uuid;

use super::changes::{NOT_SENT, convert_for, is_unavailable, is_update};
use super::doubts::{self, FeedNotes, Matching, SourceRow, not_logged};
use super::{HandlerPlan, Plan, Work};
use crate::config::{
    Carried, DeleteWhen, EventPart, Field, Handler, Pipeline, Selector, WhenAbsent,
};
use crate::decode::change::{Op, Trust, Turn};
use crate::decode::event::identity::Receipt;
use crate::decode::event::{Event, Holds, unfit};
use crate::ledger::outbox;
use crate::model::json::Json;
use crate::model::key::Key;
use crate::model::outcome::{Failure, FailureReason};
use crate::model::value::{Datum, PgType, Row, clamped_instant};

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
    pub feed: Option<Box<FeedNotes>>,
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

    /// Whether it leaves a column as it is if that holds a large value.
    pub fn keeps_if_large(&self) -> bool {
        std::iter::once(&self.row)
            .chain(&self.items)
            .any(|row| !row.kept_if_large().is_empty())
    }

    pub fn set_turn(&mut self, turn: Turn) {
        self.feed.get_or_insert_default().turn = Some(turn);
    }

    pub fn source_row(&self) -> Option<&SourceRow> {
        self.feed.as_ref()?.source_row.as_ref()
    }

    pub fn matching(&self) -> Option<&Matching> {
        self.feed.as_ref()?.matching.as_ref()
    }

    /// The memory that it holds beyond its own.
    pub fn size(&self) -> usize {
        let feed = self
            .source_row()
            .map_or(0, |row| size_of::<FeedNotes>() + row.position.len());
        feed + self.row.size()
            + self
                .items
                .iter()
                .map(|item| size_of::<Row>() + item.size())
                .sum::<usize>()
    }
}

/// Adds a step for each handler that wants the event. `row` is scratch space.
pub fn bind(
    pipeline: &Pipeline,
    plan: &Plan,
    event: &Event,
    row: &mut Row,
    steps: &mut Steps,
) -> Result<(), Failure> {
    let has_made_up_type = event.doubt(&Selector::Event(EventPart::Type)).is_some();
    let kind = if has_made_up_type {
        Datum::Absent
    } else {
        event.part(EventPart::Type)?
    };
    for (index, (handler, planned)) in pipeline.handlers.iter().zip(&plan.handlers).enumerate() {
        let mut step = || -> Result<Option<Step>, Failure> {
            let wanted = wants(handler, event, kind)?;
            if wanted == Holds::No {
                return Ok(None);
            }
            let deletes = match &handler.delete_when {
                Some(DeleteWhen::Tombstone) => event.is_tombstone(),
                // The source's row is gone, whatever it held.
                Some(DeleteWhen::Condition(condition)) => {
                    event.satisfies(condition, &|_| false)? != Holds::No
                }
                None => false,
            };
            // To delete a row that the handler never wrote does no harm.
            if let Holds::TurnsOn(column) = wanted
                && !(deletes && doubts::reads_one_table(pipeline, handler))
            {
                return Err(not_logged(column));
            }
            let feed = match event.change() {
                Some(change) => doubts::notes(pipeline, handler, event, change, deletes)?,
                None => None,
            };
            let matching = feed.as_ref().and_then(|notes| notes.matching.as_ref());
            let reader = Reader {
                handler,
                planned,
                event,
                deletes,
                matching,
            };
            let mut read = |item| reader.read_values(item, row).map(|()| row.snug());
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
                        .map(|(item, number)| {
                            read(Some(item)).map_err(|failure| in_item(number, failure))
                        })
                        .collect::<Result<_, _>>()?
                }
                None => Box::default(),
            };
            let mut step = Step {
                handler: index,
                deletes,
                row,
                items,
                feed,
            };
            if let Work::Mirror(mirror) = &planned.work {
                mirror.bind(event, &mut step)?;
            }
            Ok(Some(step))
        };
        if let Some(step) =
            step().map_err(|failure| suggesting_types(failure, handler, kind).in_handler(index))?
        {
            steps.push(step);
        }
    }
    Ok(())
}

/// A handler that takes every type also gets one that its producer has just added.
fn suggesting_types(failure: Failure, handler: &Handler, kind: Datum) -> Failure {
    let may_be_foreign = handler.types.is_empty()
        && failure.reason == FailureReason::MissingValue
        && !handler.reads_changes;
    match kind.text() {
        Ok(kind) if may_be_foreign => Failure {
            message: format!(
                "{}; or, if {kind} is not for this handler, give it `types`",
                failure.message
            ),
            ..failure
        },
        _ => failure,
    }
}

/// The names of the handlers that want the event, or may want it.
pub fn wanted_by(pipeline: &Pipeline, event: &Event) -> Vec<String> {
    let Ok(kind) = event.part(EventPart::Type) else {
        return Vec::new();
    };
    let wanting = pipeline
        .handlers
        .iter()
        .filter(|handler| wants(handler, event, kind) != Ok(Holds::No));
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
        let rows = if handler.for_each.is_some() {
            &mut step.items
        } else {
            std::slice::from_mut(&mut step.row)
        };
        for (place, row) in rows.iter_mut().enumerate() {
            row.fill(id, &outbox::message_id(&seed, place).to_string());
        }
    }
}

fn wants<'a>(handler: &'a Handler, event: &'a Event, kind: Datum) -> Result<Holds<'a>, Failure> {
    if !handler.sources.contains(&event.record.source) {
        return Ok(Holds::No);
    }
    // A filter on what a tombstone cannot have does not keep it from the handler that asked for it.
    let takes_tombstone =
        event.is_tombstone() && matches!(handler.delete_when, Some(DeleteWhen::Tombstone));
    let has_type = kind.text().map_or(takes_tombstone, |kind| {
        handler.types.iter().any(|wanted| *wanted == kind)
    });
    let by_type = match event.doubt(&Selector::Event(EventPart::Type)) {
        _ if handler.types.is_empty() => Holds::Yes,
        Some((_, column)) => Holds::TurnsOn(column),
        None if has_type => Holds::Yes,
        None => return Ok(Holds::No),
    };
    let Some(when) = &handler.when else {
        return Ok(by_type);
    };
    let is_lacking = |selector: &Selector| {
        matches!(selector, Selector::Body(_) | Selector::Event(_))
            && event.select(selector).is_ok_and(Datum::is_missing)
    };
    let by_condition =
        event.satisfies(when, &|selector| takes_tombstone && is_lacking(selector))?;
    Ok(if by_condition == Holds::Yes {
        by_type
    } else {
        by_condition
    })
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

/// Reads one step's values.
struct Reader<'a, 'e> {
    handler: &'a Handler,
    planned: &'a HandlerPlan,
    event: &'a Event<'e>,
    deletes: bool,
    matching: Option<&'a Matching>,
}

impl<'a> Reader<'a, '_> {
    fn read_values(&self, item: Option<Json<'a>>, row: &mut Row) -> Result<(), Failure> {
        let handler = self.handler;
        let is_matched = |index| {
            self.matching
                .is_some_and(|by| by.tries.iter().any(|values| values.contains(&index)))
        };
        let is_read = |index| {
            handler.reads_item(index) == item.is_some()
                && (!self.deletes || handler.feeds_key_or_rank(index) || is_matched(index))
        };
        let is_delete_of_feed = self.event.op() == Some(Op::Delete);
        row.clear();
        for (index, of_type) in self.planned.types.iter().enumerate() {
            let Some(of_type) = of_type.as_ref().filter(|_| is_read(index)) else {
                row.push_null();
                continue;
            };
            match is_delete_of_feed
                .then(|| doubts::weakest(handler, self.event, &[index]))
                .flatten()
            {
                Some(doubt) => self.read_doubtful(index, of_type, doubt, row)?,
                None => self.read_value(index, of_type, item, row)?,
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn read_value(
        &self,
        index: usize,
        of_type: &PgType,
        item: Option<Json<'a>>,
        row: &mut Row,
    ) -> Result<(), Failure> {
        let Self { handler, event, .. } = *self;
        let value = &handler.values[index];
        let selector = value.field.selector();
        let is_of_row = matches!(
            selector,
            Some(Selector::Body(_) | Selector::Key(_) | Selector::Item(_))
        );
        let change = event.change().filter(|_| is_of_row);
        let may_be_hidden = || {
            let column =
                selector.and_then(|own| event.column(own).filter(|column| own.is_member(column)));
            change
                .zip(column)
                .is_some_and(|(change, column)| change.may_hide(column, of_type))
                && handler.can_keep(index)
        };
        match event.read_with(&value.field, item)? {
            Datum::Absent if matches!(value.field.when_absent, WhenAbsent::Keep) => row.push_kept(),
            Datum::Null if change.is_some() && may_be_hidden() => row.push_kept_if_large(),
            Datum::Null if !handler.is_guarding(index) || value.field.sql().is_some() => {
                row.push_null()
            }
            datum @ (Datum::Null | Datum::Absent) => {
                return Err(event.missing(&value.name, &value.field, datum));
            }
            datum
                if is_unavailable(event, datum) && is_update(event) && handler.can_keep(index) =>
            {
                row.push_kept()
            }
            datum if is_unavailable(event, datum) => {
                return Err(Failure {
                    reason: FailureReason::MissingValue,
                    ..unfit(&value.name, &value.field, &NOT_SENT.into())
                });
            }
            datum => row
                .push_with(|out| convert_for(change, datum, of_type, &value.field.reading, out))
                .map_err(|why| {
                    unfit(
                        &value.name,
                        &value.field,
                        &format!("cannot be {}: it {why}", of_type.shown).into(),
                    )
                })?,
        }
        Ok(())
    }

    /// For a value of a deleted row that the source may have made up.
    fn read_doubtful(
        &self,
        index: usize,
        of_type: &PgType,
        doubt: (Trust, &str),
        row: &mut Row,
    ) -> Result<(), Failure> {
        let handler = self.handler;
        let (trust, column) = doubt;
        if self.deletes {
            // The delete's `Matching` does not rely on it.
            let mut scratch = Row::default();
            return match self.read_value(index, of_type, None, &mut scratch) {
                Ok(()) => self.read_value(index, of_type, None, row),
                Err(_) => {
                    row.push_null();
                    Ok(())
                }
            };
        }
        if handler.can_keep(index) && handler.values[index].field.sql().is_none() {
            row.push_kept();
            return Ok(());
        }
        // A statement that runs for deletes alone would look for the row by this value.
        let is_sought = trust == Trust::Blank
            && handler.types == ["delete"]
            && !matches!(self.event.read(&handler.values[index].field)?, Datum::Null);
        if handler.is_guarding(index) || handler.action.mode().is_some() || is_sought {
            return Err(not_logged(column));
        }
        self.read_value(index, of_type, None, row)
    }
}
