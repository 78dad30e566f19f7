//! Creates and upgrades the ledger's tables.

use std::time::Duration;

use tokio_postgres::error::SqlState;

use crate::model::key::Key;
use crate::model::pause::{Pause, PauseReason};
use crate::pg::{Db, Store, quote};

/// A migration's version is its place in this list, from 1. Released ones are never edited, and
/// new ones only add, so that two releases can share a database during a rolling update.
const MIGRATIONS: [Migration; FORMAT] = [
    Migration {
        sql: include_str!("../../migrations/0001_ledger.sql"),
        usable_from: 1,
    },
    Migration {
        sql: include_str!("../../migrations/0002_current_file.sql"),
        usable_from: 1,
    },
];
/// The format that this release writes.
pub const FORMAT: usize = crate::pg::LEDGER_FORMAT;
/// A migration locks tables that others use. It gives way to them, and tries again after a rest.
const TRIES: usize = 10;
const REST: Duration = Duration::from_secs(2);

struct Migration {
    sql: &'static str,
    /// The oldest version whose releases still keep their promises on the ledger after this.
    usable_from: usize,
}

#[derive(Debug, serde::Serialize)]
pub struct Migrated {
    pub version: usize,
    pub applied: usize,
}

/// Runs no DDL when the ledger is current, so it then needs no right to.
pub async fn migrate(store: &Store) -> Result<Migrated, Pause> {
    let mut tries = 1;
    loop {
        match store.transact(async |db| upgrade_if_behind(db).await).await {
            Err(pause) if pause.reason == PauseReason::DatabaseBusy && tries < TRIES => {
                tries += 1;
                tokio::time::sleep(REST).await;
            }
            Err(pause) => return Err(pause),
            Ok(found) => {
                return Ok(Migrated {
                    version: found.max(FORMAT),
                    applied: FORMAT.saturating_sub(found),
                });
            }
        }
    }
}

/// Returns the version that it found.
pub async fn upgrade_if_behind(db: Db<'_>) -> Result<usize, Pause> {
    let version = current_version(db).await?;
    if version >= FORMAT {
        return Ok(version);
    }
    match upgrade(db).await {
        Err(pause) if version > 0 => Err(suggest_script(pause, version)),
        upgraded => upgraded,
    }
}

/// Only the owner of the ledger's tables may change them.
fn suggest_script(pause: Pause, version: usize) -> Pause {
    if !pause.has_code(&SqlState::INSUFFICIENT_PRIVILEGE) {
        return pause;
    }
    let cause = format!(
        "the ledger has format {version}, and this role may not upgrade it: {}",
        pause.cause
    );
    let fix = format!(
        "run `counterfoil migrate FILE` as the ledger's owner, or have a DBA run what \
         `counterfoil migrate FILE --print --from {version}` prints"
    );
    Pause {
        cause,
        fix: Some(fix),
        ..pause
    }
}

/// 0 where there is no ledger. Fails on a later format that has shut this release out.
pub async fn current_version(db: Db<'_>) -> Result<usize, Pause> {
    let schema = db.schema;
    // A query of the catalog sees a table that was created while this transaction waited.
    let sql = "SELECT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                  WHERE c.relname = 'migration' AND n.nspname = (parse_ident($1))[1])";
    let exists: bool = db.query_one(sql, &[&schema]).await?.try_get(0)?;
    if !exists {
        return Ok(0);
    }
    let sql = format!(
        "SELECT coalesce(max(version), 0), coalesce(max(usable_from), 0) FROM {schema}.migration"
    );
    let row = db.query_one(&sql, &[]).await?;
    let version: i32 = row.try_get(0)?;
    let usable_from: i32 = row.try_get(1)?;
    if usable_from as usize > FORMAT {
        let cause = format!(
            "the ledger in schema {schema} has format {version}, which needs a release that knows format {usable_from}; \
             this is Counterfoil {}, which knows format {FORMAT}",
            env!("CARGO_PKG_VERSION")
        );
        return Err(Pause::new(PauseReason::LedgerTooNew, cause));
    }
    Ok(version as usize)
}

/// Returns the version that it found once it held the lock.
async fn upgrade(db: Db<'_>) -> Result<usize, Pause> {
    let schema = db.schema;
    let lock = Key::digest("migration lock", &[schema.as_bytes()]).short();
    db.execute("SELECT pg_advisory_xact_lock($1)", &[&lock])
        .await?;
    let sql = "SELECT current_setting('server_encoding'),
                      EXISTS (SELECT FROM pg_namespace WHERE nspname = (parse_ident($1))[1])";
    let row = db.query_one(sql, &[&schema]).await?;
    let encoding: &str = row.try_get(0)?;
    let has_schema: bool = row.try_get(1)?;
    if !["UTF8", "SQL_ASCII"].contains(&encoding) {
        let cause = format!(
            "the database's encoding is {encoding}, which cannot hold every event; use a UTF8 database"
        );
        return Err(Pause::new(PauseReason::DatabaseError, cause));
    }
    // IF NOT EXISTS would ask for the right to create schemas even where this one is there.
    if !has_schema {
        db.execute(&format!("CREATE SCHEMA {schema}"), &[]).await?;
    }
    let found = current_version(db).await?;
    run_migrations(db, found).await?;
    Ok(found)
}

/// The migrations set `search_path`. It is put back, since the transaction may go on to run handlers.
async fn run_migrations(db: Db<'_>, from_version: usize) -> Result<(), Pause> {
    let save = "SELECT current_setting('search_path')";
    let search_path: String = db.query_one(save, &[]).await?.try_get(0)?;
    let migrations = statements(db.schema, from_version);
    db.client.batch_execute(&migrations).await?;
    let restore = "SELECT set_config('search_path', $1, true)";
    db.execute(restore, &[&search_path]).await?;
    Ok(())
}

fn statements(schema: &str, from_version: usize) -> String {
    let mut script = format!(
        "SET LOCAL search_path = {schema};
CREATE TABLE IF NOT EXISTS migration (
    version     integer PRIMARY KEY,
    usable_from integer NOT NULL,
    applied_at  timestamptz NOT NULL DEFAULT now()
);\n"
    );
    for (version, migration) in (1..).zip(MIGRATIONS).skip(from_version) {
        script += &format!(
            "\n{}\nINSERT INTO migration (version, usable_from) VALUES ({version}, {});\n",
            migration.sql, migration.usable_from
        );
    }
    script
}

/// What brings the ledger in `schema` up from a version, for someone else to run. 0 creates it.
pub fn script(schema: &str, from_version: usize) -> String {
    let schema = quote(schema);
    let creation = if from_version == 0 {
        format!("CREATE SCHEMA IF NOT EXISTS {schema};\n")
    } else {
        String::new()
    };
    format!(
        "BEGIN;\n{creation}{}COMMIT;\n",
        statements(&schema, from_version)
    )
}
