//! Deletes expired rows, in short transactions with rests between them.

use std::ops::Range;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::config::Kept;
use crate::ledger::pruning::{self, Expired, NextExpired};
use crate::ledger::{entities, outbox, receipts, timeline};
use crate::model::pause::Pause;
use crate::pg::{Db, Store};

const PAGES_AT_ONCE: i64 = 128;
/// A sweep rests this many times as long as it has worked, to leave Postgres to the consumer.
const REST: u32 = 4;

/// Each sweep reads a whole table, so it waits until about a tenth of that has expired.
pub fn sweep_period(span: Duration) -> Duration {
    (span / 10).clamp(Duration::from_secs(1), Duration::from_hours(24))
}

/// Deletes what expired before `cutoff`, and returns how many rows. It may be stopped at any point.
/// `report` gets the number deleted so far.
pub async fn sweep(
    store: &Store,
    kept: Kept,
    cutoff: Timestamp,
    report: impl Fn(u64),
) -> Result<u64, Pause> {
    let mut sweep = Sweep {
        store,
        kept,
        cutoff,
        deleted: 0,
        report,
    };
    match kept {
        Kept::Receipts => sweep.receipts().await?,
        Kept::BusinessKeys | Kept::Guards => sweep.keys().await?,
        Kept::Failures => sweep.failures().await?,
        Kept::Outbox => sweep.messages().await?,
    }
    Ok(sweep.deleted)
}

struct Sweep<'a, Report> {
    store: &'a Store,
    kept: Kept,
    cutoff: Timestamp,
    deleted: u64,
    report: Report,
}

