//! Lists the merged rows whose values wait in the ledger, because they do not make a row yet.

use serde::Serialize;
use uuid::Uuid;

use super::migrate;
use crate::model::key::Key;
use crate::model::pause::Pause;
use crate::pg::Db;

#[derive(Serialize)]
pub struct Depth {
    pub table: String,
    pub rows: i64,
    pub oldest_seconds: f64,
}

fn uuids(keys: &[Key]) -> Vec<Uuid> {
    keys.iter().map(|&key| key.into()).collect()
}

/// The keys are those of the rows' states in the guard table, which the caller has locked.
pub async fn add(db: Db<'_>, table: &str, keys: &[Key]) -> Result<(), Pause> {
    if !keys.is_empty() {
        let sql = format!(
            "INSERT INTO {}.partial_row (key, pipeline, name) SELECT unnest($1), $2, $3 ON CONFLICT DO NOTHING",
            db.schema
        );
        db.execute(&sql, &[&uuids(keys), &db.pipeline, &table])
            .await?;
    }
    Ok(())
}

pub async fn remove(db: Db<'_>, keys: &[Key]) -> Result<(), Pause> {
    if !keys.is_empty() {
        let sql = format!("DELETE FROM {}.partial_row WHERE key = ANY ($1)", db.schema);
        db.execute(&sql, &[&uuids(keys)]).await?;
    }
    Ok(())
}

/// One for each table that has any.
pub async fn depths(db: Db<'_>) -> Result<Vec<Depth>, Pause> {
    if migrate::current_version(db).await? < 2 {
        return Ok(Vec::new());
    }
    let sql = format!(
        "SELECT name, count(*), extract(epoch FROM now() - min(since))::float8 FROM {}.partial_row WHERE pipeline = $1 GROUP BY 1 ORDER BY 1",
        db.schema
    );
    let depth = |row: &tokio_postgres::Row| {
        Ok(Depth {
            table: row.try_get(0)?,
            rows: row.try_get(1)?,
            oldest_seconds: row.try_get(2)?,
        })
    };
    db.query(&sql, &[&db.pipeline])
        .await?
        .iter()
        .map(depth)
        .collect()
}
