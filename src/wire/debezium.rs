//! Debezium's change events, whole or flattened, and the messages of its outbox router.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::connect::{self, Type};
use super::registry::Frame;
use super::{Change, Scratch, Translator, View, as_string, scalar, undecodable, wrong_format};
use crate::config::{Format, UNAVAILABLE};
use crate::json::{Json, Shape, write_string};
use crate::outcome::{Failure, FailureReason, Hold};
use crate::record::Record;

/// Of a change's `source`, what can be selected as `debezium.NAME`.
const SELECTABLE: [(&str, &str); 5] = [
    ("table", "debezium.table"),
    ("schema", "debezium.schema"),
    ("db", "debezium.db"),
    ("ts_ms", "debezium.ts_ms"),
    ("lsn", "debezium.lsn"),
];

type Typed<'a> = (Json<'a>, Option<Arc<Type>>);

/// What the flattening transform may call a field or a header that it adds.
fn added_names(name: &str) -> [String; 2] {
    [["__", name].concat(), ["__source_", name].concat()]
}

impl Translator {
    pub(super) fn change(&self, record: &Record, scratch: &mut Scratch) -> Result<View, Failure> {
        let ignored = || Ok(View { is_ignored: true, ..View::default() });
        let (from_avro, key_from_avro) = (self.if_framed(record, "value")?, self.if_framed(record, "key")?);
        let (Scratch { tapes: [tape, key_tape], envelopes }, depth) = (scratch, self.limits.depth);
        let body = from_avro.as_deref().map(str::as_bytes).or(record.body.as_deref());
        let body = body
            .map(|bytes| envelopes.open(bytes, tape, depth, "body"))
            .transpose()?
            .filter(|(json, _)| json.shape() != Shape::Null);
        // A key that is no JSON comes from another converter, and still tells rows apart.
        let key_bytes = key_from_avro.as_deref().map(str::as_bytes).or(record.key.as_deref());
        let key = key_bytes
            .and_then(|bytes| envelopes.open(bytes, key_tape, depth, "key").ok())
            .filter(|(json, _)| json.shape() != Shape::Null);
        let in_header = |name: &String| str::from_utf8(record.header(name)?.value.as_deref()?).ok();
        let deletes_by_tombstone = self.debezium.is_flattened || record.header("__op").is_some();
        if body.is_none() && !deletes_by_tombstone {
            return ignored();
        }

        let payload = body.as_ref().map(|(json, _)| *json);
        let source =
            payload.filter(|payload| payload.member("op").is_some()).and_then(|payload| payload.member("source"));
        let added = |name: &str| {
            added_names(name)
                .iter()
                .rev()
                .find_map(|name| payload.and_then(|row| scalar(row.member(name)?)).or_else(|| in_header(name)))
        };
        let fact = |name: &str| source.map_or_else(|| added(name), |source| scalar(source.member(name)?));
        let op = match (payload, source) {
            (None, _) => "d",
            (Some(payload), Some(_)) => payload.member("op").and_then(scalar).unwrap_or_default(),
            _ => {
                match (added("op"), added("deleted")) {
                    (_, Some("true")) => "d",
                    (op, deleted) if deleted.is_some() || deletes_by_tombstone => op.unwrap_or("u"),
                    // A row without `__deleted` has its delete in a tombstone, which would be ignored.
                    _ => {
                        return Err(wrong_format("this is no change from Debezium; if it is a row alone, set `debezium: { flattened: true }`".into()));
                    }
                }
            }
        };
        let topic = &record.origin.stream.topic;
        let table = fact("table").or(topic.rsplit('.').next()).unwrap_or_default();
        let name = match op {
            "c" => "create",
            "u" => "update",
            "d" => "delete",
            "r" => "snapshot",
            "m" => return ignored(),
            "t" if self.debezium.ignores_truncate => return ignored(),
            "t" => {
                return Err(Failure::new(FailureReason::Rejected, format!("the source table {table} was truncated"))
                    .holding(Hold::Truncate));
            }
            _ => return Err(undecodable("the change has an unknown `op`")),
        };

        let row = match (body, source) {
            (Some((payload, of_type)), Some(_)) => {
                let side = if op == "d" { "before" } else { "after" };
                payload.member(side).map(|row| (row, of_type.and_then(|whole| whole.field(side).cloned())))
            }
            (flattened, _) => flattened,
        };
        let row = row.filter(|(json, _)| matches!(json.shape(), Shape::Object(_)));
        if row.is_none() && (op != "d" || key.is_none()) {
            return Err(undecodable("the change holds no row"));
        }
        let mut view = View::default();
        if let Some((json, of_type)) = &key {
            connect::write(*json, of_type.as_ref(), view.key.insert(String::new()))?;
        }
        // `before` may lack the key's columns, or hold nulls for them.
        let of_key = key.as_ref().filter(|_| op == "d");
        let text = self.row(row.iter().chain(of_key), source.is_none())?;

        let is_incremental = fact("snapshot") == Some("incremental");
        // A tombstone has headers alone. If it had no position and rows had, a connector's restart
        // would delete again, and the create after it would be dropped as a repeat.
        let lsn = if deletes_by_tombstone { added_names("lsn").iter().find_map(in_header) } else { fact("lsn") };
        let lsn = lsn.and_then(|lsn| lsn.parse::<u64>().ok()).filter(|_| !is_incremental);
        // A change that was made early in a long transaction still follows the commit before its own.
        let last_commit =
            fact("sequence").and_then(|list| list.split(',').next()?.trim_matches(['[', '"', ' ']).parse::<u64>().ok());
        let position = match lsn {
            None => "0".to_owned(),
            Some(lsn) if op == "r" => lsn.to_string(),
            Some(lsn) => format!("{}.{lsn:020}", lsn.max(last_commit.unwrap_or(0))),
        };
        // Snapshots and COPY give many rows one position, and a second snapshot may read other content at it.
        let mut content = xxhash_rust::xxh3::Xxh3::new();
        // Tables can share a topic, and a delete can come both as a row and as a tombstone.
        for part in [fact("schema").unwrap_or_default(), table, if payload.is_none() { "tombstone" } else { "" }] {
            content.update(part.as_bytes());
            content.update(&[0]);
        }
        content.update(view.key.as_deref().map(str::as_bytes).or(key_bytes).unwrap_or_default());
        content.update(if op == "r" || key_bytes.is_none() { text.as_bytes() } else { &[] });
        let id = match (lsn, fact("ts_ms").filter(|_| op == "r")) {
            (Some(lsn), _) => format!("{topic}:{lsn}:{op}:{:032x}", content.digest128()),
            (None, Some(time)) => format!("{topic}:at {time}:{:032x}", content.digest128()),
            (None, None) => {
                view.is_named_by_position = true;
                format!("{}:{:x}", record.origin, record.origin.stream.id)
            }
        };
        view.attributes.extend([
            ("debezium.id".into(), id),
            ("debezium.op".into(), name.into()),
            ("debezium.position".into(), position),
        ]);
        let selectable = |(name, attribute): (&str, &'static str)| {
            Some((attribute.into(), if name == "table" { table } else { fact(name)? }.to_owned()))
        };
        view.attributes.extend(SELECTABLE.into_iter().filter_map(selectable));
        let key_names = key.iter().flat_map(|(json, _)| json.members()).filter_map(|(name, _)| scalar(name));
        let key_columns = key_names.filter(|name| !name.starts_with("__dbz__")).map(String::from).collect();
        let columns = row.or(key).and_then(|(_, of_type)| of_type);
        let has_plain_decimals = columns.is_some() || from_avro.is_some() || self.debezium.has_decimal_strings;
        let builds_on_earlier = lsn.is_some() && text.contains(UNAVAILABLE);
        let change = Change { is_update: op == "u", has_plain_decimals, key_columns, builds_on_earlier, columns };
        Ok(View { body: Some(text), change: Some(change), ..view })
    }

