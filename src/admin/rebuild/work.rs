//! Decides what a rebuild replays of a page, and notes what the copies alone would not show.

use std::cell::Cell;
use std::collections::BTreeSet;

use super::Preview;
use super::aside::Aside;
use super::targets::names_of;
use crate::admin::job::events::{Event, Facts};
use crate::admin::job::history::describe_loss;
use crate::admin::job::logs::Logs;
use crate::admin::job::pages::{Item, Page};
use crate::admin::job::replay::Work;
use crate::admin::{Error, Ledger};
use crate::config::{Handler, WriteMode};
use crate::decode::event::identity::Receipt;
use crate::engine::{Decoder, Entry};
use crate::ledger::inbox::{Filter, Retained, Trace};
use crate::ledger::journal::Applied;
use crate::ledger::receipts::{self, Found};
use crate::model::key::Key;
use crate::model::outcome::{Effect, FailureReason, Outcome};
use crate::model::value::array_element;
use crate::pg::Db;
use crate::pg::catalog::Table;
use crate::plan::{self, Step, Withheld};
use crate::source::inbox::Retrier;
use crate::telemetry::Tally;

/// Concurrent transactions may have their entries in the other order, so a few children can come
/// before their parents. More than this means that the parents will not come.
const MOST_WAITING: i64 = 10_000;

pub struct Rebuild<'a> {
    pub ledger: &'a Ledger,
    pub preview: &'a Preview,
    pub aside: &'a Aside,
    pub removers: Vec<Remover>,
    /// How many events had failed at the last look; `None` while some are still open.
    settled_failures: Cell<Option<u64>>,
}

/// A handler that removes rows of one table by some of its columns.
pub struct Remover {
    /// Among the rebuilt handlers.
    handler: usize,
    pub target: usize,
    pub columns: Vec<String>,
    /// From the text of each to its type.
    pub casts: Vec<String>,
    /// Where a step has each: among its values, or for a mirror in its row.
    cells: Vec<usize>,
    /// For a mirror, the table as its steps name it.
    mirrored: Option<String>,
}

/// Whether the result would be wrong without the entry. The source of an unknown stream is not known.
pub fn is_needed(applied: &Applied, is_stream_known: bool) -> bool {
    match is_stream_known {
        true => !applied.was_ignored,
        false => applied.effects.iter().any(|effect| effect.was_wanted()),
    }
}

impl<'a> Rebuild<'a> {
    pub fn new(ledger: &'a Ledger, preview: &'a Preview, aside: &'a Aside) -> Self {
        Self {
            ledger,
            preview,
            aside,
            removers: removers(ledger, preview),
            settled_failures: Cell::new(None),
        }
    }

    /// Fails if an event still fails for the copies. While `may_wait`, a few may lack their parents.
    pub async fn require_no_failure(&self, may_wait: bool) -> Result<bool, Error> {
        let engine = &self.aside.engine;
        let open = Filter::default();
        let orphans = Filter {
            reason: Some(FailureReason::MissingParent.name()),
            ..Filter::default()
        };
        let (orphans, count) = engine
            .store()
            .transact(async |db| orphans.as_of_now(db).await)
            .await?;
        if count > 0 {
            let adjust = |row: &mut Retained| row.claim.is_extra = true;
            Retrier::patient(engine)
                .pass(&orphans, false, adjust, drop)
                .await?;
        }
        let causes = engine
            .store()
            .transact(async |db| open.causes(db).await)
            .await?;
        let is_fatal = |cause: &&crate::ledger::inbox::Cause| {
            !may_wait
                || cause.reason != FailureReason::MissingParent.name()
                || cause.events > MOST_WAITING
        };
        let Some(cause) = causes.iter().find(is_fatal) else {
            return Ok(causes.is_empty());
        };
        let example = Filter {
            ids: vec![cause.example_id],
            ..Filter::default()
        };
        let example = engine
            .store()
            .transact(async |db| example.list(db, 0).await)
            .await?;
        let origin = example.first().map(|row| row.origin()).unwrap_or_default();
        Err(Error::Quoting {
            cause: format!("an event that was applied fails under this file, at {origin}"),
            quote: cause.example_message.clone(),
            fix: "correct the handler, so that it takes every event that the pipeline has applied; nothing was changed".into(),
        })
    }

    /// For a record that no entry names here. A numbered one has an entry in its entity's turn instead.
    fn was_backfilled(&self, event: &Event, facts: &Facts, found: Found) -> bool {
        let is_same = |own: Receipt| !own.conflicts_with(found.receipt);
        self.preview.backfills.contains(&found.batch())
            && event.entry.identity().is_some_and(is_same)
            && !facts.has_mark(event)
    }

