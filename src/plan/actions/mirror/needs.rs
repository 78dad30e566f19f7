//! Says what a table lacks for an event, and how to add it.

use std::sync::Arc;

use super::cells::{Cell, Cells};
use super::layout::{Layout, is_replaced};
use super::{Mirror, ddl, place};
use crate::config::{Handler, Selector, Tables};
use crate::decode::event::Event;
use crate::decode::schema::Type;
use crate::model::json::Json;
use crate::model::needed::{NeededColumn, NeededTable};
use crate::model::outcome::{Failure, FailureReason, Hold};
use crate::model::spelling::is_same_name;
use crate::model::value::Datum;
use crate::pg::catalog::Table;
use crate::pg::quote;

/// No table can have more, so no message needs to name more.
const MOST_COLUMNS: usize = 1601;

impl Mirror {
    pub(super) fn missing_table(
        &self,
        handler: &Handler,
        event: &Event,
        body: Option<Json>,
        name: &str,
    ) -> Failure {
        let settings = &handler.all_columns;
        let fields = Cell::of_body(event, body).filter(|cell| !is_replaced(settings, cell.name()));
        let mut columns: Vec<NeededColumn> = Vec::new();
        let overrides = (0..settings.overrides.len())
            .filter_map(|index| self.of_override(handler, event, index));
        // A delete's row has its key's fields twice.
        for column in fields.take(MOST_COLUMNS).map(of_field).chain(overrides) {
            if columns.iter().all(|known| known.name != column.name) {
                columns.push(column);
            }
        }
        let needed = NeededTable {
            schema: self.place.schema.clone(),
            name: self.place.qualified(name),
            exists: false,
            key: if self.appends {
                Vec::new()
            } else {
                key_for(handler, event, &mut columns)
            },
            columns,
        };
        let (schema, name) = (
            &self.place.schema,
            quote(self.place.only_table.as_deref().unwrap_or(name)),
        );
        let mut failure = if needed.key.is_empty() && !self.appends {
            let message = format!(
                "there is no table {schema}.{name} with a primary key; create it, or give the handler a `key`"
            );
            Failure::new(FailureReason::BadValue, message)
        } else {
            let with_key = if self.appends {
                ""
            } else {
                " with a primary key"
            };
            let message = format!(
                "there is no table {schema}.{name}{with_key}; create it: {}",
                ddl::create(&needed)
            );
            lacking(message, needed)
        };
        // A name that one event has chosen is no reason for the others to wait.
        let is_topics = settings.has_one_table_per_topic() && has_schema(event);
        failure.hold = (handler.reads_changes || is_topics).then_some(Hold::TableDiffers);
        failure.about("the table")
    }

    /// Fails if a field or an override has no column; or one that is too narrow, and may be widened.
    #[inline]
    pub(super) fn require_columns(
        &self,
        handler: &Handler,
        event: &Event,
        (table, layout): (&Table, &Layout),
        cells: &Cells,
    ) -> Result<(), Failure> {
        let may_change = handler.all_columns.tables != Tables::Manual;
        if cells.spare.is_empty() && !may_change {
            return Ok(());
        }
        let spare = cells
            .spare
            .iter()
            .filter(|cell| !self.read_anyway.contains(cell.name()));
        let mut columns: Vec<NeededColumn> =
            spare.take(MOST_COLUMNS).copied().map(of_field).collect();
        if may_change {
            let homeless = layout
                .overridden
                .iter()
                .enumerate()
                .filter(|(_, place)| place.is_none());
            columns
                .extend(homeless.filter_map(|(index, _)| self.of_override(handler, event, index)));
            columns.extend(too_narrow(table, cells));
        }
        if columns.is_empty() {
            return Ok(());
        }
        let needed = NeededTable {
            schema: self.place.schema.clone(),
            name: table.name.clone(),
            exists: true,
            columns,
            key: Vec::new(),
        };
        let statement = ddl::alter(&needed, table).unwrap_or_default();
        let message = match handler.reads_changes {
            true => format!("the source has a new column; run {statement}"),
            false => format!(
                "a field has no column that fits; leave it out with `store: false` in `values`, or run {statement}"
            ),
        };
        let mut failure = lacking(message, needed).about("columns");
        // All later records of that schema would fail too.
        failure.hold = has_schema(event).then_some(Hold::TableDiffers);
        Err(failure)
    }

