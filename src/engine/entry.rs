//! A decoded record: which event it is, and what its handlers are to do with it.

use crate::config::{EventPart, Pipeline, Source};
use crate::decode::change::Turn;
use crate::decode::event::identity::{Fingerprint, Identifier, Receipt};
use crate::decode::event::{Event, Scratch};
use crate::decode::wire::Translator;
use crate::ledger::inbox::Parked;
use crate::ledger::timeline::Label;
use crate::model::key::Key;
use crate::model::outcome::{Failure, FailureReason};
use crate::model::record::{Origin, Record};
use crate::model::value::{Row, identifier as identifier_of};
use crate::plan::{Plan, Step, Steps, Withheld, bind, stamp};

/// A record, and what its handlers are to do with it.
pub struct Entry {
    /// Index into the pipeline's sources.
    pub(super) source: usize,
    pub origin: Origin,
    /// The source's own timestamp.
    pub(super) record_micros: Option<i64>,
    /// `None` if its bytes were dropped; see `Decoder::decode_and_drop_bytes`.
    pub(super) record: Option<Box<Record>>,
    /// `None` when no handler wants the record, or its id cannot be read.
    pub(super) receipt: Option<Receipt>,
    history: Option<Box<History>>,
    /// `None` if it has no entity, or that cannot be read.
    pub(super) about: Option<Box<About>>,
    /// Whether a known key with another fingerprint is another event, whatever `conflicts` says.
    pub(super) has_occurrences: bool,
    pub(super) time_micros: Option<i64>,
    is_named_by_position: bool,
    /// Whether it is only right after the earlier records of its key.
    pub(super) builds_on_earlier: bool,
    pub(super) steps: Result<Steps, Box<Failure>>,
}

/// What an event is about, and what the timeline says of it.
pub(super) struct About {
    pub entity: Key,
    pub sequence: Option<i64>,
    pub label: Label,
}

/// Few entries have any of this, so it is boxed to keep the others small.
#[derive(Default)]
struct History {
    /// Another key that its receipt may have, from an earlier release.
    former_key: Option<Key>,
    parked: Option<ParkedAs>,
    /// Of a numbered event that no handler wants.
    unwanted_receipt: Option<Receipt>,
    replay: Option<Replay>,
}

/// How a backfill or a rebuild applies an event that the pipeline has read before.
#[derive(Clone, Default)]
pub struct Replay {
    pub withheld: Withheld,
    /// Takes the place of the event's own receipt, which stands for its first application.
    pub addition: Option<Key>,
    /// When it came, as an entry of the journal. `None` is now.
    pub arrival: Option<i64>,
    /// Whether it loses ties, as the retry that it was. A batch has only such entries, or none.
    pub is_late: bool,
    /// Whether no later event of the job may pass this one if it fails.
    pub keeps_order: bool,
}

/// What the inbox knows of a record that is being retried.
#[derive(Clone, Copy)]
pub(super) struct ParkedAs {
    pub receipt_key: Option<Key>,
    pub is_age_accepted: bool,
}

/// Buffers that one record after another is decoded in.
#[derive(Default)]
pub(super) struct Workspace {
    scratch: Scratch,
    row: Row,
    /// The last record's type, if it has one and no handler wants it. Otherwise empty.
    pub unwanted_type: String,
    pub withheld: Withheld,
}

impl Entry {
    /// With no steps, and without the record itself.
    fn empty(record: &Record) -> Self {
        Self {
            source: record.source,
            origin: record.origin.clone(),
            record_micros: record.time_micros,
            record: None,
            receipt: None,
            history: None,
            about: None,
            has_occurrences: false,
            time_micros: None,
            is_named_by_position: false,
            builds_on_earlier: false,
            steps: Ok(Steps::new()),
        }
    }

    /// For a record that cannot be decoded. It keeps the bytes, for the inbox.
    pub(super) fn failed(record: Record, failure: Failure) -> Self {
        let mut entry = Self::empty(&record);
        entry.steps = Err(Box::new(failure));
        entry.record = Some(Box::new(record));
        entry
    }

    /// The entry does not hold the record's bytes: the caller adds them if they are needed.
    pub(super) fn decode(
        record: &Record,
        pipeline: &Pipeline,
        plan: &Plan,
        identifier: &Identifier,
        translator: &Translator,
        workspace: &mut Workspace,
    ) -> Self {
        workspace.unwanted_type.clear();
        let mut entry = Self::empty(record);
        let steps = entry.read(record, pipeline, plan, identifier, translator, workspace);
        entry.steps = steps.map_err(|failure| Box::new(translator.explain(record, failure)));
        entry
    }

    /// Returns the event's steps. What it learns of the event's identity stays, even if it fails.
    #[inline]
    fn read(
        &mut self,
        record: &Record,
        pipeline: &Pipeline,
        plan: &Plan,
        identifier: &Identifier,
        translator: &Translator,
        workspace: &mut Workspace,
    ) -> Result<Steps, Failure> {
        let source = &pipeline.sources[record.source];
        let envelope = &source.event;
        let Workspace {
            scratch,
            row,
            unwanted_type,
            withheld,
        } = workspace;
        let event = &Event::decode(record, envelope, translator, pipeline.limits, scratch)?;
        let mut steps = Steps::new();
        if event.view.is_ignored {
            return Ok(steps);
        }
        let bound = bind(pipeline, plan, event, withheld, row, &mut steps);
        if bound.is_ok() && steps.is_empty() {
            if let Ok(event_type) = event.part(EventPart::Type)
                && let Ok(name) = identifier_of(event_type)
            {
                unwanted_type.push_str(&name);
            }
            if source.is_numbered() {
                self.number_unwanted(event, source, identifier);
            }
            return Ok(steps);
        }
        // An event whose values do not fit may have been applied before, and is then no failure.
        // So it is identified before `bound` is looked at.
        let placed = self.find_entity(event, source, identifier);
        let receipt = self.identify(event, identifier)?;
        let seed = || identifier.message_seed(event, receipt);
        stamp(pipeline, &mut steps, receipt, seed, self.time_micros);
        self.builds_on_earlier = builds_on_earlier(event, &steps);
        placed.and(bound).map(|()| steps)
    }

