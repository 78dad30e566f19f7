//! A decoded record, and what selectors find in it.

mod condition;
pub mod entity;
pub mod identity;
pub mod keep;

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};

use elsa::FrozenMap;

pub use self::condition::Holds;

use super::change::{Change, Op, Trust};
use super::schema::Type;
use super::view::{View, check_size};
use super::wire::{self, Translator};
use super::{cloudevents, connect};
use crate::config::{
    Envelope, EventPart, Field, FilePart, Input, Limits, OriginPart, Segment, Selector,
    UNAVAILABLE, WhenAbsent,
};
use crate::model::json::{Json, Shape, Tape};
use crate::model::outcome::{Failure, FailureReason};
use crate::model::record::{Record, Stream};
use crate::model::value::{Datum, Mismatch, identifier, instant_micros};

/// Buffers that one decoded record after another can use.
#[derive(Default)]
pub struct Scratch {
    body: Tape,
    key: Tape,
    wire: wire::Scratch,
    view: View,
}

pub struct Event<'a> {
    pub record: &'a Record,
    pub view: &'a View,
    envelope: &'a Envelope,
    body: Option<Json<'a>>,
    max_depth: usize,
    /// Most keys are not JSON, so a key is only parsed when a selector reaches into it.
    key: OnceCell<Result<Option<Json<'a>>, Failure>>,
    key_tape: Cell<Option<&'a mut Tape>>,
    joined_id: OnceCell<String>,
    entity_name: OnceCell<String>,
    /// The types of a body and of a key that are Connect's envelopes, though the source takes them for plain JSON.
    enveloped: [OnceCell<Option<Type>>; 2],
    /// Strings that a selector has reached into, by their address; `None` for one that is not JSON.
    nested: FrozenMap<usize, Box<Option<Tape>>>,
}

impl<'a> Event<'a> {
    pub fn decode(
        record: &'a Record,
        envelope: &'a Envelope,
        translator: &Translator,
        limits: Limits,
        scratch: &'a mut Scratch,
    ) -> Result<Self, Failure> {
        check_size(record, limits)?;
        scratch.view = translator.translate(record, &mut scratch.wire)?;
        let view = &scratch.view;
        let body = view
            .body
            .as_deref()
            .map(str::as_bytes)
            .or(record.body.as_deref())
            .filter(|_| !view.is_ignored);
        let body = body
            .map(|bytes| scratch.body.read(bytes, limits.depth, "body"))
            .transpose()?;
        let key_tape = Cell::new(Some(&mut scratch.key));
        Ok(Self {
            record,
            envelope,
            body,
            max_depth: limits.depth,
            key: OnceCell::new(),
            key_tape,
            joined_id: OnceCell::new(),
            entity_name: OnceCell::new(),
            enveloped: Default::default(),
            nested: FrozenMap::new(),
            view,
        })
    }

    pub fn is_tombstone(&self) -> bool {
        self.body.is_none()
    }

