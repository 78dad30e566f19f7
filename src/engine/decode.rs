//! Turns records into entries: everything that can be done to a record before its transaction.

use std::borrow::Cow;
use std::sync::Arc;

use super::entry::{Entry, ParkedAs, Replay, Workspace};
use super::{Compiled, Engine};
use crate::config::{EventPart, Pipeline};
use crate::decode::event::keep::Keeper;
use crate::decode::event::{Event, Scratch};
use crate::decode::wire::Translator;
use crate::ledger::inbox::{Labels, Retained};
use crate::model::outcome::Failure;
use crate::model::pause::Pause;
use crate::model::record::Record;
use crate::plan::{Withheld, wanted_by};
use crate::telemetry::traces;

pub struct Decoder {
    engine: Arc<Engine>,
    pub(super) compiled: Arc<Compiled>,
    /// One for each source.
    keepers: Vec<Keeper>,
    workspace: Workspace,
}

impl Decoder {
    pub fn new(engine: &Arc<Engine>) -> Self {
        let pipeline = &engine.pipeline;
        let mut decoder = Self {
            engine: engine.clone(),
            compiled: engine.compiled(),
            keepers: (0..pipeline.sources.len())
                .map(|source| Keeper::new(pipeline, source))
                .collect(),
            workspace: Workspace::default(),
        };
        decoder.refresh();
        decoder
    }

    /// Decodes for the tables as they are now. One batch must not hold entries from both sides.
    pub fn refresh(&mut self) {
        self.compiled = self.engine.compiled();
        self.workspace.withheld = self.compiled.registration.withheld.clone();
    }

    /// Decodes again those entries whose schemas had to be fetched first.
    pub async fn complete(&mut self, entries: &mut [Entry]) -> Result<(), Pause> {
        for entry in entries.iter_mut().filter(|entry| entry.lacks_schema()) {
            let Some(record) = entry.record.as_deref() else {
                continue;
            };
            self.engine.translators[record.source]
                .fetch_schemas(record)
                .await?;
            let parked = entry.parked_as();
            *entry = match entry.replay() {
                Some(replay) => self.replay(record.clone(), replay.clone()),
                None => self.decode(record.clone()),
            };
            if let Some(parked) = parked {
                entry.note_parked(parked);
            }
        }
        Ok(())
    }

    /// For a record that its source could not make sense of.
    pub fn failed(&self, mut record: Record, failure: Failure) -> Entry {
        self.keepers[record.source].erase(&mut record);
        Entry::failed(record, failure)
    }

    /// For a record from the inbox.
    pub(super) fn decode_parked(&mut self, row: Retained) -> Entry {
        let parked = ParkedAs {
            receipt_key: row.receipt_key,
            is_age_accepted: row.claim.is_age_accepted,
        };
        let mut entry = match row.part {
            Some(part) => {
                let pipeline = &self.engine.pipeline;
                let replay = Replay {
                    withheld: Withheld::from(pipeline, |own| !part.handlers.contains(&own.name)),
                    addition: row.receipt_key.filter(|_| part.is_addition),
                    ..Replay::default()
                };
                self.replay(row.record, replay)
            }
            None => self.decode(row.record),
        };
        entry.note_parked(parked);
        entry
    }

    /// For a record that a backfill or a rebuild reads again.
    pub fn replay(&mut self, record: Record, mut replay: Replay) -> Entry {
        std::mem::swap(&mut self.workspace.withheld, &mut replay.withheld);
        let mut entry = self.decode(record);
        std::mem::swap(&mut self.workspace.withheld, &mut replay.withheld);
        replay.addition.take_if(|_| entry.is_unwanted());
        entry.set_replay(replay);
        entry
    }

    pub fn decode(&mut self, record: Record) -> Entry {
        self.decode_and_drop_bytes(record, false)
    }

    /// If it `may_drop` them, an entry that is expected to apply keeps none of its record's bytes, which
    /// only the inbox would need. Should it fail after all, the source must read it again.
    pub fn decode_and_drop_bytes(&mut self, mut record: Record, may_drop: bool) -> Entry {
        if let Err(failure) = self.keepers[record.source].strip(&mut record) {
            return self.failed(record, failure);
        }
        let mut entry = Entry::decode(
            &record,
            &self.engine.pipeline,
            &self.compiled.plan,
            &self.compiled.identifiers[record.source],
            &self.engine.translators[record.source],
            &mut self.workspace,
        );
        let unwanted_type = &self.workspace.unwanted_type;
        if !unwanted_type.is_empty() {
            self.engine.metrics.note_ignored_type(unwanted_type);
        }
        let needs_bytes =
            || entry.steps.is_err() || entry.builds_on_earlier || traces::may_follow(&record);
        if !may_drop || needs_bytes() {
            entry.record = Some(Box::new(record));
        }
        entry
    }
}

/// The id, type, tenant, entity and handlers, as far as they can be read.
pub(super) fn labels(pipeline: &Pipeline, translator: &Translator, record: &Record) -> Labels {
    let mut scratch = Scratch::default();
    let envelope = &pipeline.sources[record.source].event;
    let Ok(event) = Event::decode(record, envelope, translator, pipeline.limits, &mut scratch)
    else {
        return Labels::default();
    };
    let label = |part| event.label(part).map(Cow::into_owned);
    Labels {
        id: label(EventPart::Id),
        kind: label(EventPart::Type),
        tenant: label(EventPart::Tenant),
        entity: label(EventPart::Entity),
        handlers: wanted_by(pipeline, &event),
    }
}
