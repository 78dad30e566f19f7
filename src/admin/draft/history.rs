//! Recognises a table that keeps each version of a row, with the time in which it held.

use super::columns::{ColumnSource, source_of, writable_columns};
use super::fields::{Field, Fields};
use super::merges;
use super::names::{ID_NAMES, TIME_NAMES, normalize, versioned_name};
use crate::model::value::Kind;
use crate::pg::catalog::{Column, Table, UniqueIndex};

/// Names for a start and its end. Normalized, in order of preference.
const PERIOD_NAMES: &[(&str, &str)] = &[
    ("validfrom", "validto"),
    ("validfrom", "validuntil"),
    ("validfrom", "validtill"),
    ("validsince", "validuntil"),
    ("validstart", "validend"),
    ("effectivefrom", "effectiveto"),
    ("effectivefrom", "effectiveuntil"),
    ("effectivestart", "effectiveend"),
    ("effectivestartdate", "effectiveenddate"),
    ("effectivedate", "enddate"),
    ("activefrom", "activeto"),
    ("activefrom", "activeuntil"),
    ("startdate", "enddate"),
    ("starttime", "endtime"),
    ("startat", "endat"),
    ("startsat", "endsat"),
    ("startedat", "endedat"),
    ("fromdate", "todate"),
    ("datefrom", "dateto"),
];
/// What events call the time from which a change holds. Normalized, in order of preference.
const EFFECT_NAMES: &[&str] = &[
    "effectiveat",
    "effectivefrom",
    "effectivedate",
    "validfrom",
    "asof",
];

pub struct History<'a> {
    pub start: ColumnSource<'a>,
    pub end: &'a Column,
    /// The columns that all versions of a row share.
    pub key: Vec<&'a String>,
    /// Whether no index names the key.
    pub is_key_a_guess: bool,
}

impl<'a> History<'a> {
    /// `None` if the table is no history, or if the events say themselves when a version ends.
    pub fn new(
        table: &'a Table,
        sources: &[ColumnSource<'a>],
        events: &'a Fields<'a>,
    ) -> Option<Self> {
        let (start, end) = period(table)?;
        if source_of(sources, &end.name).is_some() {
            return None;
        }
        let start = source_of(sources, &start.name).or_else(|| guess_start(start, events))?;

        let is_fed = |column: &String| source_of(sources, column).is_some();
        let (with_start, without_start): (Vec<&UniqueIndex>, Vec<&UniqueIndex>) = table
            .indexes
            .iter()
            .filter(|index| index.is_unique && !index.is_computed)
            .partition(|index| index.columns.contains(&start.column.name));
        // Such a row has an identity of its own, as a booking has, and its start is only a detail.
        if without_start
            .iter()
            .any(|index| index.columns.iter().all(is_fed))
        {
            return None;
        }

        // With no such index, an exclusion constraint or an index of the current versions may tell.
        let telling = if with_start.is_empty() {
            table.indexes.iter().collect()
        } else {
            with_start.clone()
        };
        let is_not_period = |name: &&String| **name != start.column.name && **name != end.name;
        let indexed_key = telling
            .into_iter()
            .map(|index| {
                index
                    .columns
                    .iter()
                    .filter(is_not_period)
                    .collect::<Vec<_>>()
            })
            .filter(|key| !key.is_empty() && key.iter().all(|column| is_fed(column)))
            .min_by_key(Vec::len);
        let is_key_a_guess = indexed_key.is_none();
        let key = match indexed_key {
            Some(key) => key,
            None if with_start.is_empty() => vec![guess_key(table, sources)?],
            None => return None,
        };

        let is_allowed =
            merges::are_allowed(table, &key, sources) && merges::deletes_are_plain(table);
        is_allowed.then_some(Self {
            start,
            end,
            key,
            is_key_a_guess,
        })
    }
}

/// The columns for the start and the end. The current version has no end, so that must be nullable.
fn period(table: &Table) -> Option<(&Column, &Column)> {
    let named = |name: &str| writable_columns(table).find(|column| normalize(&column.name) == name);
    PERIOD_NAMES.iter().find_map(|(start, end)| {
        let (start, end) = (named(start)?, named(end)?);
        let is_time = matches!(start.of_type.kind, Kind::Timestamp { .. } | Kind::Date);
        let has_one_type = start.of_type.cast == end.of_type.cast;
        (is_time && has_one_type && !end.not_null).then_some((start, end))
    })
}

/// For a start that no field is named after.
fn guess_start<'a>(column: &'a Column, events: &'a Fields<'a>) -> Option<ColumnSource<'a>> {
    let of_row = |name: &str| events.named(name, |field| !field.is_nested_as(name));
    // Events that spell the start another way may do so with the end too.
    if PERIOD_NAMES.iter().any(|(_, end)| of_row(end).is_some()) {
        return None;
    }
    let fits = |field: &&Field| match column.of_type.kind {
        Kind::Date => field.holds_dates(),
        _ => field.holds_instants(),
    };
    let names = EFFECT_NAMES.iter().chain(TIME_NAMES);
    let field = names.filter_map(|name| of_row(name)).find(fits)?;
    Some(ColumnSource {
        column,
        field,
        is_of_item: false,
        is_guess: true,
    })
}

/// The id that is named after the table, or else its first id.
fn guess_key<'a>(table: &Table, sources: &[ColumnSource<'a>]) -> Option<&'a String> {
    let own_id = format!("{}id", versioned_name(table));
    sources
        .iter()
        .map(|source| &source.column.name)
        .filter(|column| is_id(column) && !ID_NAMES.contains(&normalize(column).as_str()))
        .min_by_key(|column| normalize(column) != own_id)
}

/// `employee_id` and `EmployeeId` are, and `paid` is not.
fn is_id(name: &str) -> bool {
    name == "id" || ["_id", "Id", "ID"].iter().any(|end| name.ends_with(end))
}
