//! A mirror's statements, which depend on the columns that its changes have.

use crate::model::value::{Kind, Row};
use crate::pg::catalog::Table;
use crate::pg::interference::Interference;
use crate::pg::quote;
use crate::plan::action::Columns;
use crate::plan::doubts::not_logged;
use crate::plan::statement::{Answer, Assignment, Loss, Rows, Statement, list, relation, set_list};

/// Writes the SQL of one form.
pub struct Writer<'a> {
    pub table: &'a Table,
    pub form: &'a Columns<'a>,
    pub many: bool,
    pub appends: bool,
}

impl Writer<'_> {
    pub fn statements(&self) -> Vec<Statement> {
        if self.appends {
            return vec![self.append()];
        }
        let answer = match self.form.must_prove {
            Some(column) => Answer::EveryRow(Box::new(not_logged(column))),
            None => Answer::Nothing,
        };
        let check = self.check().map(|(sql, loss)| (sql, Answer::Unmet(loss)));
        let statement = |(sql, answer)| Statement {
            rows: Rows::BareItems,
            ..Statement::new(sql, self.form.written.clone(), answer)
        };
        std::iter::once((self.statement(), answer))
            .chain(check)
            .map(statement)
            .collect()
    }

    fn append(&self) -> Statement {
        let written = &self.form.written;
        let sql = format!(
            "INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {}",
            self.table.name,
            list(written, |&place| self.column(place)),
            list(written, |&place| self.value(place)),
            relation(written, self.many)
        );
        let loss = Loss::possible("INSERT", self.table.interference.on_insert, false);
        Statement {
            rows: Rows::BareItems,
            ..Statement::new(
                sql,
                written.clone(),
                loss.map_or(Answer::Nothing, Answer::Inserted),
            )
        }
    }

    fn column(&self, place: usize) -> String {
        quote(&self.table.columns[place].name)
    }

    fn value(&self, place: usize) -> String {
        format!("e.v{place}::{}", self.table.columns[place].of_type.cast)
    }

    fn is_key(&self, place: usize) -> bool {
        self.table
            .primary_key()
            .contains(&self.table.columns[place].name)
    }

    /// Whether the row called `alias` has the event's key.
    fn is_same(&self, alias: &str) -> String {
        let key = self
            .form
            .written
            .iter()
            .copied()
            .filter(|&place| self.is_key(place));
        let columns = list(key.clone(), |place| {
            format!("{alias}.{}", self.column(place))
        });
        format!("({columns}) = ({})", list(key, |place| self.value(place)))
    }

    /// If a policy or a trigger could void the statement: a query for the rows that show it has.
    fn check(&self) -> Option<(String, Loss)> {
        let Interference {
            on_insert,
            on_update,
            on_delete,
            has_policies,
            ..
        } = self.table.interference;
        let (loss, sign) = match self.form.deletes {
            true => (Loss::possible("DELETE", on_delete, has_policies)?, "EXISTS"),
            // A policy refuses an upsert with an error.
            false => (
                Loss::possible("INSERT or UPDATE", on_insert.max(on_update), false)?,
                "NOT EXISTS",
            ),
        };
        let events = relation(&self.form.written, self.many);
        let target = &self.table.name;
        Some((
            format!(
                "SELECT FROM {events} WHERE {sign} (SELECT FROM {target} AS t WHERE {})",
                self.is_same("t")
            ),
            loss,
        ))
    }

    fn statement(&self) -> String {
        let Self { table, form, .. } = *self;
        let target = &table.name;
        let events = relation(&form.written, self.many);
        if form.deletes {
            return format!(
                "DELETE FROM {target} AS t USING {events} WHERE {}",
                self.is_same("t")
            );
        }
        let column = |&place: &usize| self.column(place);
        let stored_row = format!("FROM {target} AS was WHERE {}", self.is_same("was"));
        let proposed = |place: &usize| {
            let stored = format!("SELECT was.{} {stored_row}", column(place));
            match &table.columns[*place].default {
                _ if form.written.contains(place) => self.value(*place),
                _ if form.kept_if_large.contains(place) => {
                    format!(
                        "({stored} AND pg_column_size(was.{}) > {})",
                        column(place),
                        Row::LARGE_BYTES
                    )
                }
                Some(default) => {
                    format!("CASE WHEN EXISTS ({stored}) THEN ({stored}) ELSE {default} END")
                }
                None => format!("({stored})"),
            }
        };
        let is_fed =
            |place: &usize| form.written.contains(place) || form.kept_if_large.contains(place);
        let inserted: Vec<usize> = (0..table.columns.len())
            .filter(|place| {
                !table.columns[*place].is_generated
                    && (is_fed(place) || table.checks_on_insert(&table.columns[*place]))
            })
            .collect();
        // A key with several spellings takes the newest.
        let is_set = |place: &&usize| {
            is_fed(place)
                && (!self.is_key(**place)
                    || table.columns[**place].of_type.kind == Kind::CaselessText)
        };
        let assignment = |place: &usize| Assignment {
            column: column(place),
            value: format!("excluded.{}", column(place)),
            is_fixed_identity: table.columns[*place].is_fixed_identity,
        };
        let assignments = set_list(inserted.iter().filter(is_set).map(assignment).collect());
        format!(
            "INSERT INTO {target} AS t ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {events} ON CONFLICT ({}) DO {}",
            list(&inserted, column),
            list(&inserted, proposed),
            list(table.primary_key(), |name| quote(name)),
            if assignments.is_empty() {
                "NOTHING".into()
            } else {
                format!("UPDATE SET {assignments}")
            }
        )
    }
}
