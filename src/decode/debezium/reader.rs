//! Turns one record of a Debezium topic into a row and its [`Change`].

use std::sync::Arc;

use super::before::Before;
use super::connector::Connector;
use super::facts::Facts;
use super::identity::Subject;
use super::row::{self, Typed};
use super::{attributes, mongodb, unsent};
use crate::config::{
    Debezium, EventPart, Limits, Pipeline, RegistryApi, Selector, UNAVAILABLE, User,
};
use crate::decode::change::{Change, Op, RowSchema, Trust};
use crate::decode::connect::{self, Scratch};
use crate::decode::registry::{Decoded, Frame, Part, Registry};
use crate::decode::schema::Type;
use crate::decode::view::{View, scalar, undecodable, wrong_format};
use crate::model::json::{Shape, Tape};
use crate::model::outcome::{Failure, FailureReason, Hold};
use crate::model::record::Record;

const NO_CHANGE: &str =
    "this is no change from Debezium; if it is a row alone, set `debezium: { flattened: true }`";

/// Reads one source's changes.
pub struct Reader {
    settings: Debezium,
    /// Whether events have the ids that this format gives them.
    has_own_ids: bool,
    /// Whether an id or a rank rests on where a change lies in its log.
    needs_positions: bool,
    limits: Limits,
}

/// A record that changes a row, taken apart.
struct Parsed<'a> {
    facts: Facts<'a>,
    connector: Connector,
    op: Op,
    table: &'a str,
    row: Option<Typed<'a>>,
    /// `None` if there is none, or it is no JSON.
    key: Option<Typed<'a>>,
    key_bytes: Option<&'a [u8]>,
    is_keyless: bool,
    /// The types of the row and of the key, if a registry has them.
    registered_row: Option<Arc<Type>>,
    registered_key: Option<Arc<Type>>,
    is_registered: bool,
}

impl Reader {
    pub fn new(pipeline: &Pipeline, index: usize) -> Self {
        let source = &pipeline.sources[index];
        let is_id = |selector: &Selector| attributes::selects(selector, attributes::ID);
        let is_position = |selector: &Selector| {
            *selector == Selector::Event(EventPart::Position)
                || attributes::selects(selector, attributes::POSITION)
        };
        let needs_positions = pipeline.reads(index).iter().any(|read| match read.user {
            User::Envelope(_) => is_id(read.selector),
            _ => is_position(read.selector),
        });
        Self {
            settings: source.debezium.clone(),
            has_own_ids: matches!(&source.event.id[..], [only] if only.selector().is_some_and(is_id)),
            needs_positions,
            limits: pipeline.limits,
        }
    }

    pub fn translate(
        &self,
        record: &Record,
        registry: Option<&Registry>,
        scratch: &mut Scratch,
    ) -> Result<View, Failure> {
        let framed_body = self.by_registry(record, Part::Value, registry)?;
        let framed_key = self.by_registry(record, Part::Key, registry)?;
        let body_bytes = framed_body
            .as_ref()
            .map(|decoded| decoded.json.as_bytes())
            .or(record.body.as_deref());
        let key_bytes = framed_key
            .as_ref()
            .map(|decoded| decoded.json.as_bytes())
            .or(record.key.as_deref());

        let Scratch {
            body_tape,
            key_tape,
            envelopes,
        } = scratch;
        let depth = self.limits.depth;
        let is_null = |(json, _): &Typed| json.shape() == Shape::Null;
        let body = body_bytes
            .map(|bytes| envelopes.open(bytes, body_tape, depth, "body"))
            .transpose()?
            .filter(|body| !is_null(body));
        // A key that is no JSON comes from another converter, and still tells rows apart.
        let key = key_bytes.and_then(|bytes| envelopes.open(bytes, key_tape, depth, "key").ok());
        let is_keyless = key_bytes.is_none() || key.as_ref().is_some_and(is_null);
        let key = key.filter(|_| !is_keyless);

        let deletes_by_tombstone = self.settings.is_flattened || record.header("__op").is_some();
        if body.is_none() && !deletes_by_tombstone {
            return Ok(View::ignored());
        }
        let payload = body.as_ref().map(|(json, _)| *json);
        let facts = Facts::new(record, payload, deletes_by_tombstone);
        let table = facts.table();
        let Some(op) = self.op(facts, table)? else {
            return Ok(View::ignored());
        };
        let connector = Connector::of(facts);
        if connector == Connector::Unknown
            && self.needs_positions
            && !self.settings.ranks_by_arrival
        {
            return Err(unknown_connector(facts));
        }
        let mut row = body.and_then(|body| row::of_body(body, facts, op));
        let mut key = key;
        let (document, id);
        let [mut document_tape, mut id_tape] = [Tape::default(), Tape::default()];
        if connector == Connector::MongoDb {
            document = mongodb::document(facts, op, depth)?;
            id = key
                .as_ref()
                .and_then(|(json, _)| mongodb::key(*json, depth));
            row = untyped(document.as_deref(), &mut document_tape, depth)?;
            key = untyped(id.as_deref(), &mut id_tape, depth + 1)?.or(key);
        }
        if row.is_none() && (op != Op::Delete || key.is_none()) {
            return Err(undecodable("the change holds no row"));
        }
        self.view(Parsed {
            facts,
            connector,
            op,
            table,
            row,
            key,
            key_bytes,
            is_keyless,
            registered_row: framed_body
                .as_ref()
                .and_then(|decoded| row::type_within(decoded.schema.clone(), facts, op)),
            registered_key: framed_key.as_ref().map(|decoded| decoded.schema.clone()),
            is_registered: framed_body.is_some(),
        })
    }

