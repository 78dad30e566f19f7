//! Finds out before any event does that a user's SQL cannot run.

use tokio_postgres::error::{ErrorPosition, SqlState};

use super::error::{PlanError, WhenLocked, refused};
use super::statement::Statement;
use crate::config::{Handler, Problem, Sql};
use crate::pg::catalog::{self, Table};
use crate::pg::{Db, Param, error};

pub async fn check(
    db: Db<'_>,
    line: usize,
    sql: &Sql,
    statement: &Statement,
) -> Result<(), PlanError> {
    prepare(db, line, &statement.sql).await?;
    check_plan(db, line, &statement.sql, statement.values.len()).await?;
    check_inserts(db, line, sql).await
}

pub async fn prepare(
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

/// Has Postgres plan statements of ours without running them. False if the table is locked.
pub async fn explain(
    db: Db<'_>,
    handler: &Handler,
    table: &Table,
    statements: &[Statement],
    when_locked: WhenLocked,
) -> Result<bool, PlanError> {
    for statement in statements {
        let nulls = vec![&None::<&str> as &dyn Param; statement.parameters()];
        let explained = db
            .query(&format!("EXPLAIN {}", statement.sql), &nulls)
            .await;
        let is_locked = explained
            .as_ref()
            .is_err_and(|error| error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE));
        if is_locked && when_locked == WhenLocked::Trust {
            db.undo_probes().await?;
            return Ok(false);
        }
        // The NULLs may upset what real values would not, so only what is wrong with any counts.
        let refusal = db.tolerate(explained).await?.err();
        if let Some(refusal) =
            refusal.filter(|refusal| error::failure_reason(refusal.code().code()).is_none())
        {
            let what = format!("{} cannot take these values", table.name);
            let fix = "correct the value's `type` or `sql`, or write to the table with `sql`";
            return Err(refused(&refusal, handler.action_line, &what, fix).into());
        }
    }
    Ok(true)
}
