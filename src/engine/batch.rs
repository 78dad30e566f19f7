//! Entries on their way into transactions, with what shows that they are this process's to apply.

use std::ops::Range;
use std::sync::Arc;

use super::{Compiled, Decoder, Entry};
use crate::ledger::inbox::{Claim, Retained};
use crate::ledger::streams::{Advance, Mark};

/// Entries in arrival order.
pub struct Batch {
    pub(super) entries: Vec<Entry>,
    pub(super) compiled: Arc<Compiled>,
    pub(super) fence: Fence,
}

/// What a transaction takes first. It is what keeps two processes from applying one record.
pub(super) enum Fence {
    /// The offsets that the entries move.
    Offsets(Vec<Advance>),
    /// One inbox row for each entry.
    Rows { claims: Vec<Claim>, dry_run: bool },
    /// Nothing but the receipts, for a source that can be read again from its start.
    Unfenced { dry_run: bool },
}

impl Fence {
    /// Empty unless its entries are from the inbox.
    pub fn claims(&self) -> &[Claim] {
        match self {
            Self::Rows { claims, .. } => claims,
            _ => &[],
        }
    }

    pub fn is_dry_run(&self) -> bool {
        matches!(
            self,
            Self::Rows { dry_run: true, .. } | Self::Unfenced { dry_run: true }
        )
    }
}

impl Decoder {
    /// `advances` covers every stream of the entries. One may reach past its last entry, over
    /// offsets that hold no record.
    pub fn batch(&self, entries: Vec<Entry>, advances: Vec<Advance>) -> Batch {
        Batch {
            entries,
            compiled: self.compiled.clone(),
            fence: Fence::Offsets(advances),
        }
    }

    /// A batch that moves no offset. A dry run rolls every transaction back.
    pub fn unfenced(&self, entries: Vec<Entry>, dry_run: bool) -> Batch {
        Batch {
            entries,
            compiled: self.compiled.clone(),
            fence: Fence::Unfenced { dry_run },
        }
    }

    /// A batch that tries parked events again. A dry run rolls every transaction back.
    pub fn retries(&mut self, rows: Vec<Retained>, dry_run: bool) -> Batch {
        self.refresh();
        let (claims, entries): (_, Vec<_>) = rows
            .into_iter()
            .map(|row| (row.claim, self.decode_parked(row)))
            .unzip();
        Batch {
            entries,
            compiled: self.compiled.clone(),
            fence: Fence::Rows { claims, dry_run },
        }
    }
}

impl Batch {
    /// The room that its entries took, for another batch.
    pub fn into_room(mut self) -> Vec<Entry> {
        self.entries.clear();
        self.entries
    }

    /// The fence for these entries, when those before them have committed.
    pub(super) fn fence_for(&self, range: &Range<usize>) -> Fence {
        match &self.fence {
            &Fence::Unfenced { dry_run } => Fence::Unfenced { dry_run },
            Fence::Offsets(whole) => Fence::Offsets(self.advances_for(whole, range)),
            Fence::Rows { claims, dry_run } => Fence::Rows {
                claims: claims[range.clone()].to_vec(),
                dry_run: *dry_run,
            },
        }
    }

    pub(super) fn note_committed(&mut self, fence: &Fence) {
        let (Fence::Offsets(whole), Fence::Offsets(committed)) = (&mut self.fence, fence) else {
            return;
        };
        for advance in whole {
            advance.from = committed
                .iter()
                .find(|done| done.stream == advance.stream)
                .map_or(advance.from, |done| done.to);
        }
    }

    fn advances_for(&self, whole: &[Advance], range: &Range<usize>) -> Vec<Advance> {
        let mut advances: Vec<Advance> = whole
            .iter()
            .map(|&advance| Advance {
                to: advance.from,
                ..advance
            })
            .collect();
        for run in
            self.entries[range.clone()].chunk_by(|a, b| a.origin.stream.id == b.origin.stream.id)
        {
            let Entry {
                origin,
                record_micros,
                ..
            } = &run[run.len() - 1];
            if let Some(advance) = advances
                .iter_mut()
                .find(|advance| advance.stream == origin.stream.id)
            {
                (advance.to, advance.record_micros) = (origin.offset + 1, *record_micros);
                advance.last_record = origin.epoch.map(|epoch| Mark {
                    offset: origin.offset,
                    epoch,
                });
            }
        }
        if range.end == self.entries.len() {
            advances
                .iter_mut()
                .zip(whole)
                .for_each(|(advance, whole)| advance.to = whole.to);
        }
        advances.retain(|advance| advance.to != advance.from);
        advances
    }
}
