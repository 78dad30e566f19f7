//! What each running process says of itself, for `status`.

use serde::Serialize;
use uuid::Uuid;

use crate::model::pause::Pause;
use crate::pg::Db;

#[derive(Debug, Serialize)]
pub struct Replica {
    pub name: String,
    pub events_per_second: i64,
    #[serde(skip)]
    pub pauses: Vec<Paused>,
    #[serde(skip)]
    pub ignored_types: Vec<String>,
}

/// A pause in words, since the replica may be of another release.
#[derive(Clone, Debug, Serialize)]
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
    let Replica {
        name,
        events_per_second,
        pauses,
        ignored_types,
    } = replica;
    let column = |part: fn(&Paused) -> &str| pauses.iter().map(part).collect::<Vec<_>>();
    let reasons = column(|pause| &pause.reason);
    let causes = column(|pause| &pause.cause);
    let fixes = column(|pause| &pause.fix);
    let sql = format!(
        "WITH long_gone AS (DELETE FROM {0}.replica WHERE pipeline = $2 AND id <> $1 AND seen_at < now() - interval '1 hour')
         INSERT INTO {0}.replica VALUES ($1, $2, $3, now(), $4, $5, $6, $7, $8, $9)
         ON CONFLICT (id) DO UPDATE
         SET seen_at = now(), events_per_second = $4, pause_reasons = $5, pause_causes = $6, pause_fixes = $7, ignored_types = $8",
        db.schema
    );
    db.execute(
        &sql,
        &[
            &id,
            &db.pipeline,
            name,
            events_per_second,
            &reasons,
            &causes,
            &fixes,
            ignored_types,
            &file,
        ],
    )
    .await?;
    Ok(())
}

pub async fn leave(db: Db<'_>, id: Uuid) -> Result<(), Pause> {
    db.execute(
        &format!("DELETE FROM {}.replica WHERE id = $1", db.schema),
        &[&id],
    )
    .await?;
    Ok(())
}

/// Those that have reported lately.
pub async fn running(db: Db<'_>) -> Result<Vec<Replica>, Pause> {
    let sql = format!(
        "SELECT name, events_per_second, pause_reasons, pause_causes, pause_fixes, ignored_types
         FROM {}.replicas WHERE pipeline = $1 ORDER BY name",
        db.schema
    );
    let replica = |row: &tokio_postgres::Row| {
        let texts = |column: usize| row.try_get::<_, Vec<String>>(column);
        let parts = texts(2)?.into_iter().zip(texts(3)?).zip(texts(4)?);
        let pauses = parts
            .map(|((reason, cause), fix)| Paused { reason, cause, fix })
            .collect();
        Ok(Replica {
            name: row.try_get(0)?,
            events_per_second: row.try_get(1)?,
            pauses,
            ignored_types: texts(5)?,
        })
    };
    db.query(&sql, &[&db.pipeline])
        .await?
        .iter()
        .map(replica)
        .collect()
}
