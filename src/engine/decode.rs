//! Everything that can be done to a record before its transaction.

use std::sync::Arc;

use super::{Compiled, Engine};
use crate::config::{EventPart, Pipeline};
use crate::decode::change::Turn;
use crate::decode::event::identity::{Identifier, Receipt};
use crate::decode::event::keep::Keeper;
use crate::decode::event::{Event, Scratch};
use crate::decode::wire::Translator;
use crate::ledger::inbox::{Labels, Parked, Retained};
use crate::model::key::Key;
use crate::model::outcome::{Failure, FailureReason};
use crate::model::pause::Pause;
use crate::model::record::{Origin, Record};
use crate::model::value::{Row, identifier as identifier_of};
use crate::plan::{Plan, Step, Steps, bind, stamp, wanted_by};
use crate::telemetry::traces;

/// A record, and what its handlers are to do with it.
pub struct Entry {
    /// Index into the pipeline's sources.
    pub(super) source: usize,
    pub origin: Origin,
    /// The source's own timestamp.
    pub(super) record_micros: Option<i64>,
    /// `None` if its bytes were dropped; see [`Decoder::decode_and_drop_bytes`].
    pub(super) record: Option<Box<Record>>,
    /// `None` when no handler wants the record, or its id cannot be read.
    pub(super) receipt: Option<Receipt>,
    history: Option<Box<History>>,
    /// Whether a known key with another fingerprint is another event, whatever `conflicts` says.
    pub(super) has_occurrences: bool,
    pub(super) time_micros: Option<i64>,
    is_named_by_position: bool,
    /// Whether it is only right after the earlier records of its key.
    pub(super) builds_on_earlier: bool,
    pub(super) steps: Result<Steps, Box<Failure>>,
}

/// What few entries have.
#[derive(Default)]
struct History {
    /// Another key that its receipt may have, from an earlier release.
    former_key: Option<Key>,
    parked: Option<ParkedAs>,
}

#[derive(Clone, Copy)]
struct ParkedAs {
    receipt_key: Option<Key>,
    is_age_accepted: bool,
}

pub struct Decoder {
    engine: Arc<Engine>,
    pub(super) compiled: Arc<Compiled>,
    keepers: Vec<Keeper>,
    workspace: Workspace,
}

/// Buffers that one record after another is decoded in.
#[derive(Default)]
pub(super) struct Workspace {
    scratch: Scratch,
    row: Row,
    /// The last record's type, if it has one and no handler wants it. Otherwise empty.
    pub unwanted_type: String,
}

impl Entry {
    /// With no steps, and without the record itself.
    fn of(record: &Record) -> Self {
        Self {
            source: record.source,
            origin: record.origin.clone(),
            record_micros: record.time_micros,
            record: None,
            receipt: None,
            history: None,
            has_occurrences: false,
            time_micros: None,
            is_named_by_position: false,
            builds_on_earlier: false,
            steps: Ok(Steps::new()),
        }
    }

    pub(super) fn decode(
        record: &Record,
        pipeline: &Pipeline,
        plan: &Plan,
        (identifier, translator): (&Identifier, &Translator),
        workspace: &mut Workspace,
    ) -> Self {
        let Workspace {
            scratch,
            row,
            unwanted_type,
        } = workspace;
        unwanted_type.clear();
        let mut entry = Self::of(record);
        let envelope = &pipeline.sources[record.source].event;
        let mut read = || {
            let event = &Event::decode(record, envelope, translator, pipeline.limits, scratch)?;
            if event.view.is_ignored {
                return Ok(Steps::new());
            }
            let mut steps = Steps::new();
            let bound = bind(pipeline, plan, event, row, &mut steps);
            if bound.is_ok() && steps.is_empty() {
                let kind = event.part(EventPart::Type).ok();
                unwanted_type.extend(kind.and_then(|kind| identifier_of(kind).ok()));
                return Ok(steps);
            }
            // An event whose values do not fit may have been applied before, and is then no failure.
            // So it is identified before `bound` is looked at.
            let receipt = entry.identify(event, identifier)?;
            let seed = || identifier.message_seed(event, receipt);
            stamp(pipeline, &mut steps, receipt, seed, entry.time_micros);
            entry.builds_on_earlier = builds_on_earlier(event, &steps);
            bound.map(|()| steps)
        };
        entry.steps = read().map_err(|failure| Box::new(translator.explain(record, failure)));
        entry
    }

    /// Notes which event this is, and when it happened.
    fn identify(&mut self, event: &Event, identifier: &Identifier) -> Result<Receipt, Failure> {
        self.is_named_by_position = event.is_named_by_position();
        let receipt = identifier.receipt(event)?;
        self.receipt = Some(receipt);
        self.has_occurrences = event.may_share_id();
        if let Some(key) = identifier.former_key(event)? {
            self.history.get_or_insert_default().former_key = Some(key);
        }
        self.time_micros = event.time_micros()?;
        Ok(receipt)
    }

    /// The memory that it holds.
    pub fn size(&self) -> usize {
        let apart = |steps: &Steps| {
            if steps.spilled() {
                steps.capacity() * size_of::<Step>()
            } else {
                0
            }
        };
        let steps = self.steps.as_ref().map_or(0, |steps| {
            apart(steps) + steps.iter().map(Step::size).sum::<usize>()
        });
        // Its transaction makes a second copy of a failure, for the inbox.
        let failure = self.steps.as_ref().err().map_or(0, |failure| {
            size_of::<Failure>() + size_of::<Parked>() + 2 * failure.message.len()
        });
        let record = self.record.as_deref().map_or(0, Record::memory);
        size_of::<Self>()
            + self.history.as_deref().map_or(0, size_of_val)
            + record
            + steps
            + failure
    }

