//! The record of what people have decided.

use crate::model::pause::Pause;
use crate::pg::Db;

/// The operator's login on their own machine. Postgres adds its own name for them.
pub(super) fn login() -> String {
    ["SUDO_USER", "USER", "LOGNAME"]
        .iter()
        .find_map(|name| std::env::var(name).ok())
        .unwrap_or_else(|| "someone".to_owned())
}

pub async fn record(db: Db<'_>, what: &str) -> Result<(), Pause> {
    let sql = format!(
        "INSERT INTO {}.decision (pipeline, who, what) VALUES ($1, $2 || ' as ' || session_user, $3)",
        db.schema
    );
    db.execute(&sql, &[&db.pipeline, &login(), &what]).await?;
    Ok(())
}

/// `unit` is what the query's rows are.
pub async fn record_import(
    db: Db<'_>,
    imported: usize,
    read: usize,
    unit: &str,
    query: &str,
) -> Result<(), Pause> {
    record(
        db,
        &format!("imported {imported} of {read} {unit} of {query}"),
    )
    .await
}

pub async fn has_import_of(db: Db<'_>, unit: &str) -> Result<bool, Pause> {
    let sql = format!(
        "SELECT FROM {}.decision WHERE pipeline = $1 AND what ~ $2 LIMIT 1",
        db.schema
    );
    Ok(!db
        .query(
            &sql,
            &[&db.pipeline, &format!(r"^imported \d+ of [1-9]\d* {unit} ")],
        )
        .await?
        .is_empty())
}
