//! Reads what an expectation is about, and compares rows.

use super::report::{Found, Topic};
use super::trouble::Trouble;
use crate::config::Problem;
use crate::config::cases::{Expectation, Statement, Subject};
use crate::ledger::scratch;
use crate::pg::cells::Query;
use crate::pg::{Db, quote};

/// Each value is JSON.
pub type Rows = Vec<Vec<String>>;

/// An expectation, fitted to the columns of its query.
pub struct Check {
    pub topic: Topic,
    pub expected: Rows,
    query: Query,
    is_count: bool,
    /// Without an ORDER BY, Postgres may return rows in any order.
    is_ordered: bool,
}

/// Where a case's SQL finds the ledger.
pub struct Names {
    /// The schema of the pipeline file, by which a case names the ledger.
    pub real: String,
    pub scratch: String,
    /// The ledger's tables and views.
    pub relations: Vec<String>,
}

impl Names {
    pub fn redirect(&self, statement: &Statement) -> String {
        statement.with_schema(&self.real, &self.relations, &quote(&self.scratch))
    }

    fn query_for(&self, expectation: &Expectation) -> String {
        let columns = match expectation.is_count() {
            true => "count(*)".to_owned(),
            false => expectation.parts.join(", "),
        };
        match &expectation.subject {
            Subject::Query(query) => self.redirect(query),
            Subject::Failures => scratch::failures_query(&self.scratch, &columns),
            Subject::Held => scratch::held_query(&self.scratch, &columns),
            Subject::Messages => scratch::messages_query(&self.scratch, &columns),
        }
    }
}

impl Check {
    /// Needs `begin_probing`.
    pub async fn fit(
        db: Db<'_>,
        names: &Names,
        expectation: &Expectation,
    ) -> Result<Self, Trouble> {
        let line = expectation.line;
        let refused = |error| Trouble::of_statement(error, line, "the query");
        let query = Query::describe(db, &names.query_for(expectation))
            .await
            .map_err(refused)?;
        let mut expected = Vec::new();
        for row in &expectation.rows {
            if row.len() != query.columns.len() {
                return Err(Trouble::Case(wrong_width(line, &query, row.len())));
            }
            let mut cells = Vec::new();
            for (cell, column) in row.iter().zip(&query.columns) {
                let respelt = column.respell(db, &cell.json, cell.text.as_deref());
                cells.push(respelt.await.map_err(refused)?);
            }
            expected.push(cells);
        }
        let written = match &expectation.subject {
            Subject::Query(statement) => Some(statement),
            _ => None,
        };
        let is_count = expectation.is_count();
        let columns = query.columns.iter().filter(|_| !is_count);
        Ok(Self {
            topic: Topic {
                line,
                subject: expectation.subject.name(),
                query: written.map(|statement| statement.text.clone()),
                columns: columns.map(|column| column.name.clone()).collect(),
            },
            expected,
            query,
            is_count,
            is_ordered: written.is_some_and(|statement| statement.orders_rows()),
        })
    }

    pub async fn read(&self, db: Db<'_>) -> Result<Rows, Trouble> {
        let refused = |error| Trouble::of_statement(error, self.topic.line, "the query");
        self.query.rows(db).await.map_err(refused)
    }

    pub fn are_same(&self, left: &Rows, right: &Rows) -> bool {
        self.compared(left) == self.compared(right)
    }

    fn compared(&self, rows: &Rows) -> Vec<String> {
        let mut rows: Vec<String> = rows
            .iter()
            .map(|row| without_trailing_zeros(&as_list(row)))
            .collect();
        if !self.is_ordered {
            rows.sort();
        }
        rows
    }

    pub fn shown(&self, rows: &Rows) -> Found {
        let count = rows.first().and_then(|row| row.first()?.parse().ok());
        if let Some(count) = count.filter(|_| self.is_count) {
            return Found::Count(count);
        }
        let mut rows: Vec<String> = rows.iter().map(|row| as_list(row)).collect();
        if !self.is_ordered {
            rows.sort();
        }
        Found::Rows(rows)
    }
}

fn wrong_width(line: usize, query: &Query, values: usize) -> Problem {
    let names: Vec<&str> = query.columns.iter().map(|column| &*column.name).collect();
    Problem::new(
        line,
        format!(
            "a row has {values} values, and the query gives {}: {}",
            names.len(),
            names.join(", ")
        ),
        "give each row one value for each column",
    )
}

fn as_list(row: &[String]) -> String {
    format!("[{}]", row.join(", "))
}

/// Makes 2.50 and 2.5 alike. `json` is a list as Postgres writes it, so no number has an exponent.
fn without_trailing_zeros(json: &str) -> String {
    let mut trimmed = String::with_capacity(json.len());
    let mut is_in_string = false;
    let mut is_escaped = false;
    let mut is_in_fraction = false;
    for character in json.chars() {
        if is_in_fraction && !character.is_ascii_digit() {
            let zeros_start = trimmed.trim_end_matches('0');
            trimmed.truncate(zeros_start.trim_end_matches('.').len());
            is_in_fraction = false;
        }
        trimmed.push(character);
        match character {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '"' => is_in_string = !is_in_string,
            '.' if !is_in_string => is_in_fraction = true,
            _ => {}
        }
    }
    trimmed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_numbers_fraction_loses_its_zeros() {
        assert_eq!(
            without_trailing_zeros(r#"[100, 10.00, 0.50, "1.0\" 2.0", "\\", {"a": -3.10}]"#),
            r#"[100, 10, 0.5, "1.0\" 2.0", "\\", {"a": -3.1}]"#
        );
    }
}
