//! Which events each entity has had. A row holds all those of one batch, so it costs what folding does.

use std::ops::Range;

use bytes::{Buf, BufMut};
use jiff::Timestamp;
use uuid::Uuid;

use super::pruning::{IN_PAGES, expired_among};
use crate::config::{Pipeline, Source};
use crate::model::key::Key;
use crate::model::outcome::Effect;
use crate::model::pause::Pause;
use crate::model::record::{Origin, StoredOffset};
use crate::pg::{Db, Param};

/// Stands for a time or a number that the event lacks.
const NONE: i64 = i64::MIN;

/// An event's id and type, each after its length. A longer one is cut.
#[derive(Clone, Default)]
pub struct Label(Box<[u8]>);

/// An event on its way into the timeline.
pub struct Entry<'a> {
    pub entity: Key,
    pub receipt: Key,
    pub origin: &'a Origin,
    pub time_micros: Option<i64>,
    pub sequence: Option<i64>,
    pub label: &'a Label,
    /// One for each handler of the batch's layout.
    pub effects: &'a [Effect],
}

/// The entries of one batch.
#[derive(Default)]
pub struct Entries {
    packed: Vec<u8>,
    places: Vec<(Key, Range<usize>)>,
}

/// An event, as the timeline has it.
pub struct Recorded {
    pub receipt: Key,
    pub stream: i64,
    pub offset: StoredOffset,
    pub time_micros: Option<i64>,
    pub sequence: Option<i64>,
    pub id: Option<String>,
    pub kind: Option<String>,
    /// Of the handlers that wanted it.
    pub effects: Vec<(String, Effect)>,
    pub applied_at: Timestamp,
}

impl Label {
    pub fn new(id: &str, kind: &str) -> Self {
        let texts = [id, kind].map(|text| &text[..text.floor_char_boundary(u8::MAX.into())]);
        let mut packed = Vec::with_capacity(2 + texts[0].len() + texts[1].len());
        for text in texts {
            packed.put_u8(text.len() as u8);
            packed.put_slice(text.as_bytes());
        }
        Self(packed.into())
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }
}

impl Entries {
    /// Ledgers hold this encoding, so it must not change.
    pub fn push(&mut self, entry: Entry) {
        let packed = &mut self.packed;
        let start = packed.len();
        packed.put_slice(&entry.receipt.to_bytes());
        packed.put_i64(entry.origin.stream.id);
        packed.put_i64(entry.origin.stored_offset());
        packed.put_i64(entry.time_micros.unwrap_or(NONE));
        packed.put_i64(entry.sequence.unwrap_or(NONE));
        packed.put_slice(&entry.label.0);
        packed.extend(entry.effects.iter().map(|&effect| effect as u8));
        self.places.push((entry.entity, start..packed.len()));
    }

    pub async fn insert(mut self, db: Db<'_>, batch: i64) -> Result<(), Pause> {
        if self.places.is_empty() {
            return Ok(());
        }
        self.places
            .sort_unstable_by_key(|(entity, place)| (*entity, place.start));
        let mut entities: Vec<Uuid> = Vec::new();
        let mut events: Vec<Vec<u8>> = Vec::new();
        for of_entity in self.places.chunk_by(|a, b| a.0 == b.0) {
            let mut packed =
                Vec::with_capacity(of_entity.iter().map(|(_, place)| place.len()).sum());
            for (_, place) in of_entity {
                packed.put_slice(&self.packed[place.clone()]);
            }
            entities.push(of_entity[0].0.into());
            events.push(packed);
        }
        drop(self);
        let sql = format!(
            "INSERT INTO {}.timeline (entity, batch, events) SELECT unnest($1), $2, unnest($3)",
            db.schema
        );
        db.execute(&sql, &[&entities, &batch, &events]).await?;
        Ok(())
    }
}