impl<Report: Fn(u64)> Sweep<'_, Report> {
    async fn receipts(&mut self) -> Result<(), Pause> {
        let Some(last_batch) = self.mark_expired_batches().await? else {
            return Ok(());
        };
        let cutoff = self.cutoff;
        let receipts = self.extent("receipt").await?;
        for pages in page_ranges(receipts.pages) {
            let deleted = self
                .step(async |db| pruning::delete_receipts(db, pages, cutoff, last_batch).await)
                .await?;
            self.count(deleted);
        }
        let timeline = self.extent("timeline").await?;
        for pages in page_ranges(timeline.pages) {
            self.step(async |db| timeline::delete_expired(db, pages, cutoff, last_batch).await)
                .await?;
        }
        for pages in page_ranges(self.extent("entity").await?.pages) {
            self.step(async |db| entities::delete_idle(db, pages).await)
                .await?;
        }
        // A table that was rewritten may have moved rows behind the sweep. The batches then
        // stay, since the next sweep finds those rows by them.
        if self.extent("receipt").await?.file != receipts.file
            || self.extent("timeline").await?.file != timeline.file
        {
            return Ok(());
        }
        let mut next = Some(0);
        while let Some(after) = next {
            next = self
                .step(async |db| pruning::delete_batches(db, cutoff, after, last_batch).await)
                .await?;
        }
        Ok(())
    }

    /// Raises the horizon past every expired batch, and returns the last one's id.
    async fn mark_expired_batches(&self) -> Result<Option<i64>, Pause> {
        let cutoff = self.cutoff;
        let mut next = Some(0);
        let mut last_batch = None;
        while let Some(after) = next {
            let found = self
                .step(async |db| pruning::next_expired(db, cutoff, after).await)
                .await?;
            next = match found {
                NextExpired::Found { after } => {
                    let expired = self
                        .step(async |db| mark_expired(db, cutoff, after).await)
                        .await?;
                    last_batch = last_batch.max(expired.last_batch);
                    expired.go_on_after
                }
                NextExpired::NotYet { go_on_after } => Some(go_on_after),
                NextExpired::NoMore => None,
            };
        }
        Ok(last_batch)
    }

    /// Raises the horizon only once there is something to forget.
    async fn keys(&mut self) -> Result<(), Pause> {
        let mut may_forget = false;
        for pages in page_ranges(self.extent(pruning::table(self.kept)).await?.pages) {
            loop {
                if let Some(deleted) = self.delete_keys(pages.clone(), may_forget).await? {
                    self.count(deleted);
                    break;
                }
                self.announce_horizon().await?;
                may_forget = true;
            }
        }
        Ok(())
    }

    async fn delete_keys(&self, pages: Range<i64>, may_forget: bool) -> Result<Option<u64>, Pause> {
        let kept = self.kept;
        let cutoff = self.cutoff;
        self.step(async |db| pruning::delete_keys(db, kept, pages, cutoff, may_forget).await)
            .await
    }

    async fn announce_horizon(&self) -> Result<(), Pause> {
        let cutoff = self.cutoff;
        self.store
            .transact(async |db| raise_horizon(db, self.kept.name(), cutoff).await)
            .await?;
        if self.kept != Kept::Guards {
            return Ok(());
        }
        // Pipelines that write the same tables lose these delete markers too.
        let others = self
            .store
            .transact(async |db| pruning::sharing_markers(db).await)
            .await?;
        for (pipeline, _) in &others {
            let raise_theirs = async |db: Db<'_>| {
                let theirs = Db { pipeline, ..db };
                raise_horizon(theirs, pruning::MARKERS, cutoff).await
            };
            self.store.transact(raise_theirs).await?;
        }
        Ok(())
    }

    async fn failures(&mut self) -> Result<(), Pause> {
        let cutoff = self.cutoff;
        let delete = async |db: Db<'_>| {
            wait_for_writers(db).await?;
            pruning::delete_failures(db, cutoff).await
        };
        loop {
            let deleted = self.step(delete).await?;
            if deleted == 0 {
                return Ok(());
            }
            self.count(deleted);
        }
    }

    async fn messages(&mut self) -> Result<(), Pause> {
        let cutoff = self.cutoff;
        let mut next = Some(0);
        while let Some(after) = next {
            let (deleted, go_on_after) = self
                .step(async |db| outbox::prune(db, cutoff, after).await)
                .await?;
            self.count(deleted);
            next = go_on_after;
        }
        Ok(())
    }

    async fn extent(&self, table: &str) -> Result<pruning::Extent, Pause> {
        self.store
            .transact(async |db| pruning::extent(db, table).await)
            .await
    }

    /// One transaction, and then a rest.
    async fn step<T>(
        &self,
        work: impl AsyncFnOnce(Db<'_>) -> Result<T, Pause>,
    ) -> Result<T, Pause> {
        let started = Instant::now();
        let output = self.store.transact(work).await?;
        tokio::time::sleep((started.elapsed() * REST).min(Duration::from_secs(1))).await;
        Ok(output)
    }

    fn count(&mut self, deleted: u64) {
        self.deleted += deleted;
        (self.report)(self.deleted);
    }
}

/// Takes the pipeline's lock exclusively. Writers that read the old horizon finish first, and so
/// still meet the rows that are about to go.
async fn wait_for_writers(db: Db<'_>) -> Result<(), Pause> {
    receipts::open(db, true).await?;
    Ok(())
}

async fn raise_horizon(db: Db<'_>, part: &str, horizon: Timestamp) -> Result<(), Pause> {
    wait_for_writers(db).await?;
    pruning::raise_horizon(db, part, horizon).await
}

/// Marks the next expired batches, and raises the receipts' horizon to their newest event.
async fn mark_expired(db: Db<'_>, cutoff: Timestamp, after: i64) -> Result<Expired, Pause> {
    wait_for_writers(db).await?;
    let expired = pruning::mark_expired(db, cutoff, after).await?;
    if let Some(newest) = expired.newest_event {
        pruning::raise_horizon(db, Kept::Receipts.name(), newest).await?;
    }
    Ok(expired)
}

fn page_ranges(pages: i64) -> impl Iterator<Item = Range<i64>> {
    (0..pages)
        .step_by(PAGES_AT_ONCE as usize)
        .map(|first| first..first + PAGES_AT_ONCE)
}
