//! Writes the SQL of an upsert. Values travel as text parameters and are cast by the server.

use super::compare::{Operand, Question};
use crate::store::quote;

/// What the statements are written from.
pub struct Mapping<'a> {
    /// Qualified and quoted.
    pub table: &'a str,
    /// Each stored value's index, with the cast of its text.
    pub stored: Vec<(usize, &'a str)>,
    /// The names of all values. A stored one is its column's.
    pub names: Vec<&'a str>,
    pub key: &'a [Operand],
    pub rank: &'a [Operand],
    pub ranks_in_row: bool,
    /// Each list of columns in which some handler keeps its rank. A delete must beat them all.
    pub ranks_of_row: Vec<Vec<&'a str>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct UpsertSql {
    /// The values that a write's parameters take, in order.
    pub write_values: Vec<usize>,
    /// Writes where the row is absent or older. Returns the places of the rest.
    pub write_newer: String,
    /// Writes where the row's rank is equal. Returns the places of the rest.
    pub write_tied: String,
    pub probe: String,
    /// With ranks in the row, returns nothing if the row is newer, else whether it tied.
    pub write_one: String,
    pub delete_values: Vec<usize>,
    /// Returns, for each row that was not older, its place and whether it tied and was deleted.
    pub delete_many: String,
    pub delete_one: String,
    /// These two leave an equal row alone. They answer as a delete does.
    pub retry_write: String,
    pub retry_delete: String,
}

/// The parameters as a relation `e`, with a column `v3` for value 3 and the row's place in `n`.
/// Each parameter is an array if there are `many` rows.
pub fn relation(values: &[usize], many: bool) -> String {
    let parameters = list(1..=values.len(), |number| format!("${number}"));
    let names = list(values, |value| format!("v{value}"));
    match many {
        true => format!("unnest({parameters}) WITH ORDINALITY AS e ({names}, n)"),
        false => format!("(SELECT {parameters}, 1::int8) AS e ({names}, n)"),
    }
}

pub fn list<T>(items: impl IntoIterator<Item = T>, write: impl Fn(T) -> String) -> String {
    joined(items, ", ", write)
}

fn joined<T>(items: impl IntoIterator<Item = T>, separator: &str, write: impl Fn(T) -> String) -> String {
    items.into_iter().map(write).collect::<Vec<_>>().join(separator)
}

/// Whether the rank in `t`'s columns is older than `incoming`. A NULL is the oldest.
fn is_older(columns: &[&str], incoming: &[String], or_equal: bool) -> String {
    columns.iter().zip(incoming).rev().fold(or_equal.to_string(), |on_tie, (column, incoming)| {
        let stored = format!("t.{}", quote(column));
        format!("({stored} IS NULL OR {stored} < {incoming} OR ({stored} = {incoming} AND {on_tie}))")
    })
}

