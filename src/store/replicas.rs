//! What each running process says of itself, for `status`.

use serde::Serialize;
use uuid::Uuid;

use super::Db;
use crate::pause::Pause;

#[derive(Debug, Serialize)]
pub struct Replica {
    pub name: String,
    pub events_per_second: i64,
    /// Each one's reason and cause.
    #[serde(skip)]
    pub pauses: Vec<(String, String)>,
}

pub async fn report(db: Db<'_>, id: Uuid, replica: &Replica) -> Result<(), Pause> {
    let (reasons, causes): (Vec<String>, Vec<String>) = replica.pauses.iter().cloned().unzip();
    let sql = format!(
        "WITH long_gone AS (DELETE FROM {0}.replica WHERE pipeline = $2 AND id <> $1 AND seen_at < now() - interval '1 hour')
         INSERT INTO {0}.replica VALUES ($1, $2, $3, now(), $4, $5, $6)
         ON CONFLICT (id) DO UPDATE SET seen_at = now(), events_per_second = $4, pause_reasons = $5, pause_causes = $6",
        db.schema
    );
    db.execute(&sql, &[&id, &db.pipeline, &replica.name, &replica.events_per_second, &reasons, &causes]).await?;
    Ok(())
}

pub async fn leave(db: Db<'_>, id: Uuid) -> Result<(), Pause> {
    db.execute(&format!("DELETE FROM {}.replica WHERE id = $1", db.schema), &[&id]).await?;
    Ok(())
}

/// Those that have reported lately.
pub async fn running(db: Db<'_>) -> Result<Vec<Replica>, Pause> {
    let sql = format!(
        "SELECT name, events_per_second, pause_reasons, pause_causes FROM {}.replicas WHERE pipeline = $1 ORDER BY name",
        db.schema
    );
    let replica = |row: &tokio_postgres::Row| {
        let pauses = row.try_get::<_, Vec<String>>(2)?.into_iter().zip(row.try_get::<_, Vec<String>>(3)?).collect();
        Ok(Replica { name: row.try_get(0)?, events_per_second: row.try_get(1)?, pauses })
    };
    db.query(&sql, &[&db.pipeline]).await?.iter().map(replica).collect()
}