    fn lose(&self, logs: &Logs, applied: &Applied) -> Result<(), Error> {
        let log = logs.by_stream.get(&applied.stream);
        if !is_needed(applied, log.is_some()) {
            return Ok(());
        }
        if !self.preview.request.partial {
            return Err(Error::failed(
                format!("history is missing: {}", describe_loss(log)),
                "add --partial to repair the rows whose newest event is still there",
            ));
        }
        // The copies have the rows of that time, and would undo what came since.
        if applied.entry >= self.aside.workshop.began_at
            && applied.effects.contains(&Effect::Applied)
        {
            return Err(Error::failed(
                format!(
                    "an event that cannot be read again was applied during the rebuild: {}",
                    describe_loss(log)
                ),
                "run `counterfoil pause FILE --source NAME` for its source, rebuild, and resume",
            ));
        }
        Ok(())
    }

    /// The event for the handlers that were not recorded as skipping it, and for those whose backfill
    /// has had a correction of its own.
    async fn decode(
        &self,
        decoder: &mut Decoder,
        item: Item,
        events: &mut Vec<(Event, Option<String>)>,
    ) -> Result<(), Error> {
        let arrival = item.arrival;
        let Some(applied) = item.applied else {
            let event = Event::decode(decoder, item.record, &Withheld::default()).await?;
            events.extend(event.map(|event| (Event { arrival, ..event }, None)));
            return Ok(());
        };
        let pipeline = self.aside.engine.pipeline();
        let names = |trace: &Trace| {
            trace
                .row
                .part
                .iter()
                .flat_map(|part| part.handlers.clone())
                .collect::<Vec<_>>()
        };
        let apart: Vec<String> = item.additions.iter().flat_map(names).collect();
        let is_skipped = |handler: usize, name: &String, effect: Effect| match effect {
            Effect::Repeat => !self.preview.new_business_keys.contains(name),
            // With no rank, only the record can tell that later events had written over it.
            Effect::Stale if applied.is_late && self.preview.plan.writes_unranked(handler) => true,
            _ => effect == Effect::Expired || apart.contains(name),
        };
        let handlers = self
            .preview
            .handlers
            .iter()
            .zip(&self.preview.scope.handlers);
        let skipped: Vec<&String> = handlers
            .zip(&applied.effects)
            .filter(|((handler, name), effect)| is_skipped(**handler, name, **effect))
            .map(|((_, name), _)| name)
            .collect();
        let withheld = match skipped.is_empty() {
            true => Withheld::default(),
            false => Withheld::from(pipeline, |own| skipped.contains(&&own.name)),
        };
        let with_entry = |event: Event, is_doubtful| Event {
            applied: Some(applied.clone()),
            arrival,
            is_doubtful,
            ..event
        };
        let event = Event::decode(decoder, item.record, &withheld).await?;
        events.extend(event.map(|event| (with_entry(event, item.is_doubtful), None)));

        for trace in item.additions.into_iter().filter(|trace| trace.is_resolved) {
            let own = names(&trace);
            let withheld = Withheld::from(pipeline, |handler| !own.contains(&handler.name));
            let event = Event::decode(decoder, trace.row.record, &withheld).await?;
            events.extend(event.map(|event| (with_entry(event, false), Some(own.join(" ")))));
        }
        Ok(())
    }

    async fn take_notes(&self, db: Db<'_>, entries: &[Entry]) -> Result<(), Error> {
        let mut removals = Vec::new();
        let mut mirrored = BTreeSet::new();
        let handlers = &self.aside.engine.pipeline().handlers;
        for step in entries.iter().flat_map(Entry::steps) {
            let is_its_own = |(_, own): &(usize, &Remover)| {
                own.handler == step.handler
                    && own
                        .mirrored
                        .as_deref()
                        .is_none_or(|table| step.row.cell(0) == Some(table))
            };
            for (number, remover) in self.removers.iter().enumerate().filter(is_its_own) {
                removals.extend(
                    remover
                        .key(&handlers[step.handler], step)
                        .map(|key| (number as i32, key)),
                );
                let row = step.items.first().filter(|_| remover.mirrored.is_some());
                let columns = row.into_iter().flat_map(|row| row.not_kept());
                mirrored.extend(columns.map(|place| (remover.target as i32, place as i32)));
            }
        }
        let workshop = &self.aside.workshop;
        if !removals.is_empty() {
            workshop.note_removals(db, removals).await?;
        }
        if !mirrored.is_empty() {
            workshop
                .note_mirrored(db, mirrored.into_iter().collect())
                .await?;
        }
        Ok(())
    }
}