    /// Set if the event is from a change feed.
    pub fn change(&self) -> Option<&'a Change> {
        self.view.change.as_ref()
    }

    pub fn op(&self) -> Option<Op> {
        self.change().map(|change| change.op)
    }

    /// Whether the source left this value out, because it is large and has not changed.
    pub fn is_unknown(&self, datum: Datum) -> bool {
        self.change().is_some() && matches!(datum, Datum::Text(UNAVAILABLE))
    }

    /// Whether its identity is made from where its record lies.
    pub fn is_named_by_position(&self) -> bool {
        self.envelope.id.is_empty() || self.is_tombstone() || self.view.is_named_by_position
    }

    /// Whether another event can have the key of this one's receipt, with another fingerprint.
    pub fn may_share_id(&self) -> bool {
        self.view.occurrence.is_some()
    }

    /// The record's key, as JSON if its format has translated it.
    pub fn key_bytes(&self) -> Option<&'a [u8]> {
        let translated = self.view.key.as_deref().map(str::as_bytes);
        translated.or(self.record.key.as_deref())
    }

    /// The record's key: as JSON if it is an object or a string of that, and else as its bytes.
    pub fn key_value(&self) -> Datum<'_> {
        let Some(bytes) = self.key_bytes() else {
            return Datum::Absent;
        };
        let is_json =
            self.view.key.is_some() || bytes.starts_with(b"{") || bytes.starts_with(b"\"");
        let document = is_json
            .then(|| self.key_document().ok())
            .flatten()
            .flatten();
        document.map_or(Datum::Bytes(bytes), Datum::from)
    }

    /// The column of a change's row that the selector reads.
    pub fn column<'s>(&'s self, selector: &'s Selector) -> Option<&'s str> {
        self.envelope.column(selector)
    }

    /// The selector's column, if this is a delete and the source may have made its value up.
    pub fn doubt<'s>(&'s self, selector: &'s Selector) -> Option<(Trust, &'s str)> {
        let change = self.change().filter(|change| change.op == Op::Delete)?;
        let column = self.column(selector)?;
        Some((change.trust(column), column)).filter(|&(trust, _)| trust != Trust::Logged)
    }

    /// What the record's schema says of the value that the selector finds.
    #[inline]
    pub fn type_of(&self, selector: &Selector) -> Option<&Type> {
        let (schema, path, is_key) = match selector {
            Selector::Body(path) => (&self.view.schema, path, false),
            Selector::Key(path) => (&self.view.key_schema, path, true),
            _ => return None,
        };
        match (schema, &path[..]) {
            (Some(schema), _) => schema.at(path),
            (None, [Segment::Member(first), rest @ ..]) if first == "payload" => {
                self.enveloped_type(is_key)?.at(rest)
            }
            _ => None,
        }
    }

    fn enveloped_type(&self, is_key: bool) -> Option<&Type> {
        let read = || {
            let document = match is_key {
                true => self.key_document().ok()?,
                false => self.body,
            };
            connect::schema_of(document?).map(Type::of_connect)
        };
        self.enveloped[usize::from(is_key)]
            .get_or_init(read)
            .as_ref()
    }

    pub fn select(&self, selector: &Selector) -> Result<Datum<'_>, Failure> {
        let origin = &self.record.origin;
        Ok(match selector {
            Selector::Body(path) => self.follow(self.body, path),
            Selector::Key(path) if path.is_empty() && self.view.key.is_none() => self
                .record
                .key
                .as_deref()
                .map_or(Datum::Absent, Datum::Bytes),
            Selector::Key(path) => self.follow(self.key_document()?, path),
            Selector::Item(_) => Datum::Absent,
            Selector::Header(name) if let Some(text) = self.view.attribute(name) => {
                Datum::Text(text)
            }
            Selector::Header(name) => match self.record.header(name) {
                Some(header) => header.value.as_deref().map_or(Datum::Null, Datum::Bytes),
                None => Datum::Absent,
            },
            Selector::Origin(_) if origin.stream.partition == Stream::UNPARTITIONED => {
                Datum::Absent
            }
            Selector::File(_) if origin.stream.partition != Stream::UNPARTITIONED => Datum::Absent,
            Selector::Origin(OriginPart::Topic) => Datum::Text(&origin.stream.topic),
            Selector::Origin(OriginPart::Partition) => {
                Datum::Integer(origin.stream.partition.into())
            }
            Selector::Origin(OriginPart::Offset) => Datum::Integer(origin.offset),
            Selector::Origin(OriginPart::Timestamp) => self
                .record
                .time_micros
                .map_or(Datum::Absent, Datum::Instant),
            Selector::File(FilePart::Name) => Datum::Text(&origin.stream.topic),
            Selector::File(FilePart::Stem) => {
                let name = &origin.stream.topic;
                Datum::Text(name.rsplit_once('.').map_or(name, |(stem, _)| stem))
            }
            Selector::File(FilePart::Record) => Datum::Integer(origin.offset),
            Selector::File(part @ FilePart::Hash) => self
                .record
                .header(part.name())
                .and_then(|header| header.value.as_deref())
                .map_or(Datum::Absent, Datum::Bytes),
            Selector::Event(part) => self.part(*part)?,
        })
    }

    /// The field's value, after its default. It is `Absent` only if that is a fault.
    #[inline(always)]
    pub fn read<'s>(&'s self, field: &'s Field) -> Result<Datum<'s>, Failure> {
        self.read_with(field, None)
    }

    /// The same, where `for_each` is at `item`.
    #[inline(always)]
    pub fn read_with<'s>(
        &'s self,
        field: &'s Field,
        item: Option<Json<'s>>,
    ) -> Result<Datum<'s>, Failure> {
        // Nearly every field is a member of the body.
        if let (Input::Selected(Selector::Body(path)), Some(body)) = (&field.input, self.body)
            && let [Segment::Member(name)] = &path[..]
            && let Some(found) = body.member(name)
        {
            return Ok(found.into());
        }
        self.read_any(field, item)
    }

    fn read_any<'s>(
        &'s self,
        field: &'s Field,
        item: Option<Json<'s>>,
    ) -> Result<Datum<'s>, Failure> {
        let datum = match &field.input {
            Input::Computed(_) => Datum::Null,
            Input::Selected(Selector::Item(path)) => self.follow(item, path),
            Input::Selected(selector) => self.select(selector)?,
            Input::Constant(literal) => literal.datum(),
        };
        Ok(match (datum, &field.when_absent) {
            (Datum::Absent, WhenAbsent::Null) => Datum::Null,
            (Datum::Absent, WhenAbsent::Default(literal)) => literal.datum(),
            _ => datum,
        })
    }

    /// A part that the source defines must be there, or a misspelt selector would drop a whole
    /// topic in silence. Correlation and causation are often absent, and a tombstone has no body.
    pub fn part(&self, part: EventPart) -> Result<Datum<'_>, Failure> {
        match part {
            EventPart::Id => return self.id(),
            EventPart::Entity => return self.entity_as_datum(),
            _ => {}
        }
        let Some(field) = self.envelope.part(part) else {
            return Ok(Datum::Absent);
        };
        let datum = self.read(field)?;
        if datum.is_missing() {
            let may_lack = matches!(part, EventPart::Correlation | EventPart::Causation)
                || matches!(field.when_absent, WhenAbsent::Null);
            return if may_lack || self.is_tombstone() {
                Ok(datum)
            } else {
                Err(self.missing(part.name(), field, datum))
            };
        }
        match part {
            EventPart::Time => instant_micros(datum, &field.reading)
                .map(Datum::Instant)
                .map_err(|why| unfit(part.name(), field, &why)),
            EventPart::Type | EventPart::Tenant => identifier(datum)
                .map(|_| datum)
                .map_err(|why| unfit(part.name(), field, &why)),
            _ => Ok(datum),
        }
    }

    /// A part as text, if it can be read.
    pub fn label(&self, part: EventPart) -> Option<Cow<'_, str>> {
        identifier(self.part(part).ok()?).ok()
    }

    /// `event.time`, or else the record's own timestamp.
    pub fn time_micros(&self) -> Result<Option<i64>, Failure> {
        // A made-up time would make a delete expire.
        if self.doubt(&Selector::Event(EventPart::Time)).is_some() {
            return Ok(self.record.time_micros);
        }
        Ok(match self.part(EventPart::Time)? {
            Datum::Instant(micros) => Some(micros),
            _ => self.record.time_micros,
        })
    }

    /// The failure for a value, called `name`, that is absent or null.
    pub fn missing(&self, name: &str, field: &Field, datum: Datum) -> Failure {
        let why = match datum {
            _ if self.is_tombstone() => {
                "is absent because the record is a tombstone; to delete the row, add `delete_when: tombstone`"
            }
            Datum::Absent if EventPart::named(name).is_some() => {
                "is absent; correct the selector or the producer"
            }
            Datum::Absent => "is absent; correct the selector, or add `default` or `optional`",
            _ => {
                "is null or empty, which an id, a key or a rank can never be; correct the producer"
            }
        };
        Failure {
            reason: FailureReason::MissingValue,
            ..unfit(name, field, &why.into())
        }
    }

    fn id(&self) -> Result<Datum<'_>, Failure> {
        let parts = self.id_parts()?;
        if let ([field], [_]) = (&self.envelope.id[..], &parts[..]) {
            return self.read(field);
        }
        // A CloudEvent's source is part of its identity, and no part of what others call its id.
        if let [_, own] = &self.envelope.id[..]
            && own.selector().is_some_and(cloudevents::is_id)
            && parts.len() == 2
        {
            return self.read(own);
        }
        let joined = || {
            if parts.is_empty() {
                self.record.origin.to_string()
            } else {
                parts.join(":")
            }
        };
        Ok(Datum::Text(self.joined_id.get_or_init(joined)))
    }

    fn follow<'s>(&'s self, root: Option<Json<'s>>, path: &[Segment]) -> Datum<'s> {
        let step = |json: Json<'s>, segment: &Segment| {
            let json = if let Shape::Text(text) = json.shape() {
                self.nested(text)?
            } else {
                json
            };
            match segment {
                Segment::Member(name) => json.member(name),
                Segment::Index(index) => json.elements().nth(*index),
            }
        };
        root.and_then(|root| path.iter().try_fold(root, step))
            .map_or(Datum::Absent, Datum::from)
    }

    /// The document that a string holds.
    fn nested<'s>(&'s self, text: &'s str) -> Option<Json<'s>> {
        let parse = || {
            let mut tape = Tape::default();
            Box::new(
                tape.read(text.as_bytes(), self.max_depth, "")
                    .is_ok()
                    .then_some(tape),
            )
        };
        let address = Some(text.as_ptr().addr())
            .filter(|_| text.trim_ascii_start().starts_with(['{', '[']))?;
        Some(
            self.nested
                .get(&address)
                .unwrap_or_else(|| self.nested.insert(address, parse()))
                .as_ref()?
                .root(text),
        )
    }

    fn key_document(&self) -> Result<Option<Json<'a>>, Failure> {
        let parse = || {
            self.key_bytes()
                .zip(self.key_tape.take())
                .map(|(key, tape)| tape.read(key, self.max_depth, "key"))
        };
        self.key.get_or_init(|| parse().transpose()).clone()
    }
}

/// The failure for a value, called `name`, that cannot be what it feeds.
pub fn unfit(name: &str, field: &Field, why: &Mismatch) -> Failure {
    Failure::new(FailureReason::BadValue, format!("{name} ({field}) {why}")).about(name)
}
