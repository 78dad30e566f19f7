//! Reads an event's row into the columns of its table.

use super::cells::{Cell, Cells};
use super::{Mirror, TABLE, needs, place};
use crate::config::{Handler, MIRROR_ROW, Selector, Tables};
use crate::decode::change::{Change, Op, Trust};
use crate::decode::event::Event;
use crate::decode::feed::{self, advice};
use crate::model::json::Json;
use crate::model::outcome::{Failure, FailureReason};
use crate::model::value::{Datum, Kind, Row};
use crate::pg::catalog::Column;
use crate::plan::doubts::{Matching, not_logged};
use crate::plan::step::Step;

impl Mirror {
    /// Gives the step its row's key, and an item with a cell for each of the table's columns.
    /// `None` for a tombstone of a table that no event has made yet.
    pub fn bind(
        &self,
        handler: &Handler,
        event: &Event,
        mut step: Step,
    ) -> Result<Option<Step>, Failure> {
        let settings = &handler.all_columns;
        name_table(handler, event, &mut step.row)?;
        let body = body_of(event, step.deletes)?;
        let name = step.row.cell(TABLE).unwrap_or_default();
        let Some((table, layout)) = self.tables.get(name).zip(self.layouts.get(name)) else {
            return match body {
                None if settings.tables == Tables::Create => Ok(None),
                _ => Err(self.missing_table(handler, event, body, name)),
            };
        };
        if !self.appends {
            needs::require_key(handler, event, table)?;
        }
        let cells = Cells::find((table, layout), handler, event, body, step.deletes)?;
        if !step.deletes {
            self.require_columns(handler, event, (table, layout), &cells)?;
        }

        let primary_key = if self.appends {
            &[]
        } else {
            table.primary_key()
        };
        let mut row = Row::default();
        let mut key = String::new();
        for (index, (column, cell)) in table.columns.iter().zip(cells.by_column).enumerate() {
            if primary_key.contains(&column.name) {
                if let Some(change) = event.change() {
                    check_key_is_logged(change, cell.field.unwrap_or(&column.name), &mut step)?;
                }
                push_key_cell(event, column, cell, &mut row)?;
                append_to_key(&mut key, column, row.cell(index).unwrap_or_default());
            } else if step.deletes || column.is_generated {
                row.push_kept();
            } else {
                push_cell(event, column, cell, &mut row)?;
            }
        }
        if self.appends {
            if row.not_kept().is_empty() {
                let message = format!("it has no field for any column of {}", table.name);
                return Err(Failure::new(FailureReason::MissingValue, message).about("columns"));
            }
            // No two of its rows are one.
            key = event.record.origin.to_string();
        }
        step.row.fill(MIRROR_ROW, &key);
        step.items = [row].into();
        Ok(Some(step))
    }

    /// Why each column cannot be written, where `bind` stops at the first. `None` if it gets to none.
    pub fn faults(&self, handler: &Handler, event: &Event, mut row: Row) -> Option<Vec<Failure>> {
        name_table(handler, event, &mut row).ok()?;
        let name = row.cell(TABLE).unwrap_or_default();
        let (table, layout) = self.tables.get(name).zip(self.layouts.get(name))?;
        let body = body_of(event, false).ok()?;
        let cells = Cells::find((table, layout), handler, event, body, false).ok()?;
        let columns = table.columns.iter().zip(cells.by_column);
        let faults = columns
            .filter(|(column, _)| !column.is_generated)
            .filter_map(|(column, cell)| push_cell(event, column, cell, &mut Row::default()).err());
        Some(faults.collect())
    }

    /// Each column of a type that we do not know, with what the steps have for it.
    pub fn foreign_cells<'a>(
        &'a self,
        steps: &[&'a Step],
    ) -> Vec<(&'a Column, Vec<Option<&'a str>>)> {
        let mut foreign = Vec::new();
        for (name, table) in &self.tables {
            for (index, column) in table.columns.iter().enumerate() {
                if !column.of_type.is_foreign() {
                    continue;
                }
                let cells = steps
                    .iter()
                    .filter(|step| step.row.cell(TABLE) == Some(name))
                    .map(|step| step.items.first()?.cell(index))
                    .collect();
                foreign.push((column, cells));
            }
        }
        foreign
    }
}

