//! Erases an entity from the ledger.

mod attribution;
mod search;

use serde::Serialize;

use super::entity::Entity;
use super::{Error, Ledger};
use crate::ledger::erasure::Subject;

pub use crate::ledger::erasure::Erased;

/// Where an entity's data may still be, whatever the ledger holds.
pub const OUT_OF_REACH: &str = "your own tables, Kafka and the files, the messages that were delivered, and Postgres's backups, WAL and dead rows until it vacuums them";

pub struct Preview {
    pub erased: Erased,
    pub unattributed: Unattributed,
    subject: Subject,
}

/// What mentions the entity, and may be another's. It is left as it is.
#[derive(Clone, Default, Serialize)]
pub struct Unattributed {
    /// Their ids.
    pub failures: Vec<i64>,
    pub messages: Vec<String>,
    pub partial_rows: i64,
    /// Stored events that do not mention it in text, but whose entity cannot be read.
    pub unreadable: Vec<i64>,
}

pub async fn preview(ledger: &Ledger, entity: &Entity) -> Result<Preview, Error> {
    let found = entity.find_surely(ledger).await?;
    let (subject, unattributed) = search::search(ledger, &found).await?;
    Ok(Preview {
        erased: ledger
            .store
            .transact(async |db| subject.count(db).await)
            .await?,
        unattributed,
        subject,
    })
}

/// Also erases the entity's events that have come since the preview.
pub async fn carry_out(ledger: &Ledger, preview: &Preview) -> Result<Erased, Error> {
    Ok(ledger
        .store
        .transact(async |db| preview.subject.erase(db).await)
        .await?)
}
