//! The files that have been loaded.

use std::time::Duration;

use crate::model::key::Key;
use crate::model::pause::Pause;
use crate::pg::Db;

pub const LEASE: Duration = Duration::from_secs(10);

/// One content under one name, for one source.
#[derive(Clone, Copy)]
pub struct Version<'a> {
    pub source: &'a str,
    pub name: &'a str,
    pub hash: &'a str,
}

#[derive(PartialEq, Eq)]
pub enum Standing {
    Ours,
    /// Another process is loading it.
    Taken,
    Loaded,
}

impl Version<'_> {
    /// Also the id of its records' stream.
    pub fn id(self, pipeline: &str) -> i64 {
        Key::digest(
            "file",
            &[pipeline, self.source, self.name, self.hash].map(str::as_bytes),
        )
        .short()
    }

    pub async fn lease(self, db: Db<'_>) -> Result<Standing, Pause> {
        if self
            .write(db, "f.loaded_at IS NULL AND f.leased_until < now()", None)
            .await?
        {
            return Ok(Standing::Ours);
        }
        let sql = format!(
            "SELECT FROM {}.file WHERE id = $1 AND loaded_at IS NOT NULL",
            db.schema
        );
        Ok(if db.execute(&sql, &[&self.id(db.pipeline)]).await? > 0 {
            Standing::Loaded
        } else {
            Standing::Taken
        })
    }

    pub async fn renew(self, db: Db<'_>) -> Result<(), Pause> {
        self.write(db, "f.loaded_at IS NULL", None).await.map(drop)
    }

    pub async fn release(self, db: Db<'_>) -> Result<(), Pause> {
        db.execute(
            &format!(
                "DELETE FROM {}.file WHERE id = $1 AND loaded_at IS NULL",
                db.schema
            ),
            &[&self.id(db.pipeline)],
        )
        .await?;
        Ok(())
    }

    pub async fn mark_loaded(self, db: Db<'_>, records: u64) -> Result<(), Pause> {
        self.write(db, "true", Some(records as i64)).await.map(drop)
    }

    /// Returns whether its row is new, or met the condition.
    async fn write(self, db: Db<'_>, condition: &str, records: Option<i64>) -> Result<bool, Pause> {
        let sql = format!(
            "INSERT INTO {}.file AS f VALUES ($1, $2, $3, $4, $5, now() + interval '{} seconds', CASE WHEN $6 >= 0 THEN now() END, $6)
             ON CONFLICT (id) DO UPDATE SET (leased_until, loaded_at, records) = (excluded.leased_until, excluded.loaded_at, $6)
             WHERE {condition}",
            db.schema,
            LEASE.as_secs()
        );
        Ok(db
            .execute(
                &sql,
                &[
                    &self.id(db.pipeline),
                    &db.pipeline,
                    &self.source,
                    &self.name,
                    &self.hash,
                    &records,
                ],
            )
            .await?
            > 0)
    }
}
