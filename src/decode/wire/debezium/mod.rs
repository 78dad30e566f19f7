//! Debezium's change events, whole or flattened, and the messages of its outbox router.

mod before;
mod connector;
mod facts;
mod identity;
mod outbox;
pub mod position;
mod unsent;

use std::borrow::Cow;
use std::sync::Arc;

pub use self::before::Trust;
pub use self::identity::{BlindSpot, Occurrence};
pub use self::unsent::lacks_placeholder;

use self::before::Before;
use self::connector::Connector;
use self::facts::Facts;
use self::identity::{Identity, Subject};
use self::position::Position;
use super::connect::{self, Type};
use super::registry::Frame;
use super::{Scratch, Translator, View, scalar, undecodable, wrong_format};
use crate::config::{Format, UNAVAILABLE};
use crate::model::json::{Json, Shape, Tape, write_string};
use crate::model::outcome::{Failure, FailureReason, Hold};
use crate::model::record::Record;
use crate::model::value::PgType;

/// Of a change's `source`, what can be selected as `debezium.NAME`.
const SELECTABLE: [(&str, &str); 4] = [
    ("schema", "debezium.schema"),
    ("db", "debezium.db"),
    ("ts_ms", "debezium.ts_ms"),
    ("lsn", "debezium.lsn"),
];

const NO_CHANGE: &str =
    "this is no change from Debezium; if it is a row alone, set `debezium: { flattened: true }`";

type Typed<'a> = (Json<'a>, Option<Arc<Type>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Snapshot,
    Create,
    Update,
    Delete,
}

/// What handlers need to know of a row that comes from a change feed.
pub struct Change {
    pub op: Op,
    /// Whether a string can be taken for a decimal's digits.
    pub has_plain_decimals: bool,
    pub key_columns: Vec<String>,
    /// Whether it leaves out a value that an earlier change has sent.
    pub has_placeholder: bool,
    /// Whether a delete of this row may lack what is outside its key.
    pub may_lack_before: bool,
    pub position: Position,
    pub blind_spot: Option<BlindSpot>,
    /// Whether a null may be a large value that this update did not touch.
    may_hide_toast: bool,
    /// For a delete whose row may not be whole.
    trust: Option<Vec<(String, Trust)>>,
    columns: Option<Arc<Type>>,
}

