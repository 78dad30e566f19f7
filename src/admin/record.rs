//! Reads and adds to the record of who did what.

use super::{Error, Ledger};
use crate::ledger::decisions;
use crate::pg::Db;

pub use crate::ledger::decisions::{Decision, Recorded, acting_for, login};

pub async fn add(ledger: &Ledger, decision: Decision<'_>) -> Result<(), Error> {
    let record = async |db: Db<'_>| decisions::record(db, decision).await;
    Ok(ledger.store.transact(record).await?)
}

/// Up to `most` of those with an id up to `last`, newest first.
pub async fn list(
    ledger: &Ledger,
    last: i64,
    most: usize,
    with_looks: bool,
) -> Result<Vec<Recorded>, Error> {
    let read = async |db: Db<'_>| decisions::list(db, last, most as i64, with_looks).await;
    Ok(ledger.store.transact(read).await?)
}
