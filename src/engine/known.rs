//! Decides, from the receipts that are known, what becomes of each event.

use foldhash::HashMap;

use crate::config::Conflicts;
use crate::decode::event::identity::Receipt;
use crate::ledger::receipts::Found;
use crate::model::key::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// To be applied under this receipt.
    New(Receipt),
    Duplicate,
    Conflict,
    /// Its key holds the receipt of another pipeline's, scope's or tenant's event.
    Taken,
}

/// The receipts in the ledger, and those that earlier events of this transaction will add.
pub struct Known(pub HashMap<Key, Found>);

/// The keys that `Known::standing` may ask about.
pub fn keys_of(receipt: Receipt, conflicts: Conflicts) -> impl Iterator<Item = Key> {
    std::iter::once(receipt.key).chain(
        (conflicts == Conflicts::Apply)
            .then(|| receipt.conflict_keys())
            .into_iter()
            .flatten(),
    )
}

impl Known {
    pub fn standing(&self, receipt: Receipt, conflicts: Conflicts) -> Standing {
        let Some(first) = self.0.get(&receipt.key) else {
            return Standing::New(receipt);
        };
        let is_taken = receipt.is_taken_by(first.receipt);
        if !is_taken && !receipt.conflicts_with(first.receipt) {
            return Standing::Duplicate;
        }
        match conflicts {
            Conflicts::Apply if receipt.conflict_keys().any(|key| self.0.contains_key(&key)) => {
                Standing::Duplicate
            }
            Conflicts::Apply => Standing::New(receipt.of_conflict()),
            _ if is_taken => Standing::Taken,
            _ => Standing::Conflict,
        }
    }

    pub fn add(&mut self, receipt: Receipt, batch: i64) {
        self.0.insert(receipt.key, Found::of(receipt, batch));
    }

    /// For an event that an earlier release has applied, under another key.
    pub fn add_former(&mut self, receipt: Receipt, batch: i64) {
        for key in [receipt.key, receipt.of_conflict().key] {
            self.0.entry(key).or_insert(Found::of(receipt, batch));
        }
    }

    /// The batches that hold the receipts on which this one's standing rests.
    pub fn batches_behind(
        &self,
        receipt: Receipt,
        conflicts: Conflicts,
    ) -> impl Iterator<Item = i64> {
        keys_of(receipt, conflicts).filter_map(|key| Some(self.0.get(&key)?.batch()))
    }
}
