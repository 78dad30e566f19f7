//! Keeps a record that builds on the earlier ones of its key behind any of those that is parked.
//! Applied first, it would keep an old value, and make the record that has the new one stale.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::Entry;
use crate::ledger::inbox;
use crate::model::outcome::{Failure, FailureReason};
use crate::model::pause::Pause;
use crate::pg::Db;

static BEHIND_PARKED: LazyLock<Failure> = LazyLock::new(|| {
    let message = "the change leaves out a large value, and an earlier change of its row is in the inbox; \
                   retry or discard that one, and then this one";
    Failure::new(FailureReason::MissingParent, message).about("an earlier change")
});

/// For each stream and key that matters to this transaction, the first offset that is parked.
pub struct Queues<'a>(HashMap<(i64, &'a [u8]), i64>);

fn queue_of(entry: &Entry) -> Option<(i64, &[u8])> {
    Some((
        entry.origin.stream.id,
        entry.record.as_ref()?.key.as_deref()?,
    ))
}

impl<'a> Queues<'a> {
    /// The inbox rows that are being `retried` count only if they fail again.
    pub async fn load(db: Db<'_>, entries: &'a [Entry], retried: Vec<i64>) -> Result<Self, Pause> {
        let building = entries.iter().filter(|entry| entry.builds_on_earlier);
        let mut first: HashMap<_, _> = building
            .filter_map(|entry| Some((queue_of(entry)?, i64::MAX)))
            .collect();
        if !first.is_empty() {
            let queues: Vec<_> = first.keys().copied().collect();
            let parked = inbox::first_parked(db, &queues, retried).await?;
            first.extend(
                parked
                    .into_iter()
                    .map(|(place, offset)| (queues[place], offset)),
            );
        }
        Ok(Self(first))
    }

    /// Why the entry must wait, if it must.
    pub fn holds(&self, entry: &'a Entry) -> Option<&'static Failure> {
        if !entry.builds_on_earlier {
            return None;
        }
        let first = self.0.get(&queue_of(entry)?)?;
        (*first < entry.origin.offset).then_some(&*BEHIND_PARKED)
    }

    pub fn note_parked(&mut self, entry: &'a Entry) {
        if let Some(first) = queue_of(entry).and_then(|queue| self.0.get_mut(&queue)) {
            *first = entry.origin.offset.min(*first);
        }
    }
}
