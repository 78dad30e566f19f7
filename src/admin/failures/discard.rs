//! Erases failures' payloads, and treats their ids as done.

use super::Choice;
use crate::admin::{Error, Ledger, Progress, Released, entity};
use crate::ledger::entities;
use crate::ledger::inbox::Filter;
use crate::pg::Db;

pub struct Preview {
    pub events: u64,
    /// Leaves out events that are parked after the preview, since no one has agreed to those.
    filter: Filter,
}

pub async fn preview(ledger: &Ledger, choice: &Choice) -> Result<Preview, Error> {
    let filter = choice.for_discarding(ledger).await?;
    // Rows that are named are meant whatever becomes of them.
    let fix = async |db: Db<'_>| match choice.ids.is_empty() && choice.entity.is_empty() {
        true => filter.clone().frozen(db).await,
        false => filter.as_of_now(db).await,
    };
    let (filter, events) = ledger.store.transact(fix).await?;
    Ok(Preview {
        events: events as u64,
        filter,
    })
}

/// Returns how many were discarded, and what became of the events that they held.
pub async fn carry_out(
    ledger: &Ledger,
    preview: Preview,
    progress: impl Fn(Progress),
) -> Result<(u64, Released), Error> {
    let total = preview.events;
    let mut done = 0;
    let mut released = Vec::new();
    loop {
        let (discarded, more) = ledger
            .store
            .transact(async |db| entities::discard(db, &preview.filter).await)
            .await?;
        if discarded == 0 {
            released.sort_unstable();
            released.dedup();
            return Ok((done, entity::release(ledger, &released).await?));
        }
        released.extend(more);
        done += discarded as u64;
        progress(Progress { done, total });
    }
}