    fn view(&self, parsed: Parsed) -> Result<View, Failure> {
        let Parsed {
            facts,
            connector,
            op,
            is_keyless,
            ..
        } = parsed;
        let mut key = None;
        let mut key_columns = Vec::new();
        if let Some((json, of_type)) = &parsed.key {
            connect::write(*json, of_type.as_ref(), key.insert(String::new()))?;
            key_columns = row::key_columns(*json);
        }
        // `before` may lack the key's columns, or hold nulls for them.
        let key_of_delete = parsed.key.as_ref().filter(|_| op == Op::Delete);
        let parts = parsed.row.iter().chain(key_of_delete);
        let body = row::write(parts, facts.is_flattened(), &self.settings.unavailable)?;

        let subject = Subject {
            facts,
            connector,
            op,
            table: parsed.table,
            key: key.as_deref().map(str::as_bytes).or(parsed.key_bytes),
            is_keyless,
            row: &body,
        };
        let identity = subject.identify(self.settings.ranks_by_arrival);
        let attributes = attributes::of(&subject, &identity);

        // Postgres refuses to delete from a table with no key unless it logs whole rows.
        let is_document = connector == Connector::MongoDb;
        let is_whole = self.settings.has_whole_rows
            || connector.logs_whole_rows()
            || is_keyless
            || is_document && parsed.row.is_some();
        // Debezium takes an untouched value from `before`, which an update has only if rows are logged whole.
        let may_hide_toast = op == Op::Update
            && connector == Connector::Postgres
            && !is_whole
            && facts.old_columns() <= key_columns.len();
        let trust = self.trust(&parsed, &body, is_whole)?;
        let key_schema = parsed.key.as_ref().and_then(|(_, of_type)| of_type.clone());
        let key_schema = key_schema
            .or(parsed.registered_key)
            .filter(|_| !is_document);
        let schema = parsed.row.or(parsed.key).and_then(|(_, of_type)| of_type);
        // A tombstone's row is its key.
        let row_schema = match facts.payload {
            _ if is_document => None,
            Some(_) => schema.clone().or(parsed.registered_row),
            None => key_schema.clone(),
        };
        let change = Change {
            op,
            position: identity.position,
            key_columns,
            has_placeholder: body.contains(UNAVAILABLE),
            may_lack_before: !is_keyless
                && (!is_whole || facts.deletes_by_tombstone || is_document),
            blind_spot: identity.blind_spot.filter(|_| self.has_own_ids),
            has_plain_decimals: schema.is_some()
                || parsed.is_registered
                || is_document
                || self.settings.has_decimal_strings,
            null_may_hide: may_hide_toast.then_some(unsent::lacks_placeholder),
            trust,
            is_document,
            schema: schema.map(|schema| schema as Arc<dyn RowSchema>),
        };
        let occurrence = identity.occurrence.filter(|_| self.has_own_ids);
        Ok(View {
            body: Some(body),
            key,
            attributes,
            is_ignored: false,
            is_named_by_position: identity.is_named_by_position,
            occurrence: occurrence.map(|occurrence| (occurrence, identity.id)),
            former_id: identity.former_id.filter(|_| self.has_own_ids),
            change: Some(change),
            schema: row_schema,
            key_schema,
            branches: 0,
        })
    }

