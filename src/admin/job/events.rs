//! Decodes a page's records for a job, and asks the ledger what it knows of them.

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use crate::engine::{Decoder, Entry, Replay};
use crate::ledger::journal::Applied;
use crate::ledger::receipts::{self, Found};
use crate::ledger::{erasure, inbox};
use crate::model::key::Key;
use crate::model::pause::Pause;
use crate::model::record::Record;
use crate::pg::Db;
use crate::plan::Withheld;

/// Records that are decoded between two turns of the transaction in flight.
const YIELD_EVERY: usize = 256;

/// A record that one of the job's handlers wants.
pub struct Event {
    /// It still has the event's own receipt.
    pub entry: Entry,
    pub applied: Option<Applied>,
    pub arrival: i64,
    pub is_doubtful: bool,
    pub withheld: Withheld,
}

/// What the ledger says of some events.
pub struct Facts {
    receipts: HashMap<Key, Found>,
    /// The keys of those that are held, waiting or dead.
    open: HashSet<Key>,
    erased: HashMap<Key, Timestamp>,
}

impl Event {
    /// `None` if no handler but the `withheld` ones wants it.
    pub async fn decode(
        decoder: &mut Decoder,
        record: Record,
        withheld: &Withheld,
    ) -> Result<Option<Self>, Pause> {
        if (record.origin.offset as usize).is_multiple_of(YIELD_EVERY) {
            tokio::task::yield_now().await;
        }
        let replay = Replay {
            withheld: withheld.clone(),
            ..Replay::default()
        };
        let mut entry = decoder.replay(record, replay);
        decoder.complete(std::slice::from_mut(&mut entry)).await?;
        Ok((!entry.is_unwanted()).then(|| Self {
            entry,
            applied: None,
            arrival: 0,
            is_doubtful: false,
            withheld: withheld.clone(),
        }))
    }

    /// Its entry, unless no handler wanted it when it was read.
    pub fn first_application(&self) -> Option<&Applied> {
        self.applied.as_ref().filter(|applied| !applied.was_ignored)
    }

    /// For the engine. With an `addition`, that receipt takes the place of the event's own.
    pub fn into_entry(mut self, addition: Option<Key>, keeps_order: bool) -> Entry {
        let is_late = self
            .first_application()
            .is_some_and(|applied| applied.is_late);
        self.entry.set_replay(Replay {
            withheld: self.withheld,
            addition,
            arrival: Some(self.arrival),
            is_late,
            keeps_order,
        });
        self.entry
    }

    fn keys(&self) -> impl Iterator<Item = Key> {
        let conflicts = self.entry.identity().filter(|_| self.is_doubtful);
        let mark = self.entry.receipt_if_ignored();
        self.entry
            .receipt_keys()
            .chain(conflicts.into_iter().flat_map(|own| own.conflict_keys()))
            .chain(mark.map(|mark| mark.key))
    }
}

impl Facts {
    pub async fn of(db: Db<'_>, events: &[Event]) -> Result<Self, Pause> {
        let is_unsure = |event: &&Event| event.is_doubtful || event.first_application().is_none();
        let keys: Vec<Key> = events
            .iter()
            .filter(is_unsure)
            .flat_map(Event::keys)
            .collect();
        // The inbox first: a retry that lands between the two reads moves an event from it to a receipt.
        let open = match keys.is_empty() {
            true => HashSet::default(),
            false => inbox::open_keys(db, &keys).await?.into_keys().collect(),
        };
        let mut entities: Vec<Key> = events
            .iter()
            .filter_map(|event| event.entry.entity())
            .collect();
        entities.sort_unstable();
        entities.dedup();
        Ok(Self {
            open,
            receipts: receipts::find(db, keys).await?,
            erased: erasure::erased_at(db, &entities).await?,
        })
    }

    /// Whether its entity was erased after it came.
    pub fn is_erased(&self, event: &Event) -> bool {
        let erased_at = event
            .entry
            .entity()
            .and_then(|entity| self.erased.get(&entity));
        let came = match &event.applied {
            Some(applied) => Some(applied.at.as_microsecond()),
            None => event.entry.time_micros(),
        };
        erased_at.is_some_and(|erased_at| came <= Some(erased_at.as_microsecond()))
    }

    /// False if it is doubtful, and its receipt shows that something else was applied in its place.
    pub fn is_as_applied(&self, event: &Event) -> bool {
        let Some(applied) = event.first_application().filter(|_| event.is_doubtful) else {
            return true;
        };
        let is_its_own = |found: &Found| {
            let conflicts = event
                .entry
                .identity()
                .is_some_and(|own| own.conflicts_with(found.receipt));
            found.entry == applied.entry && !conflicts
        };
        event
            .keys()
            .filter_map(|key| self.receipts.get(&key))
            .any(is_its_own)
    }

    /// These three are for an event that has no first application in its page.
    pub fn receipt(&self, event: &Event) -> Option<Found> {
        let mut keys = event.entry.receipt_keys();
        keys.find_map(|key| self.receipts.get(&key).copied())
    }

    pub fn is_open(&self, event: &Event) -> bool {
        event
            .entry
            .receipt_keys()
            .any(|key| self.open.contains(&key))
    }

    /// Whether some entry says that it has used up its number.
    pub fn has_mark(&self, event: &Event) -> bool {
        let mark = event.entry.receipt_if_ignored();
        mark.is_some_and(|mark| self.receipts.contains_key(&mark.key))
    }
}
