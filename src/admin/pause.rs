//! Stops the replicas from applying events, and lets them go on.

use super::{Error, Ledger};
use crate::ledger::decisions::{self, Decision};
use crate::ledger::migrate;
use crate::ledger::pauses::{self, Requested};
use crate::pg::Db;

const LONGEST_REASON: usize = 500;

/// Returns once no transaction of the pipeline is in flight, with all the pauses that now hold.
pub async fn pause(
    ledger: &Ledger,
    source: Option<&str>,
    reason: Option<&str>,
) -> Result<Vec<Requested>, Error> {
    source.map(|name| ledger.source_index(name)).transpose()?;
    if reason.is_some_and(|text| text.chars().count() > LONGEST_REASON) {
        let cause = format!("the reason is longer than {LONGEST_REASON} characters");
        return Err(Error::bad_request(cause, "shorten it"));
    }
    migrate::migrate(&ledger.store).await?;
    let pause = async |db: Db<'_>| {
        pauses::add(db, source, reason).await?;
        decisions::record(db, Decision::Pause { source, reason }).await?;
        pauses::all(db).await
    };
    Ok(ledger.store.transact(pause).await?)
}

/// With no source, ends every pause. Returns those that still hold.
pub async fn resume(ledger: &Ledger, source: Option<&str>) -> Result<Vec<Requested>, Error> {
    let resume = async |db: Db<'_>| {
        let before = pauses::all(db).await?;
        let is_paused = |name| before.iter().any(|own| own.source.as_deref() == name);
        if source.is_some() && is_paused(None) {
            let fix = "resume all of it, and pause the sources that are to wait";
            return Err(Error::failed("the whole pipeline is paused", fix));
        }
        if before.is_empty() || source.is_some() && !is_paused(source) {
            source.map(|name| ledger.source_index(name)).transpose()?;
            return Ok(before);
        }
        pauses::remove(db, source).await?;
        decisions::record(db, Decision::Resume { source }).await?;
        Ok(pauses::all(db).await?)
    };
    ledger.store.transact_or(resume).await
}
