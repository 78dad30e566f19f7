//! The record of what people have decided.

use super::Db;
use crate::pause::Pause;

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
