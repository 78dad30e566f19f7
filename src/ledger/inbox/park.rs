//! Stores events that have failed, or are held.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use super::claims::{Claim, Part};
use super::headers::pack_headers;
use crate::decode::event::identity::Receipt;
use crate::model::key::Key;
use crate::model::outcome::{Failure, FailureReason, InboxState};
use crate::model::pause::Pause;
use crate::model::record::Record;
use crate::model::value::array_element;
use crate::pg::Db;

/// Longer text is cut in the inbox's own columns. The payload keeps all of it.
const MAX_TEXT_BYTES: usize = 2000;
const PARKED_AT_ONCE: usize = 500;

/// An event on its way into the inbox.
pub struct Parked<'a> {
    pub record: &'a Record,
    pub part: Option<Part>,
    pub source: &'a str,
    pub handler: Option<&'a str>,
    pub failure: Failure,
    pub receipt: Option<Receipt>,
    pub labels: Labels,
    /// `None` if it is dead.
    pub retry_in: Option<Duration>,
    /// Its row, if it came from the inbox and has failed again.
    pub claim: Option<Claim>,
    pub arrival: i64,
    pub entity: Option<Key>,
    pub sequence: Option<i64>,
    pub time_micros: Option<i64>,
    /// See `Place`.
    pub turn: Option<i64>,
    /// Whether it repeats an event of an erased entity, so that only its position is stored.
    pub is_erased: bool,
}

/// What could be read of a parked event.
#[derive(Default)]
pub struct Labels {
    pub id: Option<String>,
    pub kind: Option<String>,
    pub tenant: Option<String>,
    pub entity: Option<String>,
    /// The names of the handlers that want it.
    pub handlers: Vec<String>,
}

impl Parked<'_> {
    /// As the text of an array.
    fn awaited(&self) -> Option<String> {
        let key = &self.failure.awaited;
        let is_short = key.iter().map(String::len).sum::<usize>() <= MAX_TEXT_BYTES;
        let elements: Vec<String> = key.iter().map(|part| array_element(part)).collect();
        let is_useful = !key.is_empty() && is_short && self.retry_in.is_some();
        is_useful.then(|| format!("{{{}}}", elements.join(",")))
    }

    pub fn state(&self) -> InboxState {
        if self.is_erased {
            InboxState::Discarded
        } else if self.is_held() {
            InboxState::Held
        } else if self.retry_in.is_some() {
            InboxState::Waiting
        } else {
            InboxState::Dead
        }
    }

    pub fn is_held(&self) -> bool {
        self.failure.reason == FailureReason::Held
    }

    /// Keeps all that is readable of it out of the inbox.
    pub fn erase(&mut self) {
        self.is_erased = true;
        self.failure.message.clear();
        self.labels.id = None;
        let entity = self.labels.entity.take();
        self.labels
            .tenant
            .take_if(|tenant| Some(&*tenant) == entity.as_ref());
        self.time_micros = None;
        self.retry_in = None;
        self.turn = None;
    }

    fn contents(&self) -> Option<&Record> {
        Some(self.record).filter(|_| !self.is_erased)
    }
}

fn storable(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].replace('\0', "\u{fffd}")
}

/// One value for each event.
fn column<'a, 'b, T>(events: &'a [Parked<'b>], value: impl Fn(&'a Parked<'b>) -> T) -> Vec<T> {
    events.iter().map(value).collect()
}

/// A retry updates its row. A record that is only being replayed leaves its row as it is.
/// Returns the entity of each row that has become held.
pub async fn park(db: Db<'_>, events: &[Parked<'_>]) -> Result<Vec<Key>, Pause> {
    // A statement copies its rows several times over, and a whole batch can fail.
    let mut held = Vec::new();
    let statements: Vec<_> = events
        .chunks(PARKED_AT_ONCE)
        .map(|some| park_some(db, some))
        .collect();
    // Postgres stores one statement's rows while the next is put together.
    let mut answers = stream::iter(statements).buffered(2);
    while let Some(more) = answers.try_next().await? {
        held.extend(more);
    }
    Ok(held)
}

