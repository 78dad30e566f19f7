//! What a pipeline is doing now, and has done lately. All of it is quick to read.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Error, Ledger};
use crate::ledger::{activity, pauses, replicas};
use crate::pg::Db;

pub use crate::ledger::activity::{KEPT, Point};
pub use crate::ledger::pauses::Requested;
pub use crate::ledger::replicas::Replica;

pub struct Pulse {
    pub replicas: Vec<Replica>,
    pub requested: Vec<Requested>,
}

pub async fn pulse(ledger: &Ledger) -> Result<Pulse, Error> {
    let read = async |db: Db<'_>| {
        Ok(Pulse {
            replicas: replicas::running(db).await?,
            requested: pauses::all(db).await?,
        })
    };
    Ok(ledger.store.transact(read).await?)
}

/// The last `span` of time, with a point for each `stretch` in which a replica ran.
pub async fn points(
    ledger: &Ledger,
    span: Duration,
    stretch: Duration,
) -> Result<Vec<Point>, Error> {
    let read = async |db: Db<'_>| activity::points(db, span, stretch).await;
    Ok(ledger.store.transact(read).await?)
}

/// Events or messages a second, by the ids of the picture's parts.
pub async fn rates(ledger: &Ledger) -> Result<BTreeMap<String, f64>, Error> {
    Ok(ledger
        .store
        .transact(async |db| activity::rates(db).await)
        .await?)
}
