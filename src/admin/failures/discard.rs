//! Erases failures' payloads, and treats their ids as done.

use super::Choice;
use crate::admin::{Error, Ledger, Progress};
use crate::ledger::inbox::{self, Filter};

pub struct Preview {
    pub events: u64,
    /// Leaves out events that are parked after the preview, since no one has agreed to those.
    filter: Filter,
}

pub async fn preview(ledger: &Ledger, choice: &Choice) -> Result<Preview, Error> {
    let filter = choice.for_discarding(ledger).await?;
    let (filter, events) = ledger
        .store
        .transact(async |db| filter.as_of_now(db).await)
        .await?;
    Ok(Preview {
        events: events as u64,
        filter,
    })
}

/// Returns how many were discarded.
pub async fn carry_out(
    ledger: &Ledger,
    preview: Preview,
    progress: impl Fn(Progress),
) -> Result<u64, Error> {
    let total = preview.events;
    let mut done = 0;
    loop {
        let discarded = ledger
            .store
            .transact(async |db| inbox::discard(db, &preview.filter).await)
            .await?;
        if discarded == 0 {
            return Ok(done);
        }
        done += discarded as u64;
        progress(Progress { done, total });
    }
}
