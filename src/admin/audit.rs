//! Rereads the topics, and accounts for every record behind the stored offsets.

use std::ops::Range;

use serde::Serialize;

use super::{Error, Ledger, Progress};
use crate::config::Problem;
use crate::decode::split;
use crate::engine::{self, Decoder, Entry, Role};
use crate::ledger::streams::{self, StoredStream};
use crate::ledger::{inbox, pruning, receipts};
use crate::model::outcome::InboxState;
use crate::model::pause::Pause;
use crate::model::record::Record;
use crate::pg::Db;
use crate::source::kafka::{Inspector, gap_warnings};

/// How many missing records of a partition are named.
const EXAMPLES: usize = 100;

pub struct Audit {
    pub accounts: Vec<Account>,
    /// Of records that compaction may have removed. One that is gone cannot be found missing.
    pub warnings: Vec<Problem>,
}

/// The records of one partition, by what accounts for them.
#[derive(Default, Serialize)]
pub struct Account {
    pub topic: String,
    pub partition: i32,
    /// The offsets that were reread. Kafka no longer has any before them that were ours.
    pub from_offset: i64,
    pub to_offset: i64,
    pub receipts: u64,
    pub inbox: u64,
    /// Behind an earlier event of their entity.
    pub held: u64,
    pub discarded: u64,
    pub ignored: u64,
    pub in_gaps: u64,
    /// Older than the retention.
    pub pruned: u64,
    /// With no receipt, but read under other filters or another identity than this file's.
    pub earlier_filters: u64,
    pub missing: u64,
    pub missing_offsets: Vec<i64>,
}

impl Audit {
    pub fn missing(&self) -> u64 {
        self.accounts.iter().map(|account| account.missing).sum()
    }
}

pub async fn audit(ledger: &Ledger, progress: impl Fn(Progress)) -> Result<Audit, Error> {
    let Ledger { pipeline, store } = ledger;
    let mut decoder = Decoder::new(&ledger.engine(Role::Observer).await?);
    let mut inspector = Inspector::new(pipeline)?;
    let mut ranges: Vec<(StoredStream, Range<i64>)> = Vec::new();
    for view in inspector.views(store).await? {
        if let Some(fault) = view.fault {
            return Err(fault.into());
        }
        if let Some(stream) = view.stored {
            let offsets = stream.start_offset.max(view.log.earliest)..stream.next_offset;
            ranges.push((stream, offsets));
        }
    }
    let length = |offsets: &Range<i64>| (offsets.end - offsets.start).max(0) as u64;
    let total = ranges.iter().map(|(_, offsets)| length(offsets)).sum();

    let mut done = 0;
    let mut accounts = Vec::new();
    for (stream, offsets) in ranges {
        let gaps = store
            .transact(async |db| streams::gaps(db, stream.id).await)
            .await?;
        let same_filters_from = if stream.filters == Some(engine::filters(pipeline)) {
            stream.filters_since
        } else {
            stream.next_offset
        };
        let mut account = Account {
            topic: stream.topic.clone(),
            partition: stream.partition,
            from_offset: offsets.start,
            to_offset: offsets.end,
            ..Account::default()
        };
        let count = async |records: Vec<Record>| {
            done += records.len() as u64;
            progress(Progress { done, total });
            let mut entries: Vec<Entry> = records
                .into_iter()
                .flat_map(|record| split::records(pipeline, record))
                .map(|record| decoder.decode(record))
                .collect();
            decoder.complete(&mut entries).await?;
            let add = async |db: Db<'_>| {
                account
                    .add(db, stream.id, &entries, &gaps, same_filters_from)
                    .await
            };
            store.transact(add).await
        };
        inspector.scan(&stream, offsets, count).await?;
        accounts.push(account);
    }
    let compacted = store
        .transact(async |db| streams::open_compactions(db).await)
        .await?;
    Ok(Audit {
        accounts,
        warnings: gap_warnings(pipeline, &compacted),
    })
}

impl Account {
    fn add_stored(&mut self, state: Option<InboxState>) {
        match state {
            Some(InboxState::Discarded) => self.discarded += 1,
            Some(InboxState::Held) => self.held += 1,
            _ => self.inbox += 1,
        }
    }

    /// Records from the offset `same_filters_from` on were read under this file's filters.
    async fn add(
        &mut self,
        db: Db<'_>,
        stream: i64,
        entries: &[Entry],
        gaps: &[Range<i64>],
        same_filters_from: i64,
    ) -> Result<(), Pause> {
        // The inbox first: a retry that lands between the two reads moves a record from it to a receipt.
        // A record that could not be split at the time has one row for all its events.
        let places = |entry: &Entry| [entry.origin.stored_offset(), entry.origin.offset];
        let mut offsets: Vec<i64> = entries.iter().flat_map(places).collect();
        offsets.dedup();
        let parked = inbox::holding(db, stream, offsets).await?;
        let keys: Vec<_> = entries.iter().flat_map(Entry::receipt_keys).collect();
        // The repeats of a failing or held event share its row.
        let failing = inbox::open_keys(db, &keys).await?;
        let known = receipts::existing(db, keys).await?;
        // Last, since pruning moves these two marks before it deletes.
        let horizon = pruning::horizons(db).await?.receipts;
        let failures_pruned_before = streams::all(db)
            .await?
            .into_iter()
            .find(|stored| stored.id == stream)
            .map_or(0, |stored| stored.failures_pruned_before);

        for entry in entries {
            let offset = entry.origin.offset;
            let is_old = entry.time_micros().is_some() && entry.time_micros() <= horizon;
            let shared = entry.receipt_keys().find_map(|key| failing.get(&key));
            if let Some(&state) = places(entry).iter().find_map(|place| parked.get(place)) {
                self.add_stored(state);
            } else if entry.receipt_keys().any(|key| known.contains(&key)) {
                self.receipts += 1;
            } else if let Some(&state) = shared {
                self.add_stored(state);
            } else if entry.is_unwanted() {
                self.ignored += 1;
            } else if gaps.iter().any(|gap| gap.contains(&offset)) {
                self.in_gaps += 1;
            } else if offset < failures_pruned_before || is_old {
                self.pruned += 1;
            } else if offset < same_filters_from {
                self.earlier_filters += 1;
            } else {
                self.missing += 1;
                if self.missing_offsets.len() < EXAMPLES {
                    self.missing_offsets.push(offset);
                }
            }
        }
        Ok(())
    }
}
