//! Keeps a record that builds on the earlier ones of its key behind any of those that is parked.
//! Applied first, it would keep an old value, and make the record that has the new one stale.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::verdicts::Candidate;
use crate::outcome::{Failure, FailureReason};
use crate::pause::Pause;
use crate::record::Record;
use crate::store::{Db, inbox};

static BEHIND_PARKED: LazyLock<Failure> = LazyLock::new(|| {
    let message = "the change leaves out a large value, and an earlier change of its row is in the inbox; \
                   retry or discard that one, and then this one";
    Failure::new(FailureReason::MissingParent, message).about("an earlier change")
});

/// For each stream and key that matters to this transaction, the first offset that is parked.
pub struct Queues<'a>(HashMap<(i64, &'a [u8]), i64>);

fn queue_of(record: &Record) -> Option<(i64, &[u8])> {
    Some((record.origin.stream.id, record.key.as_deref()?))
}

impl<'a> Queues<'a> {
    pub async fn load(db: Db<'_>, candidates: &[Candidate<'a>]) -> Result<Self, Pause> {
        let building = candidates.iter().filter(|candidate| candidate.entry.builds_on_earlier);
        let mut first: HashMap<_, _> =
            building.filter_map(|candidate| Some((queue_of(&candidate.entry.record)?, i64::MAX))).collect();
        if !first.is_empty() {
            let queues: Vec<_> = first.keys().copied().collect();
            // Rows that are being retried count only if they fail again.
            let retried = candidates.iter().filter_map(|candidate| Some(candidate.claim?.id)).collect();
            let parked = inbox::first_parked(db, &queues, retried).await?;
            first.extend(parked.into_iter().map(|(place, offset)| (queues[place], offset)));
        }
        Ok(Self(first))
    }

    /// Why the candidate must wait, if it must.
    pub fn holds(&self, Candidate { entry, .. }: &Candidate<'a>) -> Option<&'static Failure> {
        let first = self.0.get(&queue_of(&entry.record).filter(|_| entry.builds_on_earlier)?)?;
        (*first < entry.record.origin.offset).then_some(&*BEHIND_PARKED)
    }

    pub fn note_parked(&mut self, record: &'a Record) {
        if let Some(first) = queue_of(record).and_then(|queue| self.0.get_mut(&queue)) {
            *first = record.origin.offset.min(*first);
        }
    }
}