    pub(super) fn outbox_message(&self, record: &Record, scratch: &mut Scratch) -> Result<View, Failure> {
        let (Scratch { tapes: [tape, inner], envelopes }, depth) = (scratch, self.limits.depth);
        let mut view = View::default();
        if let Some((key, _)) = record.key.as_deref().and_then(|key| envelopes.open(key, inner, depth, "key").ok()) {
            key.write(view.key.insert(String::new()));
        }
        let Some(body) = &record.body else { return Ok(view) };
        let (payload, of_type) = envelopes.open(body, tape, depth, "body")?;
        match payload.shape() {
            // Unless it is told to expand it, the router sends the payload as a string.
            Shape::Text(text) if inner.read(text.as_bytes(), depth, "").is_ok() => view.body = Some(text.to_owned()),
            Shape::Text(text) => view.body = Some(as_string(text)),
            _ => connect::write(payload, of_type.as_ref(), view.body.insert(String::new()))?,
        }
        Ok(view)
    }

    fn if_framed(&self, record: &Record, part: &str) -> Result<Option<String>, Failure> {
        match Frame::of(record, part) {
            Some(_) if self.registry.is_some() => self.unframe(record, part, Format::Avro),
            Some(Frame { id, .. }) if part == "value" => {
                Err(wrong_format(format!("this looks like Avro with schema id {id}; set `registry`")))
            }
            _ => Ok(None),
        }
    }

    /// One object of the parts' members. Of two with one name, the later counts.
    fn row<'a>(&self, parts: impl Iterator<Item = &'a Typed<'a>>, is_flattened: bool) -> Result<String, Failure> {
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
                match self.is_unavailable(value) {
                    true => write_string(UNAVAILABLE, &mut out),
                    false => connect::write(
                        value,
                        of_type.as_ref().and_then(|fields| fields.field_at(place, name)),
                        &mut out,
                    )?,
                }
            }
        }
        out.push('}');
        Ok(out)
    }

    /// The placeholder has a form for each kind of column.
    fn is_unavailable(&self, value: Json) -> bool {
        let placeholder = &self.debezium.unavailable;
        let as_uuid = || {
            let digest = openssl::hash::hash(openssl::hash::MessageDigest::md5(), placeholder.as_bytes()).ok()?;
            Some(uuid::Builder::from_md5_bytes(digest[..].try_into().ok()?).into_uuid().to_string())
        };
        match value.shape() {
            Shape::Text(text) if text.len() < placeholder.len() => false,
            Shape::Text(text) => {
                text == placeholder
                    || text.len() == placeholder.len().div_ceil(3) * 4 && text == STANDARD.encode(placeholder)
                    || text.len() == 2 * placeholder.len() && text == hex::encode(placeholder)
                    || text.len() == 2 * placeholder.len() + 7
                        && text == format!(r#"{{"{placeholder}":"{placeholder}"}}"#)
            }
            Shape::Object(_) => value.member(placeholder).is_some(),
            Shape::Array(_) => match (value.elements().next(), value.elements().nth(1)) {
                (Some(only), None) => {
                    self.is_unavailable(only)
                        || scalar(only).is_some_and(|text| text.len() == 36 && Some(text) == as_uuid().as_deref())
                }
                _ => value.elements().map(|byte| scalar(byte)?.parse().ok()).eq(placeholder.bytes().map(Some)),
            },
            _ => false,
        }
    }
}
