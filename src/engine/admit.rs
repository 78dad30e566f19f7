//! Decides, from the receipts that are known, what becomes of each event.

use foldhash::HashMap;

use crate::config::Conflicts;
use crate::event::identity::{Fingerprint, Receipt};
use crate::key::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// To be applied under this receipt.
    New(Receipt),
    Duplicate,
    Conflict,
}

/// The receipts in the ledger, and those that earlier events of this transaction will add.
pub struct Known(pub HashMap<Key, Fingerprint>);

/// The keys that `Known::standing` may ask about.
pub fn keys_of(receipt: Receipt, conflicts: Conflicts) -> impl Iterator<Item = Key> {
    std::iter::once(receipt.key).chain((conflicts == Conflicts::Apply).then(|| receipt.of_conflict().key))
}

impl Known {
    pub fn standing(&self, receipt: Receipt, conflicts: Conflicts) -> Standing {
        match self.0.get(&receipt.key) {
            None => Standing::New(receipt),
            Some(&first) if !receipt.fingerprint.conflicts_with(first) => Standing::Duplicate,
            Some(_) if conflicts != Conflicts::Apply => Standing::Conflict,
            Some(_) if self.0.contains_key(&receipt.of_conflict().key) => Standing::Duplicate,
            Some(_) => Standing::New(receipt.of_conflict()),
        }
    }

    pub fn add(&mut self, receipt: Receipt) {
        self.0.insert(receipt.key, receipt.fingerprint);
    }
}
