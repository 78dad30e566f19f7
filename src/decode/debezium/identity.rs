//! Gives a change its id and its position. Receipts are made from the ids, so they must never change.

use super::connector::{Connector, Place};
use super::facts::Facts;
use crate::decode::change::position::{Kind, Position, digest, name};
use crate::decode::change::{BlindSpot, Occurrence, Op};
use crate::model::json::{Json, Shape};

/// What an id is made from.
pub struct Subject<'a> {
    pub facts: Facts<'a>,
    pub connector: Connector,
    pub op: Op,
    pub table: &'a str,
    pub key: Option<&'a [u8]>,
    /// A converter may write a key that is null as JSON.
    pub is_keyless: bool,
    /// As handlers see it.
    pub row: &'a str,
}

pub struct Identity {
    pub id: String,
    pub occurrence: Option<Occurrence>,
    /// What release 0.1 called the record, if that was something else.
    pub former_id: Option<String>,
    pub is_named_by_position: bool,
    pub position: Position,
    /// `event.position`.
    pub rank: String,
    pub blind_spot: Option<BlindSpot>,
}

fn occurrence_at(pass: &str, place: &str) -> Occurrence {
    Occurrence {
        pass: digest(&[pass]) as u64,
        place: digest(&[pass, place]) as u64,
    }
}

