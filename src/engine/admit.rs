//! Decides, from the receipts that are known, what becomes of each event.

use foldhash::HashMap;

use crate::config::Conflicts;
use crate::event::identity::Receipt;
use crate::key::Key;
use crate::store::receipts::Found;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// To be applied under this receipt.
    New(Receipt),
    Duplicate,
    Conflict,
}

/// The receipts in the ledger, and those that earlier events of this transaction will add.
pub struct Known(pub HashMap<Key, Found>);

/// The keys that `Known::standing` may ask about.
pub fn keys_of(receipt: Receipt, conflicts: Conflicts) -> impl Iterator<Item = Key> {
    std::iter::once(receipt.key).chain((conflicts == Conflicts::Apply).then(|| receipt.of_conflict().key))
}

impl Known {
    pub fn standing(&self, receipt: Receipt, conflicts: Conflicts) -> Standing {
        match self.0.get(&receipt.key) {
            None => Standing::New(receipt),
            Some(first) if !receipt.fingerprint.conflicts_with(first.fingerprint) => Standing::Duplicate,
            Some(_) if conflicts != Conflicts::Apply => Standing::Conflict,
            Some(_) if self.0.contains_key(&receipt.of_conflict().key) => Standing::Duplicate,
            Some(_) => Standing::New(receipt.of_conflict()),
        }
    }

    pub fn add(&mut self, receipt: Receipt, batch: i64) {
        self.0.insert(receipt.key, Found { fingerprint: receipt.fingerprint, batch });
    }

    /// The batches that hold the receipts on which this one's standing rests.
    pub fn batches_behind(&self, receipt: Receipt, conflicts: Conflicts) -> impl Iterator<Item = i64> {
        keys_of(receipt, conflicts).filter_map(|key| Some(self.0.get(&key)?.batch))
    }
}
