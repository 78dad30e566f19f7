//! Reads failures.

use std::time::{Duration, Instant};

use super::Choice;
use crate::admin::{Error, Ledger};
use crate::ledger::inbox::{self, Filter};
use crate::pg::Db;

pub use crate::ledger::inbox::{Cause, Contents, Listed};

/// For how long `browse` goes on looking for more.
const BROWSE_FOR: Duration = Duration::from_millis(100);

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

/// Up to `most` of the chosen failures with an id up to `last`, newest first, and the id to go on
/// from. It returns soon, so a page may be short, or empty, and still not be the last.
pub async fn browse(
    ledger: &Ledger,
    choice: &Choice,
    mut last: i64,
    most: usize,
) -> Result<(Vec<Listed>, Option<i64>), Error> {
    let filter = choice.for_reading(ledger).await?;
    let deadline = Instant::now() + BROWSE_FOR;
    let browse = async |db: Db<'_>| {
        let mut found = Vec::new();
        loop {
            let (rows, next) = filter.browse(db, last, most - found.len()).await?;
            found.extend(rows);
            match next {
                Some(next) if found.len() < most && Instant::now() < deadline => last = next,
                _ => return Ok((found, next)),
            }
        }
    };
    Ok(ledger.store.transact(browse).await?)
}

/// Those that a retry of these ids would take. Fails if one is not waiting or dead.
pub async fn open_by_id(ledger: &Ledger, choice: &Choice) -> Result<Vec<Listed>, Error> {
    let filter = choice.for_retrying(ledger).await?;
    Ok(ledger
        .store
        .transact(async |db| filter.list(db, 0).await)
        .await?)
}

/// In any state.
pub async fn one(ledger: &Ledger, id: i64) -> Result<Option<Listed>, Error> {
    let filter = Filter {
        with_closed: true,
        ids: vec![id],
        ..Filter::default()
    };
    Ok(ledger
        .store
        .transact(async |db| filter.list(db, 0).await)
        .await?
        .pop())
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
