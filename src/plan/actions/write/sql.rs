//! Writes the SQL of `upsert`, `update` and `replace`, for one job or for many.
//!
//! The events are the relation `e`, and the table is `t`.

use super::mapping::{Keys, Mapping, Stored};
use super::rules::RowCheck;
use crate::config::WriteMode;
use crate::model::planted::Planted;
use crate::model::value::Row;
use crate::pg::catalog::Table;
use crate::pg::interference::Meddling;
use crate::pg::quote;
use crate::plan::operand::{Operand, Question};
use crate::plan::statement::{
    Answer, Assignment, Loss, Rows, Size, Statement, joined, list, relation, set_list,
};

/// Adds the row that says that the query `written` has written nothing.
const IF_UNWRITTEN: &str = "UNION ALL SELECT 0, false, NULL WHERE NOT EXISTS (SELECT FROM written)";

pub struct Writer<'a> {
    pub table: &'a Table,
    pub mapping: &'a Mapping,
    pub keys: &'a Keys,
    pub ranks_in_row: bool,
    pub size: Size,
    pub wins_ties: bool,
}

/// Whether the rank in `t`'s columns is older than `incoming`. A NULL is the oldest.
fn is_older(columns: &[String], incoming: &[String], or_equal: bool) -> String {
    if Planted::NoGuard.is_on() {
        return "true".into();
    }
    let parts = columns.iter().zip(incoming).rev();
    parts.fold(or_equal.to_string(), |on_tie, (column, incoming)| {
        format!("(t.{column} IS NULL OR t.{column} < {incoming} OR (t.{column} = {incoming} AND {on_tie}))")
    })
}