    /// `None` if the event has nothing for it.
    fn of_override(&self, handler: &Handler, event: &Event, index: usize) -> Option<NeededColumn> {
        let value = &handler.all_columns.overrides[index];
        let field = &value.field;
        if !value.store || matches!(event.read(field), Ok(Datum::Absent)) {
            return None;
        }
        let by_schema = || match field.selector() {
            _ if !field.reading.is_default() => None,
            Some(selector) if let Some(known) = event.type_of(selector) => {
                Some(known.in_postgres())
            }
            Some(Selector::Body(_)) => None,
            _ => Some(field.own_type().unwrap_or("text").to_owned()),
        };
        let declared = self.declared[index].as_ref().map(|own| own.shown.clone());
        Some(NeededColumn {
            name: value.name.clone(),
            of_type: declared.or_else(by_schema),
        })
    }
}

/// Fails unless the table's primary key tells apart the rows that the event's source does.
#[inline]
pub fn require_key(handler: &Handler, event: &Event, table: &Table) -> Result<(), Failure> {
    let primary = table.primary_key();
    if primary.is_empty() {
        let message = format!(
            "there is no table {} with a primary key; give it one",
            table.name
        );
        return Err(differs(handler, message));
    }
    place::require_key(table, &handler.all_columns.key)
        .map_err(|cause| differs(handler, format!("{cause}; correct one")))?;
    let is_in_primary = |name: &str| primary.iter().any(|column| is_same_name(column, name));
    let is_renamed = |field: &str| {
        let mut overrides = handler.all_columns.overrides.iter();
        overrides.any(|own| {
            is_in_primary(&own.name) && own.field.selector().is_some_and(|own| own.is_member(field))
        })
    };
    let mut of_source = event
        .change()
        .into_iter()
        .flat_map(|change| &change.key_columns);
    match of_source.find(|field| !is_in_primary(field) && !is_renamed(field)) {
        Some(field) => Err(place::other_key(table, field).holding(Hold::TableDiffers)),
        None => Ok(()),
    }
}

fn differs(handler: &Handler, message: String) -> Failure {
    let mut failure = Failure::new(FailureReason::BadValue, message).about("the key");
    let is_topics = handler.reads_changes || handler.all_columns.has_one_table_per_topic();
    failure.hold = is_topics.then_some(Hold::TableDiffers);
    failure
}

fn lacking(message: String, needed: NeededTable) -> Failure {
    Failure {
        needs: Some(Arc::new(needed)),
        ..Failure::new(FailureReason::BadValue, message)
    }
}

/// A change feed's table has one, whether or not it is sent.
fn has_schema(event: &Event) -> bool {
    event.change().is_some() || event.type_of(&Selector::Body(Vec::new())).is_some()
}

fn of_field(cell: Cell) -> NeededColumn {
    NeededColumn {
        name: cell.name().to_owned(),
        of_type: cell.of_type.map(Type::in_postgres),
    }
}

fn too_narrow(table: &Table, cells: &Cells) -> impl Iterator<Item = NeededColumn> {
    table
        .columns
        .iter()
        .zip(&cells.by_column)
        .filter_map(|(column, cell)| {
            let of_type = cell
                .of_type
                .filter(|_| cell.reading.is_default() && !column.is_generated)?;
            Some(NeededColumn {
                of_type: Some(ddl::wider_type(&column.of_type, of_type)?.to_owned()),
                name: column.name.clone(),
            })
        })
}

/// The handler's `key`, or else the fields of the record's. Adds the columns that only the record's key has.
fn key_for(handler: &Handler, event: &Event, columns: &mut Vec<NeededColumn>) -> Vec<String> {
    let settings = &handler.all_columns;
    let of_key = Cell::of_key(event);
    let mut key = match event.change() {
        _ if !settings.key.is_empty() => settings.key.clone(),
        Some(change) => change.key_columns.clone(),
        None => of_key
            .iter()
            .filter_map(|cell| cell.field)
            .map(String::from)
            .collect(),
    };
    let is_single = key.len() == 1;
    for name in &mut key {
        let mut overrides = settings.overrides.iter();
        let renamed =
            overrides.find(|own| own.field.selector().is_some_and(|own| own.is_member(name)));
        let wanted = renamed.map_or(&*name, |own| &own.name);
        if let Some(column) = columns.iter().find(|own| is_same_name(&own.name, wanted)) {
            *name = column.name.clone();
            continue;
        }
        let mut parts = of_key.iter();
        let part = parts.find(|cell| {
            cell.field
                .map_or(is_single, |field| is_same_name(field, name))
        });
        let column = NeededColumn {
            name: name.clone(),
            of_type: part.and_then(|cell| cell.of_type).map(Type::in_postgres),
        };
        columns.insert(0, column);
    }
    key
}
