//! The batch rows, which hold the details of their receipts.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use foldhash::HashMap;
use jiff::Timestamp;
use tokio_postgres::Row;
use uuid::Uuid;

use super::migrate;
use super::receipts::ENTRY_BITS;
use crate::config::Pipeline;
use crate::model::key::Key;
use crate::model::outcome::Effect;
use crate::model::pause::Pause;
use crate::model::record::{Origin, StoredOffset};
use crate::model::value::clamped_instant;
use crate::pg::{Db, Param};

/// Added to a handler's number in `beaten_by`, where the text is the place of a note.
const NOTE: u16 = 1 << 15;

/// Why an entry was written. It is stored in the two highest bits of each of its effects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Live = 0,
    /// A backfill has applied an event that was ignored.
    Backfill = 0x40,
    /// A backfill has run a handler for an event that has an entry already.
    Addition = 0x80,
}

/// Takes apart one handler's byte of an entry.
pub(super) fn read_effect(code: u8) -> (Effect, Cause) {
    let causes = [Cause::Backfill, Cause::Addition];
    let cause = causes.into_iter().find(|&cause| code & cause as u8 != 0);
    let effect = Effect::ALL.get(usize::from(code & 0x3f)).copied();
    (
        effect.unwrap_or(Effect::Unmatched),
        cause.unwrap_or(Cause::Live),
    )
}

/// The details of a batch's receipts, in the order of their entries.
#[derive(Default)]
pub struct Details {
    streams: Vec<i64>,
    /// For each of `streams`, the offset after its last entry.
    ends: Vec<i64>,
    /// For each entry: its index into `streams` (u16), its `StoredOffset` (i64), and a byte for each
    /// handler's effect.
    entries: Vec<u8>,
    count: u32,
    /// For each stale write: its entry (u32), its handler (u16), and the rank that beat it, after
    /// that rank's length (u8).
    beaten_by: Vec<u8>,
    /// What became of merged columns. `beaten_by` holds places in it too: see [`NOTE`].
    notes: Vec<Arc<str>>,
    note_places: HashMap<Arc<str>, usize>,
    newest_micros: Option<i64>,
    has_event_without_time: bool,
}

/// How a receipt came about.
pub enum StoredReceipt {
    Applied {
        entry: i64,
        at: Timestamp,
        stream: i64,
        offset: StoredOffset,
        effects: Vec<HandlerEffect>,
    },
    Discarded {
        failure: i64,
    },
    Imported,
}

/// What one handler did with an event.
pub struct HandlerEffect {
    pub handler: String,
    pub effect: Effect,
    pub beaten_by: Option<String>,
    /// What became of its merged columns, as JSON.
    pub columns: Option<String>,
}

/// Records the pipeline's handlers, and returns the id by which its batches refer to them.
pub async fn register_layout(db: Db<'_>, pipeline: &Pipeline) -> Result<i64, Pause> {
    let handlers: Vec<&str> = pipeline
        .handlers
        .iter()
        .map(|handler| handler.name.as_str())
        .collect();
    let names = handlers.join(" ");
    let id = Key::digest("layout", &[db.pipeline.as_bytes(), names.as_bytes()]).short();
    let sql = format!(
        "INSERT INTO {}.layout (id, pipeline, handlers) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        db.schema
    );
    db.execute(&sql, &[&id, &db.pipeline, &handlers]).await?;
    Ok(id)
}

/// Keeps each batch until the time, in microseconds, of an event that has met its receipts. That
/// event is then behind the horizon whenever they are gone.
pub async fn renew(db: Db<'_>, renewals: BTreeMap<i64, i64>) -> Result<(), Pause> {
    if renewals.is_empty() {
        return Ok(());
    }
    let (ids, times): (Vec<i64>, Vec<Timestamp>) = renewals
        .into_iter()
        .map(|(id, micros)| (id, clamped_instant(micros)))
        .unzip();
    let sql = format!(
        "WITH due AS MATERIALIZED (
             SELECT id, time FROM {0}.batch JOIN unnest($1, $2) AS r (id, time) USING (id) WHERE newest_event < time
             ORDER BY id FOR NO KEY UPDATE OF batch
         ) UPDATE {0}.batch b SET newest_event = greatest(newest_event, time) FROM due WHERE b.id = due.id",
        db.schema
    );
    db.execute(&sql, &[&ids, &times]).await?;
    Ok(())
}

/// One for each of the keys that has a receipt.
pub async fn find_receipts(db: Db<'_>, keys: &[Key]) -> Result<Vec<StoredReceipt>, Pause> {
    let notes = match migrate::current_version(db).await? {
        ..2 => "NULL::text[]",
        _ => "b.notes",
    };
    let sql = format!(
        "SELECT r.entry, b.applied_at, b.streams, l.handlers, substring(b.entries FROM place * width + 1 FOR width), b.beaten_by, place, {notes}
         FROM {0}.receipt r LEFT JOIN {0}.batch b ON b.id = r.entry >> {ENTRY_BITS} LEFT JOIN {0}.layout l ON l.id = b.layout,
              LATERAL (SELECT (r.entry % (1 << {ENTRY_BITS}))::int, 10 + cardinality(l.handlers)) AS entry (place, width)
         WHERE r.key = ANY ($1)",
        db.schema
    );
    let keys: Vec<Uuid> = keys.iter().map(|&key| key.into()).collect();
    let rows = db.query(&sql, &[&keys]).await?;
    rows.iter().map(read_receipt).collect()
}