/// The statements.
impl Writer<'_> {
    pub fn write(&self) -> Vec<Statement> {
        match self.mapping.mode {
            WriteMode::Upsert => self.upsert(),
            WriteMode::Update => self.update(),
            WriteMode::Replace => self.replace(),
        }
    }

    /// The key's row is there by now, so this checks the version and writes nothing.
    pub fn probe(&self) -> Statement {
        self.with_values(
            format!("{} DO NOTHING", self.insert_on_conflict(&self.events())),
            Answer::Nothing,
        )
    }

    /// Checks versions that are not written, without looking at the table.
    pub fn check(&self, check: &RowCheck) -> Statement {
        let sql = format!("{} LIMIT 1", check.sql(self.size.is_many()));
        let rows = match self.mapping.mode {
            WriteMode::Replace => Rows::Items,
            _ => Rows::Jobs,
        };
        Statement {
            rows,
            ..Statement::new(sql, check.inputs.clone(), Answer::Broken)
        }
    }

    pub fn delete(&self) -> Vec<Statement> {
        let delete = self.delete_all();
        let statement = if self.keys.ranks_of_row.is_empty() {
            self.with_key(delete, Answer::Nothing)
        } else {
            let sql = format!(
                "WITH deleted AS ({delete} AND {})
                 SELECT e.n, {}, {} FROM {} JOIN {} AS t ON {} WHERE NOT ({})",
                self.are_all_ranks_older(self.wins_ties),
                self.are_all_ranks_older(true),
                self.rank_text(),
                self.keyed_events(),
                self.table.name,
                self.has_key(&self.keys.of_event, "t"),
                self.are_all_ranks_older(false),
            );
            self.with_key(
                sql,
                Answer::Obstacles {
                    wins_ties: self.wins_ties,
                },
            )
        };
        let survivors = self.survivors(&self.are_all_ranks_older(self.wins_ties));
        std::iter::once(statement).chain(survivors).collect()
    }

    fn upsert(&self) -> Vec<Statement> {
        let meddling = self.table.interference.on_write();
        let obstacles = Answer::Obstacles {
            wins_ties: self.wins_ties,
        };
        let (sql, answer) = match self.size {
            _ if !self.ranks_in_row => (self.upsert_where(&self.events(), "true"), Answer::Nothing),
            // A trigger that routes rows runs before ON CONFLICT could compare their ranks.
            _ if meddling == Meddling::Diverts => (self.upsert_unless_newer(), obstacles),
            Size::ManyStale => (self.upsert_unless_newer(), obstacles),
            Size::Many => (self.upsert_then_look(), obstacles),
            Size::One => (self.upsert_and_look(), obstacles),
            Size::Trial => {
                let is_older = self.is_older_than_excluded(self.wins_ties);
                (
                    self.upsert_where(&self.events(), &is_older),
                    Answer::Nothing,
                )
            }
        };
        // A policy refuses an upsert with an error.
        let loss = Loss::possible("INSERT or UPDATE", meddling, false);
        let check =
            loss.map(|loss| self.with_values(self.unless_row_is_current(), Answer::Unmet(loss)));
        std::iter::once(self.with_values(sql, answer))
            .chain(check)
            .collect()
    }

    /// Every part of a statement sees the row as it was before, so the look finds what the write met.
    fn upsert_and_look(&self) -> String {
        let upsert =
            self.upsert_where(&self.events(), &self.is_older_than_excluded(self.wins_ties));
        format!(
            "WITH written AS ({upsert} RETURNING 1) {} {IF_UNWRITTEN}",
            self.obstacles()
        )
    }

    /// Reading a newer row costs a third of failing to write it, and needs no lock: the event is as
    /// stale as if it had come at that moment.
    fn upsert_unless_newer(&self) -> String {
        let wins_ties = self.wins_ties;
        let unbeaten = format!(
            "{} WHERE e.n NOT IN (SELECT n FROM met WHERE NOT (is_tied AND {wins_ties}))",
            self.events()
        );
        let upsert = self.upsert_where(&unbeaten, &self.is_older_than_excluded(wins_ties));
        format!(
            "WITH met (n, is_tied, rank) AS ({}), written AS ({upsert}) TABLE met",
            self.obstacles()
        )
    }

    /// Most rows are older, so only those that the write has left alone are looked at. Equal ones
    /// are then written in a second step, which is what lets ties be counted.
    fn upsert_then_look(&self) -> String {
        let events = self.events();
        let key = &self.keys.of_row;
        let is_tied = joined(&self.keys.rank, " AND ", |part| {
            format!("t.{0} = excluded.{0}", self.column(part))
        });
        let winning_ties = format!("met AS e WHERE e.is_tied AND {}", self.wins_ties);
        format!(
            "WITH written AS ({} RETURNING {}),
             met AS (
                 SELECT e.*, t.tableoid IS NOT NULL AND {not_newer} AND NOT {older} AS is_tied, CASE WHEN NOT {older} THEN {} END AS rank
                 FROM (SELECT * FROM {events}
                       WHERE (SELECT count(*) FROM written) < cardinality($1) AND NOT EXISTS (SELECT FROM written WHERE {})) AS e
                 LEFT JOIN {} ON true
             ),
             rewritten AS ({})
             SELECT n, is_tied, rank FROM met",
            self.upsert_where(&events, &self.is_older_than_excluded(false)),
            list(key, |part| format!("t.{}", self.column(part))),
            self.rank_text(),
            self.has_key(key, "written"),
            self.stored_row(),
            self.upsert_where(&winning_ties, &is_tied),
            not_newer = self.is_row_older(true),
            older = self.is_row_older(false),
        )
    }

    fn update(&self) -> Vec<Statement> {
        let interference = &self.table.interference;
        // With no rank to go by, a trigger may have skipped an update that changes nothing.
        let loss = Loss::possible("UPDATE", interference.on_update, interference.has_policies)
            .filter(|loss| loss.is_to_policy || self.ranks_in_row);
        // A table with a rule refuses RETURNING, so only an update that is checked has it.
        let (returning, if_unwritten) = if loss.is_some() {
            ("RETURNING 1", IF_UNWRITTEN)
        } else {
            ("", "")
        };
        let events = self.events();
        let sql = format!(
            "WITH written AS (UPDATE {} AS t SET {} FROM {events} WHERE {} AND {} {returning})
             SELECT e.n, {}, CASE WHEN t.tableoid IS NOT NULL THEN {} END AS rank FROM {events} LEFT JOIN {} ON true
             WHERE t.tableoid IS NULL OR NOT {} {if_unwritten}",
            self.table.name,
            self.assignments(|stored| stored.incoming.clone()),
            self.has_key(&self.keys.of_row, "t"),
            self.is_row_older(self.wins_ties),
            self.is_row_older(true),
            self.rank_text(),
            self.stored_row(),
            self.is_row_older(false),
        );
        let update = self.with_values(
            sql,
            Answer::ObstaclesOrGaps {
                wins_ties: self.wins_ties,
            },
        );
        let older_rows = self.rows_where(&events, &self.keys.of_row, &self.is_row_older(false));
        let check = loss.map(|loss| self.with_values(older_rows, Answer::Unmet(loss)));
        std::iter::once(update).chain(check).collect()
    }

    fn replace(&self) -> Vec<Statement> {
        let loss = Loss::possible("INSERT", self.table.interference.on_insert, false);
        let insert = self.with_values(
            self.insert(&self.events()),
            loss.map_or(Answer::Nothing, Answer::Inserted),
        );
        let mut statements = vec![self.with_key(self.delete_all(), Answer::Nothing)];
        statements.extend(self.survivors("true"));
        statements.push(Statement {
            rows: Rows::Items,
            ..insert
        });
        statements
    }

    /// Follows a delete of the key's rows that meet `condition`, if something could keep it from them.
    fn survivors(&self, condition: &str) -> Option<Statement> {
        let interference = &self.table.interference;
        let loss = Loss::possible("DELETE", interference.on_delete, interference.has_policies)?;
        let sql = self.rows_where(&self.keyed_events(), &self.keys.of_event, condition);
        Some(self.with_key(sql, Answer::Survivor(loss)))
    }
}

