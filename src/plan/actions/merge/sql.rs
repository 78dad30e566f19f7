//! The statements that write a family's changes. The changes are the relation `e`, and the table is `t`.

use super::Merged;
use super::change::{CELLS, DEFAULT, SET};
use super::family::{Merging, TrackHome};
use crate::config::Merge;
use crate::model::value::Kind;
use crate::pg::quote;
use crate::plan::operand::Operand;
use crate::plan::statement::{Answer, Statement, joined, list, relation};
use crate::plan::values::{as_text, sortable};

pub struct Writer<'a> {
    pub merged: &'a Merged,
    pub many: bool,
}

/// One of the family's columns, with the names of its change's cells.
struct Cells<'a> {
    merging: &'a Merging,
    name: String,
    /// The first of its cells.
    place: usize,
}

impl Cells<'_> {
    fn values(&self) -> impl Iterator<Item = usize> {
        self.place + usize::from(self.merging.merge.accumulates())..self.place + CELLS
    }

    fn cell(&self, offset: usize) -> String {
        format!("e.v{}", self.place + offset)
    }

    fn of(&self, row: &str) -> String {
        format!(
            "({row}.{}::{})",
            self.name, self.merging.column.of_type.cast
        )
    }

    fn default(&self) -> String {
        let column = &self.merging.column;
        let default = match &column.default {
            _ if self.merging.marks_deleted && column.of_type.kind == Kind::Bool => "false",
            Some(default) => default,
            None => "NULL",
        };
        format!("({default})::{}", column.of_type.cast)
    }

    /// The relation of `first` and the further values.
    fn all_values(&self, first: &str) -> String {
        let further = self
            .merging
            .cast(&format!("unnest({}::text[])", self.cell(2)));
        format!("(SELECT {first} UNION ALL SELECT {further}) AS c (x)")
    }

    /// What an accumulator's values come to.
    fn accumulated(&self) -> Option<String> {
        let first = self.merging.cast(&self.cell(1));
        let all = self
            .merging
            .accumulator()?
            .aggregate(&self.all_values(&first), &self.merging.column);
        Some(format!(
            "(CASE WHEN {} IS NULL THEN {first} ELSE {all} END)",
            self.cell(2)
        ))
    }

    /// Of equal ranks the greatest value wins, and a null is the least.
    fn ranked(&self, if_kept: &str) -> String {
        let base = format!(
            "CASE {} WHEN '{SET}' THEN {} WHEN '{DEFAULT}' THEN {} ELSE {if_kept} END",
            self.cell(0),
            self.merging.cast(&self.cell(1)),
            self.default()
        );
        format!(
            "CASE WHEN {} IS NULL THEN {base} ELSE (SELECT x FROM {} ORDER BY {} DESC NULLS LAST, x::text COLLATE \"C\" DESC LIMIT 1) END",
            self.cell(2),
            self.all_values(&base),
            sortable("x", &self.merging.column)
        )
    }

    fn merged_with(&self, incoming: &str) -> Option<String> {
        let accumulator = self.merging.accumulator()?;
        Some(accumulator.combine(&self.of("t"), incoming, &self.merging.column))
    }

    fn updated(&self) -> String {
        let merged = self
            .accumulated()
            .and_then(|incoming| self.merged_with(&incoming));
        format!(
            "{} = {}",
            self.name,
            merged.unwrap_or_else(|| self.ranked(&self.of("t")))
        )
    }

    /// An accumulator starts from the events' values, and never from its default. That would count in
    /// one order of arrival and not in another.
    fn inserted(&self) -> String {
        let column = &self.merging.column;
        let Some((accumulator, incoming)) = self.merging.accumulator().zip(self.accumulated())
        else {
            return self.ranked(&self.default());
        };
        let nothing = format!("NULL::{}", column.of_type.cast);
        let neutral = accumulator
            .neutral()
            .filter(|_| column.not_null || column.has_default);
        let merged = match self.merging.merge {
            // Even one array must be sorted.
            Merge::Union => accumulator.combine(&nothing, &incoming, column),
            _ => incoming,
        };
        format!("coalesce({merged}, {})", neutral.unwrap_or("NULL"))
    }
}

