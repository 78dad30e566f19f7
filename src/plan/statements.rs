//! Writes the SQL of `upsert`, `update` and `replace`. Values travel as text parameters and are
//! cast by the server.

use super::compare::{Operand, Question};
use crate::config::WriteMode;
use crate::model::planted::Planted;
use crate::model::value::Row;
use crate::pg::interference::{Interference, Meddling};
use crate::pg::quote;

/// A statement for one event, or for each of its items.
#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    pub sql: String,
    /// The values that its parameters take.
    pub values: Vec<usize>,
    pub per_item: bool,
    pub answer: Answer,
}

/// How to read a statement's answer.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Nothing,
    /// No row if the stored one is newer; else whether it tied.
    Written,
    /// A row only if the stored one is not older, saying in its second column whether it tied.
    Obstacle {
        wins_ties: bool,
    },
    /// No row if there is none to update; else whether it is older, whether it is not newer, and
    /// whether it was updated.
    Updated {
        wins_ties: bool,
    },
    Rows {
        expected: u64,
        error: Option<String>,
    },
    /// An insert that must add a row.
    Inserted(Loss),
    /// A row if the delete before it has left one that it should have taken.
    Survivor(Loss),
    /// A row if the table is not as the statement before it meant. That only counts if that one wrote
    /// nothing, since a trigger may change a row that it lets pass.
    Unmet(Loss),
}

/// How a write that came to nothing was lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Loss {
    /// As a policy names it.
    pub operation: &'static str,
    /// Or else to a trigger.
    pub is_to_policy: bool,
}

impl Loss {
    /// `None` if it cannot be lost, or if a trigger writes in its place and nothing can be checked.
    pub fn possible(
        operation: &'static str,
        meddling: Meddling,
        has_policies: bool,
    ) -> Option<Self> {
        match meddling {
            Meddling::Skips => Some(Self {
                operation,
                is_to_policy: false,
            }),
            Meddling::None if has_policies => Some(Self {
                operation,
                is_to_policy: true,
            }),
            Meddling::None | Meddling::Diverts => None,
        }
    }
}

/// What the statements are written from.
pub struct Mapping<'a> {
    pub mode: WriteMode,
    /// Qualified and quoted.
    pub table: &'a str,
    pub interference: &'a Interference,
    pub stored: Vec<Stored<'a>>,
    /// The values that the stored ones are made from.
    pub inputs: Vec<usize>,
    /// The names of all values. A stored one is its column's.
    pub names: Vec<&'a str>,
    /// Finds one row.
    pub row_key: &'a [Operand],
    /// Finds all the rows of an event: the parts of the key that are the same for its items.
    pub event_key: &'a [Operand],
    pub rank: &'a [Operand],
    pub ranks_in_row: bool,
    /// Each list of columns in which some handler keeps its rank. A delete must beat them all.
    pub ranks_of_row: Vec<Vec<&'a str>>,
    pub per_item: bool,
}

