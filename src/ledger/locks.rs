//! The locks that a transaction takes, and how long it waits for others'. Take them in this file's order.

use std::time::Duration;

use crate::model::key::Key;
use crate::model::pause::Pause;
use crate::pg::Db;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Shared,
    /// Waits until no other transaction holds the lock, on any replica.
    Exclusive,
}

impl Mode {
    pub fn exclusive_if(condition: bool) -> Self {
        if condition {
            Self::Exclusive
        } else {
            Self::Shared
        }
    }
}

/// One for the whole ledger. Whoever announces delete markers waits for the writers that do not know of them.
pub async fn markers(db: Db<'_>, mode: Mode) -> Result<(), Pause> {
    let key = Key::digest("marker lock", &[db.schema.as_bytes()]);
    take(db, key, mode).await
}

/// Writers share it. Whoever changes what they rely on takes it exclusively.
pub async fn pipeline(db: Db<'_>, mode: Mode) -> Result<(), Pause> {
    let names = [db.schema.as_bytes(), db.pipeline.as_bytes()];
    take(db, Key::digest("pipeline lock", &names), mode).await
}

/// Keeps two replicas from applying stored webhooks side by side, and so out of their order.
pub async fn webhooks(db: Db<'_>) -> Result<(), Pause> {
    let names = [db.schema.as_bytes(), db.pipeline.as_bytes()];
    take(db, Key::digest("webhook lock", &names), Mode::Exclusive).await
}

/// Keeps two writers, of any pipeline, from changing a schema's tables at once.
pub async fn tables(db: Db<'_>, schema: &str) -> Result<(), Pause> {
    take(
        db,
        Key::digest("tables lock", &[schema.as_bytes()]),
        Mode::Exclusive,
    )
    .await
}

async fn take(db: Db<'_>, key: Key, mode: Mode) -> Result<(), Pause> {
    let sql = match mode {
        Mode::Shared => "SELECT pg_advisory_xact_lock_shared($1)",
        Mode::Exclusive => "SELECT pg_advisory_xact_lock($1)",
    };
    db.execute(sql, &[&key.short()]).await?;
    Ok(())
}

/// From here on the transaction waits no longer for a lock than `wait`, or than the role's or the
/// database's own `lock_timeout`.
pub async fn give_way_after(db: Db<'_>, wait: Duration) -> Result<(), Pause> {
    let sql = format!(
        "SET LOCAL lock_timeout TO DEFAULT;
         SELECT set_config('lock_timeout', least(nullif(own, 0), {})::bigint::text, true)
         FROM extract(epoch FROM current_setting('lock_timeout')::interval * 1000) AS own",
        wait.as_millis().max(1)
    );
    Ok(db.client.batch_execute(&sql).await?)
}
