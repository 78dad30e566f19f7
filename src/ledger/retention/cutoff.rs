//! Finds the time before which rows have expired. What stops repeats is pruned by the consumer's
//! progress and not by the clock, so that neither downtime nor lag reopens a duplicate.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::config::Kept;
use crate::ledger::pruning;
use crate::ledger::streams::{self, StoredStream};
use crate::model::pause::Pause;
use crate::model::record::Ends;
use crate::model::value::clamped_instant;
use crate::pg::Store;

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
    if !kept.follows_progress() {
        return Ok(now.checked_sub(span).ok());
    }
    let (last_applied, oldest_webhook) = store
        .transact(async |db| pruning::last_applied(db).await)
        .await?;
    let Some(ends) = ends else {
        return Ok(None);
    };
    let Ok(ends_seen_at) = now.checked_sub(ends.seen_at.elapsed()) else {
        return Ok(None);
    };
    // A webhook that is yet to be tried holds progress back, as an unread record does.
    let seen_at = ends_seen_at.min(oldest_webhook.unwrap_or(now));
    let progress = progress(&streams, last_applied, &ends.offsets, seen_at);
    Ok(progress.and_then(|progress| progress.checked_sub(span).ok()))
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
    let mut progress = last_read.min(ends_seen_at);
    for ((topic, partition), &end) in ends {
        let stream = by_partition.get(&(topic.as_str(), *partition));
        let next_offset = stream.map_or(0, |stream| stream.next_offset);
        if next_offset < end {
            // If it has read no record yet, how far it lags is unknown.
            let last_record = clamped_instant(stream?.record_micros?);
            progress = progress.min(last_record);
        }
    }
    Some(progress)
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