    /// Whether it still has its record's bytes, and so can be parked.
    pub fn has_bytes(&self) -> bool {
        self.record.is_some()
    }

    /// If it was applied, one of these has a receipt.
    pub fn receipt_keys(&self) -> impl Iterator<Item = Key> {
        self.receipt
            .map(|receipt| receipt.key)
            .into_iter()
            .chain(self.former_key())
    }

    pub(super) fn former_key(&self) -> Option<Key> {
        self.history.as_ref()?.former_key
    }

    /// For a record from the inbox.
    fn note_parked(&mut self, parked: ParkedAs) {
        let history = self.history.get_or_insert_default();
        history.parked = Some(parked);
        let mut turn = None;
        if let Some((receipt, former_key)) = self.receipt.as_mut().zip(history.former_key.as_mut())
        {
            if parked.receipt_key == Some(*former_key) {
                // An earlier release parked it. It keeps that key, which is the only sign of this.
                std::mem::swap(&mut receipt.key, former_key);
            } else if parked.receipt_key == Some(receipt.key) {
                turn = Some(Turn::RetriedSinceRanks);
            }
        }
        if let Some(turn) = parked.is_age_accepted.then_some(Turn::Forced).or(turn) {
            self.steps
                .iter_mut()
                .flatten()
                .for_each(|step| step.set_turn(turn));
        }
    }

    /// `event.time`, or else the record's own timestamp.
    pub fn time_micros(&self) -> Option<i64> {
        self.time_micros
    }

    /// Whether its identity is its position, or is not known yet.
    pub fn may_be_named_by_position(&self) -> bool {
        self.is_named_by_position || self.lacks_schema()
    }

    pub(super) fn lacks_schema(&self) -> bool {
        self.steps
            .as_ref()
            .is_err_and(|failure| failure.reason == FailureReason::UnknownSchema)
    }

    /// Whether it can be read, and no handler wants it.
    pub fn is_unwanted(&self) -> bool {
        self.receipt.is_none() && self.steps.is_ok()
    }
}

/// Whether a step keeps a value that the change did not send, and that an earlier one must have written.
fn builds_on_earlier(event: &Event, steps: &Steps) -> bool {
    match event.change() {
        Some(change) if change.has_placeholder => steps.iter().any(Step::keeps),
        Some(_) => steps.iter().any(Step::keeps_if_large),
        None => false,
    }
}

/// The id, type, tenant and handlers, as far as they can be read.
pub(super) fn labels(pipeline: &Pipeline, translator: &Translator, record: &Record) -> Labels {
    let mut scratch = Scratch::default();
    let envelope = &pipeline.sources[record.source].event;
    let Ok(event) = Event::decode(record, envelope, translator, pipeline.limits, &mut scratch)
    else {
        return Labels::default();
    };
    let label = |part| Some(identifier_of(event.part(part).ok()?).ok()?.into_owned());
    Labels {
        id: label(EventPart::Id),
        kind: label(EventPart::Type),
        tenant: label(EventPart::Tenant),
        handlers: wanted_by(pipeline, &event),
    }
}

impl Decoder {
    pub fn new(engine: &Arc<Engine>) -> Self {
        let pipeline = &engine.pipeline;
        Self {
            engine: engine.clone(),
            compiled: engine.compiled(),
            keepers: (0..pipeline.sources.len())
                .map(|source| Keeper::new(pipeline, source))
                .collect(),
            workspace: Workspace::default(),
        }
    }

    /// Decodes for the tables as they are now. One batch must not hold entries from both sides.
    pub fn refresh(&mut self) {
        self.compiled = self.engine.compiled();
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
            let parked = entry.history.as_ref().and_then(|history| history.parked);
            *entry = self.decode(record.clone());
            if let Some(parked) = parked {
                entry.note_parked(parked);
            }
        }
        Ok(())
    }

    /// For a record that its source could not make sense of.
    pub fn failed(&self, mut record: Record, failure: Failure) -> Entry {
        self.keepers[record.source].erase(&mut record);
        let entry = Entry::of(&record);
        Entry {
            steps: Err(Box::new(failure)),
            record: Some(Box::new(record)),
            ..entry
        }
    }

    /// For a record from the inbox.
    pub(super) fn decode_parked(&mut self, row: Retained) -> Entry {
        let Retained {
            record,
            claim,
            receipt_key,
        } = row;
        let mut entry = self.decode(record);
        entry.note_parked(ParkedAs {
            receipt_key,
            is_age_accepted: claim.is_age_accepted,
        });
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
        let readers = (
            &self.compiled.identifiers[record.source],
            &self.engine.translators[record.source],
        );
        let mut entry = Entry::decode(
            &record,
            &self.engine.pipeline,
            &self.compiled.plan,
            readers,
            &mut self.workspace,
        );
        if !self.workspace.unwanted_type.is_empty() {
            self.engine
                .metrics
                .note_ignored_type(&self.workspace.unwanted_type);
        }
        let needs_bytes =
            || entry.steps.is_err() || entry.builds_on_earlier || traces::may_follow(&record);
        if !may_drop || needs_bytes() {
            entry.record = Some(Box::new(record));
        }
        entry
    }
}
