//! Reads a handler's values from an event, and converts them to their Postgres types.

use super::doubts::{self, Matching, not_logged};
use super::handler::HandlerPlan;
use crate::config::{Field, Handler, Segment, Selector, WhenAbsent};
use crate::decode::change::{Change, Op, Trust};
use crate::decode::event::{Event, unfit};
use crate::decode::feed::{self, advice};
use crate::decode::schema::Type;
use crate::model::json::Json;
use crate::model::outcome::{Failure, FailureReason};
use crate::model::value::{Datum, PgType, Row};

/// Reads one step's values. Each `index` below is into the handler's values.
pub(super) struct ValueReader<'a, 'e> {
    pub handler: &'a Handler,
    pub planned: &'a HandlerPlan,
    pub event: &'a Event<'e>,
    pub deletes: bool,
    pub matching: Option<&'a Matching>,
}

impl<'a> ValueReader<'a, '_> {
    /// The values of the event, or of one `item` of `for_each`. The other cells are null.
    /// The row grows in `scratch`, so that its copy is allocated once and at its exact size.
    #[inline]
    pub fn read_row(&self, item: Option<Json<'a>>, scratch: &mut Row) -> Result<Row, Failure> {
        let may_be_made_up = self.event.op() == Some(Op::Delete);
        scratch.clear();
        for (index, of_type) in self.planned.types.iter().enumerate() {
            let of_type = match of_type {
                Some(of_type) if self.is_needed(index, item.is_some()) => of_type,
                _ => {
                    scratch.push_null();
                    continue;
                }
            };
            if may_be_made_up
                && let Some((trust, column)) = doubts::weakest(self.handler, self.event, &[index])
            {
                self.read_doubtful(index, of_type, trust, column, scratch)?;
            } else {
                self.read_value(index, of_type, item, scratch)?;
            }
        }
        Ok(scratch.snug())
    }

    /// A row for each item of `for_each`. A delete has none.
    #[inline]
    pub fn read_items(&self, scratch: &mut Row) -> Result<Box<[Row]>, Failure> {
        let list = match &self.handler.for_each {
            Some(field) if !self.deletes => for_each_array(self.event, field)?,
            _ => return Ok(Box::default()),
        };
        list.into_iter()
            .flat_map(Json::elements)
            .zip(1..)
            .map(|(item, number)| self.read_item(item, number, scratch))
            .collect()
    }

    /// Why each of the event's own values cannot be read, where `read_row` stops at the first.
    pub fn faults(&self) -> Vec<Failure> {
        let types = self.planned.types.iter().enumerate();
        let fault = |(index, of_type): (usize, &Option<PgType>)| {
            let of_type = of_type.as_ref().filter(|_| self.is_needed(index, false))?;
            self.read_value(index, of_type, None, &mut Row::default())
                .err()
        };
        types.filter_map(fault).collect()
    }

    fn read_item(&self, item: Json<'a>, number: usize, scratch: &mut Row) -> Result<Row, Failure> {
        self.read_row(Some(item), scratch)
            .map_err(|failure| Failure {
                message: format!("in item {number}, {}", failure.message),
                ..failure
            })
    }

    #[inline]
    fn is_needed(&self, index: usize, is_item_row: bool) -> bool {
        if self.handler.reads_item(index) != is_item_row {
            return false;
        }
        // A delete needs only what finds and ranks its row.
        !self.deletes || self.handler.feeds_key_or_rank(index) || self.is_matched_on(index)
    }

    fn is_matched_on(&self, index: usize) -> bool {
        let Some(matching) = self.matching else {
            return false;
        };
        matching.tries.iter().any(|values| values.contains(&index))
    }

    /// Pushes one cell onto `row`.
    #[inline(always)]
    fn read_value(
        &self,
        index: usize,
        of_type: &PgType,
        item: Option<Json<'a>>,
        row: &mut Row,
    ) -> Result<(), Failure> {
        let handler = self.handler;
        let event = self.event;
        let value = &handler.values[index];
        let name = &value.name;
        let field = &value.field;
        let is_from_row = matches!(
            field.selector(),
            Some(Selector::Body(_) | Selector::Key(_) | Selector::Item(_))
        );
        let change = event.change().filter(|_| is_from_row);

        match event.read_with(field, item)? {
            Datum::Absent if matches!(field.when_absent, WhenAbsent::Keep) => row.push_kept(),
            Datum::Null if change.is_some_and(|change| self.may_hide(change, index, of_type)) => {
                row.push_kept_if_large();
            }
            Datum::Null if !handler.is_guarding(index) || field.sql().is_some() => row.push_null(),
            datum @ (Datum::Null | Datum::Absent) => return Err(event.missing(name, field, datum)),
            datum if event.is_unknown(datum) => {
                // Only an update has a stored value to keep. A row whose key has changed arrives
                // as a new one.
                let can_keep = event.op() == Some(Op::Update) && handler.can_keep(index);
                if !can_keep {
                    return Err(not_sent(name, field));
                }
                row.push_kept();
            }
            datum => {
                let declared = field.selector().and_then(|own| self.declared_type(own));
                let converted = row.push_with(|out| {
                    feed::convert_for(change, declared, datum, of_type, &field.reading, out)
                });
                if let Err(why) = converted {
                    let why = format!("cannot be {}: it {why}", of_type.shown);
                    return Err(unfit(name, field, &why.into()));
                }
            }
        }
        Ok(())
    }

    /// What the record's schema says of the selector's value.
    #[inline]
    fn declared_type(&self, selector: &Selector) -> Option<&Type> {
        let Selector::Item(path) = selector else {
            return self.event.type_of(selector);
        };
        let list = self.handler.for_each.as_ref()?.selector()?;
        let first = self.event.type_of(list)?.at(&[Segment::Index(0)])?;
        first.at(path)
    }

    /// Whether a null may stand for a large value that the source left out, and that can be kept.
    fn may_hide(&self, change: &Change, index: usize, of_type: &PgType) -> bool {
        let Some(selector) = self.handler.values[index].field.selector() else {
            return false;
        };
        let Some(column) = self.event.column(selector) else {
            return false;
        };
        selector.is_member(column)
            && change.may_hide(column, of_type)
            && self.handler.can_keep(index)
    }

    /// As `read_value`, for the `column` of a deleted row, which the source may have made up.
    fn read_doubtful(
        &self,
        index: usize,
        of_type: &PgType,
        trust: Trust,
        column: &str,
        row: &mut Row,
    ) -> Result<(), Failure> {
        let handler = self.handler;
        let field = &handler.values[index].field;
        if self.deletes {
            // The delete's `Matching` does not rely on the value, so null will do for one that
            // cannot be read. The trial has its own row, which a failure may leave half written.
            let mut trial = Row::default();
            if self.read_value(index, of_type, None, &mut trial).is_ok() {
                return self.read_value(index, of_type, None, row);
            }
            row.push_null();
            return Ok(());
        }
        if handler.can_keep(index) && field.sql().is_none() {
            row.push_kept();
            return Ok(());
        }
        // A statement that runs for deletes alone would look for the row by this value.
        let finds_row = trust == Trust::Blank
            && handler.types == ["delete"]
            && !matches!(self.event.read(field)?, Datum::Null);
        if handler.is_guarding(index) || handler.action.mode().is_some() || finds_row {
            return Err(not_logged(column));
        }
        self.read_value(index, of_type, None, row)
    }
}

/// The array that `for_each` selects; `None` if it is optional and not there.
fn for_each_array<'a>(event: &'a Event, field: &'a Field) -> Result<Option<Json<'a>>, Failure> {
    match event.read(field)? {
        Datum::Array(list) => Ok(Some(list)),
        Datum::Null if matches!(field.when_absent, WhenAbsent::Null) => Ok(None),
        Datum::Absent => Err(event.missing("for_each", field, Datum::Absent)),
        _ => Err(unfit("for_each", field, &"is not an array".into())),
    }
}

fn not_sent(name: &str, field: &Field) -> Failure {
    Failure {
        reason: FailureReason::MissingValue,
        ..unfit(name, field, &advice::NOT_SENT.into())
    }
}
