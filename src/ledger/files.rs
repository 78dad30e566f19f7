//! The files that have been loaded.

use std::time::Duration;

use crate::model::key::Key;
use crate::model::pause::Pause;
use crate::pg::{Db, Param};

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
        let parts = [pipeline, self.source, self.name, self.hash];
        Key::digest("file", &parts.map(str::as_bytes)).short()
    }

    /// Takes the file for `LEASE`, unless it is loaded or another process holds it.
    pub async fn lease(self, db: Db<'_>) -> Result<Standing, Pause> {
        let is_abandoned = "f.loaded_at IS NULL AND f.leased_until < now()";
        if self.upsert(db, is_abandoned, None).await? {
            return Ok(Standing::Ours);
        }
        let sql = format!(
            "SELECT FROM {}.file WHERE id = $1 AND loaded_at IS NOT NULL",
            db.schema
        );
        if db.execute(&sql, &[&self.id(db.pipeline)]).await? > 0 {
            Ok(Standing::Loaded)
        } else {
            Ok(Standing::Taken)
        }
    }

    pub async fn renew(self, db: Db<'_>) -> Result<(), Pause> {
        self.upsert(db, "f.loaded_at IS NULL", None).await?;
        Ok(())
    }

    pub async fn release(self, db: Db<'_>) -> Result<(), Pause> {
        let sql = format!(
            "DELETE FROM {}.file WHERE id = $1 AND loaded_at IS NULL",
            db.schema
        );
        db.execute(&sql, &[&self.id(db.pipeline)]).await?;
        Ok(())
    }

    pub async fn mark_loaded(self, db: Db<'_>, records: u64) -> Result<(), Pause> {
        self.upsert(db, "true", Some(records as i64)).await?;
        Ok(())
    }

    /// Starts a lease, and with `records` marks the file as loaded. An existing row `f` is changed
    /// only if it meets the `condition`. Returns whether a row was written.
    async fn upsert(
        self,
        db: Db<'_>,
        condition: &str,
        records: Option<i64>,
    ) -> Result<bool, Pause> {
        let sql = format!(
            "INSERT INTO {}.file AS f VALUES ($1, $2, $3, $4, $5, now() + interval '{} seconds', CASE WHEN $6 >= 0 THEN now() END, $6)
             ON CONFLICT (id) DO UPDATE SET (leased_until, loaded_at, records) = (excluded.leased_until, excluded.loaded_at, $6)
             WHERE {condition}",
            db.schema,
            LEASE.as_secs()
        );
        let id = self.id(db.pipeline);
        let params: &[&dyn Param] = &[
            &id,
            &db.pipeline,
            &self.source,
            &self.name,
            &self.hash,
            &records,
        ];
        Ok(db.execute(&sql, params).await? > 0)
    }
}

/// The names of those of these streams that are files.
pub async fn names(db: Db<'_>, streams: Vec<i64>) -> Result<Vec<(i64, String)>, Pause> {
    let sql = format!(
        "SELECT id, name FROM {}.file WHERE id = ANY ($1)",
        db.schema
    );
    let rows = db.query(&sql, &[&streams]).await?;
    rows.iter()
        .map(|row| Ok((row.try_get(0)?, row.try_get(1)?)))
        .collect()
}

/// A file that has been loaded, or begun.
pub struct Stored {
    pub id: i64,
    pub name: String,
    pub hash: String,
    /// `None` until all of it is loaded.
    pub records: Option<i64>,
    pub loaded_at: Option<jiff::Timestamp>,
}

pub async fn of_source(db: Db<'_>, source: &str) -> Result<Vec<Stored>, Pause> {
    let sql = format!(
        "SELECT id, name, hash, records, loaded_at FROM {}.file WHERE pipeline = $1 AND source = $2 ORDER BY loaded_at",
        db.schema
    );
    let read = |row: &tokio_postgres::Row| {
        Ok(Stored {
            id: row.try_get(0)?,
            name: row.try_get(1)?,
            hash: row.try_get(2)?,
            records: row.try_get(3)?,
            loaded_at: row.try_get(4)?,
        })
    };
    let rows = db.query(&sql, &[&db.pipeline, &source]).await?;
    rows.iter().map(read).collect()
}
