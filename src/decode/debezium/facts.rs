//! What a change says about itself: in its `source`, or in what the flattening transform has added.

use smallvec::SmallVec;

use crate::decode::view::scalar;
use crate::model::json::Json;
use crate::model::record::Record;

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub record: &'a Record,
    /// The envelope, or the flattened row. `None` for a tombstone.
    pub payload: Option<Json<'a>>,
    /// `None` if it is flattened.
    pub source: Option<Json<'a>>,
    pub deletes_by_tombstone: bool,
}

/// Looks under each name that the flattening transform may give a field or a header.
fn first_of<'a>(
    prefixes: [&str; 2],
    name: &str,
    find: impl Fn(&str) -> Option<&'a str>,
) -> Option<&'a str> {
    prefixes.into_iter().find_map(|prefix| {
        let mut added = SmallVec::<[u8; 32]>::from_slice(prefix.as_bytes());
        added.extend_from_slice(name.as_bytes());
        find(str::from_utf8(&added).ok()?)
    })
}

impl<'a> Facts<'a> {
    pub fn new(record: &'a Record, payload: Option<Json<'a>>, deletes_by_tombstone: bool) -> Self {
        let envelope = payload.filter(|payload| payload.member("op").is_some());
        Self {
            record,
            payload,
            source: envelope.and_then(|envelope| envelope.member("source")),
            deletes_by_tombstone,
        }
    }

    pub fn is_flattened(self) -> bool {
        self.source.is_none()
    }

    /// The table's name, or else the last part of the topic's.
    pub fn table(self) -> &'a str {
        self.get("table")
            .or_else(|| self.get("collection").filter(|_| !self.is_flattened()))
            .or(self.record.origin.stream.topic.rsplit('.').next())
            .unwrap_or_default()
    }

    /// How many columns the envelope's `before` has.
    pub fn old_columns(self) -> usize {
        let envelope = self.source.and(self.payload);
        let before = envelope.and_then(|envelope| envelope.member("before"));
        before.map_or(0, |row| row.members().count())
    }

    pub fn get(self, name: &str) -> Option<&'a str> {
        match self.source {
            Some(source) => scalar(source.member(name)?),
            None => self.added(name),
        }
    }

    pub fn added(self, name: &str) -> Option<&'a str> {
        first_of(["__source_", "__"], name, |name| self.field_or_header(name))
    }

    /// A fact that goes into a change's identity or position.
    ///
    /// A tombstone has headers alone. If it had no position and rows had, a connector's restart
    /// would delete again, and the create after it would be dropped as a repeat.
    pub fn of_log(self, name: &str) -> Option<&'a str> {
        if self.deletes_by_tombstone {
            first_of(["__", "__source_"], name, |name| self.header(name))
        } else {
            self.get(name)
        }
    }

    /// The source's clock. A flattened `__ts_ms` is the connector's, which moves on at a restart.
    pub fn source_millis(self) -> Option<&'a str> {
        if self.source.is_some() {
            self.get("ts_ms")
        } else {
            self.field_or_header("__source_ts_ms")
        }
    }

    /// The change's number in its transaction, which `provide.transaction.metadata` adds.
    pub fn total_order(self) -> Option<&'a str> {
        match self.source {
            Some(_) => scalar(self.payload?.member("transaction")?.member("total_order")?),
            None => self
                .added("transaction_total_order")
                .or_else(|| self.added("total_order")),
        }
    }

    fn field_or_header(self, name: &str) -> Option<&'a str> {
        self.payload
            .and_then(|row| scalar(row.member(name)?))
            .or_else(|| self.header(name))
    }

    fn header(self, name: &str) -> Option<&'a str> {
        str::from_utf8(self.record.header(name)?.value.as_deref()?).ok()
    }
}