impl Writer<'_> {
    /// The cell that is not NULL if the row is to be made. The columns' cells follow it.
    fn is_new(&self) -> usize {
        self.merged.width
    }

    fn table(&self) -> &str {
        &self.merged.write.table.name
    }

    fn key(&self) -> &[Operand] {
        &self.merged.write.keys.of_row
    }

    fn key_values(&self) -> Vec<usize> {
        self.key().iter().map(|part| part.value).collect()
    }

    fn has_key(&self) -> String {
        let parts = self.merged.key_names.iter().zip(self.key());
        joined(parts, " AND ", |(name, part)| {
            format!("t.{name} = {}", part.expression())
        })
    }

    fn columns(&self) -> Vec<Cells<'_>> {
        let columns = self.merged.family.columns.iter().enumerate();
        columns
            .map(|(index, merging)| Cells {
                merging,
                name: quote(&merging.column.name),
                place: self.is_new() + 1 + index * CELLS,
            })
            .collect()
    }

    pub fn write(&self) -> Statement {
        let family = &self.merged.family;
        let table = self.table();
        let columns = self.columns();
        let mut values = self.key_values();
        values.push(self.is_new());
        values.extend(columns.iter().flat_map(Cells::values));
        let events = relation(&values, self.many);

        let key_names = self.merged.key_names.iter().cloned();
        let names = list(
            key_names.chain(columns.iter().map(|own| own.name.clone())),
            |name| name,
        );
        let key = self.key().iter().map(Operand::expression);
        let inserted = list(key.chain(columns.iter().map(Cells::inserted)), |value| {
            value
        });
        let insert = |rows: &str| {
            format!(
                "INSERT INTO {table} AS t ({names}) OVERRIDING SYSTEM VALUE SELECT {inserted} FROM {rows}"
            )
        };
        let on_conflict = || {
            let merged = |own: &Cells| {
                format!(
                    "{} = {}",
                    own.name,
                    own.merged_with(&own.of("excluded")).unwrap_or_default()
                )
            };
            format!(
                "ON CONFLICT ({}) DO UPDATE SET {}",
                self.merged.key_names.join(", "),
                list(&columns, merged)
            )
        };
        if !family.keeps_state && family.can_propose {
            return Statement::new(
                format!("{} {}", insert(&events), on_conflict()),
                values,
                Answer::Nothing,
            );
        }

        let is_new = format!("e.v{} IS NOT NULL", self.is_new());
        let has_key = self.has_key();
        let update = match list(&columns, Cells::updated) {
            assignments if assignments.is_empty() => {
                format!("SELECT e.n FROM e, {table} AS t WHERE {has_key}")
            }
            assignments => format!(
                "UPDATE {table} AS t SET {assignments} FROM e WHERE NOT {is_new} AND {has_key} RETURNING e.n"
            ),
        };
        let start =
            format!("WITH e AS MATERIALIZED (SELECT * FROM {events}), updated AS ({update})");
        let is_left = "NOT EXISTS (SELECT FROM updated WHERE updated.n = e.n)";
        if !family.keeps_state && family.creates {
            let sql = format!(
                "{start} {} {}",
                insert(&format!("e WHERE {is_left}")),
                on_conflict()
            );
            return Statement::new(sql, values, Answer::Nothing);
        }
        // New rows come last, since they may take unique values that the others give up.
        let inserts = if family.creates {
            format!(
                ", inserted AS ({})",
                insert(&format!(
                    "e WHERE {is_new} AND (SELECT count(*) FROM updated) >= 0"
                ))
            )
        } else {
            String::new()
        };
        // A trigger may skip an update that changes nothing. A policy that skips one must show.
        let is_gone = if self.merged.write.table.interference.has_policies {
            "true".to_owned()
        } else {
            format!("NOT EXISTS (SELECT FROM {table} AS t WHERE {has_key} OFFSET 0)")
        };
        let sql = format!(
            "{start}{inserts} SELECT e.n, false AS is_tied, NULL::text AS rank
             FROM (SELECT * FROM e WHERE NOT {is_new} AND {is_left} OFFSET 0) AS e WHERE {is_gone}"
        );
        Statement::new(sql, values, Answer::ObstaclesOrGaps { wins_ties: true })
    }

    pub fn delete(&self) -> Statement {
        let events = relation(&self.key_values(), self.many);
        let sql = format!(
            "DELETE FROM {} AS t USING {events} WHERE {}",
            self.table(),
            self.has_key()
        );
        Statement::new(sql, self.key_values(), Answer::Nothing)
    }

    /// For each row that is there: its key's place, and a text for each of the family's columns. That
    /// is its value if it holds a rank, or `with_values`. An `oldest` one has any text unless it is NULL.
    pub fn read(&self, with_values: bool) -> String {
        let family = &self.merged.family;
        let holds_rank = |index: usize| {
            let mut homes = family.tracks.iter().map(|track| &track.home);
            homes.any(|home| matches!(home, TrackHome::Row(columns) if columns.contains(&index)))
        };
        let text = |(index, own): (usize, Cells)| {
            let column = format!("t.{}", own.name);
            if holds_rank(index) {
                as_text(&column, &own.merging.column.of_type)
            } else if with_values {
                format!("({column}::text COLLATE \"C\")")
            } else if own.merging.merge == Merge::Oldest {
                format!("CASE WHEN num_nulls({column}) = 0 THEN '' END")
            } else {
                "NULL".to_owned()
            }
        };
        format!(
            "SELECT e.n, t.texts FROM {}, LATERAL (SELECT ARRAY[{}]::text[] AS texts FROM {} AS t WHERE {} FOR NO KEY UPDATE) AS t",
            relation(&self.key_values(), true),
            list(self.columns().into_iter().enumerate(), text),
            self.table(),
            self.has_key()
        )
    }
}
