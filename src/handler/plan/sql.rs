//! Fits an `sql` handler to the database.

use tokio_postgres::error::{ErrorPosition, SqlState};

use super::{PlanError, Work, refused};
use crate::config::{Handler, Problem, Sql};
use crate::store::{Db, Param, catalog, types};
use crate::value::PgType;

/// Gives each parameter that has no `type` the one that Postgres infers for it.
pub async fn load(
    db: Db<'_>,
    handler: &Handler,
    sql: &Sql,
    value_types: &mut [Option<PgType>],
) -> Result<Work, PlanError> {
    let used = sql.names_used();
    let render = |value_types: &[Option<PgType>]| {
        sql.render(|value| {
            let number = 1 + used.iter().position(|&known| known == value).unwrap_or_default();
            match &value_types[value] {
                Some(of_type) => format!("(${number}::text::{})", of_type.cast),
                None => format!("${number}"),
            }
        })
    };

    let inferred = prepare(db, handler, &render(value_types)).await?;
    let wanted: Vec<_> = inferred.params().iter().map(|of_type| (of_type.oid(), -1)).collect();
    for (&value, of_type) in used.iter().zip(types::resolve(db, &wanted).await?) {
        value_types[value].get_or_insert(of_type);
    }
    let statement = render(value_types);
    prepare(db, handler, &statement).await?;
    check_plan(db, handler, &statement, used.len()).await?;
    check_inserts(db, handler, sql).await?;
    Ok(Work::Sql(statement, used))
}

async fn prepare(db: Db<'_>, handler: &Handler, statement: &str) -> Result<tokio_postgres::Statement, PlanError> {
    let refusal = match db.tolerate(db.client.prepare(statement).await).await? {
        Ok(prepared) => return Ok(prepared),
        Err(refusal) => refusal,
    };
    let line = match refusal.position() {
        Some(&ErrorPosition::Original(position)) => {
            handler.action_line
                + statement.chars().take(position as usize).filter(|&character| character == '\n').count()
        }
        _ => handler.action_line,
    };
    let about_types = [
        SqlState::INDETERMINATE_DATATYPE,
        SqlState::AMBIGUOUS_PARAMETER,
        SqlState::AMBIGUOUS_FUNCTION,
        SqlState::DATATYPE_MISMATCH,
    ];
    let fix = match about_types.contains(refusal.code()) {
        true => "give the value a `type`, or cast it as in :days::numeric",
        false => refusal.hint().unwrap_or("correct the statement, or create what it names"),
    };
    Err(refused(&refusal, line, "the SQL does not prepare", fix).into())
}

/// Only planning finds an ON CONFLICT with no index, or a missing privilege.
async fn check_plan(db: Db<'_>, handler: &Handler, statement: &str, parameters: usize) -> Result<(), PlanError> {
    let explained = db.query(&format!("EXPLAIN {statement}"), &vec![&None::<&str> as &dyn Param; parameters]).await;
    match db.tolerate(explained).await? {
        Err(refusal) if *refusal.code() == SqlState::INVALID_COLUMN_REFERENCE => Err(refused(
            &refusal,
            handler.action_line,
            "the SQL cannot run",
            "create a unique index on the columns of ON CONFLICT",
        )
        .into()),
        // A CALL cannot be explained, and NULLs may upset what real values would not.
        _ => Ok(()),
    }
}

/// An insert that leaves out a required column prepares, and would then fail for every event.
async fn check_inserts(db: Db<'_>, handler: &Handler, sql: &Sql) -> Result<(), PlanError> {
    let mut problems = Vec::new();
    for (name, columns) in &sql.inserts {
        let Some(table) = catalog::table(db, name).await? else { continue };
        for column in table.required_columns().filter(|column| !columns.contains(&column.name)) {
            let cause =
                format!("the column `{}` of {} is NOT NULL, and the INSERT does not feed it", column.name, table.name);
            problems.push(Problem::new(
                handler.action_line,
                cause,
                "add it to the INSERT, or give the column a default",
            ));
        }
    }
    PlanError::unless_empty(problems)
}
