//! Fits an `sql` handler to the database.

use tokio_postgres::error::{ErrorPosition, SqlState};

use super::statements::{Answer, Statement, list, relation};
use super::{PlanError, Work, expression, inputs, refused, type_as_text};
use crate::config::{Handler, Problem, Sql, SqlStatement};
use crate::model::value::PgType;
use crate::pg::{Db, Param, catalog, quote, types};

/// Gives each parameter that has no `type` the one that Postgres infers where it is first used.
pub async fn load(
    db: Db<'_>,
    handler: &Handler,
    statements: &[SqlStatement],
    value_types: &mut [Option<PgType>],
) -> Result<Work, PlanError> {
    let mut planned = Vec::new();
    for SqlStatement {
        sql,
        expect_rows,
        error,
        line,
    } in statements
    {
        let values = inputs(handler, sql.names_used());
        let render = |value_types: &[Option<PgType>]| {
            let parameter = |value: usize| {
                let number = 1 + values
                    .iter()
                    .position(|&known| known == value)
                    .unwrap_or_default();
                format!(
                    "${number}{}",
                    if value_types[value].is_some() {
                        "::text"
                    } else {
                        ""
                    }
                )
            };
            sql.render(|value| expression(handler, value_types, value, &parameter))
        };
        let inferred = prepare(db, *line, &render(value_types)).await?;
        let wanted: Vec<_> = inferred
            .params()
            .iter()
            .map(|of_type| (of_type.oid(), -1))
            .collect();
        for (&value, of_type) in values.iter().zip(types::resolve(db, &wanted).await?) {
            value_types[value].get_or_insert(of_type);
        }
        let answer = expect_rows.map_or(Answer::Nothing, |rows| Answer::Rows {
            expected: rows as u64,
            error: error.clone(),
        });
        let statement = Statement {
            sql: render(value_types),
            values,
            per_item: handler.for_each.is_some(),
            answer,
        };
        check(db, *line, sql, &statement).await?;
        planned.push(statement);
    }
    Ok(Work::Sql(planned))
}

/// Puts the relation `events`, with a column for each value, in front of the statement.
pub async fn load_batch(
    db: Db<'_>,
    handler: &Handler,
    sql: &Sql,
    value_types: &mut [Option<PgType>],
) -> Result<Work, PlanError> {
    let values = inputs(handler, 0..handler.values.len());
    if values.is_empty() {
        return Err(Problem::new(
            handler.action_line,
            "`batch_sql` has no values to make `events` of",
            "add `values`",
        )
        .into());
    }
    type_as_text(db, handler, &values, value_types).await?;
    let column = |value: usize| {
        format!(
            "{} AS {}",
            expression(handler, value_types, value, &|input| format!("e.v{input}")),
            quote(&handler.values[value].name)
        )
    };
    let over = |many| {
        sql.with_query(&format!(
            "events AS (SELECT {} FROM {})",
            list(0..handler.values.len(), column),
            relation(&values, many)
        ))
    };
    let many = over(true);
    let one = Statement {
        sql: over(false),
        values: values.clone(),
        per_item: handler.for_each.is_some(),
        answer: Answer::Nothing,
    };
    check(db, handler.action_line, sql, &one).await?;
    Ok(Work::BatchSql {
        many,
        one,
        only_appends: false,
    })
}

async fn check(db: Db<'_>, line: usize, sql: &Sql, statement: &Statement) -> Result<(), PlanError> {
    prepare(db, line, &statement.sql).await?;
    check_plan(db, line, &statement.sql, statement.values.len()).await?;
    check_inserts(db, line, sql).await
}

async fn prepare(
    db: Db<'_>,
    line: usize,
    statement: &str,
) -> Result<tokio_postgres::Statement, PlanError> {
    let refusal = match db.tolerate(db.client.prepare(statement).await).await? {
        Ok(prepared) => return Ok(prepared),
        Err(refusal) => refusal,
    };
    let line = match refusal.position() {
        Some(&ErrorPosition::Original(position)) => {
            line + statement
                .chars()
                .take(position as usize)
                .filter(|&character| character == '\n')
                .count()
        }
        _ => line,
    };
    let about_types = [
        SqlState::INDETERMINATE_DATATYPE,
        SqlState::AMBIGUOUS_PARAMETER,
        SqlState::AMBIGUOUS_FUNCTION,
        SqlState::DATATYPE_MISMATCH,
    ];
    let fix = match about_types.contains(refusal.code()) {
        true => "give the value a `type`, or cast it as in :days::numeric",
        false => refusal
            .hint()
            .unwrap_or("correct the statement, or create what it names"),
    };
    Err(refused(&refusal, line, "the SQL does not prepare", fix).into())
}

/// Only planning finds an ON CONFLICT with no index, or a missing privilege.
async fn check_plan(
    db: Db<'_>,
    line: usize,
    statement: &str,
    parameters: usize,
) -> Result<(), PlanError> {
    let explained = db
        .query(
            &format!("EXPLAIN {statement}"),
            &vec![&None::<&str> as &dyn Param; parameters],
        )
        .await;
    match db.tolerate(explained).await? {
        Err(refusal) if *refusal.code() == SqlState::INVALID_COLUMN_REFERENCE => Err(refused(
            &refusal,
            line,
            "the SQL cannot run",
            "create a unique index on the columns of ON CONFLICT",
        )
        .into()),
        // A CALL cannot be explained, and NULLs may upset what real values would not.
        _ => Ok(()),
    }
}

/// An insert that leaves out a required column prepares, and would then fail for every event.
async fn check_inserts(db: Db<'_>, line: usize, sql: &Sql) -> Result<(), PlanError> {
    let mut problems = Vec::new();
    for (name, columns) in &sql.inserts {
        let Some(table) = catalog::table(db, name).await? else {
            continue;
        };
        for column in table
            .required_columns()
            .filter(|column| !columns.contains(&column.name))
        {
            let cause = format!(
                "the column `{}` of {} is NOT NULL, and the INSERT does not feed it",
                column.name, table.name
            );
            problems.push(Problem::new(
                line,
                cause,
                "add it to the INSERT, or give the column a default",
            ));
        }
    }
    PlanError::unless_empty(problems)
}
