//! Groups a batch's entries by their records. The events of a split record commit together, so
//! `recovery` cuts a batch only between records.

use std::ops::Range;

use super::batch::{Batch, Fence};

/// The first entry of each record, and then the batch's end. `None` if each entry is a record.
#[derive(Default)]
pub struct Records(Option<Vec<usize>>);

impl Records {
    pub fn of(batch: &Batch) -> Self {
        let entries = &batch.entries;
        let continues =
            |index: usize| index > 0 && entries[index].origin.continues(&entries[index - 1].origin);
        // A row of the inbox stands alone.
        if matches!(batch.fence, Fence::Rows { .. }) || !(0..entries.len()).any(continues) {
            return Self(None);
        }
        let starts = (0..entries.len()).filter(|&index| !continues(index));
        Self(Some(starts.chain([entries.len()]).collect()))
    }

    pub fn are_split(&self) -> bool {
        self.0.is_some()
    }

    /// The record that holds the entry. Behind the last entry, the count of records.
    pub fn holding(&self, entry: usize) -> usize {
        match &self.0 {
            Some(starts) => starts.partition_point(|&start| start <= entry) - 1,
            None => entry,
        }
    }

    /// The same, where both count from the start of these records.
    pub fn holding_within(&self, records: &Range<usize>, entry: usize) -> usize {
        self.holding(self.entries(records).start + entry) - records.start
    }

    pub fn entries(&self, records: &Range<usize>) -> Range<usize> {
        match &self.0 {
            Some(starts) => starts[records.start]..starts[records.end],
            None => records.clone(),
        }
    }
}
