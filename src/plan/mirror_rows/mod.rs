//! `columns: all`: writes each change to the table of its name, with whatever columns it has.

mod sql;

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use foldhash::HashSet;
use tokio_postgres::Statement;
use tokio_postgres::types::{ToSql, Type};

use self::sql::{Form, Writer};
use super::changes::{NOT_SENT, convert_for, is_unavailable, is_update};
use super::doubts::{Matching, not_logged};
use super::statements::Loss;
use super::{Mirror, Step, Work, primary_key};
use crate::config::{MIRROR_ROW, Selector};
use crate::decode::event::Event;
use crate::decode::wire::Trust;
use crate::engine::handlers::{Context, Fault};
use crate::model::json::{Json, Shape};
use crate::model::outcome::{Failure, FailureReason, Hold};
use crate::model::value::{Datum, Kind, Reading, Row};
use crate::pg::catalog::{Column, Table};
use crate::pg::{in_order, quote};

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
        let change = event.view.change.as_ref();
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
            let is_key = primary_key(table).contains(name);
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
            .filter(|table| !primary_key(table).is_empty())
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
        match source_key.find(|name| !primary_key(table).contains(name)) {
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

/// Writes one handler's steps in their order, each with its event's place. Neighbours share a
/// statement while they have one form and different keys.
pub async fn run(
    context: Context<'_>,
    handler: usize,
    steps: &[(usize, &Step)],
) -> Result<(), Fault> {
    let Work::Mirror(mirror) = &context.plan.handlers[handler].work else {
        return Ok(());
    };
    let mut runs = Vec::<(Form, Vec<(usize, &Row)>)>::new();
    let mut keys = HashSet::default();
    for &(event, step) in steps {
        let Some(row) = step.items.first() else {
            continue;
        };
        let form = Form {
            table: step.row.cell(0).unwrap_or_default(),
            deletes: step.deletes,
            written: row.not_kept(),
            kept_if_large: row.kept_if_large(),
            must_prove: step
                .matching()
                .and_then(|matching| matching.must_prove.as_deref()),
        };
        let key = step.row.cell(MIRROR_ROW);
        match runs.last_mut() {
            Some((known, rows)) if *known == form && keys.insert(key) => rows.push((event, row)),
            _ => {
                keys.clear();
                keys.insert(key);
                runs.push((form, vec![(event, row)]));
            }
        }
    }
    let client = context.db.client;
    let mut statements = HashMap::new();
    let mut requests = Vec::new();
    for (form, rows) in &runs {
        let Some(table) = mirror.tables.get(form.table) else {
            continue;
        };
        let writer = Writer { table, form };
        let prepared: &Vec<_> = match statements.entry(form) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => {
                let types = vec![Type::TEXT_ARRAY; form.written.len()];
                let mut prepared = vec![(
                    client.prepare_typed(&writer.statement(), &types).await?,
                    None,
                )];
                if let Some((sql, loss)) = writer.check() {
                    prepared.push((client.prepare_typed(&sql, &types).await?, Some(loss)));
                }
                vacant.insert(prepared)
            }
        };
        for (statement, loss) in prepared {
            let column = |&place: &usize| rows.iter().map(|(_, row)| row.cell(place)).collect();
            requests.push(Request {
                statement: statement.clone(),
                columns: form.written.iter().map(column).collect(),
                table: &table.name,
                culprit: if let [(only, _)] = rows[..] {
                    Some(only)
                } else {
                    None
                },
                rows: rows.len() as u64,
                must_prove: form.must_prove,
                loss: *loss,
            });
        }
    }
    send(context, handler, &requests).await
}

struct Request<'a> {
    statement: Statement,
    columns: Vec<Vec<Option<&'a str>>>,
    table: &'a str,
    culprit: Option<usize>,
    rows: u64,
    must_prove: Option<&'a str>,
    /// Set if it checks the request before it.
    loss: Option<Loss>,
}

async fn send(context: Context<'_>, handler: usize, requests: &[Request<'_>]) -> Result<(), Fault> {
    let mut sent = Vec::new();
    for request in requests {
        let columns: Vec<&(dyn ToSql + Sync)> =
            request.columns.iter().map(|column| column as _).collect();
        sent.push(async move {
            context
                .db
                .client
                .execute(&request.statement, &columns)
                .await
        });
    }
    let counts = in_order(sent.into_iter()).await;
    let counts = counts
        .map_err(|(index, error)| context.fault(error, Some(handler), requests[index].culprit))?;
    let mut has_missed = false;
    for (request, count) in requests.iter().zip(counts) {
        match (request.loss, request.must_prove) {
            (Some(loss), _) if has_missed && count > 0 => {
                return Err(loss.fault(context, handler, request.table, request.culprit));
            }
            (None, Some(column)) if count < request.rows => {
                let failure = Box::new(not_logged(column).in_handler(handler));
                return Err(Fault::Event {
                    culprit: request.culprit,
                    failure,
                });
            }
            _ => has_missed = count < request.rows,
        }
    }
    Ok(())
}
