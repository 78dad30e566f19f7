//! Lists the merged rows whose values wait in the ledger, because they do not make a row yet.

use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use super::migrate;
use crate::model::key::Key;
use crate::model::pause::Pause;
use crate::pg::Db;

/// A row that several entities share is never erased, so it need not name them all.
const MOST_ENTITIES: usize = 100;

#[derive(Serialize, Clone, ToSchema)]
#[schema(as = PartialRows)]
pub struct Depth {
    pub table: String,
    pub rows: i64,
    pub oldest_seconds: f64,
}

fn uuids(keys: &[Key]) -> Vec<Uuid> {
    keys.iter().map(|&key| key.into()).collect()
}

/// Takes the key of a row's state in the guard table, which the caller has locked, with the entity
/// of each event that has met the row.
pub async fn add(db: Db<'_>, table: &str, rows: &[(Key, Option<Key>)]) -> Result<(), Pause> {
    if rows.is_empty() {
        return Ok(());
    }
    let sql = format!(
        "INSERT INTO {}.partial_row AS p (key, pipeline, name, entities)
         SELECT key, $3, $4, array_agg(DISTINCT entity) FROM unnest($1, $2) AS r (key, entity) GROUP BY key
         ON CONFLICT (key) DO UPDATE SET entities = ARRAY(SELECT DISTINCT unnest(p.entities || excluded.entities) LIMIT {MOST_ENTITIES})
         WHERE p.entities <> excluded.entities",
        db.schema
    );
    let keys: Vec<Uuid> = rows.iter().map(|&(key, _)| key.into()).collect();
    let entities: Vec<Option<Uuid>> = rows
        .iter()
        .map(|(_, entity)| entity.map(Uuid::from))
        .collect();
    db.execute(&sql, &[&keys, &entities, &db.pipeline, &table])
        .await?;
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