impl Remover {
    /// As the text of an array, if the step leaves no row with that key.
    fn key(&self, handler: &Handler, step: &Step) -> Option<String> {
        let is_emptied = handler.action.mode() == Some(WriteMode::Replace) && step.items.is_empty();
        if !(step.deletes && handler.soft_delete.is_none() || is_emptied) {
            return None;
        }
        let row = if self.mirrored.is_some() {
            step.items.first()?
        } else {
            &step.row
        };
        let parts = self
            .cells
            .iter()
            .map(|&cell| row.cell(cell).map(array_element));
        Some(format!(
            "{{{}}}",
            parts.collect::<Option<Vec<_>>>()?.join(",")
        ))
    }
}

fn removers(ledger: &Ledger, preview: &Preview) -> Vec<Remover> {
    let mut removers = Vec::new();
    for (place, &index) in preview.handlers.iter().enumerate() {
        let handler = &ledger.pipeline.handlers[index];
        let work = &preview.plan.handlers[index].work;
        let target = |table: &Table| preview.targets.named(&table.name);
        if let plan::Work::Mirror(mirror) = work {
            for (name, table) in &mirror.tables {
                let key = || {
                    table
                        .columns
                        .iter()
                        .enumerate()
                        .filter(|(_, column)| table.primary_key().contains(&column.name))
                };
                removers.extend(target(table).map(|target| {
                    Remover {
                        handler: place,
                        target,
                        columns: key().map(|(_, column)| column.name.clone()).collect(),
                        casts: key()
                            .map(|(_, column)| format!("::{}", column.of_type.cast))
                            .collect(),
                        cells: key().map(|(cell, _)| cell).collect(),
                        mirrored: Some(name.clone()),
                    }
                }));
            }
        }
        let key = work
            .write()
            .map(|write| &write.keys.of_event)
            .or(work.history().map(|history| &history.key));
        if let Some((key, table)) = key.zip(work.table()).filter(|(key, _)| !key.is_empty()) {
            removers.extend(target(table).map(|target| Remover {
                handler: place,
                target,
                columns: names_of(handler, key),
                casts: key.iter().map(|part| part.cast.clone()).collect(),
                cells: key.iter().map(|part| part.value).collect(),
                mirrored: None,
            }));
        }
    }
    removers
}

impl Work for Rebuild<'_> {
    fn wants(&self, _: &Applied) -> bool {
        true
    }

    async fn select(
        &self,
        decoder: &mut Decoder,
        logs: &Logs,
        page: Page,
    ) -> Result<Vec<Entry>, Error> {
        let Ledger { pipeline, store } = self.ledger;
        page.lost
            .iter()
            .try_for_each(|applied| self.lose(logs, applied))?;
        let mut decoded = Vec::with_capacity(page.items.len());
        for item in page.items {
            self.decode(decoder, item, &mut decoded).await?;
        }
        let (events, apart_for): (Vec<Event>, Vec<Option<String>>) = decoded.into_iter().unzip();
        let facts = store
            .transact(async |db| Facts::of(db, &events).await)
            .await?;

        let key_of_entry = receipts::additions(&pipeline.name, "");
        let mut entries = Vec::with_capacity(events.len());
        for (event, apart_for) in events.into_iter().zip(apart_for) {
            let number = match event.first_application() {
                _ if facts.is_erased(&event) => continue,
                Some(applied) if facts.is_as_applied(&event) => applied.entry,
                Some(applied) => {
                    self.lose(logs, applied)?;
                    continue;
                }
                // It was ignored here, in its turn, and applied later. That entry is then a repeat.
                None => match facts.receipt(&event).filter(|found| found.entry > 0) {
                    Some(found) if event.applied.is_some() => found.entry,
                    Some(found) if self.was_backfilled(&event, &facts, found) => found.entry,
                    _ => continue,
                },
            };
            let key: Key = match apart_for {
                Some(handlers) => receipts::additions(&pipeline.name, &handlers)(number),
                None => key_of_entry(number),
            };
            entries.push(event.into_entry(Some(key), false));
        }
        store
            .transact_or(async |db| self.take_notes(db, &entries).await)
            .await?;
        Ok(entries)
    }

    async fn applied(&self, tally: &Tally) -> Result<(), Error> {
        let failures = tally.events(Outcome::Failed);
        if self.settled_failures.get() != Some(failures) {
            let is_settled = self.require_no_failure(true).await?;
            self.settled_failures.set(is_settled.then_some(failures));
        }
        Ok(())
    }
}
