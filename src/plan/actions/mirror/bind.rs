//! Reads a change's row into the columns of its table.

use super::Mirror;
use crate::config::{MIRROR_ROW, Selector};
use crate::decode::change::Trust;
use crate::decode::event::Event;
use crate::model::json::{Json, Shape};
use crate::model::outcome::{Failure, FailureReason, Hold};
use crate::model::value::{Datum, Kind, Reading, Row};
use crate::pg::catalog::{Column, Table};
use crate::pg::quote;
use crate::plan::bind::Step;
use crate::plan::changes::{NOT_SENT, convert_for, is_unavailable, is_update};
use crate::plan::doubts::{Matching, not_logged};

fn differs(message: String) -> Failure {
    Failure::new(FailureReason::BadValue, message).holding(Hold::TableDiffers)
}

impl Mirror {
    /// Gives the step its row's key, and an item with a cell for each of the table's columns.
    pub fn bind(&self, event: &Event, step: &mut Step) -> Result<(), Failure> {
        let table = self.table_for(event, step.row.cell(0).unwrap_or_default())?;
        let Datum::Object(json) = event.select(&Selector::Body(Vec::new()))? else {
            return Ok(());
        };
        let given = by_column(table, event, json, step.deletes)?;
        let change = event.change();
        let mut row = Row::default();
        let mut key = String::new();
        for (
            place,
            (
                Column {
                    name,
                    of_type,
                    is_generated,
                    ..
                },
                datum,
            ),
        ) in table.columns.iter().zip(given).enumerate()
        {
            let is_key = table.primary_key().contains(name);
            let fails =
                |reason, why: &str| Failure::new(reason, format!("{name} {why}")).about(name);
            match change
                .filter(|_| is_key)
                .map_or(Trust::Logged, |change| change.trust(name))
            {
                Trust::Logged => {}
                Trust::Unproven => {
                    let matching = Matching {
                        tries: Vec::new(),
                        must_prove: Some(name.clone()),
                    };
                    step.feed.get_or_insert_default().matching = Some(matching);
                }
                Trust::Blank | Trust::Absent => return Err(not_logged(name)),
            }
            match datum {
                _ if is_key && datum.is_missing() => {
                    return Err(fails(
                        FailureReason::MissingValue,
                        "is part of the key, and the change lacks it",
                    ));
                }
                _ if !is_key && (step.deletes || *is_generated) => row.push_kept(),
                _ if is_unavailable(event, datum) && (is_key || !is_update(event)) => {
                    return Err(fails(FailureReason::MissingValue, NOT_SENT));
                }
                _ if is_unavailable(event, datum) => row.push_kept(),
                Datum::Absent => row.push_kept(),
                Datum::Null if change.is_some_and(|change| change.may_hide(name, of_type)) => {
                    row.push_kept_if_large()
                }
                Datum::Null => row.push_null(),
                _ => row
                    .push_with(|out| convert_for(change, datum, of_type, &Reading::default(), out))
                    .map_err(|why| {
                        fails(
                            FailureReason::BadValue,
                            &format!("cannot be {}: it {why}", of_type.shown),
                        )
                    })?,
            }
            if let Some(text) = row.cell(place).filter(|_| is_key) {
                let text = if of_type.kind == Kind::CaselessText {
                    &text.to_lowercase()
                } else {
                    text
                };
                key.extend([itoa::Buffer::new().format(text.len()), ":", text]);
            }
        }
        step.row.fill(MIRROR_ROW, &key);
        step.items = [row].into();
        Ok(())
    }

    fn table_for(&self, event: &Event, name: &str) -> Result<&Table, Failure> {
        let table = self
            .tables
            .get(name)
            .filter(|table| !table.primary_key().is_empty())
            .ok_or_else(|| {
                let schema = self.schema.as_deref().unwrap_or_default();
                differs(format!(
                    "there is no table {schema}.{} with a primary key; create it",
                    quote(name)
                ))
            })?;
        let mut source_key = event
            .view
            .change
            .iter()
            .flat_map(|change| &change.key_columns);
        match source_key.find(|name| !table.primary_key().contains(name)) {
            Some(lacking) => Err(differs(format!(
                "the source's key has {}, and the primary key of {} has not; give it the source's",
                quote(lacking),
                table.name
            ))),
            None => Ok(table),
        }
    }

    /// Each column of a type that we do not know, with what the steps have for it.
    pub fn foreign_cells<'a>(
        &'a self,
        steps: &[&'a Step],
    ) -> Vec<(&'a Column, Vec<Option<&'a str>>)> {
        let mut foreign = Vec::new();
        for (name, table) in &self.tables {
            for (place, column) in table
                .columns
                .iter()
                .enumerate()
                .filter(|(_, column)| column.of_type.is_foreign())
            {
                let own = steps.iter().filter(|step| step.row.cell(0) == Some(name));
                foreign.push((
                    column,
                    own.map(|step| step.items.first()?.cell(place)).collect(),
                ));
            }
        }
        foreign
    }
}

/// The row's value for each of the table's columns.
fn by_column<'a>(
    table: &Table,
    event: &Event,
    row: Json<'a>,
    deletes: bool,
) -> Result<Vec<Datum<'a>>, Failure> {
    let mut given = vec![Datum::Absent; table.columns.len()];
    let mut additions = Vec::new();
    for (place, (member, value)) in row.members().enumerate() {
        let Shape::Text(member) = member.shape() else {
            continue;
        };
        let is_it = |column: &Column| column.name == member;
        let in_same_place =
            Some(place).filter(|&place| table.columns.get(place).is_some_and(is_it));
        match in_same_place.or_else(|| table.columns.iter().position(is_it)) {
            Some(place) => given[place] = value.into(),
            None if deletes => {}
            None => {
                let of_type = event
                    .view
                    .change
                    .as_ref()
                    .and_then(|change| change.type_of(member));
                let of_type = of_type.as_deref().unwrap_or("/* its type in the source */");
                additions.push(format!("ADD COLUMN {} {of_type}", quote(member)));
            }
        }
    }
    match additions.is_empty() {
        true => Ok(given),
        false => Err(differs(format!(
            "the source has a new column; run ALTER TABLE {} {}",
            table.name,
            additions.join(", ")
        ))),
    }
}