impl Op {
    fn code(self) -> &'static str {
        match self {
            Self::Snapshot => "r",
            Self::Create => "c",
            Self::Update => "u",
            Self::Delete => "d",
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Snapshot => "snapshot",
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

impl Change {
    /// The Postgres type of a column, if the record came with its schema.
    pub fn type_of(&self, column: &str) -> Option<String> {
        Some(self.columns.as_ref()?.field(column)?.in_postgres())
    }

    /// Whether the column's value is what the row held.
    pub fn trust(&self, column: &str) -> Trust {
        let Some(columns) = &self.trust else {
            return Trust::Logged;
        };
        match columns.iter().rfind(|(name, _)| name == column) {
            Some(&(_, trust)) => trust,
            None if columns.iter().all(|(name, _)| self.is_in_key(name)) => Trust::Absent,
            // The table has no such column.
            None => Trust::Logged,
        }
    }

    pub fn is_in_key(&self, column: &str) -> bool {
        self.key_columns.iter().any(|name| name == column)
    }

    /// Whether a null in the column, which feeds `to`, may stand for a value that was not sent.
    pub fn may_hide(&self, column: &str, to: &PgType) -> bool {
        let in_source = || self.columns.as_ref()?.field(column);
        self.may_hide_toast
            && (lacks_placeholder(to)
                || in_source().is_some_and(|of_type| unsent::lacks_placeholder_in_source(of_type)))
    }
}

fn digest(parts: &[&str]) -> u128 {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    for part in parts {
        hasher.update(part.as_bytes());
        hasher.update(&[0]);
    }
    hasher.digest128()
}

/// What can be selected as `debezium.NAME`.
fn attributes(subject: &Subject, identity: &Identity) -> Vec<(Cow<'static, str>, String)> {
    let id = identity.occurrence.map_or_else(
        || identity.id.clone(),
        |occurrence| occurrence.name(&identity.id),
    );
    let own = [
        ("debezium.id", id),
        ("debezium.op", subject.op.name().to_owned()),
        ("debezium.position", identity.rank.clone()),
        ("debezium.table", subject.table.to_owned()),
    ];
    let of_source = |(name, attribute)| Some((attribute, subject.facts.get(name)?.to_owned()));
    let all = own
        .into_iter()
        .chain(SELECTABLE.into_iter().filter_map(of_source));
    all.map(|(name, value)| (name.into(), value)).collect()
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

impl Translator {
    pub(super) fn change(&self, record: &Record, scratch: &mut Scratch) -> Result<View, Failure> {
        let ignored = || {
            Ok(View {
                is_ignored: true,
                ..View::default()
            })
        };
        let from_avro = self.if_framed(record, "value")?;
        let key_from_avro = self.if_framed(record, "key")?;
        let Scratch {
            tapes: [tape, key_tape],
            envelopes,
        } = scratch;
        let depth = self.limits.depth;
        let body = from_avro
            .as_deref()
            .map(str::as_bytes)
            .or(record.body.as_deref());
        let body = body
            .map(|bytes| envelopes.open(bytes, tape, depth, "body"))
            .transpose()?
            .filter(|(json, _)| json.shape() != Shape::Null);
        // A key that is no JSON comes from another converter, and still tells rows apart.
        let key_bytes = key_from_avro
            .as_deref()
            .map(str::as_bytes)
            .or(record.key.as_deref());
        let key = key_bytes.and_then(|bytes| envelopes.open(bytes, key_tape, depth, "key").ok());
        let is_keyless = key_bytes.is_none()
            || key
                .as_ref()
                .is_some_and(|(json, _)| json.shape() == Shape::Null);
        let key = key.filter(|_| !is_keyless);
        let deletes_by_tombstone = self.debezium.is_flattened || record.header("__op").is_some();
        if body.is_none() && !deletes_by_tombstone {
            return ignored();
        }

        let facts = Facts::new(
            record,
            body.as_ref().map(|(json, _)| *json),
            deletes_by_tombstone,
        );
        let table = facts
            .get("table")
            .or(record.origin.stream.topic.rsplit('.').next())
            .unwrap_or_default();
        let Some(op) = self.op(facts, table)? else {
            return ignored();
        };
        let connector = Connector::of(facts);
        if connector == Connector::Unknown
            && self.needs_positions
            && !self.debezium.ranks_by_arrival
        {
            return Err(unknown_connector(facts));
        }

        let row = match (body, facts.source) {
            (Some((payload, of_type)), Some(_)) => {
                let side = if op == Op::Delete { "before" } else { "after" };
                payload
                    .member(side)
                    .map(|row| (row, of_type.and_then(|whole| whole.field(side).cloned())))
            }
            (flattened, _) => flattened,
        };
        let row = row.filter(|(json, _)| matches!(json.shape(), Shape::Object(_)));
        if row.is_none() && (op != Op::Delete || key.is_none()) {
            return Err(undecodable("the change holds no row"));
        }
        let mut view = View::default();
        if let Some((json, of_type)) = &key {
            connect::write(*json, of_type.as_ref(), view.key.insert(String::new()))?;
        }
        // `before` may lack the key's columns, or hold nulls for them.
        let of_key = key.as_ref().filter(|_| op == Op::Delete);
        let text = self.row(row.iter().chain(of_key), facts.source.is_none())?;

        let subject_key = view.key.as_deref().map(str::as_bytes).or(key_bytes);
        let subject = Subject {
            facts,
            connector,
            op,
            table,
            key: subject_key,
            is_keyless,
            row: &text,
        };
        let identity = subject.identify(self.debezium.ranks_by_arrival);
        view.attributes = attributes(&subject, &identity);

        // Postgres refuses to delete from a table with no key unless it logs whole rows.
        let is_whole = self.debezium.has_whole_rows || connector.logs_whole_rows() || is_keyless;
        let trust = match row.as_ref().or(key.as_ref()) {
            Some((json, of_type)) if op == Op::Delete => {
                let key = key.as_ref().map(|(json, _)| *json);
                let before = Before {
                    row: *json,
                    of_type: of_type.as_deref(),
                    key,
                    is_whole,
                };
                let is_plain = is_whole && row.is_some() && !text.contains(UNAVAILABLE);
                match is_plain {
                    true => None,
                    false => Some(before.trust(Tape::default().read(
                        text.as_bytes(),
                        depth + 8,
                        "body",
                    )?)),
                }
            }
            _ => None,
        };
        let key_names = key
            .iter()
            .flat_map(|(json, _)| json.members())
            .filter_map(|(name, _)| scalar(name));
        let key_columns: Vec<String> = key_names
            .filter(|name| !name.starts_with("__dbz__"))
            .map(String::from)
            .collect();
        // Debezium takes an untouched value from `before`, which an update has only if rows are logged whole.
        let old_row = facts
            .source
            .and(facts.payload)
            .and_then(|envelope| envelope.member("before"));
        let has_old_row = old_row.is_some_and(|row| row.members().count() > key_columns.len());
        let columns = row.or(key).and_then(|(_, of_type)| of_type);
        let change = Change {
            op,
            has_plain_decimals: columns.is_some()
                || from_avro.is_some()
                || self.debezium.has_decimal_strings,
            key_columns,
            has_placeholder: text.contains(UNAVAILABLE),
            may_lack_before: !is_keyless && (!is_whole || deletes_by_tombstone),
            position: identity.position,
            blind_spot: identity.blind_spot.filter(|_| self.has_own_ids),
            may_hide_toast: op == Op::Update
                && connector == Connector::Postgres
                && !is_whole
                && !has_old_row,
            trust,
            columns,
        };
        Ok(View {
            body: Some(text),
            change: Some(change),
            is_named_by_position: identity.is_named_by_position,
            occurrence: identity.occurrence.filter(|_| self.has_own_ids),
            former_id: identity.former_id.filter(|_| self.has_own_ids),
            ..view
        })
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
            "t" if self.debezium.ignores_truncate => Ok(None),
            "t" => Err(Failure::new(
                FailureReason::Rejected,
                format!("the source table {table} was truncated"),
            )
            .holding(Hold::Truncate)),
            _ => Err(undecodable("the change has an unknown `op`")),
        }
    }

    fn if_framed(&self, record: &Record, part: &str) -> Result<Option<String>, Failure> {
        match Frame::of(record, part) {
            Some(_) if self.registry.is_some() => self.unframe(record, part, Format::Avro),
            Some(Frame { id, .. }) if part == "value" => Err(wrong_format(format!(
                "this looks like Avro with schema id {id}; set `registry`"
            ))),
            _ => Ok(None),
        }
    }

    /// One object of the parts' members. Of two with one name, the later counts.
    fn row<'a>(
        &self,
        parts: impl Iterator<Item = &'a Typed<'a>>,
        is_flattened: bool,
    ) -> Result<String, Failure> {
        let mut out = String::with_capacity(256);
        out.push('{');
        for (json, of_type) in parts {
            for (place, (name, value)) in json.members().enumerate() {
                let name = scalar(name).unwrap_or_default();
                if is_flattened && name.starts_with("__") {
                    continue;
                }
                out.push_str(if out.len() > 1 { "," } else { "" });
                write_string(name, &mut out);
                out.push(':');
                match unsent::is_placeholder(value, &self.debezium.unavailable) {
                    true => write_string(UNAVAILABLE, &mut out),
                    false => connect::write(
                        value,
                        of_type
                            .as_ref()
                            .and_then(|fields| fields.field_at(place, name)),
                        &mut out,
                    )?,
                }
            }
        }
        out.push('}');
        Ok(out)
    }
}