async fn park_some(db: Db<'_>, events: &[Parked<'_>]) -> Result<Vec<Key>, Pause> {
    let sql = format!(
        r#"WITH parked AS (
           INSERT INTO {}.inbox AS i (pipeline, source, topic, state, reason, message, handler, sqlstate, subject, event_id, event_type,
                                 tenant, stream, partition, "offset", record_time, receipt_key, key, headers, payload, next_attempt_at, detached,
                                 arrival, handlers, fingerprint, awaited, entity, entity_name, sequence, event_time, turn, attempts,
                                 only_handlers, is_addition)
           SELECT $1, unnest($2), unnest($3), unnest($4), unnest($5), unnest($6), unnest($7), unnest($8), unnest($9), unnest($10),
                  unnest($11), unnest($12), unnest($13), unnest($14), unnest($15), unnest($16), unnest($17), unnest($18), unnest($19),
                  unnest($20), now() + unnest($21) * interval '1 millisecond', unnest($23), unnest($24), string_to_array(unnest($25), ' '),
                  unnest($26), unnest($27)::text[], unnest($29), unnest($30), unnest($31), unnest($32), unnest($33), unnest($34),
                  string_to_array(unnest($35), ' '), unnest($36)
           ON CONFLICT (stream, "offset", detached) DO UPDATE
           SET (state, reason, message, handler, sqlstate, subject, event_id, event_type, tenant, receipt_key, next_attempt_at, sequence, event_time, turn) =
               (excluded.state, excluded.reason, excluded.message, excluded.handler, excluded.sqlstate, excluded.subject, excluded.event_id,
                excluded.event_type, excluded.tenant, excluded.receipt_key, excluded.next_attempt_at, excluded.sequence, excluded.event_time, excluded.turn),
               conflict_accepted = i.conflict_accepted OR i.reason = 'conflict',
               age_accepted = i.age_accepted OR i.reason = 'too_old',
               handlers = CASE WHEN excluded.reason = 'unwanted' THEN i.handlers ELSE excluded.handlers END, arrival = excluded.arrival,
               fingerprint = excluded.fingerprint, attempts = i.attempts + excluded.attempts * (NOT $28)::int, revision = i.revision + 1,
               awaited = CASE WHEN i.subject IS NOT DISTINCT FROM excluded.subject AND (i.awaited = '{{}}' OR $28 AND i.awaited = excluded.awaited)
                              THEN '{{}}' ELSE excluded.awaited END,
               entity = coalesce(excluded.entity, i.entity),
               entity_name = CASE WHEN excluded.state <> 'discarded' THEN coalesce(excluded.entity_name, i.entity_name) END,
               payload = CASE WHEN excluded.state <> 'discarded' THEN i.payload END,
               headers = CASE WHEN excluded.state <> 'discarded' THEN i.headers ELSE '' END,
               key = CASE WHEN excluded.state <> 'discarded' THEN i.key END
           WHERE $22 RETURNING entity, state
           ) SELECT ARRAY(SELECT entity FROM parked WHERE state = 'held')"#,
        db.schema
    );
    let text = |part: for<'p> fn(&'p Parked) -> Option<&'p str>| {
        column(events, |event| part(event).map(storable))
    };
    let number = |part: fn(&Record) -> Option<i64>| column(events, |event| part(event.record));
    let row = db
        .query_one(
            &sql,
            &[
                &db.pipeline,
                &text(|event| Some(event.source)),
                &text(|event| Some(&event.record.origin.stream.topic)),
                &text(|event| Some(event.state().name())),
                &text(|event| Some(event.failure.reason.name())),
                &text(|event| Some(&event.failure.message)),
                &text(|event| event.handler),
                &text(|event| event.failure.sqlstate.as_deref()),
                &text(|event| event.failure.subject.as_deref()),
                &text(|event| event.labels.id.as_deref()),
                &text(|event| event.labels.kind.as_deref()),
                &text(|event| event.labels.tenant.as_deref()),
                &number(|record| Some(record.origin.stream.id)),
                &number(|record| Some(record.origin.stream.partition.into())),
                &number(|record| Some(record.origin.stored_offset())),
                &number(|record| record.time_micros),
                &column(events, |event| {
                    event.receipt.map(|receipt| Uuid::from(receipt.key))
                }),
                &column(events, |event| event.contents()?.key.as_deref()),
                &column(events, |event| {
                    pack_headers(event.contents().map_or(&[], |record| &record.headers))
                }),
                &column(events, |event| event.contents()?.body.as_deref()),
                &column(events, |event| Some(event.retry_in?.as_millis() as i64)),
                &events.iter().any(|event| event.claim.is_some()),
                &column(events, |event| {
                    let new = || event.part.as_ref().map_or(0, Part::detached);
                    event.claim.map_or_else(new, |claim| claim.detached)
                }),
                &column(events, |event| event.arrival),
                // No name holds a space.
                &column(events, |event| event.labels.handlers.join(" ")),
                &column(events, |event| Some(event.receipt?.trimmed.0)),
                &column(events, Parked::awaited),
                &events
                    .iter()
                    .any(|event| event.claim.is_some_and(|claim| claim.is_woken)),
                &column(events, |event| event.entity.map(Uuid::from)),
                &text(|event| event.labels.entity.as_deref()),
                &column(events, |event| event.sequence),
                &column(events, |event| event.time_micros),
                &column(events, |event| event.turn),
                &column(events, |event| i32::from(!event.is_held())),
                &column(events, |event| {
                    Some(event.part.as_ref()?.handlers.join(" "))
                }),
                &column(events, |event| Some(event.part.as_ref()?.is_addition)),
            ],
        )
        .await?;
    let held: Vec<Uuid> = row.try_get(0)?;
    Ok(held.into_iter().map(Key::from).collect())
}
