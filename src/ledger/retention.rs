//! Applies `retention`. What stops repeats is pruned by the consumer's progress, so that neither
//! downtime nor lag reopens a duplicate.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::streams::{self, StoredStream};
use super::{outbox, pruning, receipts};
use crate::config::Kept;
use crate::model::pause::Pause;
use crate::model::record::Ends;
use crate::model::value::clamped_instant;
use crate::pg::{Db, Store};

const PAGES_AT_ONCE: i64 = 128;
/// A sweep rests this many times as long as it has worked, to leave Postgres to the consumer.
const REST: u32 = 4;

/// Each sweep reads a whole table, so it waits until about a tenth of that has expired.
pub fn sweep_period(span: Duration) -> Duration {
    (span / 10).clamp(Duration::from_secs(1), Duration::from_hours(24))
}

/// The time before which rows have expired; `None` while the consumer's progress is unknown.
pub async fn cutoff(
    store: &Store,
    kept: Kept,
    span: Duration,
    ends: Option<&Ends>,
) -> Result<Option<Timestamp>, Pause> {
    let (now, streams) = store
        .transact(async |db| Ok((db.now().await?, streams::all(db).await?)))
        .await?;
    let from = if kept.follows_progress() {
        let (last_applied, oldest_webhook) = store
            .transact(async |db| pruning::last_applied(db).await)
            .await?;
        let seen_at = |ends: &Ends| {
            Some(
                now.checked_sub(ends.seen_at.elapsed())
                    .ok()?
                    .min(oldest_webhook.unwrap_or(now)),
            )
        };
        ends.and_then(|ends| progress(&streams, last_applied, &ends.offsets, seen_at(ends)?))
    } else {
        Some(now)
    };
    Ok(from.and_then(|from| from.checked_sub(span).ok()))
}

