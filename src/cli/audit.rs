//! `counterfoil audit`: rereads the topics, and accounts for every record behind the stored offsets.

use std::ops::Range;
use std::path::PathBuf;

use serde::Serialize;

use super::ledger::{Ledger, progress};
use super::{Error, output};
use crate::engine::{self, Decoder, Entry, Role};
use crate::ledger::streams::{self, StoredStream};
use crate::ledger::{inbox, pruning, receipts};
use crate::model::pause::Pause;
use crate::pg::Db;
use crate::source::kafka::{Inspector, View, gap_warnings};

/// How many missing records of a partition are named.
const EXAMPLES: usize = 100;

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
}

/// The records of one partition, by what accounts for them.
#[derive(Default, Serialize)]
struct Account {
    topic: String,
    partition: i32,
    /// The offsets that were reread. Kafka no longer has any before them that were ours.
    from_offset: i64,
    to_offset: i64,
    receipts: u64,
    inbox: u64,
    discarded: u64,
    ignored: u64,
    in_gaps: u64,
    /// Older than the retention.
    pruned: u64,
    /// With no receipt, but read under other filters or another identity than this file's.
    earlier_filters: u64,
    missing: u64,
    missing_offsets: Vec<i64>,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let ledger = Ledger::open(&arguments.file).await?;
    let mut decoder = Decoder::new(&ledger.engine(Role::Observer).await?);
    let mut inspector = Inspector::new(&ledger.pipeline)?;
    let views = inspector.views(&ledger.store).await?;
    if let Some(fault) = views.iter().find_map(|view| view.fault.clone()) {
        return Err(fault.into());
    }
    let behind = |view: &View| {
        view.stored.clone().map(|stored| {
            (
                stored.start_offset.max(view.log.earliest)..stored.next_offset,
                stored,
            )
        })
    };
    let wanted: Vec<(Range<i64>, StoredStream)> = views.iter().filter_map(behind).collect();
    let bar = progress(
        wanted
            .iter()
            .map(|(offsets, _)| offsets.end - offsets.start)
            .sum(),
    );
    let mut accounts = Vec::new();
    for (offsets, stream) in wanted {
        let gaps = ledger
            .store
            .transact(async |db| streams::gaps(db, stream.id).await)
            .await?;
        let judged_from = if stream.filters == Some(engine::filters(&ledger.pipeline)) {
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
        let check = async |records: Vec<_>| {
            bar.inc(records.len() as u64);
            let mut entries: Vec<Entry> = records
                .into_iter()
                .map(|record| decoder.decode(record))
                .collect();
            decoder.complete(&mut entries).await?;
            ledger
                .store
                .transact(async |db| {
                    account
                        .add(db, stream.id, &entries, &gaps, judged_from)
                        .await
                })
                .await
        };
        inspector.scan(&stream, offsets, check).await?;
        accounts.push(account);
    }
    drop(bar);
    // A record that is gone cannot be found missing.
    let compacted = ledger
        .store
        .transact(async |db| streams::open_compactions(db).await)
        .await?;
    for warning in gap_warnings(&ledger.pipeline, &compacted) {
        tracing::warn!(
            cause = warning.cause,
            fix = warning.fix,
            "not every record can be accounted for"
        );
    }

    if json {
        accounts.iter().try_for_each(output::json_line)
    } else {
        print(&accounts)
    }?;
    match accounts.iter().map(|account| account.missing).sum() {
        0 => Ok(()),
        missing @ 1u64.. => Err(Error::failed(
            format!("{missing} records are not accounted for"),
            "find what removed their receipts; `counterfoil rewind` would apply them again",
        )),
    }
}

impl Account {
    async fn add(
        &mut self,
        db: Db<'_>,
        stream: i64,
        entries: &[Entry],
        gaps: &[Range<i64>],
        judged_from: i64,
    ) -> Result<(), Pause> {
        // The inbox first: a retry that lands between the two reads moves a record from it to a receipt.
        let parked = inbox::holding(
            db,
            stream,
            entries.iter().map(|entry| entry.origin.offset).collect(),
        )
        .await?;
        let known =
            receipts::existing(db, entries.iter().flat_map(Entry::receipt_keys).collect()).await?;
        // Last, since a sweep moves these before it deletes.
        let horizon = pruning::horizons(db).await?.receipts;
        let marks = streams::all(db)
            .await?
            .into_iter()
            .find(|stored| stored.id == stream)
            .unwrap_or_default();
        for entry in entries {
            let is_old = entry.time_micros().is_some() && entry.time_micros() <= horizon;
            let offset = entry.origin.offset;
            let count = match () {
                () if parked.get(&offset) == Some(&true) => &mut self.discarded,
                () if parked.contains_key(&offset) => &mut self.inbox,
                () if entry.receipt_keys().any(|key| known.contains(&key)) => &mut self.receipts,
                () if entry.is_unwanted() => &mut self.ignored,
                () if gaps.iter().any(|gap| gap.contains(&offset)) => &mut self.in_gaps,
                () if offset < marks.failures_pruned_before || is_old => &mut self.pruned,
                () if offset < judged_from => &mut self.earlier_filters,
                () => {
                    self.missing_offsets
                        .extend((self.missing_offsets.len() < EXAMPLES).then_some(offset));
                    &mut self.missing
                }
            };
            *count += 1;
        }
        Ok(())
    }
}

fn print(accounts: &[Account]) -> std::io::Result<()> {
    let row = |account: &Account| {
        let counts = [
            account.receipts,
            account.inbox,
            account.discarded,
            account.ignored,
            account.in_gaps,
            account.pruned,
            account.earlier_filters,
            account.missing,
        ];
        let place = [
            format!("{}/{}", account.topic, account.partition),
            format!("{}..{}", account.from_offset, account.to_offset),
        ];
        place
            .into_iter()
            .chain(counts.map(|count| count.to_string()))
            .collect()
    };
    output::table(
        &[
            "PARTITION",
            "OFFSETS",
            "RECEIPT",
            "INBOX",
            "DISCARDED",
            "IGNORED",
            "GAP",
            "PRUNED",
            "EARLIER FILTERS",
            "MISSING",
        ],
        accounts.iter().map(row),
    )?;
    for Account {
        topic,
        partition,
        missing_offsets,
        ..
    } in accounts
    {
        missing_offsets.iter().try_for_each(|offset| {
            output::line(&format!("Missing: {topic}/{partition}@{offset}"))
        })?;
    }
    Ok(())
}