/// A column that the handler writes.
pub struct Stored<'a> {
    pub value: usize,
    /// Over `relation`.
    pub expression: String,
    /// With `absent: keep`, what a new row gets.
    pub kept_default: Option<&'a str>,
    pub is_fixed_identity: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WriteSql {
    /// The values that a write's parameters take, in order.
    pub write_values: Vec<usize>,
    /// Upserts where the row is absent or older. Returns the places of the rest.
    pub write_newer: String,
    /// Upserts where the row's rank is equal.
    pub write_tied: String,
    pub probe: String,
    /// Takes `delete_values`. Returns, for each row that is there, its place, whether its rank is not
    /// newer, whether it is older, and the rank as text.
    pub read_ranks: String,
    pub delete_values: Vec<usize>,
    /// Returns, for each row that was not older, its place and whether it tied and was deleted.
    pub delete_many: String,
    /// For one event: by whether it deletes, then by whether it is a retry, which loses ties.
    pub one: [[Vec<Statement>; 2]; 2],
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

fn joined<T>(
    items: impl IntoIterator<Item = T>,
    separator: &str,
    write: impl Fn(T) -> String,
) -> String {
    items
        .into_iter()
        .map(write)
        .collect::<Vec<_>>()
        .join(separator)
}

pub struct Assignment {
    /// Quoted.
    pub column: String,
    pub value: String,
    pub is_fixed_identity: bool,
}

/// What follows SET, for the row `t`. Postgres lets no update write a fixed identity, so one that
/// would have to change fails the event, by a cast whose error names the fix.
pub fn set_list(assignments: Vec<Assignment>) -> String {
    const DIFFERS: &str = "the row has another identity than the event; run ALTER COLUMN ... SET GENERATED BY DEFAULT";
    let (identities, mut others): (Vec<_>, Vec<_>) = assignments
        .into_iter()
        .partition(|each| each.is_fixed_identity);
    if let Some(first) = others.first_mut().filter(|_| !identities.is_empty()) {
        let are_same = joined(&identities, " AND ", |each| {
            format!("t.{} = {}", each.column, each.value)
        });
        let check = format!("(CASE WHEN {are_same} THEN 'true' ELSE '{DIFFERS}' END)::boolean");
        first.value = format!("CASE WHEN {check} THEN {} END", first.value);
    }
    list(others, |each| format!("{} = {}", each.column, each.value))
}

/// Whether the rank in `t`'s columns is older than `incoming`. A NULL is the oldest.
fn is_older(columns: &[&str], incoming: &[String], or_equal: bool) -> String {
    if Planted::NoGuard.is_on() {
        return "true".into();
    }
    columns.iter().zip(incoming).rev().fold(or_equal.to_string(), |on_tie, (column, incoming)| {
        let stored = format!("t.{}", quote(column));
        format!("({stored} IS NULL OR {stored} < {incoming} OR ({stored} = {incoming} AND {on_tie}))")
    })
}

impl Mapping<'_> {
    pub fn statements(&self) -> WriteSql {
        let many = relation(&self.write_values(), true);
        let is_tied = self.equal(self.rank, "t", |operand| {
            format!("excluded.{}", self.column(operand))
        });
        WriteSql {
            write_values: self.write_values(),
            write_newer: self.upsert_many(&many, &self.is_older_than_excluded(false)),
            write_tied: self.upsert(&many, &is_tied),
            probe: format!("{} DO NOTHING", self.insert_or(&many)),
            read_ranks: self.read_ranks(),
            delete_values: self.delete_values(),
            delete_many: self.delete(&relation(&self.delete_values(), true), true),
            one: [
                [self.write_one(true), self.write_one(false)],
                [self.delete_one(true), self.delete_one(false)],
            ],
        }
    }

    fn write_values(&self) -> Vec<usize> {
        let kept = self
            .stored
            .iter()
            .filter(|stored| stored.kept_default.is_some());
        self.inputs
            .iter()
            .copied()
            .chain(kept.map(|stored| Row::kept_flag(stored.value)))
            .collect()
    }

    fn delete_values(&self) -> Vec<usize> {
        let mut values: Vec<usize> = self
            .event_key
            .iter()
            .chain(self.rank)
            .map(|operand| operand.value)
            .collect();
        values.sort_unstable();
        values.dedup();
        values
    }

    fn column(&self, operand: &Operand) -> String {
        quote(self.names[operand.value])
    }

    fn equal(
        &self,
        operands: &[Operand],
        alias: &str,
        other: impl Fn(&Operand) -> String,
    ) -> String {
        joined(operands, " AND ", |operand| {
            format!("{alias}.{} = {}", self.column(operand), other(operand))
        })
    }

    fn rank_columns(&self) -> Vec<&str> {
        self.rank
            .iter()
            .map(|operand| self.names[operand.value])
            .collect()
    }

    fn incoming_rank(&self) -> Vec<String> {
        self.rank
            .iter()
            .map(|operand| format!("e.v{}{}", operand.value, operand.cast))
            .collect()
    }

    fn is_older_than_excluded(&self, or_equal: bool) -> String {
        let columns = self.rank_columns();
        is_older(
            &columns,
            &columns
                .iter()
                .map(|column| format!("excluded.{}", quote(column)))
                .collect::<Vec<_>>(),
            or_equal,
        )
    }

    /// `new`, unless the value is to be kept and is absent. Names the parameter itself, since
    /// ON CONFLICT cannot see `e`.
    fn unless_kept(&self, stored: &Stored, new: &str, old: impl FnOnce(&str) -> String) -> String {
        let flag = self
            .write_values()
            .iter()
            .position(|&value| value == Row::kept_flag(stored.value));
        match flag.zip(stored.kept_default) {
            Some((place, default)) => {
                let flag = place + 1;
                let old = old(default);
                let if_large = Row::IF_LARGE;
                let bytes = Row::LARGE_BYTES;
                let is_cleared = format!(
                    "${flag} = '{if_large}' AND coalesce(pg_column_size({old}), 0) <= {bytes}"
                );
                format!(
                    "CASE WHEN ${flag} IS NULL THEN {new} WHEN {is_cleared} THEN NULL ELSE {old} END"
                )
            }
            None => new.to_owned(),
        }
    }

    fn insert(&self, events: &str) -> String {
        // Postgres checks the row to insert before it finds the conflict, so that row must be whole.
        let proposed = |stored: &Stored| {
            let row = format!(
                "FROM {} AS was WHERE {}",
                self.table,
                self.equal(self.row_key, "was", Operand::expression)
            );
            let column = quote(self.names[stored.value]);
            self.unless_kept(stored, &stored.expression, |default| {
                format!("CASE WHEN EXISTS (SELECT {row}) THEN (SELECT was.{column} {row}) ELSE {default} END")
            })
        };
        let columns = list(&self.stored, |stored| quote(self.names[stored.value]));
        format!(
            "INSERT INTO {} AS t ({columns}) OVERRIDING SYSTEM VALUE SELECT {} FROM {events}",
            self.table,
            list(&self.stored, proposed)
        )
    }

    fn insert_or(&self, events: &str) -> String {
        format!(
            "{} ON CONFLICT ({})",
            self.insert(events),
            list(self.row_key, |operand| self.column(operand))
        )
    }

    /// Empty if there is nothing to set.
    fn assignments(&self, new: impl Fn(&Stored, &str) -> String) -> String {
        // A key with several spellings takes the newest, as it does when versions are folded.
        let is_fixed = |value| {
            self.row_key
                .iter()
                .any(|operand| operand.value == value && operand.answers(Question::Equality))
        };
        let must_set = self.stored.iter().all(|stored| is_fixed(stored.value))
            && (self.ranks_in_row || self.mode == WriteMode::Update);
        let assignment = |stored: &Stored| {
            let column = quote(self.names[stored.value]);
            let value = self.unless_kept(stored, &new(stored, &column), |_| format!("t.{column}"));
            Assignment {
                column,
                value,
                is_fixed_identity: stored.is_fixed_identity,
            }
        };
        set_list(
            self.stored
                .iter()
                .filter(|stored| must_set || !is_fixed(stored.value))
                .map(assignment)
                .collect(),
        )
    }

    fn upsert(&self, events: &str, condition: &str) -> String {
        match self.assignments(|_, column| format!("excluded.{column}")) {
            assignments if assignments.is_empty() => {
                format!("{} DO NOTHING", self.insert_or(events))
            }
            assignments if self.ranks_in_row => {
                format!(
                    "{} DO UPDATE SET {assignments} WHERE {condition}",
                    self.insert_or(events)
                )
            }
            assignments => format!("{} DO UPDATE SET {assignments}", self.insert_or(events)),
        }
    }

    fn upsert_many(&self, events: &str, condition: &str) -> String {
        let upsert = self.upsert(events, condition);
        if !self.ranks_in_row {
            return upsert;
        }
        // The count spares the join when every row was written.
        format!(
            "WITH written AS ({upsert} RETURNING {})
             SELECT e.n FROM {events}
             WHERE (SELECT count(*) FROM written) < cardinality($1) AND NOT EXISTS (SELECT FROM written WHERE {})",
            list(self.row_key, |operand| format!("t.{}", self.column(operand))),
            self.equal(self.row_key, "written", Operand::expression),
        )
    }

    fn write_one(&self, wins_ties: bool) -> Vec<Statement> {
        let event = relation(&self.write_values(), false);
        let write = |(sql, answer)| Statement {
            sql,
            values: self.write_values(),
            per_item: self.per_item,
            answer,
        };
        let Interference {
            on_insert,
            on_update,
            has_policies,
            ..
        } = *self.interference;
        match self.mode {
            WriteMode::Upsert
                if self.ranks_in_row && on_insert.max(on_update) == Meddling::Diverts =>
            {
                vec![write(self.upsert_unless_newer(&event, wins_ties))]
            }
            WriteMode::Upsert => {
                // A policy refuses an upsert with an error.
                let loss = Loss::possible("INSERT or UPDATE", on_insert.max(on_update), false);
                let check =
                    loss.map(|loss| (self.unless_row_is_current(&event), Answer::Unmet(loss)));
                std::iter::once(self.upsert_one(&event, wins_ties))
                    .chain(check)
                    .map(write)
                    .collect()
            }
            WriteMode::Update => {
                // With no rank to go by, a trigger may have skipped an update that changes nothing.
                let loss = Loss::possible("UPDATE", on_update, has_policies);
                let check = loss
                    .filter(|loss| loss.is_to_policy || self.ranks_in_row)
                    .map(|loss| {
                        (
                            self.rows_where(&event, self.row_key, &self.is_row_older(false)),
                            Answer::Unmet(loss),
                        )
                    });
                let update = (
                    self.update_one(&event, wins_ties),
                    Answer::Updated { wins_ties },
                );
                std::iter::once(update).chain(check).map(write).collect()
            }
            WriteMode::Replace => {
                let delete = self.for_key(
                    self.delete_all(&relation(&self.delete_values(), false)),
                    Answer::Nothing,
                );
                let answer = Loss::possible("INSERT", on_insert, false)
                    .map_or(Answer::Nothing, Answer::Inserted);
                std::iter::once(delete)
                    .chain(self.survivors("true"))
                    .chain([write((self.insert(&event), answer))])
                    .collect()
            }
        }
    }

    /// A statement for the event as a whole, which takes its key and its rank.
    fn for_key(&self, sql: String, answer: Answer) -> Statement {
        Statement {
            sql,
            values: self.delete_values(),
            per_item: false,
            answer,
        }
    }

    /// True where the row does not hold the rank.
    fn is_row_older(&self, or_equal: bool) -> String {
        if self.ranks_in_row {
            is_older(&self.rank_columns(), &self.incoming_rank(), or_equal)
        } else {
            "true".into()
        }
    }

    fn rows_where(&self, event: &str, key: &[Operand], condition: &str) -> String {
        let same_key = self.equal(key, "t", Operand::expression);
        format!(
            "SELECT FROM {event} JOIN {} AS t ON {same_key} WHERE {condition} LIMIT 1",
            self.table
        )
    }

    /// Returns a row unless the event's is there, with its rank or a newer one.
    fn unless_row_is_current(&self, event: &str) -> String {
        let is_current = if self.ranks_in_row {
            format!("NOT {}", self.is_row_older(false))
        } else {
            "true".into()
        };
        format!(
            "SELECT WHERE NOT EXISTS ({})",
            self.rows_where(event, self.row_key, &is_current)
        )
    }

    /// Follows a delete of the key's rows that meet `condition`, if something could keep it from them.
    fn survivors(&self, condition: &str) -> Option<Statement> {
        let loss = Loss::possible(
            "DELETE",
            self.interference.on_delete,
            self.interference.has_policies,
        )?;
        let sql = self.rows_where(
            &relation(&self.delete_values(), false),
            self.event_key,
            condition,
        );
        Some(self.for_key(sql, Answer::Survivor(loss)))
    }

    /// A trigger that routes rows runs before ON CONFLICT could compare ranks, and leaves no row to return.
    fn upsert_unless_newer(&self, event: &str, wins_ties: bool) -> (String, Answer) {
        let table = self.table;
        let same_key = self.equal(self.row_key, "t", Operand::expression);
        let unbeaten = format!(
            "{event} WHERE NOT EXISTS (SELECT FROM {table} AS t WHERE {same_key} AND NOT {})",
            self.is_row_older(wins_ties)
        );
        let sql = format!(
            "WITH written AS ({}) SELECT e.n, {} FROM {event} JOIN {table} AS t ON {same_key} WHERE NOT {}",
            self.upsert(&unbeaten, &self.is_older_than_excluded(wins_ties)),
            self.is_row_older(true),
            self.is_row_older(false),
        );
        (sql, Answer::Obstacle { wins_ties })
    }

    /// Subqueries see the row as it was before the statement.
    fn upsert_one(&self, event: &str, wins_ties: bool) -> (String, Answer) {
        let upsert = self.upsert(event, &self.is_older_than_excluded(wins_ties));
        let was_tied = |with: &dyn Fn(&Operand) -> String| {
            format!(
                "EXISTS (SELECT FROM {} AS was WHERE {} AND {})",
                self.table,
                self.equal(self.row_key, "was", with),
                self.equal(self.rank, "was", with)
            )
        };
        match (self.ranks_in_row, wins_ties) {
            (false, _) => (upsert, Answer::Nothing),
            (true, true) => (
                format!(
                    "{upsert} RETURNING {}",
                    was_tied(&|operand| format!("t.{}", self.column(operand)))
                ),
                Answer::Written,
            ),
            (true, false) => {
                let unwritten = format!(
                    "SELECT e.n, {} FROM {event} WHERE NOT EXISTS (SELECT FROM written)",
                    was_tied(&Operand::expression)
                );
                (
                    format!("WITH written AS ({upsert} RETURNING 1) {unwritten}"),
                    Answer::Obstacle { wins_ties },
                )
            }
        }
    }

    fn update_one(&self, event: &str, wins_ties: bool) -> String {
        let older = |or_equal| self.is_row_older(or_equal);
        let table = self.table;
        let same_key = self.equal(self.row_key, "t", Operand::expression);
        // A table with a rule refuses RETURNING.
        let (returning, was_updated) = match self.interference.on_update {
            Meddling::Diverts => ("", "true"),
            _ => ("RETURNING 1", "EXISTS (SELECT FROM updated)"),
        };
        format!(
            "WITH updated AS (UPDATE {table} AS t SET {} FROM {event} WHERE {same_key} AND {} {returning})
             SELECT {}, {}, {was_updated} FROM {event} JOIN {table} AS t ON {same_key}",
            self.assignments(|stored, _| stored.expression.clone()),
            older(wins_ties),
            older(false),
            older(true),
        )
    }

    fn read_ranks(&self) -> String {
        let older = |or_equal| is_older(&self.rank_columns(), &self.incoming_rank(), or_equal);
        // The offset keeps it to a lookup for each event, whatever the statistics say.
        format!(
            "SELECT e.n, {}, {}, concat_ws(', ', {}) FROM {}, LATERAL (SELECT {} FROM {} AS t WHERE {} OFFSET 0) AS t",
            older(true),
            older(false),
            list(self.rank, |operand| format!("t.{}", self.column(operand))),
            relation(&self.delete_values(), true),
            list(self.rank, |operand| self.column(operand)),
            self.table,
            self.equal(self.event_key, "t", Operand::expression),
        )
    }

    fn delete_one(&self, wins_ties: bool) -> Vec<Statement> {
        let sql = self.delete(&relation(&self.delete_values(), false), wins_ties);
        let delete = self.for_key(sql, Answer::Obstacle { wins_ties });
        std::iter::once(delete)
            .chain(self.survivors(&self.are_all_ranks_older(wins_ties)))
            .collect()
    }

    fn are_all_ranks_older(&self, or_equal: bool) -> String {
        if self.ranks_of_row.is_empty() {
            return "true".into();
        }
        joined(&self.ranks_of_row, " AND ", |columns| {
            is_older(columns, &self.incoming_rank(), or_equal)
        })
    }

    fn delete_all(&self, events: &str) -> String {
        format!(
            "DELETE FROM {} AS t USING {events} WHERE {}",
            self.table,
            self.equal(self.event_key, "t", Operand::expression)
        )
    }

    fn delete(&self, events: &str, wins_ties: bool) -> String {
        let delete = self.delete_all(events);
        if self.ranks_of_row.is_empty() {
            return delete;
        }
        let all_older = |or_equal| self.are_all_ranks_older(or_equal);
        format!(
            "WITH deleted AS ({delete} AND {}) SELECT e.n, {} FROM {events} JOIN {} AS t ON {} WHERE NOT ({})",
            all_older(wins_ties),
            all_older(true),
            self.table,
            self.equal(self.event_key, "t", Operand::expression),
            all_older(false),
        )
    }
}
