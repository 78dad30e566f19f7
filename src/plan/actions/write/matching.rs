//! The statements of a delete that lacks its key, and finds its row by other columns.

use super::mapping::{Keys, Mapping};
use crate::pg::catalog::Table;
use crate::plan::doubts::not_logged;
use crate::plan::statement::{Answer, Loss, Statement, joined, list, relation};

pub struct Matcher<'a> {
    pub table: &'a Table,
    pub mapping: &'a Mapping,
    pub keys: &'a Keys,
    /// The key's values as the file names them, for a message.
    pub key_names: &'a str,
    pub many: bool,
}

impl Matcher<'_> {
    /// Each of `tries` lists values whose columns must be equal, for the events that those before it left.
    pub fn statements(&self, tries: &[Vec<usize>], must_prove: Option<&str>) -> Vec<Statement> {
        let mut values = tries.concat();
        values.sort_unstable();
        values.dedup();
        let events = relation(&values, self.many);
        let table = &self.table.name;
        let key = list(&self.keys.of_event, |part| {
            format!("t.{}", self.mapping.names[part.value])
        });
        let deletes = list(tries.iter().enumerate(), |(number, values)| {
            let is_left: String = (0..number)
                .map(|earlier| format!(" AND e.n NOT IN (SELECT n FROM try{earlier})"))
                .collect();
            format!(
                "try{number} AS (DELETE FROM {table} AS t USING {events} WHERE {}{is_left} RETURNING e.n, ROW({key})::text AS key)",
                self.is_match(values)
            )
        });
        let sql = format!(
            "WITH {deletes} SELECT count(DISTINCT key) FROM {events} LEFT JOIN ({}) AS deleted USING (n)
             GROUP BY n HAVING count(DISTINCT key) <> 1",
            joined(0..tries.len(), " UNION ALL ", |number| format!("TABLE try{number}")),
        );
        let answer = Answer::Matches {
            // The source's key is in several rows, and nothing says which is meant.
            if_several: Box::new(not_logged(self.key_names)),
            if_none: must_prove.map(|column| Box::new(not_logged(column))),
        };
        let mut statements = vec![Statement::new(sql, values.clone(), answer)];

        let interference = &self.table.interference;
        if let Some(loss) =
            Loss::possible("DELETE", interference.on_delete, interference.has_policies)
        {
            let is_match = joined(tries, " OR ", |values| self.is_match(values));
            let sql = format!("SELECT FROM {events} JOIN {table} AS t ON {is_match} LIMIT 1");
            statements.push(Statement::new(sql, values, Answer::Unmet(loss)));
        }
        statements
    }

    /// Whether the row `t` has the event's values.
    fn is_match(&self, values: &[usize]) -> String {
        let given = |&value: &usize| {
            let as_key = self
                .keys
                .of_event
                .iter()
                .find(|part| part.value == value)
                .map(|part| part.expression());
            let as_column = self
                .mapping
                .stored
                .iter()
                .find(|stored| stored.value == value)
                .map(|stored| stored.incoming.clone());
            as_key
                .or(as_column)
                .unwrap_or_else(|| format!("e.v{value}"))
        };
        let columns = list(values, |&value| format!("t.{}", self.mapping.names[value]));
        format!("({columns}) = ({})", list(values, given))
    }
}
