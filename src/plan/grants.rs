//! Turns a refused privilege into the GRANT that the pipeline's handlers need.

use tokio_postgres::error::SqlState;

use crate::config::{Action, Handler, Pipeline, Sql, WriteMode};
use crate::model::pause::Pause;
use crate::pg::Store;
use crate::pg::privileges::{self, Candidate};

/// Any other pause is returned as it is.
pub async fn with_grant(store: &Store, pipeline: &Pipeline, pause: Pause) -> Pause {
    if !pause.has_code(&SqlState::INSUFFICIENT_PRIVILEGE) || pause.fix.is_some() {
        return pause;
    }
    let needs = |table: &Candidate| {
        pipeline
            .handlers
            .iter()
            .flat_map(|handler| {
                [needed_by(handler, table), needed_by_lookups(handler, table)].concat()
            })
            .collect()
    };
    // A role that may not even connect keeps the general advice.
    let fix = store
        .transact(async |db| privileges::fix_for(db, &pause, needs).await)
        .await
        .unwrap_or_default();
    Pause { fix, ..pause }
}

fn needed_by(handler: &Handler, table: &Candidate) -> Vec<&'static str> {
    let is_target = |name: &str| {
        let name = name.replace('"', "").to_lowercase();
        let (schema, name) = name
            .split_once('.')
            .map_or((None, &*name), |(schema, name)| (Some(schema), name));
        (name == "*" || name == table.name.to_lowercase()) && is_in(schema, table)
    };
    match &handler.action {
        Action::Write { mode, table } if is_target(table) => {
            let writes: &[_] = match mode {
                WriteMode::Upsert => &["SELECT", "INSERT", "UPDATE"],
                WriteMode::Update => &["SELECT", "UPDATE"],
                WriteMode::Replace => &["SELECT", "INSERT", "DELETE"],
            };
            writes
                .iter()
                .copied()
                .chain(handler.deletes_rows().then_some("DELETE"))
                .collect()
        }
        Action::Insert(name) if is_target(name) => vec!["INSERT"],
        Action::History { table, .. } if is_target(table) => {
            let deletes = handler.deletes_rows().then_some("DELETE");
            ["SELECT", "INSERT", "UPDATE"]
                .into_iter()
                .chain(deletes)
                .collect()
        }
        Action::Mirror(name) if is_target(name) && handler.all_columns.appends => vec!["INSERT"],
        Action::Mirror(name) if is_target(name) => vec!["SELECT", "INSERT", "UPDATE", "DELETE"],
        Action::Sql(statements) => statements
            .iter()
            .flat_map(|statement| needed_by_sql(&statement.sql, table))
            .collect(),
        Action::BatchSql(sql) => needed_by_sql(sql, table),
        _ => Vec::new(),
    }
}

fn needed_by_lookups(handler: &Handler, table: &Candidate) -> Vec<&'static str> {
    let lookups = handler.values.iter().filter(|value| value.lookup.is_some());
    let queries = lookups.filter_map(|value| value.field.sql());
    queries.flat_map(|sql| needed_by_sql(sql, table)).collect()
}

/// As far as the words before the table's name show.
fn needed_by_sql(sql: &Sql, table: &Candidate) -> Vec<&'static str> {
    let words = sql.words();
    let name = table.name.to_lowercase();
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let says = |phrase: &[&str]| words.windows(phrase.len()).any(|window| window == phrase);
    let needed_at = |place: usize| -> &[&'static str] {
        let (before, schema) = match &words[..place] {
            [before @ .., schema, "."] => (before, Some(*schema)),
            before => (before, None),
        };
        match before {
            _ if !is_in(schema, table) => &[],
            [.., "insert", "into"] if says(&["do", "update"]) => &["SELECT", "INSERT", "UPDATE"],
            [.., "insert", "into"] if says(&["conflict"]) || says(&["returning"]) => {
                &["SELECT", "INSERT"]
            }
            [.., "insert", "into"] => &["INSERT"],
            [.., "merge", "into"] if says(&["then", "delete"]) => {
                &["SELECT", "INSERT", "UPDATE", "DELETE"]
            }
            [.., "merge", "into"] => &["SELECT", "INSERT", "UPDATE"],
            [.., "update"] => &["SELECT", "UPDATE"],
            [.., "delete", "from"] => &["SELECT", "DELETE"],
            _ => &["SELECT"],
        }
    };
    (0..words.len())
        .filter(|&place| words[place] == name)
        .flat_map(needed_at)
        .copied()
        .collect()
}

fn is_in(schema: Option<&str>, table: &Candidate) -> bool {
    schema.map_or(table.is_visible, |schema| {
        schema == table.schema.to_lowercase()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_needs_only_what_it_does_to_that_table() {
        let table = Candidate {
            schema: "hr",
            name: "Pay",
            is_visible: false,
        };
        for (sql, needed) in [
            (r#"INSERT INTO hr."Pay" VALUES (1)"#, "INSERT"),
            (
                r#"INSERT INTO hr."Pay" VALUES (1) ON CONFLICT (id) DO UPDATE SET a = 1"#,
                "SELECT INSERT UPDATE",
            ),
            (r#"INSERT INTO log SELECT * FROM hr."Pay""#, "SELECT"),
            (r#"DELETE FROM hr."Pay""#, "SELECT DELETE"),
            (r#"UPDATE "Pay" SET note = 'hr.Pay'"#, ""),
        ] {
            assert_eq!(
                needed_by_sql(&Sql::parse(sql, &[]).unwrap(), &table).join(" "),
                needed,
                "{sql}"
            );
        }
    }
}
