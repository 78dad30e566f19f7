//! What each running process says of itself, for `status`.

use serde::Serialize;
use tokio_postgres::Row;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::model::pause::Pause;
use crate::pg::{Db, Param};

#[derive(Debug, Serialize, ToSchema)]
pub struct Replica {
    pub name: String,
    pub events_per_second: i64,
    #[serde(skip)]
    pub pauses: Vec<Paused>,
    #[serde(skip)]
    pub ignored_types: Vec<String>,
}

/// A pause in words, since the replica may be of another release.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Paused {
    pub reason: String,
    pub cause: String,
    pub fix: String,
}

impl From<Pause> for Paused {
    fn from(pause: Pause) -> Self {
        Self {
            reason: pause.reason.name().to_owned(),
            fix: pause.advice().to_owned(),
            cause: pause.cause,
        }
    }
}

/// `file` is the digest of its pipeline file.
pub async fn report(db: Db<'_>, id: Uuid, file: i64, replica: &Replica) -> Result<(), Pause> {
    let pauses = &replica.pauses;
    let reasons: Vec<&str> = pauses.iter().map(|pause| pause.reason.as_str()).collect();
    let causes: Vec<&str> = pauses.iter().map(|pause| pause.cause.as_str()).collect();
    let fixes: Vec<&str> = pauses.iter().map(|pause| pause.fix.as_str()).collect();
    let sql = format!(
        "WITH long_gone AS (DELETE FROM {0}.replica WHERE pipeline = $2 AND id <> $1 AND seen_at < now() - interval '1 hour')
         INSERT INTO {0}.replica VALUES ($1, $2, $3, now(), $4, $5, $6, $7, $8, $9)
         ON CONFLICT (id) DO UPDATE
         SET seen_at = now(), events_per_second = $4, pause_reasons = $5, pause_causes = $6, pause_fixes = $7, ignored_types = $8",
        db.schema
    );
    let params: &[&dyn Param] = &[
        &id,
        &db.pipeline,
        &replica.name,
        &replica.events_per_second,
        &reasons,
        &causes,
        &fixes,
        &replica.ignored_types,
        &file,
    ];
    db.execute(&sql, params).await?;
    Ok(())
}

pub async fn leave(db: Db<'_>, id: Uuid) -> Result<(), Pause> {
    let sql = format!("DELETE FROM {}.replica WHERE id = $1", db.schema);
    db.execute(&sql, &[&id]).await?;
    Ok(())
}

/// Those that have reported lately.
pub async fn running(db: Db<'_>) -> Result<Vec<Replica>, Pause> {
    let sql = format!(
        "SELECT name, events_per_second, pause_reasons, pause_causes, pause_fixes, ignored_types
         FROM {}.replicas WHERE pipeline = $1 ORDER BY name",
        db.schema
    );
    let rows = db.query(&sql, &[&db.pipeline]).await?;
    rows.iter().map(read_replica).collect()
}

fn read_replica(row: &Row) -> Result<Replica, Pause> {
    let reasons: Vec<String> = row.try_get("pause_reasons")?;
    let causes: Vec<String> = row.try_get("pause_causes")?;
    let fixes: Vec<String> = row.try_get("pause_fixes")?;
    let mut pauses = Vec::new();
    for ((reason, cause), fix) in reasons.into_iter().zip(causes).zip(fixes) {
        pauses.push(Paused { reason, cause, fix });
    }
    Ok(Replica {
        name: row.try_get("name")?,
        events_per_second: row.try_get("events_per_second")?,
        pauses,
        ignored_types: row.try_get("ignored_types")?,
    })
}
