//! Creates or upgrades the ledger.

use super::{Error, Ledger};
use crate::config::Pipeline;
use crate::ledger::{migrate, outbox};
use crate::plan::with_grant;

pub use crate::ledger::migrate::{FORMAT, Migrated};

/// Also registers the file's destinations, so that an application can emit before the first run.
pub async fn migrate(Ledger { pipeline, store }: &Ledger) -> Result<Migrated, Error> {
    let migrated = match migrate::migrate(store).await {
        Ok(migrated) => migrated,
        Err(pause) => return Err(with_grant(store, pipeline, pause).await.into()),
    };
    store
        .transact(async |db| outbox::register(db, pipeline, false).await)
        .await?;
    Ok(migrated)
}

/// The SQL for someone else to run. From version 0 it creates the ledger.
pub fn script(pipeline: &Pipeline, from_version: usize) -> String {
    migrate::script(&pipeline.database.schema, from_version)
}
