//! `columns: all`: writes each change to the table of its name, with whatever columns it has.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use foldhash::HashSet;
use tokio_postgres::types::{ToSql, Type};

use super::changes::{NOT_SENT, convert_for, is_unavailable, is_update};
use super::plan::{Mirror, Work, primary_key};
use super::statements::{list, relation};
use super::{Context, Fault, Step};
use crate::config::{MIRROR_ROW, Selector};
use crate::event::Event;
use crate::json::Shape;
use crate::outcome::{Failure, FailureReason, Hold};
use crate::store::catalog::Column;
use crate::store::{in_order, quote};
use crate::value::{Datum, Reading, Row};

/// What makes two steps one statement: the table, whether they delete, and the columns that they have.
type Form<'a> = (&'a str, bool, Vec<usize>);

impl Mirror {
    /// Gives the step its row's key, and an item with a cell for each of the table's columns.
    pub fn bind(&self, event: &Event, step: &mut Step) -> Result<(), Failure> {
        let differs = |message| Failure::new(FailureReason::BadValue, message).holding(Hold::TableDiffers);
        let name = step.row.cell(0).unwrap_or_default();
        let table = self.tables.get(name).filter(|table| !primary_key(table).is_empty()).ok_or_else(|| {
            differs(format!(
                "there is no table {}.{} with a primary key; create it",
                self.schema.as_deref().unwrap_or_default(),
                quote(name)
            ))
        })?;
        let mut source_key = event.view.change.iter().flat_map(|change| &change.key_columns);
        if let Some(lacking) = source_key.find(|name| !primary_key(table).contains(name)) {
            return Err(differs(format!(
                "the source's key has {}, and the primary key of {} has not; give it the source's",
                quote(lacking),
                table.name
            )));
        }
        let Datum::Object(json) = event.select(&Selector::Body(Vec::new()))? else { return Ok(()) };
        let (mut given, mut additions) = (vec![Datum::Absent; table.columns.len()], Vec::new());
        for (place, (member, value)) in json.members().enumerate() {
            let Shape::Text(member) = member.shape() else { continue };
            let is_it = |column: &Column| column.name == member;
            match Some(place)
                .filter(|&place| table.columns.get(place).is_some_and(is_it))
                .or_else(|| table.columns.iter().position(is_it))
            {
                Some(place) => given[place] = value.into(),
                None if step.deletes => {}
                None => {
                    let of_type = event.view.change.as_ref().and_then(|change| change.type_of(member));
                    additions.push(format!(
                        "ADD COLUMN {} {}",
                        quote(member),
                        of_type.as_deref().unwrap_or("/* its type in the source */")
                    ));
                }
            }
        }
        if !additions.is_empty() {
            return Err(differs(format!(
                "the source has a new column; run ALTER TABLE {} {}",
                table.name,
                additions.join(", ")
            )));
        }
        let (mut row, mut key) = (Row::default(), String::new());
        for (place, (Column { name, of_type, is_generated, .. }, datum)) in table.columns.iter().zip(given).enumerate()
        {
            let (is_key, fails) = (primary_key(table).contains(name), |reason, why: &str| {
                Failure::new(reason, format!("{name} {why}")).about(name)
            });
            match datum {
                _ if is_key && datum.is_missing() => {
                    return Err(fails(FailureReason::MissingValue, "is part of the key, and the change lacks it"));
                }
                _ if !is_key && (step.deletes || *is_generated) => row.push_kept(),
                _ if is_unavailable(event, datum) && (is_key || !is_update(event)) => {
                    return Err(fails(FailureReason::MissingValue, NOT_SENT));
                }
                _ if is_unavailable(event, datum) => row.push_kept(),
                Datum::Absent => row.push_kept(),
                Datum::Null => row.push_null(),
                _ => row
                    .push_with(|out| convert_for(event.view.change.as_ref(), datum, of_type, &Reading::default(), out))
                    .map_err(|why| fails(FailureReason::BadValue, &format!("cannot be {}: it {why}", of_type.shown)))?,
            }
            if let Some(text) = row.cell(place).filter(|_| is_key) {
                key.extend([itoa::Buffer::new().format(text.len()), ":", text]);
            }
        }
        step.row.fill(MIRROR_ROW, &key);
        step.items = [row].into();
        Ok(())
    }