/// The entities' events, in the order in which they were applied.
pub async fn read(db: Db<'_>, entities: &[Key]) -> Result<Vec<Recorded>, Pause> {
    let sql = format!(
        "SELECT t.events, l.handlers, b.applied_at
         FROM {0}.timeline t JOIN {0}.batch b ON b.id = t.batch JOIN {0}.layout l ON l.id = b.layout
         WHERE t.entity = ANY ($1) ORDER BY t.batch",
        db.schema
    );
    let keys: Vec<Uuid> = entities.iter().map(|&key| key.into()).collect();
    let mut events = Vec::new();
    for row in db.query(&sql, &[&keys]).await? {
        let mut packed: &[u8] = row.try_get(0)?;
        let handlers: Vec<String> = row.try_get(1)?;
        let applied_at = row.try_get(2)?;
        events.extend(std::iter::from_fn(|| {
            unpack(&mut packed, &handlers, applied_at)
        }));
    }
    Ok(events)
}

fn unpack(packed: &mut &[u8], handlers: &[String], applied_at: Timestamp) -> Option<Recorded> {
    let receipt = Uuid::from_u128(packed.try_get_u128().ok()?).into();
    let mut number = || packed.try_get_i64().ok();
    let stream = number()?;
    let offset = StoredOffset(number()?);
    let time_micros = number().filter(|&time| time != NONE);
    let sequence = number().filter(|&number| number != NONE);
    let mut text = || {
        let length = packed.try_get_u8().ok().filter(|&length| length > 0)?;
        Some(String::from_utf8_lossy(packed.split_off(..usize::from(length))?).into_owned())
    };
    let id = text();
    let kind = text();
    let effect = |(handler, &code): (&String, &u8)| {
        let effect = Effect::ALL
            .get(usize::from(code))
            .filter(|effect| effect.was_wanted())?;
        Some((handler.clone(), *effect))
    };
    let codes = packed.split_off(..handlers.len())?;
    Some(Recorded {
        receipt,
        stream,
        offset,
        time_micros,
        sequence,
        id,
        kind,
        effects: handlers.iter().zip(codes).filter_map(effect).collect(),
        applied_at,
    })
}

/// Deletes the rows on these pages whose batches, up to `last_batch`, have expired.
pub async fn delete_expired(
    db: Db<'_>,
    pages: Range<i64>,
    cutoff: Timestamp,
    last_batch: i64,
) -> Result<(), Pause> {
    let batches = format!(
        "SELECT ARRAY(SELECT DISTINCT batch FROM {}.timeline WHERE {IN_PAGES} AND batch <= $3)",
        db.schema
    );
    let batches: Vec<i64> = db
        .query_one(&batches, &[&pages.start, &pages.end, &last_batch])
        .await?
        .try_get(0)?;
    let expired = expired_among(db, cutoff, batches).await?;
    let delete = format!(
        "DELETE FROM {}.timeline WHERE {IN_PAGES} AND batch = ANY ($3)",
        db.schema
    );
    db.execute(&delete, &[&pages.start, &pages.end, &expired])
        .await?;
    Ok(())
}

/// Notes which sources have entities from now on. One whose `event.entity` has changed starts anew.
pub async fn note_starts(db: Db<'_>, pipeline: &Pipeline, may_restart: bool) -> Result<(), Pause> {
    let sources: Vec<&str> = pipeline
        .sources
        .iter()
        .map(|source| &*source.name)
        .collect();
    let selectors = |source: &Source| {
        source
            .event
            .entity
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(" + ")
    };
    let entities: Vec<String> = pipeline.sources.iter().map(selectors).collect();
    let params: &[&dyn Param] = &[&db.pipeline, &sources, &entities];
    if may_restart {
        let sql = format!(
            "DELETE FROM {}.timeline_start WHERE pipeline = $1 AND entity <> $3[array_position($2, source)]",
            db.schema
        );
        db.execute(&sql, params).await?;
    }
    let sql = format!(
        "INSERT INTO {}.timeline_start (pipeline, source, entity)
         SELECT $1, * FROM unnest($2, $3) AS s (source, entity) WHERE entity <> '' ON CONFLICT DO NOTHING",
        db.schema
    );
    db.execute(&sql, params).await?;
    Ok(())
}

/// Since when all these sources have had their entities. `None` if none has yet.
pub async fn start(db: Db<'_>, sources: Vec<&str>) -> Result<Option<Timestamp>, Pause> {
    let sql = format!(
        "SELECT max(since) FROM {}.timeline_start WHERE pipeline = $1 AND source = ANY ($2)",
        db.schema
    );
    Ok(db
        .query_one(&sql, &[&db.pipeline, &sources])
        .await?
        .try_get(0)?)
}