/// Their parameters.
impl Writer<'_> {
    /// A statement over `events`.
    fn with_values(&self, sql: String, answer: Answer) -> Statement {
        Statement {
            flags: self.mapping.flags(),
            ..Statement::new(sql, self.mapping.inputs.clone(), answer)
        }
    }

    /// A statement over `keyed_events`.
    fn with_key(&self, sql: String, answer: Answer) -> Statement {
        Statement::new(sql, self.key_and_rank(), answer)
    }

    fn events(&self) -> String {
        relation(&self.mapping.inputs, self.size.is_many())
    }

    /// With only what a delete has.
    fn keyed_events(&self) -> String {
        relation(&self.key_and_rank(), self.size.is_many())
    }

    fn key_and_rank(&self) -> Vec<usize> {
        let parts = self.keys.of_event.iter().chain(&self.keys.rank);
        let mut values: Vec<usize> = parts.map(|operand| operand.value).collect();
        values.sort_unstable();
        values.dedup();
        values
    }
}

/// Their parts.
impl Writer<'_> {
    fn column(&self, operand: &Operand) -> &str {
        &self.mapping.names[operand.value]
    }

    fn has_key(&self, key: &[Operand], alias: &str) -> String {
        joined(key, " AND ", |part| {
            format!("{alias}.{} = {}", self.column(part), part.expression())
        })
    }

    /// Empty where the row does not hold the rank.
    fn rank_columns(&self) -> Vec<String> {
        let rank = self.keys.rank.iter().filter(|_| self.ranks_in_row);
        rank.map(|part| self.column(part).to_owned()).collect()
    }

    fn incoming_rank(&self) -> Vec<String> {
        self.keys
            .rank
            .iter()
            .map(|part| format!("e.v{}{}", part.value, part.cast))
            .collect()
    }

    fn rank_text(&self) -> String {
        if self.ranks_in_row {
            format!(
                "concat_ws(', ', {})",
                list(self.rank_columns(), |column| format!("t.{column}"))
            )
        } else {
            "NULL::text".into()
        }
    }

    /// True where the row does not hold the rank.
    fn is_row_older(&self, or_equal: bool) -> String {
        is_older(
            &self.rank_columns(),
            &self.incoming_rank(),
            or_equal || !self.ranks_in_row,
        )
    }

    fn is_older_than_excluded(&self, or_equal: bool) -> String {
        let columns = self.rank_columns();
        let excluded: Vec<String> = columns
            .iter()
            .map(|column| format!("excluded.{column}"))
            .collect();
        is_older(&columns, &excluded, or_equal)
    }

    fn are_all_ranks_older(&self, or_equal: bool) -> String {
        if self.keys.ranks_of_row.is_empty() {
            return "true".into();
        }
        joined(&self.keys.ranks_of_row, " AND ", |names| {
            let columns: Vec<String> = names.iter().map(|name| quote(name)).collect();
            is_older(&columns, &self.incoming_rank(), or_equal)
        })
    }

    /// The rank of each event's row, as `t`. The offset keeps it to an index lookup for each event,
    /// whatever the statistics say.
    fn stored_row(&self) -> String {
        format!(
            "LATERAL (SELECT {} FROM {} AS t WHERE {} OFFSET 0) AS t",
            list(
                self.rank_columns()
                    .into_iter()
                    .chain(["tableoid".to_owned()]),
                |column| column
            ),
            self.table.name,
            self.has_key(&self.keys.of_row, "t"),
        )
    }

    /// The events whose row is not older, as `Answer::Obstacles` has them.
    fn obstacles(&self) -> String {
        format!(
            "SELECT e.n, {}, {} FROM {}, {} WHERE NOT {}",
            self.is_row_older(true),
            self.rank_text(),
            self.events(),
            self.stored_row(),
            self.is_row_older(false),
        )
    }

    fn rows_where(&self, events: &str, key: &[Operand], condition: &str) -> String {
        format!(
            "SELECT FROM {events} JOIN {} AS t ON {} WHERE {condition} LIMIT 1",
            self.table.name,
            self.has_key(key, "t")
        )
    }

    /// Returns a row unless the event's is there, with its rank or a newer one.
    fn unless_row_is_current(&self) -> String {
        let is_current = if self.ranks_in_row {
            format!("NOT {}", self.is_row_older(false))
        } else {
            "true".into()
        };
        format!(
            "SELECT WHERE NOT EXISTS ({})",
            self.rows_where(&self.events(), &self.keys.of_row, &is_current)
        )
    }

    fn delete_all(&self) -> String {
        format!(
            "DELETE FROM {} AS t USING {} WHERE {}",
            self.table.name,
            self.keyed_events(),
            self.has_key(&self.keys.of_event, "t")
        )
    }

    /// `new`, unless the event leaves the column as it is. The flag is a parameter of its own, since
    /// ON CONFLICT cannot see `e`.
    fn unless_kept(&self, stored: &Stored, new: &str, old: &str) -> String {
        let flags = self.mapping.flags();
        let Some(place) = flags
            .iter()
            .position(|&flag| flag == Row::kept_flag(stored.value))
        else {
            return new.to_owned();
        };
        let flag = format!("${}", self.mapping.inputs.len() + place + 1);
        let is_cleared = format!(
            "{flag} = '{}' AND coalesce(pg_column_size({old}), 0) <= {}",
            Row::IF_LARGE,
            Row::LARGE_BYTES
        );
        format!("CASE WHEN {flag} IS NULL THEN {new} WHEN {is_cleared} THEN NULL ELSE {old} END")
    }

    /// Postgres checks the row to insert before it finds the conflict, so that row must be whole.
    fn proposed(&self, stored: &Stored) -> String {
        let Some(kept) = &stored.kept else {
            return stored.incoming.clone();
        };
        let old = if kept.is_checked || kept.default.is_some() {
            let column = &self.mapping.names[stored.value];
            let row = format!(
                "FROM {} AS was WHERE {}",
                self.table.name,
                self.has_key(&self.keys.of_row, "was")
            );
            let default = kept.default.as_deref().unwrap_or("NULL");
            format!(
                "CASE WHEN EXISTS (SELECT {row}) THEN (SELECT was.{column} {row}) ELSE {default} END"
            )
        } else {
            // A null of the value's own type.
            format!("CASE WHEN false THEN {} END", stored.incoming)
        };
        self.unless_kept(stored, &stored.incoming, &old)
    }

    fn insert(&self, events: &str) -> String {
        format!(
            "INSERT INTO {} AS t ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {events}",
            self.table.name,
            list(&self.mapping.stored, |stored| self.mapping.names
                [stored.value]
                .clone()),
            list(&self.mapping.stored, |stored| self.proposed(stored)),
        )
    }

    fn insert_on_conflict(&self, events: &str) -> String {
        let key = list(&self.keys.of_row, |part| self.column(part).to_owned());
        format!("{} ON CONFLICT ({key})", self.insert(events))
    }

    fn upsert_where(&self, events: &str, condition: &str) -> String {
        let insert = self.insert_on_conflict(events);
        let assignments =
            self.assignments(|stored| format!("excluded.{}", self.mapping.names[stored.value]));
        if assignments.is_empty() {
            format!("{insert} DO NOTHING")
        } else {
            format!("{insert} DO UPDATE SET {assignments} WHERE {condition}")
        }
    }

    /// Empty if there is nothing to set.
    fn assignments(&self, new: impl Fn(&Stored) -> String) -> String {
        // A key with several spellings takes the newest, as it does when versions are folded.
        let is_fixed = |stored: &Stored| {
            self.keys
                .of_row
                .iter()
                .any(|part| part.value == stored.value && part.answers(Question::Equality))
        };
        let must_set = self.mapping.stored.iter().all(is_fixed)
            && (self.ranks_in_row || self.mapping.mode == WriteMode::Update);
        let assignment = |stored: &Stored| {
            let column = self.mapping.names[stored.value].clone();
            let value = self.unless_kept(stored, &new(stored), &format!("t.{column}"));
            Assignment {
                column,
                value,
                is_fixed_identity: stored.is_fixed_identity,
            }
        };
        let set = self
            .mapping
            .stored
            .iter()
            .filter(|stored| must_set || !is_fixed(stored));
        set_list(set.map(assignment).collect())
    }
}