impl Subject<'_> {
    pub fn identify(&self, ranks_by_arrival: bool) -> Identity {
        // An incremental snapshot's row has the place of whatever was streamed last.
        let is_incremental = self.facts.get("snapshot") == Some("incremental");
        let place = self
            .connector
            .place(self.facts, self.op == Op::Snapshot)
            .filter(|_| !is_incremental);
        let has_lsn = matches!(self.connector, Connector::Postgres | Connector::Unknown);
        let (id, former_id) = match &place {
            Some(place) if has_lsn => (self.id_at(place, self.content()), None),
            Some(place) => (
                self.id_at(place, self.content_at(place)),
                Some(self.id_without_place()),
            ),
            None => (self.id_without_place(), None),
        };
        let is_keyless = self.is_keyless;
        let is_named_by_position = match (&place, self.op) {
            (None, Op::Snapshot) => self.facts.get("ts_ms").is_none() || is_keyless,
            (Some(_), Op::Snapshot) => is_keyless,
            (place, _) => place.is_none(),
        };
        let occurrence = self.occurrence(place.as_ref());
        let blind_spot = match &place {
            _ if self.op == Op::Snapshot => None,
            None => Some(BlindSpot::Repeats),
            Some(_) if is_keyless && has_lsn && occurrence.is_none() => Some(BlindSpot::EqualRows),
            Some(_) => None,
        };
        let position = match place.filter(|_| !ranks_by_arrival) {
            Some(place) => self.position_at(&place),
            None => self.arrived(Position {
                kind: if ranks_by_arrival {
                    Kind::Arrival
                } else {
                    Kind::Unplaced
                },
                ..Position::default()
            }),
        };
        let rank = match position.kind {
            Kind::Snapshot if has_lsn => position.steps[0].to_string(),
            Kind::Streamed if has_lsn => {
                // The delete of the old key has the same LSN, and may arrive later from another partition.
                let has_moved = self.facts.record.header("__debezium.oldkey").is_some();
                format!(
                    "{}.{:020}{}",
                    position.transaction,
                    position.steps[0],
                    if has_moved { "1" } else { "" }
                )
            }
            _ => position.to_string(),
        };
        Identity {
            id,
            occurrence,
            former_id,
            is_named_by_position,
            position,
            rank,
            blind_spot,
        }
    }

    fn id_at(&self, place: &Place, content: u128) -> String {
        format!(
            "{}:{}:{}:{content:032x}",
            self.facts.record.origin.stream.topic,
            place.id,
            self.op.code()
        )
    }

    fn id_without_place(&self) -> String {
        let origin = &self.facts.record.origin;
        match self.facts.get("ts_ms").filter(|_| self.op == Op::Snapshot) {
            Some(time) => format!("{}:at {time}:{:032x}", origin.stream.topic, self.content()),
            None => format!("{origin}:{:x}", origin.stream.id),
        }
    }

    /// Snapshots and COPY give many rows one place, and a second snapshot may read other content at it.
    fn content(&self) -> u128 {
        let mut content = xxhash_rust::xxh3::Xxh3::new();
        // Tables can share a topic, and a delete can come both as a row and as a tombstone.
        let form = if self.facts.payload.is_none() {
            "tombstone"
        } else {
            ""
        };
        for part in [
            self.facts.get("schema").unwrap_or_default(),
            self.table,
            form,
        ] {
            content.update(part.as_bytes());
            content.update(&[0]);
        }
        content.update(self.key.unwrap_or_default());
        if self.op == Op::Snapshot || self.key.is_none() {
            content.update(self.row.as_bytes());
        }
        content.digest128()
    }

    /// Several databases and servers can be routed to one topic, each with a log of its own.
    fn content_at(&self, place: &Place) -> u128 {
        let [server, database] =
            ["name", "db"].map(|name| self.facts.get(name).unwrap_or_default());
        let [before, after] = if place.is_shared {
            [self.image("before"), self.row]
        } else {
            [""; 2]
        };
        digest(&[server, database, before, after]) ^ self.content()
    }

    /// The JSON of one side of the envelope. Empty if there is none.
    fn image(&self, side: &str) -> &str {
        let image = self
            .facts
            .source
            .and(self.facts.payload)
            .and_then(|envelope| envelope.member(side));
        if let Some(Shape::Object(text)) = image.map(Json::shape) {
            text
        } else {
            ""
        }
    }

    fn occurrence(&self, place: Option<&Place>) -> Option<Occurrence> {
        let origin = &self.facts.record.origin;
        match (place.and_then(|place| place.in_binlog), self.op) {
            // One transaction can make the very same change twice.
            (Some((file, pos)), _) => Some(occurrence_at(file, pos)),
            // An update's document is looked up later, and so can differ when the change is sent again.
            _ if self.connector == Connector::MongoDb && place.is_some() => {
                let update = self.image("updateDescription");
                Some(occurrence_at(
                    "",
                    if update.is_empty() { self.row } else { update },
                ))
            }
            _ if !self.is_keyless => None,
            // A snapshot never sends a row twice. It starts again, at another time.
            (None, Op::Snapshot) => Some(occurrence_at(
                self.facts.source_millis().unwrap_or_default(),
                &origin.to_string(),
            )),
            // Only Postgres gives the rows of a COPY one place.
            (None, _) if place.is_some() && self.connector == Connector::Postgres => {
                Some(occurrence_at("", self.facts.total_order()?))
            }
            (None, _) => None,
        }
    }

    fn position_at(&self, place: &Place) -> Position {
        let state = |side, is_no_row: bool| match (place.unordered_within, self.image(side)) {
            (Some(part), _) if is_no_row => name(&[part]),
            (Some(part), image) if !image.is_empty() => name(&[part, image]),
            _ => 0,
        };
        self.arrived(Position {
            kind: if self.op == Op::Snapshot {
                Kind::Snapshot
            } else {
                Kind::Streamed
            },
            follows_delete: self.op != Op::Delete && place.is_exact,
            time: self
                .facts
                .source_millis()
                .and_then(|millis| millis.parse().ok())
                .unwrap_or(0),
            before: state("before", self.op == Op::Create),
            after: state("after", self.op == Op::Delete),
            ..place.position
        })
    }

    fn arrived(&self, position: Position) -> Position {
        let origin = &self.facts.record.origin;
        Position {
            offset: origin.offset as u64,
            stream: 1 + origin.stream.id as u64 % 99_999_999,
            ..position
        }
    }
}
