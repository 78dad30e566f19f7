//! Creates and upgrades the ledger's tables.

use super::{Db, Store};
use crate::key::Key;
use crate::pause::{Pause, PauseReason};

/// A migration's version is its place in this list, from 1. Released ones are never edited, and
/// new ones only add, so that two releases can share a database during a rolling update.
const MIGRATIONS: &[&str] = &[include_str!("../../migrations/0001_ledger.sql")];

#[derive(Debug, serde::Serialize)]
pub struct Migrated {
    pub version: usize,
    pub applied: usize,
}

/// Runs no DDL when the ledger is current, so it then needs no right to.
pub async fn migrate(store: &Store) -> Result<Migrated, Pause> {
    let upgrade_if_behind = async |db: Db<'_>| match current_version(db).await? {
        version if version < MIGRATIONS.len() => upgrade(db).await,
        version => Ok(version),
    };
    let version = store.transact(upgrade_if_behind).await?;
    Ok(Migrated { version: version.max(MIGRATIONS.len()), applied: MIGRATIONS.len().saturating_sub(version) })
}

/// 0 where there is no ledger.
pub async fn current_version(db: Db<'_>) -> Result<usize, Pause> {
    let table = format!("{}.migration", db.schema);
    // A query of the catalog sees a table that was created while this transaction waited.
    let exists = "SELECT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                  WHERE c.relname = 'migration' AND n.nspname = (parse_ident($1))[1])";
    if !db.query_one(exists, &[&db.schema]).await?.try_get::<_, bool>(0)? {
        return Ok(0);
    }
    let version: i32 =
        db.query_one(&format!("SELECT coalesce(max(version), 0) FROM {table}"), &[]).await?.try_get(0)?;
    Ok(version as usize)
}

/// Returns the version that it found once it held the lock.
async fn upgrade(db: Db<'_>) -> Result<usize, Pause> {
    let schema = db.schema;
    let lock = Key::digest("migration lock", &[schema.as_bytes()]).short();
    let opening = "SELECT current_setting('server_encoding'),
                          EXISTS (SELECT FROM pg_namespace WHERE nspname = (parse_ident($1))[1])";
    db.execute("SELECT pg_advisory_xact_lock($1)", &[&lock]).await?;
    let row = db.query_one(opening, &[&schema]).await?;
    let (encoding, has_schema): (&str, bool) = (row.try_get(0)?, row.try_get(1)?);
    if !["UTF8", "SQL_ASCII"].contains(&encoding) {
        let cause =
            format!("the database's encoding is {encoding}, which cannot hold every event; use a UTF8 database");
        return Err(Pause::new(PauseReason::DatabaseError, cause));
    }
    // IF NOT EXISTS would ask for the right to create schemas even where this one is there.
    if !has_schema {
        db.execute(&format!("CREATE SCHEMA {schema}"), &[]).await?;
    }
    let found = current_version(db).await?;
    db.client
        .batch_execute(&format!(
            "SET LOCAL search_path = {schema};
             CREATE TABLE IF NOT EXISTS migration (version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())"
        ))
        .await?;
    for (version, migration) in (1i32..).zip(MIGRATIONS).skip(found) {
        db.client.batch_execute(migration).await?;
        db.execute("INSERT INTO migration (version) VALUES ($1)", &[&version]).await?;
    }
    Ok(found)
}