    /// For each column of a deleted row, which handlers see as `body`. `None` if all can be trusted.
    fn trust(
        &self,
        parsed: &Parsed,
        body: &str,
        is_whole: bool,
    ) -> Result<Option<Vec<(String, Trust)>>, Failure> {
        if parsed.op != Op::Delete {
            return Ok(None);
        }
        if is_whole && parsed.row.is_some() && !body.contains(UNAVAILABLE) {
            return Ok(None);
        }
        let Some((row, of_type)) = parsed.row.as_ref().or(parsed.key.as_ref()) else {
            return Ok(None);
        };
        let before = Before {
            row: *row,
            of_type: of_type.as_deref(),
            key: parsed.key.as_ref().map(|(json, _)| *json),
            is_whole,
        };
        let mut tape = Tape::default();
        let spelt = tape.read(body.as_bytes(), self.limits.depth + 8, "body")?;
        Ok(Some(before.trust(spelt)))
    }

    /// `None` for a record that changes no row.
    fn op(&self, facts: Facts, table: &str) -> Result<Option<Op>, Failure> {
        let code = match (facts.payload, facts.source) {
            (None, _) => "d",
            (Some(payload), Some(_)) => payload.member("op").and_then(scalar).unwrap_or_default(),
            _ => match (facts.added("op"), facts.added("deleted")) {
                (_, Some("true")) => "d",
                (op, deleted) if deleted.is_some() || facts.deletes_by_tombstone => {
                    op.unwrap_or("u")
                }
                // A row without `__deleted` has its delete in a tombstone, which would be ignored.
                _ => return Err(wrong_format(NO_CHANGE.into())),
            },
        };
        match code {
            "c" => Ok(Some(Op::Create)),
            "u" => Ok(Some(Op::Update)),
            "d" => Ok(Some(Op::Delete)),
            "r" => Ok(Some(Op::Snapshot)),
            "m" => Ok(None),
            "t" if self.settings.ignores_truncate => Ok(None),
            "t" => Err(Failure::new(
                FailureReason::Rejected,
                format!("the source table {table} was truncated"),
            )
            .holding(Hold::Truncate)),
            _ => Err(undecodable("the change has an unknown `op`")),
        }
    }

    /// `None` if that part of the record names no schema of a registry.
    fn by_registry(
        &self,
        record: &Record,
        part: Part,
        registry: Option<&Registry>,
    ) -> Result<Option<Decoded>, Failure> {
        if let Some(registry) = registry {
            let decode = |_| registry.decode(record, part, None, self.limits);
            return registry.frame(record, part).map(decode).transpose();
        }
        match Frame::of(record, part, &RegistryApi::Confluent) {
            Some(Frame { id, .. }) if part == Part::Value => Err(wrong_format(format!(
                "this looks like Avro with schema id {id}; set `registry`"
            ))),
            _ => Ok(None),
        }
    }
}

fn untyped<'a>(
    json: Option<&'a str>,
    tape: &'a mut Tape,
    depth: usize,
) -> Result<Option<Typed<'a>>, Failure> {
    let Some(json) = json else {
        return Ok(None);
    };
    Ok(Some((tape.read(json.as_bytes(), depth, "document")?, None)))
}

fn unknown_connector(facts: Facts) -> Failure {
    // The message is logged, so it takes no more from the record than a name.
    let letters = facts.get("connector").unwrap_or_default().chars();
    let name: String = letters
        .take_while(|&letter| letter.is_ascii_alphanumeric() || "-_".contains(letter))
        .take(40)
        .collect();
    let message =
        format!("the change is from Debezium's connector `{name}`, whose positions are not known");
    Failure::new(FailureReason::Rejected, message).holding(Hold::UnknownConnector)
}
