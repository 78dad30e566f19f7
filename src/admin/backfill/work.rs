//! Decides which records of a page a backfill applies, and under which receipt.
//!
//! An event that other handlers have applied gets a receipt for the pair of its entry and the handler.
//! One that was ignored gets its own, so that a repeat of it is a duplicate.

use std::cell::Cell;
use std::collections::{BTreeSet, VecDeque};

use foldhash::HashSet;

use super::checks::START_OVER;
use super::{Outcome, Preview};
use crate::admin::job::events::{Event, Facts};
use crate::admin::job::history::describe_loss;
use crate::admin::job::logs::{Home, Logs};
use crate::admin::job::pages::Page;
use crate::admin::job::replay::Work;
use crate::admin::{Error, Ledger};
use crate::engine::{Decoder, Entry};
use crate::ledger::journal::{self, Applied};
use crate::ledger::{inbox, pruning, receipts};
use crate::model::key::Key;
use crate::model::outcome::{self, Effect};
use crate::model::pause::Pause;
use crate::model::planted::Planted;
use crate::pg::Db;
use crate::plan::Withheld;
use crate::telemetry::Tally;

pub struct Backfill<'a> {
    ledger: &'a Ledger,
    preview: &'a Preview,
    withheld: Withheld,
    /// Applied and failed: by earlier attempts, and by this one.
    earlier: Cell<(u64, u64)>,
    current: Cell<(u64, u64)>,
    lost: Cell<u64>,
}

/// Under which receipt an event is applied.
enum Choice {
    Skip,
    Own,
    Addition(Key),
}

impl<'a> Backfill<'a> {
    pub fn new(ledger: &'a Ledger, preview: &'a Preview) -> Self {
        Self {
            ledger,
            preview,
            withheld: Withheld::from(&ledger.pipeline, |own| own.name != preview.request.handler),
            earlier: Cell::default(),
            current: Cell::default(),
            lost: Cell::default(),
        }
    }

    /// For an attempt, whose writer counts from nothing.
    pub fn begin(&self) {
        let Outcome {
            applied, failed, ..
        } = self.outcome(false);
        self.earlier.set((applied, failed));
        self.current.take();
    }

    pub fn outcome(&self, is_file_current: bool) -> Outcome {
        let [earlier, current] = [self.earlier.get(), self.current.get()];
        Outcome {
            handler: self.preview.request.handler.clone(),
            applied: earlier.0 + current.0,
            failed: earlier.1 + current.1,
            lost: self.lost.get(),
            is_file_current,
        }
    }

    /// Where order matters, no later event may pass one that has failed.
    pub async fn require_no_failure(&self, db: Db<'_>) -> Result<(), Error> {
        if !self.preview.keeps_order {
            return Ok(());
        }
        match inbox::first_of_backfill(db, &self.preview.request.handler).await? {
            None => Ok(()),
            Some(id) => Err(Error::failed(
                format!(
                    "the backfill has stopped behind failure {id}, since later events must not pass it"
                ),
                format!(
                    "see `counterfoil failures show FILE {id}`, retry or discard it, and run this again"
                ),
            )),
        }
    }

    fn lose(&self, cause: String) -> Result<(), Error> {
        if !self.preview.request.force {
            return Err(Error::failed(
                format!("the backfill has stopped, since {cause}"),
                "add --force to go without those events; what it has applied is not applied again",
            ));
        }
        self.lost.set(self.lost.get() + 1);
        Ok(())
    }

    /// The entries at which other handlers have applied these events, after they were first ignored.
    /// This handler takes them where they first came, and those entries are then repeats.
    async fn applied_later(
        &self,
        db: Db<'_>,
        events: &[Event],
        facts: &Facts,
    ) -> Result<HashSet<i64>, Pause> {
        let batch_of = |event: &Event| {
            let batch = facts.receipt(event)?.batch();
            let was_ignored = match &event.applied {
                Some(applied) => applied.was_ignored,
                None => self.preview.backfills.contains(&batch),
            };
            (was_ignored && batch > 0).then_some(batch)
        };
        let batches: BTreeSet<i64> = events.iter().filter_map(batch_of).collect();
        let mut later = HashSet::default();
        for batch in batches {
            let range = (journal::first_entry(batch), journal::first_entry(batch + 1));
            let mut entries = VecDeque::new();
            journal::read(db, &self.preview.scope.handlers, range, &mut entries).await?;
            entries.retain(|applied| self.wants(applied));
            later.extend(entries.iter().map(|applied| applied.entry));
        }
        Ok(later)
    }

    /// No entry names an ignored event, so only now does it show that the handler has had later ones.
    fn require_in_turn(&self, event: &Event) -> Result<(), Error> {
        if self
            .preview
            .last_live
            .is_none_or(|entry| event.arrival > entry)
        {
            return Ok(());
        }
        Err(Error::failed(
            format!(
                "the backfill has stopped: `{}` depends on the order of its events, and has had later ones than one that was ignored",
                self.preview.request.handler
            ),
            START_OVER,
        ))
    }

