//! Finds out, before a job begins, which of its events can no longer be had.

use std::collections::{BTreeMap, VecDeque};

use super::logs::{Home, Log, Logs, Scope};
use crate::ledger::journal::{self, Applied, Cursor};
use crate::ledger::pruning;
use crate::model::pause::Pause;
use crate::pg::Store;

const NAMED_AT_MOST: usize = 5;

/// What the journal holds for a job.
pub struct Survey {
    /// The entries that it needs.
    pub events: u64,
    /// Each says what is missing.
    pub missing: Vec<String>,
}

/// Why an entry's record is not there.
pub fn describe_loss(log: Option<&Log>) -> String {
    match log {
        Some(log) => match log.home {
            Home::Topic(_) => format!(
                "records of {} are gone from Kafka, or their corrections from the ledger",
                log.name()
            ),
            Home::File(_) => format!(
                "{} is gone or has changed (`--file PATH` names one that is elsewhere)",
                log.name()
            ),
            Home::Nowhere => format!("{} were not kept", log.name()),
        },
        None => "events came from a topic, a source or a file that the pipeline no longer has"
            .to_owned(),
    }
}

/// The first few, as one text.
pub fn summary(missing: &[String]) -> String {
    let more = match missing.len().saturating_sub(NAMED_AT_MOST) {
        0 => String::new(),
        more => format!("; and {more} more"),
    };
    missing[..missing.len().min(NAMED_AT_MOST)].join("; ") + &more
}

impl Logs {
    /// Whether the entry is the job's, by its source and its time.
    pub fn covers(&self, scope: &Scope, applied: &Applied) -> bool {
        let log = self.by_stream.get(&applied.stream);
        !self.foreign.contains(&applied.stream)
            && scope.from.is_none_or(|from| applied.at >= from)
            && log.is_none_or(|log| applied.offset >= log.floor)
    }
}

/// `needs` sees every entry after the cursor, with whether its stream is known. It says whether the
/// job's result would be wrong without it.
pub async fn survey(
    store: &Store,
    logs: &Logs,
    scope: &Scope,
    cursor: &Cursor,
    mut needs: impl FnMut(&Applied, bool) -> bool,
) -> Result<Survey, Pause> {
    let (end, horizons) = store
        .transact(async |db| Ok((journal::end(db).await?, pruning::horizons(db).await?)))
        .await?;
    let mut events = 0;
    let mut lost = BTreeMap::new();
    let mut next = cursor.entry;
    let mut entries = VecDeque::new();
    while next < end {
        next = store
            .transact(async |db| {
                journal::read(db, &scope.handlers, (next, end), &mut entries).await
            })
            .await?;
        for applied in entries.drain(..).filter(|own| logs.covers(scope, own)) {
            let log = logs.by_stream.get(&applied.stream);
            if needs(&applied, log.is_some()) {
                events += 1;
                if !log.is_some_and(|log| log.has(applied.offset)) {
                    lost.entry(log.map(|log| log.stream.id))
                        .or_insert_with(|| describe_loss(log));
                }
            }
        }
    }

    let mut missing: Vec<String> = lost.into_values().collect();
    let from = scope.from.map(|from| from.as_microsecond());
    if horizons.receipts.is_some() && horizons.receipts >= from {
        missing.push("`retention` has pruned receipts".to_owned());
    }
    for log in logs.by_stream.values() {
        let Home::Topic(stored) = &log.home else {
            continue;
        };
        let start = stored.start_offset;
        let read = cursor.offsets.get(&stored.id).copied().unwrap_or_default();
        if log.position(cursor) < start {
            missing.push(format!(
                "the pipeline adopted {} at offset {start}",
                log.name()
            ));
        } else if scope.reads_ignored
            && log.floor <= log.offsets.start
            && start.max(read) < log.offsets.start.min(log.offsets.end)
        {
            missing.push(describe_loss(Some(log)));
        }
    }
    missing.sort();
    missing.dedup();
    Ok(Survey { events, missing })
}