/// A time before which every record that was produced has been read. It stands still while the
/// consumer does, and a partition that lags holds it at its last record.
fn progress(
    streams: &[StoredStream],
    last_applied: Option<Timestamp>,
    ends: &HashMap<(String, i32), i64>,
    ends_seen_at: Timestamp,
) -> Option<Timestamp> {
    let last_read = streams
        .iter()
        .filter(|stream| stream.record_micros.is_some())
        .map(|stream| stream.updated_at)
        .chain(last_applied)
        .max()?;
    let by_partition: HashMap<_, _> = streams
        .iter()
        .map(|stream| ((stream.topic.as_str(), stream.partition), stream))
        .collect();
    ends.iter().try_fold(
        last_read.min(ends_seen_at),
        |progress, ((topic, partition), &end)| {
            let stream = by_partition.get(&(topic.as_str(), *partition));
            if stream.map_or(0, |stream| stream.next_offset) >= end {
                return Some(progress);
            }
            Some(progress.min(clamped_instant(stream?.record_micros?)))
        },
    )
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
        let cutoff = self.cutoff;
        let mut after = Some(0);
        let mut last_batch = None;
        while let Some(first) = after {
            let first = match self
                .step(async |db| pruning::next_expired(db, cutoff, first).await)
                .await?
            {
                Ok(first) => first,
                Err(further) => {
                    after = further;
                    continue;
                }
            };
            let mark = async |db: Db<'_>| {
                // Writers that read the old horizon finish first, and still meet the receipts.
                receipts::open(db, true).await?;
                let expired = pruning::mark_expired(db, cutoff, first).await?;
                if let Some(newest) = expired.newest_event {
                    pruning::raise_horizon(db, Kept::Receipts.name(), newest).await?;
                }
                Ok(expired)
            };
            let expired = self.step(mark).await?;
            after = expired.go_on_after;
            last_batch = last_batch.max(expired.last_batch);
        }
        let Some(last_batch) = last_batch else {
            return Ok(());
        };
        let extent = self.extent().await?;
        for pages in page_ranges(extent.pages) {
            let deleted = self
                .step(async |db| pruning::delete_receipts(db, pages, cutoff, last_batch).await)
                .await?;
            self.count(deleted);
        }
        // A table that was rewritten may have moved receipts behind the sweep, and the next one
        // finds those by their batches.
        let mut after = (self.extent().await?.file == extent.file).then_some(0);
        while let Some(first) = after {
            after = self
                .step(async |db| pruning::delete_batches(db, cutoff, first, last_batch).await)
                .await?;
        }
        Ok(())
    }

    /// Raises the horizon only once there is something to forget.
    async fn keys(&mut self) -> Result<(), Pause> {
        let kept = self.kept;
        let cutoff = self.cutoff;
        let mut may_forget = false;
        for pages in page_ranges(self.extent().await?.pages) {
            loop {
                match self
                    .step(async |db| {
                        pruning::delete_keys(db, kept, pages.clone(), cutoff, may_forget).await
                    })
                    .await?
                {
                    Some(deleted) => break self.count(deleted),
                    None => self.announce_horizon().await?,
                }
                may_forget = true;
            }
        }
        Ok(())
    }

    async fn announce_horizon(&self) -> Result<(), Pause> {
        let raise = async |db: Db<'_>, part: &str| {
            receipts::open(db, true).await?;
            pruning::raise_horizon(db, part, self.cutoff).await
        };
        self.store
            .transact(async |db| raise(db, self.kept.name()).await)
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
            let raise_theirs =
                async |db: Db<'_>| raise(Db { pipeline, ..db }, pruning::MARKERS).await;
            self.store.transact(raise_theirs).await?;
        }
        Ok(())
    }

    async fn failures(&mut self) -> Result<(), Pause> {
        let cutoff = self.cutoff;
        let delete = async |db: Db<'_>| {
            receipts::open(db, true).await?;
            pruning::delete_failures(db, cutoff).await
        };
        while let deleted @ 1.. = self.step(delete).await? {
            self.count(deleted);
        }
        Ok(())
    }

    async fn messages(&mut self) -> Result<(), Pause> {
        let cutoff = self.cutoff;
        let mut after = Some(0);
        while let Some(first) = after {
            let (deleted, further) = self
                .step(async |db| outbox::prune(db, cutoff, first).await)
                .await?;
            self.count(deleted);
            after = further;
        }
        Ok(())
    }

    async fn extent(&self) -> Result<pruning::Extent, Pause> {
        self.store
            .transact(async |db| pruning::extent(db, self.kept).await)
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

fn page_ranges(pages: i64) -> impl Iterator<Item = Range<i64>> {
    (0..pages)
        .step_by(PAGES_AT_ONCE as usize)
        .map(|first| first..first + PAGES_AT_ONCE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_waits_for_the_slowest_partition_and_never_for_an_idle_one() {
        let at = |seconds| Timestamp::from_second(seconds).unwrap();
        let stream = |partition, record: Option<i64>, updated| StoredStream {
            topic: "t".into(),
            partition,
            next_offset: 10,
            record_micros: record.map(|seconds| seconds * 1_000_000),
            updated_at: at(updated),
            ..StoredStream::default()
        };
        let streams = [
            stream(0, Some(5), 6),
            stream(1, Some(50), 60),
            stream(2, None, 90),
        ];
        let progress = |ends: &[i64], seen| {
            let ends = ends
                .iter()
                .zip(0..)
                .map(|(&end, partition)| (("t".to_owned(), partition), end))
                .collect();
            progress(&streams, None, &ends, at(seen)).map(Timestamp::as_second)
        };
        assert_eq!(progress(&[10, 10, 10, 0], 1000), Some(60));
        assert_eq!(progress(&[10, 10, 10], 55), Some(55));
        assert_eq!(progress(&[10, 11, 10], 1000), Some(50));
        assert_eq!(progress(&[11, 11, 10], 1000), Some(5));
        assert_eq!(progress(&[10, 10, 11], 1000), None);
        assert_eq!(progress(&[10, 10, 10, 1], 1000), None);
    }
}