    /// For an event that may have been ignored. `horizon` is that of the receipts.
    fn choose_for_ignored(
        &self,
        event: &Event,
        facts: &Facts,
        horizon: Option<i64>,
        applied_later: &HashSet<i64>,
    ) -> Result<Choice, Error> {
        let request = &self.preview.request;
        // An event that has a mark is applied at that entry, which is in its entity's order.
        if facts.is_open(event) || event.applied.is_none() && facts.has_mark(event) {
            return Ok(Choice::Skip);
        }
        let Some(found) = facts.receipt(event) else {
            let time = event.entry.time_micros();
            let is_old = time.is_some() && time <= horizon;
            if is_old && !request.force {
                self.lose("`retention` has pruned receipts".to_owned())?;
            }
            return Ok(Choice::Own);
        };
        let conflicts = event
            .entry
            .identity()
            .is_some_and(|own| own.conflicts_with(found.receipt));
        Ok(match found.entry {
            0 if request.force => {
                let parts = [&found.receipt.key.to_bytes(), request.handler.as_bytes()];
                Choice::Addition(Key::digest("addition to an import", &parts))
            }
            0 => {
                self.lose("it has met an event whose id was imported".to_owned())?;
                Choice::Skip
            }
            // The source's `conflicts` decides.
            _ if conflicts => Choice::Own,
            entry if applied_later.contains(&entry) => Choice::Addition(receipts::additions(
                &self.ledger.pipeline.name,
                &request.handler,
            )(entry)),
            _ => Choice::Skip,
        })
    }
}

/// Whether a record with no trace may be a failure that retention has taken, which no handler applied.
fn may_have_failed(logs: &Logs, stream: i64, offset: i64) -> bool {
    let home = logs.by_stream.get(&stream).map(|log| &log.home);
    let Some(Home::Topic(stored)) = home else {
        return false;
    };
    let first_known = stored.start_offset.max(stored.receipts_pruned_before);
    (first_known..stored.failures_pruned_before).contains(&offset)
}

impl Work for Backfill<'_> {
    /// One that it did not want then may match its filters now.
    fn wants(&self, applied: &Applied) -> bool {
        let is_rebuilt = applied.entry < self.preview.rebuilt_before && !applied.was_ignored;
        !applied.effects[0].was_wanted() && !is_rebuilt
    }

    async fn select(
        &self,
        decoder: &mut Decoder,
        logs: &Logs,
        page: Page,
    ) -> Result<Vec<Entry>, Error> {
        let Ledger { pipeline, store } = self.ledger;
        let loss = |applied: &Applied| describe_loss(logs.by_stream.get(&applied.stream));
        for applied in page
            .lost
            .iter()
            .filter(|own| own.effects[0] == Effect::Unseen)
        {
            self.lose(loss(applied))?;
        }
        let only_others = Withheld::from(pipeline, |own| own.name == self.preview.request.handler);
        let mut events = Vec::with_capacity(page.items.len());
        for item in page.items {
            let origin = &item.record.origin;
            if item.applied.is_none()
                && may_have_failed(logs, origin.stream.id, origin.offset)
                && Event::decode(decoder, item.record.clone(), &only_others)
                    .await?
                    .is_some()
            {
                continue;
            }
            let event = Event::decode(decoder, item.record, &self.withheld).await?;
            events.extend(event.map(|event| Event {
                applied: item.applied,
                arrival: item.arrival,
                is_doubtful: item.is_doubtful,
                ..event
            }));
        }
        // The horizon last, since pruning moves it before it deletes.
        let look = async |db: Db<'_>| {
            let facts = Facts::of(db, &events).await?;
            let later = self.applied_later(db, &events, &facts).await?;
            Ok((facts, later, pruning::horizons(db).await?))
        };
        let (facts, later, horizons) = store.transact(look).await?;

        let addition = receipts::additions(&pipeline.name, &self.preview.request.handler);
        let mut entries = Vec::with_capacity(events.len());
        for event in events.into_iter().filter(|event| !facts.is_erased(event)) {
            let choice = match event.first_application() {
                Some(applied) if !facts.is_as_applied(&event) => {
                    self.lose(loss(applied))?;
                    Choice::Skip
                }
                Some(_) if Planted::BackfillByCursor.is_on() => {
                    Choice::Addition(addition(fastrand::i64(1..)))
                }
                Some(applied) => Choice::Addition(addition(applied.entry)),
                None => self.choose_for_ignored(&event, &facts, horizons.receipts, &later)?,
            };
            let key = match choice {
                Choice::Skip => continue,
                Choice::Own => None,
                Choice::Addition(key) => Some(key),
            };
            let is_conflict = key.is_none() && facts.receipt(&event).is_some();
            if event.first_application().is_none() && !is_conflict {
                self.require_in_turn(&event)?;
            }
            entries.push(event.into_entry(key, self.preview.keeps_order));
        }
        Ok(entries)
    }

    async fn applied(&self, tally: &Tally) -> Result<(), Error> {
        let count = |outcome| tally.events(outcome);
        self.current.set((
            count(outcome::Outcome::Applied),
            count(outcome::Outcome::Failed),
        ));
        if !self.preview.keeps_order {
            return Ok(());
        }
        let look = async |db: Db<'_>| self.require_no_failure(db).await;
        self.ledger.store.transact_or(look).await
    }
}
