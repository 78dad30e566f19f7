//! Reads failures.

use super::Choice;
use crate::admin::{Error, Ledger};
use crate::ledger::inbox::{self, Filter};

pub use crate::ledger::inbox::{Cause, Contents, Listed};

/// The chosen failures, oldest first. They come in pages, so that any number takes little memory.
pub struct Pages<'a> {
    ledger: &'a Ledger,
    filter: Filter,
    after: i64,
}

/// Starts after the failure with the id `after`; 0 starts at the first.
pub async fn list<'a>(ledger: &'a Ledger, choice: &Choice, after: i64) -> Result<Pages<'a>, Error> {
    Ok(Pages {
        ledger,
        filter: choice.for_reading(ledger).await?,
        after,
    })
}

impl Pages<'_> {
    /// No page is empty.
    pub async fn next(&mut self) -> Result<Option<Vec<Listed>>, Error> {
        let page = self
            .ledger
            .store
            .transact(async |db| self.filter.list(db, self.after).await)
            .await?;
        let Some(last) = page.last() else {
            return Ok(None);
        };
        self.after = last.id;
        Ok(Some(page))
    }
}

/// The chosen failures, grouped by their cause.
pub async fn summarize(ledger: &Ledger, choice: &Choice) -> Result<Vec<Cause>, Error> {
    let filter = choice.for_reading(ledger).await?;
    let causes = ledger.store.transact(async |db| filter.causes(db).await);
    Ok(causes.await?)
}

/// The key, headers and payload of a failure that `list` gave.
pub async fn show(ledger: &Ledger, failure: &Listed) -> Result<Contents, Error> {
    let contents = ledger
        .store
        .transact(async |db| inbox::contents(db, failure.id).await);
    Ok(contents.await?)
}