/// Unless the table is the same for every event.
#[inline]
fn name_table(handler: &Handler, event: &Event, row: &mut Row) -> Result<(), Failure> {
    let settings = &handler.all_columns;
    if !settings.template.is_empty() {
        row.fill(TABLE, &place::name_for(settings, event)?);
    }
    Ok(())
}

/// `None` for a tombstone that deletes.
fn body_of<'a>(event: &'a Event, deletes: bool) -> Result<Option<Json<'a>>, Failure> {
    let (reason, message) = match event.select(&Selector::Body(Vec::new()))? {
        Datum::Object(body) => return Ok(Some(body)),
        Datum::Absent if deletes => return Ok(None),
        Datum::Absent => (
            FailureReason::MissingValue,
            "the record is a tombstone; to delete the row, add `delete_when: tombstone`",
        ),
        _ => (
            FailureReason::BadValue,
            "the body is no object, which `columns: all` needs; for an array, give the source `split: $`",
        ),
    };
    Err(Failure::new(reason, message).about("the body"))
}

/// Fails if the source made up this column of the key. If it only may have, the step must prove the
/// value by finding its row.
fn check_key_is_logged(change: &Change, column: &str, step: &mut Step) -> Result<(), Failure> {
    match change.trust(column) {
        Trust::Logged => Ok(()),
        Trust::Unproven => {
            step.feed.get_or_insert_default().matching = Some(Matching {
                tries: Vec::new(),
                must_prove: Some(column.to_owned()),
            });
            Ok(())
        }
        Trust::Blank | Trust::Absent => Err(not_logged(column)),
    }
}

#[inline]
fn push_key_cell(event: &Event, column: &Column, cell: Cell, row: &mut Row) -> Result<(), Failure> {
    let datum = cell.datum;
    if datum.is_missing() {
        let why = match event.change() {
            Some(_) => "is part of the key, and the change lacks it",
            None => {
                "is part of the key, and the event lacks it; if it is the record's key, add it to `values` with `from: key`"
            }
        };
        return Err(column_failure(FailureReason::MissingValue, column, why));
    }
    if event.is_unknown(datum) {
        return Err(not_sent(column));
    }
    push_converted(event.change(), column, cell, row)
}

/// For a column outside the key.
#[inline]
fn push_cell(event: &Event, column: &Column, cell: Cell, row: &mut Row) -> Result<(), Failure> {
    let datum = cell.datum;
    let change = event.change();
    let may_hide = |change: &Change| change.may_hide(cell.name(), &column.of_type);
    match datum {
        Datum::Absent if change.is_some_and(|change| change.is_document) => row.push_null(),
        Datum::Absent => row.push_kept(),
        Datum::Null if change.is_some_and(may_hide) => row.push_kept_if_large(),
        Datum::Null => row.push_null(),
        _ if event.is_unknown(datum) => {
            // Only an update has a stored value to keep. A row whose key has changed arrives as a
            // new one.
            if event.op() != Some(Op::Update) {
                return Err(not_sent(column));
            }
            row.push_kept();
        }
        _ => push_converted(change, column, cell, row)?,
    }
    Ok(())
}

#[inline]
fn push_converted(
    change: Option<&Change>,
    column: &Column,
    cell: Cell,
    row: &mut Row,
) -> Result<(), Failure> {
    let datum = cell.datum;
    let to = &column.of_type;
    row.push_with(|out| feed::convert_for(change, cell.of_type, datum, to, cell.reading, out))
        .map_err(|why| {
            let mut why = format!("cannot be {}: it {why}", to.shown);
            if why.contains("`as: ") || why.contains("`zone: ") {
                let (name, field) = (&column.name, cell.field.unwrap_or(&column.name));
                why += &format!(
                    ". That goes under the handler's values, as {name}: {{ from: $.{field}, … }}"
                );
            }
            column_failure(FailureReason::BadValue, column, &why)
        })
}

/// Each part starts with its length, so that no two keys have the same text.
fn append_to_key(key: &mut String, column: &Column, text: &str) {
    let text = if column.of_type.kind == Kind::CaselessText {
        &text.to_lowercase()
    } else {
        text
    };
    key.extend([itoa::Buffer::new().format(text.len()), ":", text]);
}

fn not_sent(column: &Column) -> Failure {
    column_failure(FailureReason::MissingValue, column, advice::NOT_SENT)
}

fn column_failure(reason: FailureReason, column: &Column, why: &str) -> Failure {
    let name = &column.name;
    Failure::new(reason, format!("{name} {why}")).about(name)
}