    /// What it learns of the entity stays, even if the number is wrong.
    fn find_entity(
        &mut self,
        event: &Event,
        source: &Source,
        identifier: &Identifier,
    ) -> Result<(), Failure> {
        let entity = identifier.entity(event)?;
        if source.is_ordered() && event.is_tombstone() {
            event.require_place(source.is_numbered())?;
        }
        let Some(entity) = entity else {
            return Ok(());
        };
        let label = |part| event.label(part).unwrap_or_default();
        let about = self.about.insert(Box::new(About {
            entity,
            sequence: None,
            label: Label::new(&label(EventPart::Id), &label(EventPart::Type)),
        }));
        let first = source.sequence.first;
        match event.sequence()? {
            Some(number) if source.is_numbered() && number < first => {
                let message = format!(
                    "event.sequence is {number}, and an entity's first number is {first}; correct `sequence.first` or the producer"
                );
                return Err(Failure::new(FailureReason::BadValue, message)
                    .about(EventPart::Sequence.name()));
            }
            number => about.sequence = number,
        }
        Ok(())
    }

    /// It uses up its number all the same. One that has none is simply not for this pipeline.
    fn number_unwanted(&mut self, event: &Event, source: &Source, identifier: &Identifier) {
        if self.find_entity(event, source, identifier).is_err() {
            self.about = None;
        }
        if self.about.is_some() {
            self.history.get_or_insert_default().unwanted_receipt = identifier.receipt(event).ok();
            self.time_micros = event.time_micros().unwrap_or(self.record_micros);
        }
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
        let history = self.history.as_deref().map_or(0, size_of_val);
        let record = self.record.as_deref().map_or(0, Record::memory);
        let steps = match &self.steps {
            Ok(steps) => steps_size(steps),
            Err(failure) => failure_size(failure),
        };
        let about = self
            .about
            .as_deref()
            .map_or(0, |about| size_of_val(about) + about.label.size());
        size_of::<Self>() + history + about + record + steps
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

    /// Which event it is, whether or not a handler wants it.
    pub fn identity(&self) -> Option<Receipt> {
        self.receipt.or(self
            .history
            .as_ref()
            .and_then(|history| history.unwanted_receipt))
    }

    /// See [`Receipt::of_ignored`].
    pub fn receipt_if_ignored(&self) -> Option<Receipt> {
        let about = self.about.as_deref()?;
        Some(self.identity()?.of_ignored(about.entity, about.sequence?))
    }

    pub(super) fn former_key(&self) -> Option<Key> {
        self.history.as_ref()?.former_key
    }

    pub(super) fn replay(&self) -> Option<&Replay> {
        self.history.as_ref()?.replay.as_ref()
    }

    /// It must have been decoded with `replay.withheld`. The order of entities does not apply to it.
    pub fn set_replay(&mut self, replay: Replay) {
        let history = self.history.get_or_insert_default();
        if let Some(key) = replay.addition {
            history.former_key = None;
            self.has_occurrences = false;
            self.receipt = Some(Receipt {
                key,
                fingerprint: Fingerprint(0),
                trimmed: Fingerprint(0),
                space: None,
            });
        }
        history.replay = Some(replay);
    }

    pub fn is_late(&self) -> bool {
        self.replay().is_some_and(|replay| replay.is_late)
    }

    pub fn entity(&self) -> Option<Key> {
        Some(self.about.as_ref()?.entity)
    }

    /// Empty if it fails.
    pub fn steps(&self) -> &[Step] {
        self.steps.as_deref().unwrap_or_default()
    }

    pub(super) fn parked_as(&self) -> Option<ParkedAs> {
        self.history.as_ref()?.parked
    }

    /// For a record from the inbox.
    pub(super) fn note_parked(&mut self, parked: ParkedAs) {
        let history = self.history.get_or_insert_default();
        history.parked = Some(parked);
        let mut turn = None;
        if let Some(receipt) = &mut self.receipt
            && let Some(former_key) = &mut history.former_key
        {
            if parked.receipt_key == Some(*former_key) {
                // An earlier release parked it. It keeps that key, which is the only sign of this.
                std::mem::swap(&mut receipt.key, former_key);
            } else if parked.receipt_key == Some(receipt.key) {
                turn = Some(Turn::RetriedSinceRanks);
            }
        }
        if parked.is_age_accepted {
            turn = Some(Turn::Forced);
        }
        if let Some(turn) = turn
            && let Ok(steps) = &mut self.steps
        {
            for step in steps {
                step.set_turn(turn);
            }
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

/// The bytes that the steps hold on the heap.
fn steps_size(steps: &Steps) -> usize {
    let list = if steps.spilled() {
        steps.capacity() * size_of::<Step>()
    } else {
        0
    };
    list + steps.iter().map(Step::size).sum::<usize>()
}

/// Counts the second copy of the message, which the transaction makes for the inbox.
fn failure_size(failure: &Failure) -> usize {
    size_of::<Failure>() + size_of::<Parked>() + 2 * failure.message.len()
}
