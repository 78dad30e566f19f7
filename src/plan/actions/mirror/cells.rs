//! Finds, in an event, the value of each of a table's columns.

use super::layout::{Layout, exactly, is_replaced};
use super::place::other_key;
use crate::config::{Handler, Selector, WhenAbsent};
use crate::decode::event::Event;
use crate::decode::schema::Type;
use crate::decode::view::scalar;
use crate::model::json::Json;
use crate::model::outcome::Failure;
use crate::model::spelling::is_same_name;
use crate::model::value::{Datum, Reading};
use crate::pg::catalog::Table;

static AS_WRITTEN: Reading = Reading {
    notation: None,
    pattern: None,
    zone: None,
};

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub datum: Datum<'a>,
    /// The field of the body that it is.
    pub field: Option<&'a str>,
    /// In the record's schema.
    pub of_type: Option<&'a Type>,
    pub reading: &'a Reading,
}

pub struct Cells<'a> {
    /// In the order of the table's columns.
    pub by_column: Vec<Cell<'a>>,
    /// The fields that have no column.
    pub spare: Vec<Cell<'a>>,
}

impl<'a> Cell<'a> {
    const ABSENT: Self = Self {
        datum: Datum::Absent,
        field: None,
        of_type: None,
        reading: &AS_WRITTEN,
    };

    /// One for each member of an object.
    pub fn of_members(object: Json<'a>, schema: Option<&'a Type>) -> impl Iterator<Item = Self> {
        object
            .members()
            .enumerate()
            .map(move |(place, (name, value))| {
                let field = scalar(name);
                Self {
                    datum: value.into(),
                    field,
                    of_type: schema.and_then(|row| Some(&**row.field_at(place, field?)?)),
                    ..Self::ABSENT
                }
            })
    }

    pub fn of_body(event: &'a Event, body: Option<Json<'a>>) -> impl Iterator<Item = Self> {
        let schema = event.type_of(&Selector::Body(Vec::new()));
        body.into_iter()
            .flat_map(move |body| Self::of_members(body, schema))
    }

    /// One for each field of the record's key, or one with no field for a key that is a single value.
    pub fn of_key(event: &'a Event) -> Vec<Self> {
        let of_type = event.type_of(&Selector::Key(Vec::new()));
        match event.key_value() {
            Datum::Object(fields) => Self::of_members(fields, of_type).collect(),
            Datum::Absent | Datum::Null => Vec::new(),
            datum => vec![Self {
                datum,
                of_type,
                ..Self::ABSENT
            }],
        }
    }

    pub fn name(&self) -> &'a str {
        self.field.unwrap_or_default()
    }
}

impl<'a> Cells<'a> {
    pub fn find(
        (table, layout): (&Table, &Layout),
        handler: &'a Handler,
        event: &'a Event,
        body: Option<Json<'a>>,
        deletes: bool,
    ) -> Result<Self, Failure> {
        let mut cells = Self {
            by_column: vec![Cell::ABSENT; table.columns.len()],
            spare: Vec::new(),
        };
        for (position, cell) in Cell::of_body(event, body).enumerate() {
            if is_replaced(&handler.all_columns, cell.name()) {
                continue;
            }
            // A field that has the column's very name comes first.
            let is_free = |&place: &usize| {
                let has_own =
                    body.is_some_and(|body| body.member(&table.columns[place].name).is_some());
                !has_own
                    && cells.by_column[place]
                        .field
                        .is_none_or(|taker| taker == cell.name())
            };
            let loosely = || layout.loosely(cell.name()).filter(is_free);
            match exactly(table, cell.name(), position).or_else(loosely) {
                Some(place) => cells.by_column[place] = cell,
                None => cells.spare.push(cell),
            }
        }
        for (value, &place) in handler.all_columns.overrides.iter().zip(&layout.overridden) {
            let Some(place) = place else { continue };
            let selector = value.field.selector();
            let field = selector.and_then(|selector| event.column(selector));
            let datum = event.read(&value.field)?;
            // Its own field may be absent, as any other may. Another is more likely misspelt.
            let is_own = field.is_some_and(|field| is_same_name(field, &value.name));
            let is_required =
                matches!(value.field.when_absent, WhenAbsent::Fail) && !is_own && !deletes;
            if is_required && matches!(datum, Datum::Absent) {
                return Err(event.missing(&value.name, &value.field, datum));
            }
            cells.by_column[place] = Cell {
                datum,
                field,
                of_type: selector.and_then(|selector| event.type_of(selector)),
                reading: &value.field.reading,
            };
        }
        if !handler.reads_changes && !handler.all_columns.appends {
            cells.add_record_key(table, event)?;
        }
        Ok(cells)
    }

    /// Takes from the record's key those columns of the primary key that the body lacks.
    fn add_record_key(&mut self, table: &Table, event: &'a Event) -> Result<(), Failure> {
        let primary = table.primary_key();
        let place = |name: &String| exactly(table, name, 0);
        let is_absent = |&place: &usize| matches!(self.by_column[place].datum, Datum::Absent);
        let lacking: Vec<usize> = primary.iter().filter_map(place).filter(is_absent).collect();
        if lacking.is_empty() {
            return Ok(());
        }
        for cell in Cell::of_key(event) {
            let column = match (cell.field, primary) {
                (Some(field), _) => primary.iter().find(|name| is_same_name(name, field)),
                // A key that merely spreads records over partitions must not stand in for a lost field.
                (None, [only]) if event.is_tombstone() || cell.of_type.is_some() => Some(only),
                (None, _) => return Ok(()),
            };
            let Some(place) = column.and_then(place) else {
                return Err(other_key(table, cell.name()));
            };
            if lacking.contains(&place) {
                let reading = self.by_column[place].reading;
                self.by_column[place] = Cell {
                    field: None,
                    reading,
                    ..cell
                };
            }
        }
        Ok(())
    }
}