fn read_receipt(row: &Row) -> Result<StoredReceipt, Pause> {
    let entry: i64 = row.try_get(0)?;
    let applied_at: Option<Timestamp> = row.try_get(1)?;
    let Some(at) = applied_at else {
        // It has no batch. A discarded event's entry is its failure's id, negated.
        return Ok(if entry < 0 {
            StoredReceipt::Discarded { failure: -entry }
        } else {
            StoredReceipt::Imported
        });
    };
    let streams: Vec<i64> = row.try_get(2)?;
    let handlers: Vec<String> = row.try_get(3)?;
    let mut packed: &[u8] = row.try_get(4)?;
    let beaten_by: &[u8] = row.try_get(5)?;
    let place: i32 = row.try_get(6)?;
    let notes: Option<Vec<String>> = row.try_get(7)?;
    let note = |handler: u16| {
        let number: usize = remark(beaten_by, place as u32, handler | NOTE)?
            .parse()
            .ok()?;
        notes.as_ref()?.get(number).cloned()
    };

    let stream = match packed.try_get_u16() {
        Ok(index) => streams.get(usize::from(index)).copied().unwrap_or_default(),
        Err(_) => 0,
    };
    let offset = StoredOffset(packed.try_get_i64().unwrap_or_default());
    let mut effects = Vec::new();
    for (index, (handler, &code)) in handlers.into_iter().zip(packed).enumerate() {
        effects.push(HandlerEffect {
            handler,
            effect: read_effect(code).0,
            beaten_by: remark(beaten_by, place as u32, index as u16),
            columns: note(index as u16),
        });
    }
    Ok(StoredReceipt::Applied {
        entry,
        at,
        stream,
        offset,
        effects,
    })
}

/// Searches a batch's `beaten_by` for its text about this handler in this entry.
fn remark(mut packed: &[u8], entry: u32, handler: u16) -> Option<String> {
    loop {
        let beaten_entry = packed.try_get_u32().ok()?;
        let beaten_handler = packed.try_get_u16().ok()?;
        let length = packed.try_get_u8().ok()?;
        let rank = packed.split_off(..usize::from(length))?;
        if beaten_entry == entry && beaten_handler == handler {
            return Some(String::from_utf8_lossy(rank).into_owned());
        }
    }
}

impl Details {
    /// Notes the rank that beat the next entry. A very long one is cut.
    pub fn note_winner(&mut self, handler: usize, rank: &str) {
        self.remark(
            handler as u16,
            &rank[..rank.floor_char_boundary(u8::MAX.into())],
        );
    }

    /// Notes what became of the next entry's merged columns.
    pub fn note_columns(&mut self, handler: usize, note: &Arc<str>) {
        let place = *self.note_places.entry(note.clone()).or_insert_with(|| {
            self.notes.push(note.clone());
            self.notes.len() - 1
        });
        self.remark(handler as u16 | NOTE, itoa::Buffer::new().format(place));
    }

    fn remark(&mut self, handler: u16, text: &str) {
        self.beaten_by.put_u32(self.count);
        self.beaten_by.put_u16(handler);
        self.beaten_by.put_u8(text.len() as u8);
        self.beaten_by.put_slice(text.as_bytes());
    }

    /// `effects` has one item for each handler of the layout.
    pub fn push(
        &mut self,
        origin: &Origin,
        time_micros: Option<i64>,
        effects: &[Effect],
        cause: Cause,
    ) {
        let index = self.stream_index(origin.stream.id);
        self.ends[index] = self.ends[index].max(origin.offset + 1);
        self.entries.put_u16(index as u16);
        self.entries.put_i64(origin.stored_offset());
        self.entries
            .extend(effects.iter().map(|&effect| effect as u8 | cause as u8));
        self.count += 1;
        self.newest_micros = self.newest_micros.max(time_micros);
        self.has_event_without_time |= time_micros.is_none();
    }

    /// Adds the stream if it is new.
    fn stream_index(&mut self, stream: i64) -> usize {
        if let Some(index) = self.streams.iter().rposition(|&known| known == stream) {
            return index;
        }
        self.streams.push(stream);
        self.ends.push(0);
        self.streams.len() - 1
    }

    pub async fn insert(
        &self,
        db: Db<'_>,
        batch: i64,
        layout: i64,
        is_late: bool,
    ) -> Result<(), Pause> {
        if self.entries.is_empty() {
            return Ok(());
        }
        // Retention never removes a batch whose newest event is unknown.
        let newest = if self.has_event_without_time {
            None
        } else {
            self.newest_micros.map(clamped_instant)
        };
        let sql = format!(
            "INSERT INTO {}.batch (id, layout, newest_event, streams, ends, entries, beaten_by, notes, is_late)
             VALUES ($1, $2, $3, $4, $5, $6, $7, nullif($8, '{{}}'), nullif($9, false))",
            db.schema
        );
        let notes: Vec<&str> = self.notes.iter().map(|note| &**note).collect();
        let params: &[&dyn Param] = &[
            &batch,
            &layout,
            &newest,
            &self.streams,
            &self.ends,
            &self.entries,
            &self.beaten_by,
            &notes,
            &is_late,
        ];
        db.execute(&sql, params).await?;
        Ok(())
    }
}
