//! Reads the batches as a journal: which records were applied, in which order, and by which handlers.

use std::collections::{BTreeMap, VecDeque};

use bytes::Buf;
use foldhash::HashMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::batches::{Cause, read_effect};
use super::receipts::ENTRY_BITS;
use crate::model::outcome::Effect;
use crate::model::pause::Pause;
use crate::model::record::StoredOffset;
use crate::pg::Db;

const BATCHES_AT_ONCE: usize = 5000;
const BYTES_AT_ONCE: usize = 256 << 10;

/// A place in the journal and in the streams. Jobs store it, so do not rename its fields.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// The first entry that has not been read.
    pub entry: i64,
    /// For each stream, the first offset that has not been read.
    pub offsets: BTreeMap<i64, i64>,
    /// The number of the last record that was read. Records that no entry names get one too, so
    /// these run a little ahead of the entries'.
    pub arrival: i64,
}

/// An event's first application.
#[derive(Clone)]
pub struct Applied {
    /// As its receipt has it.
    pub entry: i64,
    pub stream: i64,
    pub offset: i64,
    pub element: Option<u16>,
    pub at: Timestamp,
    pub layout: i64,
    /// For each handler that was asked about. `Unseen` for one that its file lacked.
    pub effects: SmallVec<[Effect; 8]>,
    /// Whether no handler wanted it, and it has only used up its entity's number.
    pub was_ignored: bool,
    pub is_by_backfill: bool,
    /// Whether it was retried after later events may have been applied.
    pub is_late: bool,
}

impl Applied {
    /// Its batch, if a backfill has applied it in its turn. A replay takes it where it first came.
    pub fn backfilled_in(&self) -> Option<i64> {
        (self.is_by_backfill && !self.is_late).then(|| batch_of(self.entry))
    }

    /// Its stream, and its offset as that is stored.
    pub fn position(&self) -> (i64, i64) {
        (self.stream, StoredOffset::new(self.offset, self.element).0)
    }
}

/// The number of a batch's first entry.
pub fn first_entry(batch: i64) -> i64 {
    batch << ENTRY_BITS
}

pub fn batch_of(entry: i64) -> i64 {
    entry >> ENTRY_BITS
}

/// The entry after the last. While the pipeline's lock is held alone, none before it can still come.
pub async fn end(db: Db<'_>) -> Result<i64, Pause> {
    let sql = format!("SELECT coalesce(max(id), 0) FROM {}.batch", db.schema);
    let last: i64 = db.query_one(&sql, &[]).await?.try_get(0)?;
    Ok(first_entry(last + 1))
}

/// The handlers of each file that the pipeline has had.
pub async fn layouts(db: Db<'_>) -> Result<HashMap<i64, Vec<String>>, Pause> {
    let sql = format!(
        "SELECT id, handlers FROM {}.layout WHERE pipeline = $1",
        db.schema
    );
    let rows = db.query(&sql, &[&db.pipeline]).await?;
    rows.iter()
        .map(|row| Ok((row.try_get(0)?, row.try_get(1)?)))
        .collect()
}

/// Adds some entries from `from` on, and before `end`. Returns where to go on.
pub async fn read(
    db: Db<'_>,
    handlers: &[String],
    (from, end): (i64, i64),
    entries: &mut VecDeque<Applied>,
) -> Result<i64, Pause> {
    let layouts = layouts(db).await?;
    let sql = format!(
        "SELECT id, layout, applied_at, streams, entries, coalesce(is_late, false) FROM (
             SELECT *, sum(length(entries)) OVER (ORDER BY id) - length(entries) AS bytes_before
             FROM (SELECT * FROM {}.batch WHERE id >= $1 AND id < $2 AND layout = ANY ($3) ORDER BY id LIMIT {BATCHES_AT_ONCE}) AS page
         ) AS sized WHERE bytes_before < {BYTES_AT_ONCE} ORDER BY id",
        db.schema
    );
    let ids: Vec<i64> = layouts.keys().copied().collect();
    let rows = db
        .query(&sql, &[&batch_of(from), &batch_of(end), &ids])
        .await?;
    let mut next = end;
    for row in &rows {
        let batch: i64 = row.try_get(0)?;
        let layout: i64 = row.try_get(1)?;
        let at = row.try_get(2)?;
        let streams: Vec<i64> = row.try_get(3)?;
        let packed: &[u8] = row.try_get(4)?;
        let is_late = row.try_get(5)?;
        let names = layouts.get(&layout).map_or(&[][..], Vec::as_slice);
        let place = |handler| names.iter().position(|name| name == handler);
        let places: Vec<Option<usize>> = handlers.iter().map(place).collect();

        let numbered = packed
            .chunks_exact(10 + names.len())
            .zip(first_entry(batch)..);
        for (mut bytes, entry) in numbered.filter(|(_, entry)| *entry >= from) {
            let stream = streams.get(usize::from(bytes.get_u16())).copied();
            let offset = StoredOffset(bytes.get_i64());
            let cause = bytes.first().map(|&code| read_effect(code).1);
            if cause == Some(Cause::Addition) {
                continue;
            }
            let effect = |place: usize| read_effect(bytes[place]).0;
            entries.push_back(Applied {
                entry,
                stream: stream.unwrap_or_default(),
                offset: offset.offset(),
                element: offset.element(),
                at,
                layout,
                effects: places
                    .iter()
                    .map(|place| place.map_or(Effect::Unseen, effect))
                    .collect(),
                was_ignored: !(0..names.len()).map(effect).any(Effect::was_wanted),
                is_by_backfill: cause == Some(Cause::Backfill),
                is_late,
            });
        }
        next = first_entry(batch + 1);
    }
    Ok(next)
}