    fn statement(&self, (name, deletes, columns): &Form) -> Option<String> {
        let table = self.tables.get(*name)?;
        let (target, events, key) = (&table.name, relation(columns, true), primary_key(table));
        let (column, value) = (
            |&place: &usize| quote(&table.columns[place].name),
            |&place: &usize| format!("e.v{place}::{}", table.columns[place].of_type.cast),
        );
        let is_key = |place: &&usize| key.contains(&table.columns[**place].name);
        let is_same = |alias: &str| {
            let key = columns.iter().filter(is_key);
            format!("({}) = ({})", list(key.clone(), |place| format!("{alias}.{}", column(place))), list(key, value))
        };
        if *deletes {
            return Some(format!("DELETE FROM {target} AS t USING {events} WHERE {}", is_same("t")));
        }
        // Postgres checks the row to insert before it finds the conflict, so that row must be whole.
        let is_needed = |place: &usize| {
            table.columns[*place].not_null && !table.columns[*place].has_default && !columns.contains(place)
        };
        let needed: Vec<usize> = (0..table.columns.len()).filter(is_needed).collect();
        let stored: String = needed
            .iter()
            .map(|place| format!(", (SELECT was.{} FROM {target} AS was WHERE {})", column(place), is_same("was")))
            .collect();
        let assignments =
            list(columns.iter().filter(|place| !is_key(place)), |place| format!("{0} = excluded.{0}", column(place)));
        Some(format!(
            "INSERT INTO {target} ({}) OVERRIDING SYSTEM VALUE SELECT {}{stored} FROM {events} ON CONFLICT ({}) DO {}",
            list(columns.iter().chain(&needed), column),
            list(columns, value),
            list(key, |name| quote(name)),
            if assignments.is_empty() { "NOTHING".into() } else { format!("UPDATE SET {assignments}") }
        ))
    }
}

/// Writes one handler's steps in their order, each with its event's place. Neighbours share a
/// statement while they have one form and different keys.
pub async fn run(context: Context<'_>, handler: usize, steps: &[(usize, &Step)]) -> Result<(), Fault> {
    let Work::Mirror(mirror) = &context.plan.handlers[handler].work else { return Ok(()) };
    let (mut runs, mut keys) = (Vec::<(Form, Vec<(usize, &Row)>)>::new(), HashSet::default());
    for &(event, step) in steps {
        let Some(row) = step.items.first() else { continue };
        let (form, key) =
            ((step.row.cell(0).unwrap_or_default(), step.deletes, row.not_kept()), step.row.cell(MIRROR_ROW));
        match runs.last_mut() {
            Some((known, rows)) if *known == form && keys.insert(key) => rows.push((event, row)),
            _ => {
                keys.clear();
                keys.insert(key);
                runs.push((form, vec![(event, row)]));
            }
        }
    }
    let (client, mut statements, mut requests) = (context.db.client, HashMap::new(), Vec::new());
    for (form, rows) in &runs {
        let statement = match statements.entry(form) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => {
                let sql = mirror.statement(form).unwrap_or_default();
                vacant.insert(client.prepare_typed(&sql, &vec![Type::TEXT_ARRAY; form.2.len()]).await?)
            }
        };
        let columns: Vec<Vec<_>> =
            form.2.iter().map(|&place| rows.iter().map(|(_, row)| row.cell(place)).collect()).collect();
        requests.push((statement.clone(), columns));
    }
    let mut sent = Vec::new();
    for (statement, columns) in &requests {
        let columns: Vec<&(dyn ToSql + Sync)> = columns.iter().map(|column| column as _).collect();
        sent.push(async move { client.execute(statement, &columns).await });
    }
    in_order(sent.into_iter()).await.map(drop).map_err(|(index, error)| {
        let culprit = if let [(only, _)] = runs[index].1[..] { Some(only) } else { None };
        context.fault(error, Some(handler), culprit)
    })
}