impl Mapping<'_> {
    pub fn statements(&self) -> UpsertSql {
        let write_values: Vec<usize> = self.stored.iter().map(|&(value, _)| value).collect();
        let mut delete_values: Vec<usize> = self.key.iter().chain(self.rank).map(|operand| operand.value).collect();
        delete_values.sort_unstable();
        delete_values.dedup();
        let (many, one) = (relation(&write_values, true), relation(&write_values, false));
        UpsertSql {
            write_newer: self.write_many(&many, &self.row_is_older(false)),
            write_tied: self
                .write_many(&many, &self.equal(self.rank, "t", |operand| format!("excluded.{}", self.column(operand)))),
            probe: format!("{} DO NOTHING", self.insert(&many)),
            write_one: self.write_one(&one),
            delete_many: self.delete(&relation(&delete_values, true), true),
            delete_one: self.delete(&relation(&delete_values, false), true),
            retry_write: self.retry_write(&one),
            retry_delete: self.delete(&relation(&delete_values, false), false),
            write_values,
            delete_values,
        }
    }

    fn column(&self, operand: &Operand) -> String {
        quote(self.names[operand.value])
    }

    fn equal(&self, operands: &[Operand], alias: &str, other: impl Fn(&Operand) -> String) -> String {
        joined(operands, " AND ", |operand| format!("{alias}.{} = {}", self.column(operand), other(operand)))
    }

    fn row_is_older(&self, or_equal: bool) -> String {
        let columns: Vec<&str> = self.rank.iter().map(|operand| self.names[operand.value]).collect();
        is_older(
            &columns,
            &columns.iter().map(|column| format!("excluded.{}", quote(column))).collect::<Vec<_>>(),
            or_equal,
        )
    }

    fn insert(&self, events: &str) -> String {
        format!(
            "INSERT INTO {} AS t ({}) SELECT {} FROM {events} ON CONFLICT ({})",
            self.table,
            list(&self.stored, |&(value, _)| quote(self.names[value])),
            list(&self.stored, |(value, cast)| format!("e.v{value}::{cast}")),
            list(self.key, |operand| self.column(operand)),
        )
    }

    fn upsert(&self, events: &str, condition: &str) -> String {
        // A key with several spellings takes the newest, as it does when versions are folded.
        let is_fixed =
            |value| self.key.iter().any(|operand| operand.value == value && operand.answers(Question::Equality));
        let mut updated: Vec<usize> =
            self.stored.iter().map(|&(value, _)| value).filter(|&value| !is_fixed(value)).collect();
        if updated.is_empty() && self.ranks_in_row {
            updated.extend(self.rank.iter().map(|operand| operand.value));
        }
        let assignments = list(&updated, |&value| format!("{0} = excluded.{0}", quote(self.names[value])));
        match (updated.is_empty(), self.ranks_in_row) {
            (true, _) => format!("{} DO NOTHING", self.insert(events)),
            (false, false) => format!("{} DO UPDATE SET {assignments}", self.insert(events)),
            (false, true) => format!("{} DO UPDATE SET {assignments} WHERE {condition}", self.insert(events)),
        }
    }

    fn write_many(&self, events: &str, condition: &str) -> String {
        let upsert = self.upsert(events, condition);
        if !self.ranks_in_row {
            return upsert;
        }
        // The count spares the join when every row was written.
        format!(
            "WITH written AS ({upsert} RETURNING {})
             SELECT e.n FROM {events}
             WHERE (SELECT count(*) FROM written) < cardinality($1) AND NOT EXISTS (SELECT FROM written WHERE {})",
            list(self.key, |operand| format!("t.{}", self.column(operand))),
            self.equal(self.key, "written", Operand::expression),
        )
    }

    fn write_one(&self, event: &str) -> String {
        let upsert = self.upsert(event, &self.row_is_older(true));
        if !self.ranks_in_row {
            return upsert;
        }
        // The subquery sees the row as it was before the statement.
        let same = |operands| self.equal(operands, "was", |operand| format!("t.{}", self.column(operand)));
        format!(
            "{upsert} RETURNING EXISTS (SELECT FROM {} AS was WHERE {} AND {})",
            self.table,
            same(self.key),
            same(self.rank)
        )
    }

    fn retry_write(&self, event: &str) -> String {
        let upsert = self.upsert(event, &self.row_is_older(false));
        if !self.ranks_in_row {
            return upsert;
        }
        let same = |operands| self.equal(operands, "t", Operand::expression);
        format!(
            "WITH written AS ({upsert} RETURNING 1)
             SELECT e.n, EXISTS (SELECT FROM {} AS t WHERE {} AND {}) FROM {event} WHERE NOT EXISTS (SELECT FROM written)",
            self.table,
            same(self.key),
            same(self.rank)
        )
    }

    fn delete(&self, events: &str, wins_ties: bool) -> String {
        let (table, same_key) = (self.table, self.equal(self.key, "t", Operand::expression));
        let delete = format!("DELETE FROM {table} AS t USING {events} WHERE {same_key}");
        if self.ranks_of_row.is_empty() {
            return delete;
        }
        let incoming: Vec<String> =
            self.rank.iter().map(|operand| format!("e.v{}{}", operand.value, operand.cast)).collect();
        let all_older =
            |or_equal| joined(&self.ranks_of_row, " AND ", |columns| is_older(columns, &incoming, or_equal));
        let (deletable, not_newer, older) = (all_older(wins_ties), all_older(true), all_older(false));
        format!(
            "WITH deleted AS ({delete} AND {deletable})
             SELECT e.n, {not_newer} FROM {events} JOIN {table} AS t ON {same_key} WHERE NOT ({older})"
        )
    }
}
