//! Reads a change's row into the columns of its table.

use super::{Mirror, TABLE};
use crate::config::{MIRROR_ROW, Selector};
use crate::decode::change::{Change, Op, Trust};
use crate::decode::event::Event;
use crate::decode::feed::{self, advice};
use crate::model::json::{Json, Shape};
use crate::model::outcome::{Failure, FailureReason, Hold};
use crate::model::value::{Datum, Kind, Reading, Row};
use crate::pg::catalog::{Column, Table};
use crate::pg::quote;
use crate::plan::doubts::{Matching, not_logged};
use crate::plan::step::Step;

impl Mirror {
    /// Gives the step its row's key, and an item with a cell for each of the table's columns.
    pub fn bind(&self, event: &Event, step: &mut Step) -> Result<(), Failure> {
        let table = self.table_for(event, step.row.cell(TABLE).unwrap_or_default())?;
        let Datum::Object(body) = event.select(&Selector::Body(Vec::new()))? else {
            return Ok(());
        };
        let values = values_by_column(table, event, body, step.deletes)?;

        let mut row = Row::default();
        let mut key = String::new();
        for (index, column) in table.columns.iter().enumerate() {
            let datum = values[index];
            if table.primary_key().contains(&column.name) {
                if let Some(change) = event.change() {
                    check_key_is_logged(change, &column.name, step)?;
                }
                push_key_cell(event, column, datum, &mut row)?;
                if let Some(text) = row.cell(index) {
                    append_to_key(&mut key, column, text);
                }
            } else if step.deletes || column.is_generated {
                row.push_kept();
            } else {
                push_cell(event, column, datum, &mut row)?;
            }
        }
        step.row.fill(MIRROR_ROW, &key);
        step.items = [row].into();
        Ok(())
    }

    /// The table of this name, if its primary key has every column of the source's.
    fn table_for(&self, event: &Event, name: &str) -> Result<&Table, Failure> {
        let found = self.tables.get(name);
        let Some(table) = found.filter(|table| !table.primary_key().is_empty()) else {
            let schema = self.schema.as_deref().unwrap_or_default();
            return Err(table_differs(format!(
                "there is no table {schema}.{} with a primary key; create it",
                quote(name)
            )));
        };
        let Some(change) = event.change() else {
            return Ok(table);
        };
        for column in &change.key_columns {
            if !table.primary_key().contains(column) {
                return Err(table_differs(format!(
                    "the source's key has {}, and the primary key of {} has not; give it the source's",
                    quote(column),
                    table.name
                )));
            }
        }
        Ok(table)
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

/// The row's value for each of the table's columns. Fails on a column that the table lacks, unless
/// the row is to be deleted.
fn values_by_column<'a>(
    table: &Table,
    event: &Event,
    row: Json<'a>,
    deletes: bool,
) -> Result<Vec<Datum<'a>>, Failure> {
    let mut values = vec![Datum::Absent; table.columns.len()];
    let mut additions = Vec::new();
    for (position, (name, value)) in row.members().enumerate() {
        let Shape::Text(name) = name.shape() else {
            continue;
        };
        match column_index(table, name, position) {
            Some(index) => values[index] = value.into(),
            None if deletes => {}
            None => additions.push(add_column_clause(event, name)),
        }
    }
    if additions.is_empty() {
        return Ok(values);
    }
    Err(table_differs(format!(
        "the source has a new column; run ALTER TABLE {} {}",
        table.name,
        additions.join(", ")
    )))
}

/// Tries `likely` first, since a mirror's columns are usually in the source's order.
#[inline]
fn column_index(table: &Table, name: &str, likely: usize) -> Option<usize> {
    let has_name = |column: &Column| column.name == name;
    if table.columns.get(likely).is_some_and(has_name) {
        Some(likely)
    } else {
        table.columns.iter().position(has_name)
    }
}

fn add_column_clause(event: &Event, name: &str) -> String {
    let of_type = event.change().and_then(|change| change.type_of(name));
    let of_type = of_type.as_deref().unwrap_or("/* its type in the source */");
    format!("ADD COLUMN {} {of_type}", quote(name))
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
fn push_key_cell(
    event: &Event,
    column: &Column,
    datum: Datum,
    row: &mut Row,
) -> Result<(), Failure> {
    if datum.is_missing() {
        let why = "is part of the key, and the change lacks it";
        return Err(column_failure(FailureReason::MissingValue, column, why));
    }
    if event.is_unknown(datum) {
        return Err(not_sent(column));
    }
    push_converted(event.change(), column, datum, row)
}

/// For a column outside the key.
#[inline]
fn push_cell(event: &Event, column: &Column, datum: Datum, row: &mut Row) -> Result<(), Failure> {
    let change = event.change();
    let may_hide = |change: &Change| change.may_hide(&column.name, &column.of_type);
    match datum {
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
        _ => push_converted(change, column, datum, row)?,
    }
    Ok(())
}

#[inline]
fn push_converted(
    change: Option<&Change>,
    column: &Column,
    datum: Datum,
    row: &mut Row,
) -> Result<(), Failure> {
    let of_type = &column.of_type;
    row.push_with(|out| feed::convert_for(change, datum, of_type, &Reading::default(), out))
        .map_err(|why| {
            let why = format!("cannot be {}: it {why}", of_type.shown);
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

fn table_differs(message: String) -> Failure {
    Failure::new(FailureReason::BadValue, message).holding(Hold::TableDiffers)
}
