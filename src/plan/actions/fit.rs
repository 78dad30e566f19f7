//! Finds the table that a handler's values feed, and checks that the handler fits it.

use crate::config::{Handler, Problem, Value, WriteMode, nearest, suggest};
use crate::pg::catalog::{self, Column, Table};
use crate::pg::{Db, quote};
use crate::plan::error::PlanError;
use crate::plan::statement::list;

pub async fn table(db: Db<'_>, handler: &Handler, name: &str) -> Result<Table, PlanError> {
    let line = handler.action_line;
    let Some(table) = catalog::table(db, name).await? else {
        let names = catalog::table_names(db).await?;
        let fix = nearest(name, names.iter().map(String::as_str))
            .map_or("create it, or name it with its schema".to_owned(), |near| {
                format!("did you mean `{near}`?")
            });
        return Err(Problem::new(line, format!("there is no table `{name}`"), fix).into());
    };
    if !table.is_plain {
        return Err(Problem::new(
            line,
            format!("{} is not a table", table.name),
            "name the table beneath it, or write to it with `sql`",
        )
        .into());
    }
    let mut problems = column_problems(handler, &table);
    // A misspelt column would also be reported as unfed, and as a key with no index.
    if problems.is_empty() {
        problems.extend(unfed_columns(handler, &table).chain(key_problem(handler, &table)));
    }
    PlanError::unless_empty(problems)?;

    Ok(table)
}

fn column_problems(handler: &Handler, table: &Table) -> Vec<Problem> {
    let problem = |value: &Value| {
        let name = &value.name;
        let line = value.field.line;
        match table.column(name) {
            None => {
                let names = || table.columns.iter().map(|column| column.name.as_str());
                let others = if nearest(name, names()).is_some() {
                    ""
                } else {
                    "add the column, set `store: false`, or "
                };
                let fix = format!("{others}{}", suggest(name, names()));
                Some(Problem::new(
                    line,
                    format!("{} has no column `{name}`", table.name),
                    fix,
                ))
            }
            Some(column) if column.is_generated => Some(Problem::new(
                line,
                format!("the column `{name}` of {} is generated", table.name),
                "remove the value",
            )),
            Some(_) => None,
        }
    };
    handler
        .values
        .iter()
        .filter(|value| value.store)
        .filter_map(problem)
        .collect()
}

fn unfed_columns<'a>(handler: &'a Handler, table: &'a Table) -> impl Iterator<Item = Problem> + 'a {
    let is_fed = |column: &Column| {
        let mut values = handler.values.iter();
        values.any(|value| value.store && value.name == column.name)
    };
    table
        .required_columns()
        .filter(move |column| {
            !is_fed(column)
                && !only_deletes(handler)
                // Handlers that merge make a row together.
                && !handler.merges
                && handler.action.mode() != Some(WriteMode::Update)
        })
        .map(|Column { name, .. }| {
            let cause = format!(
                "the column `{name}` of {} is NOT NULL, and no value feeds it",
                table.name
            );
            Problem::new(
                handler.action_line,
                cause,
                format!("add `{name}: $.field` to the values, or give the column a default"),
            )
        })
}

/// Whether `delete_when` names every type that the handler takes.
pub fn only_deletes(handler: &Handler) -> bool {
    let deletes_all =
        |deleting: Vec<String>| handler.types.iter().all(|kind| deleting.contains(kind));
    !handler.types.is_empty() && handler.deleting_types().is_some_and(deletes_all)
}

fn key_problem(handler: &Handler, table: &Table) -> Option<Problem> {
    // Many rows share the key of any other action.
    if !matches!(
        handler.action.mode(),
        Some(WriteMode::Upsert | WriteMode::Update)
    ) {
        return None;
    }
    let key: Vec<&String> = handler
        .key
        .values
        .iter()
        .map(|&value| &handler.values[value].name)
        .collect();
    let mut usable = table
        .indexes
        .iter()
        .filter(|index| index.can_arbitrate)
        .map(|index| &index.columns);
    if usable
        .clone()
        .any(|columns| columns.len() == key.len() && key.iter().all(|name| columns.contains(name)))
    {
        return None;
    }
    let columns = list(&key, |name| quote(name));
    let alternative = usable
        .next()
        .map(|columns| format!("use `key: [{}]`, or ", columns.join(", ")))
        .unwrap_or_default();
    let cause = format!(
        "{} has no unique index on exactly ({columns}); a partial or deferrable one does not count",
        table.name
    );
    Some(Problem::new(
        handler.key.line,
        cause,
        format!(
            "{alternative}run CREATE UNIQUE INDEX ON {} ({columns})",
            table.name
        ),
    ))
}
