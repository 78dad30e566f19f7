//! The inbox: events that were not applied, kept with their bytes.

mod rows;

use std::time::Duration;

use bytes::{Buf, BufMut};
use foldhash::HashMap;
use uuid::Uuid;

pub use rows::{Cause, Contents, Depth, Filter, Listed, contents, depths, first_of, holding};

use super::decisions;
use crate::model::key::Key;
use crate::model::outcome::{Failure, InboxState};
use crate::model::pause::Pause;
use crate::model::record::{Header, Record};
use crate::pg::Db;

/// Longer text is cut in the inbox's own columns. The payload keeps all of it.
const MAX_TEXT_BYTES: usize = 2000;
const PARKED_AT_ONCE: usize = 500;
/// The first release noted none. Its failures came before all others, in the order of their ids.
const ARRIVAL: &str = "coalesce(arrival, id - (1::bigint << 62))";

/// An event on its way into the inbox.
pub struct Parked<'a> {
    pub record: &'a Record,
    pub source: &'a str,
    pub handler: Option<&'a str>,
    pub failure: Failure,
    pub receipt_key: Option<Key>,
    pub labels: Labels,
    /// `None` if it is dead.
    pub retry_in: Option<Duration>,
    /// Its row, if it came from the inbox and has failed again.
    pub claim: Option<Claim>,
    pub arrival: i64,
}

/// What could be read of a parked event.
#[derive(Default)]
pub struct Labels {
    pub id: Option<String>,
    pub kind: Option<String>,
    pub tenant: Option<String>,
    /// The names of the handlers that want it.
    pub handlers: Vec<String>,
}

/// A row's record, to try again.
pub struct Retained {
    pub claim: Claim,
    pub record: Record,
    pub receipt_key: Option<Key>,
}

/// A row as it was read.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub id: i64,
    revision: i32,
    detached: i64,
    pub attempts: i32,
    pub is_conflict: bool,
    /// Only a person retries an event that is too old, and means that it is to be applied.
    pub is_age_accepted: bool,
    /// Whether its `update` found no row.
    pub waits_for_row: bool,
    /// Whether a person means it to apply even without a handler that wanted it.
    pub may_lack_handlers: bool,
    /// An extra try spends no attempt, and leaves the row as it is if it fails.
    pub is_extra: bool,
}

/// What a row remembers of the time when it was parked.
pub struct Past {
    pub handlers: Vec<String>,
    pub arrival: i64,
}

impl Claim {
    /// False for a webhook that has not been tried yet.
    pub fn has_failed(&self) -> bool {
        self.attempts > 0
    }
}

fn storable(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].replace('\0', "\u{fffd}")
}

fn pack_headers(headers: &[Header]) -> Vec<u8> {
    let mut packed = Vec::new();
    for part in headers
        .iter()
        .flat_map(|header| [Some(&header.name), header.value.as_ref()])
    {
        packed.put_i32(part.map_or(-1, |bytes| bytes.len() as i32));
        packed.extend(part.into_iter().flatten());
    }
    packed
}

fn unpack_headers(mut packed: &[u8]) -> Vec<Header> {
    let mut part = || {
        let Ok(length) = usize::try_from(packed.try_get_i32().ok()?) else {
            return Some(None);
        };
        Some(Some(packed.split_off(..length)?.to_vec()))
    };
    std::iter::from_fn(|| {
        Some(Header {
            name: part()??,
            value: part()?,
        })
    })
    .collect()
}

/// A retry updates its row. A record that is only being replayed leaves its row as it is.
pub async fn park(db: Db<'_>, events: &[Parked<'_>]) -> Result<(), Pause> {
    // A statement copies its rows several times over, and a whole batch can fail.
    for some in events.chunks(PARKED_AT_ONCE) {
        park_some(db, some).await?;
    }
    Ok(())
}

async fn park_some(db: Db<'_>, events: &[Parked<'_>]) -> Result<(), Pause> {
    let sql = format!(
        r#"INSERT INTO {}.inbox AS i (pipeline, source, topic, state, reason, message, handler, sqlstate, subject, event_id, event_type,
                                 tenant, stream, partition, "offset", record_time, receipt_key, key, headers, payload, next_attempt_at, detached,
                                 arrival, handlers)
           SELECT $1, unnest($2), unnest($3), unnest($4), unnest($5), unnest($6), unnest($7), unnest($8), unnest($9), unnest($10),
                  unnest($11), unnest($12), unnest($13), unnest($14), unnest($15), unnest($16), unnest($17), unnest($18), unnest($19),
                  unnest($20), now() + unnest($21) * interval '1 millisecond', unnest($23), unnest($24), string_to_array(unnest($25), ' ')
           ON CONFLICT (stream, "offset", detached) DO UPDATE
           SET (state, reason, message, handler, sqlstate, subject, event_id, event_type, tenant, receipt_key, next_attempt_at) =
               (excluded.state, excluded.reason, excluded.message, excluded.handler, excluded.sqlstate, excluded.subject,
                excluded.event_id, excluded.event_type, excluded.tenant, excluded.receipt_key, excluded.next_attempt_at),
               conflict_accepted = i.conflict_accepted OR i.reason = 'conflict', age_accepted = i.age_accepted OR i.reason = 'too_old',
               handlers = CASE WHEN excluded.reason = 'unwanted' THEN i.handlers ELSE excluded.handlers END, arrival = excluded.arrival,
               attempts = i.attempts + 1, revision = i.revision + 1
           WHERE $22"#,
        db.schema
    );
    let text = |part: for<'p> fn(&'p Parked) -> Option<&'p str>| {
        events
            .iter()
            .map(|event| part(event).map(storable))
            .collect::<Vec<_>>()
    };
    let number = |part: fn(&Record) -> Option<i64>| {
        events
            .iter()
            .map(|event| part(event.record))
            .collect::<Vec<_>>()
    };
    let bytes = |part: fn(&Record) -> Option<&[u8]>| {
        events
            .iter()
            .map(|event| part(event.record))
            .collect::<Vec<_>>()
    };
    db.execute(
        &sql,
        &[
            &db.pipeline,
            &text(|event| Some(event.source)),
            &text(|event| Some(&event.record.origin.stream.topic)),
            &text(|event| {
                Some(
                    if event.retry_in.is_some() {
                        InboxState::Waiting
                    } else {
                        InboxState::Dead
                    }
                    .name(),
                )
            }),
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
            &number(|record| Some(record.origin.offset)),
            &number(|record| record.time_micros),
            &events
                .iter()
                .map(|event| event.receipt_key.map(Uuid::from))
                .collect::<Vec<_>>(),
            &bytes(|record| record.key.as_deref()),
            &events
                .iter()
                .map(|event| pack_headers(&event.record.headers))
                .collect::<Vec<_>>(),
            &bytes(|record| record.body.as_deref()),
            &events
                .iter()
                .map(|event| Some(event.retry_in?.as_millis() as i64))
                .collect::<Vec<_>>(),
            &events.iter().any(|event| event.claim.is_some()),
            &events
                .iter()
                .map(|event| event.claim.map_or(0, |claim| claim.detached))
                .collect::<Vec<_>>(),
            &events.iter().map(|event| event.arrival).collect::<Vec<_>>(),
            // No name holds a space.
            &events
                .iter()
                .map(|event| event.labels.handlers.join(" "))
                .collect::<Vec<_>>(),
        ],
    )
    .await?;
    Ok(())
}

/// Stores webhooks that are yet to be tried. Each one's offset is its row's id, and its time the
/// database's, which decides ages.
pub async fn accept(db: Db<'_>, records: &[&Record]) -> Result<(), Pause> {
    let sql = format!(
        r#"INSERT INTO {0}.inbox (id, "offset", pipeline, source, topic, partition, state, reason, message, attempts, stream, record_time, headers, payload)
           OVERRIDING SYSTEM VALUE
           SELECT id, id, $1, source, source, -1, 'accepted', 'accepted', '', 0, stream, extract(epoch FROM now()) * 1e6, headers, payload
           FROM (SELECT nextval($2::regclass) AS id, * FROM unnest($3, $4, $5, $6) AS r (source, stream, headers, payload)) AS r"#,
        db.schema
    );
    let (sources, streams): (Vec<&str>, Vec<i64>) = records
        .iter()
        .map(|record| (&*record.origin.stream.topic, record.origin.stream.id))
        .unzip();
    let bodies: Vec<_> = records
        .iter()
        .map(|record| record.body.as_deref())
        .collect();
    let headers: Vec<_> = records
        .iter()
        .map(|record| pack_headers(&record.headers))
        .collect();
    db.execute(
        &sql,
        &[
            &db.pipeline,
            &format!("{}.inbox_id_seq", db.schema),
            &sources,
            &streams,
            &headers,
            &bodies,
        ],
    )
    .await?;
    Ok(())
}

/// Makes failures of the webhooks of any other source, once a replica that has it has had its chance.
pub async fn give_up_on_others(db: Db<'_>, sources: Vec<&str>) -> Result<(), Pause> {
    let sql = format!(
"UPDATE {}.inbox SET state = 'dead', reason = 'unwanted', attempts = 1, revision = revision + 1,
                message = 'the pipeline no longer has this source; retry it with a file that does, or discard it'
         WHERE pipeline = $1 AND state = 'accepted' AND source <> ALL ($2) AND received_at < now() - interval '1 minute'",
db.schema
);
    db.execute(&sql, &[&db.pipeline, &sources]).await?;
    Ok(())
}

/// How many webhooks are yet to be tried, counted up to `most`.
pub async fn accepted(db: Db<'_>, most: usize) -> Result<usize, Pause> {
    let sql = format!(
        "SELECT count(*) FROM (SELECT FROM {}.inbox WHERE pipeline = $1 AND state = 'accepted' LIMIT {most}) AS some_rows",
        db.schema
    );
    Ok(db
        .query_one(&sql, &[&db.pipeline])
        .await?
        .try_get::<_, i64>(0)? as usize)
}

/// For each stream and key that has an event which failed, its place in `keys` and the first such
/// offset. The rows `apart_from` do not count.
pub async fn first_parked(
    db: Db<'_>,
    keys: &[(i64, &[u8])],
    apart_from: Vec<i64>,
) -> Result<Vec<(usize, i64)>, Pause> {
    let (streams, keys): (Vec<i64>, Vec<&[u8]>) = keys.iter().copied().unzip();
    let sql = format!(
        r#"SELECT place - 1, min("offset") FROM unnest($2, $3) WITH ORDINALITY AS k (stream, key, place) JOIN {}.inbox USING (stream, key)
           WHERE pipeline = $1 AND state IN ('waiting', 'dead') AND reason <> 'conflict' AND id <> ALL ($4) GROUP BY place"#,
        db.schema
    );
    let rows = db
        .query(&sql, &[&db.pipeline, &streams, &keys, &apart_from])
        .await?;
    rows.iter()
        .map(|row| Ok((row.try_get::<_, i64>(0)? as usize, row.try_get(1)?)))
        .collect()
}

/// Locks those rows that are as they were read, and that no one else has locked. Returns them by id.
pub async fn claim(db: Db<'_>, claims: &[Claim]) -> Result<HashMap<i64, Past>, Pause> {
    let (ids, revisions): (Vec<i64>, Vec<i32>) = claims
        .iter()
        .map(|claim| (claim.id, claim.revision))
        .unzip();
    let sql = format!(
        "SELECT id, coalesce(handlers, array_remove(ARRAY[handler], NULL)), {ARRIVAL} FROM {}.inbox
         WHERE id = ANY ($1) AND (id, revision) IN (SELECT * FROM unnest($1, $2)) FOR UPDATE SKIP LOCKED",
        db.schema
    );
    let rows = db.query(&sql, &[&ids, &revisions]).await?;
    rows.iter()
        .map(|row| {
            Ok((
                row.try_get(0)?,
                Past {
                    handlers: row.try_get(1)?,
                    arrival: row.try_get(2)?,
                },
            ))
        })
        .collect()
}

/// When each of these events first came, if it is waiting or dead.
pub async fn arrivals(db: Db<'_>, keys: Vec<Key>) -> Result<HashMap<Key, i64>, Pause> {
    let sql = format!(
        "SELECT receipt_key, min({ARRIVAL}) FROM {}.inbox
         WHERE receipt_key = ANY ($1) AND state IN ('waiting', 'dead') AND reason <> 'conflict' GROUP BY 1",
        db.schema
    );
    let rows = db
        .query(
            &sql,
            &[&keys.into_iter().map(Uuid::from).collect::<Vec<_>>()],
        )
        .await?;
    rows.iter()
        .map(|row| Ok((row.try_get::<_, Uuid>(0)?.into(), row.try_get(1)?)))
        .collect()
}

/// Whether any event of the pipeline is waiting or dead, and so may yet be retried.
pub async fn has_failures(db: Db<'_>) -> Result<bool, Pause> {
    // The order keeps it to the index, whatever the statistics say.
    let sql = format!(
        "SELECT FROM {}.inbox WHERE pipeline = $1 AND state IN ('dead', 'waiting') ORDER BY state, received_at LIMIT 1",
        db.schema
    );
    Ok(!db.query(&sql, &[&db.pipeline]).await?.is_empty())
}

/// Closes rows whose events no longer fail. One that a person had a hand in stays as a record.
pub async fn resolve(db: Db<'_>, ids: Vec<i64>) -> Result<(), Pause> {
    let sql = format!(
        "WITH removed AS (DELETE FROM {0}.inbox WHERE id = ANY ($1) AND NOT {1})
         UPDATE {0}.inbox SET state = 'resolved', next_attempt_at = NULL, revision = revision + 1 WHERE id = ANY ($1) AND {1}",
        db.schema, "(changed_by IS NOT NULL OR reason IN ('conflict', 'too_old') OR conflict_accepted OR age_accepted)"
    );
    db.execute(&sql, &[&ids]).await?;
    Ok(())
}

/// Replaces an open row's payload, and keeps the first one.
pub async fn correct(db: Db<'_>, id: i64, payload: &[u8]) -> Result<(), Pause> {
    let sql = format!(
        "UPDATE {}.inbox SET payload = $2, original_payload = CASE WHEN changed_by IS NULL THEN payload ELSE original_payload END,
                             changed_by = $3 || ' as ' || session_user, changed_at = now(), revision = revision + 1
         WHERE id = $1 AND state IN ('waiting', 'dead')",
        db.schema
    );
    db.execute(&sql, &[&id, &payload, &decisions::login()])
        .await?;
    Ok(())
}

/// Discards up to a page of the chosen rows, and returns how many. Each loses everything that could
/// quote its payload, and leaves a receipt whose entry is its own id, negated. One that was resolved
/// stays so, since its event has been applied.
pub async fn discard(db: Db<'_>, filter: &Filter) -> Result<usize, Pause> {
    let sql = "UPDATE INBOX SET state = CASE state WHEN 'resolved' THEN state ELSE 'discarded' END,
                                message = '', payload = NULL, original_payload = NULL, key = NULL, headers = '',
                                next_attempt_at = NULL, changed_by = $15 || ' as ' || session_user, changed_at = now(), revision = revision + 1
               WHERE id IN (SELECT id FROM INBOX WHERE MATCHES ORDER BY id LIMIT 10000 FOR UPDATE) RETURNING id";
    let ids = filter
        .query(db, sql, &decisions::login())
        .await?
        .iter()
        .map(|row| row.try_get(0))
        .collect::<Result<Vec<i64>, _>>()?;
    let sql = format!(
        "INSERT INTO {0}.receipt SELECT receipt_key, -id, 0 FROM {0}.inbox WHERE id = ANY ($1) AND receipt_key IS NOT NULL
         ORDER BY 1 ON CONFLICT DO NOTHING",
        db.schema
    );
    db.execute(&sql, &[&ids]).await?;
    let sql = format!(
        r#"UPDATE {0}.message m SET body = NULL, headers = NULL, key = NULL FROM {0}.inbox i
           WHERE i.id = ANY ($1) AND i.partition = -1 AND (m.destination, m.number) = (i.stream, i."offset")"#,
        db.schema
    );
    db.execute(&sql, &[&ids]).await?;
    Ok(ids.len())
}

/// Frees the offsets that a stream's rows hold, because a truncated log gives them to new records.
/// The rows stay, and can be retried.
pub async fn detach(db: Db<'_>, stream: i64) -> Result<(), Pause> {
    let sql = format!(
        "UPDATE {}.inbox SET detached = id, revision = revision + 1 WHERE stream = $1",
        db.schema
    );
    db.execute(&sql, &[&stream]).await?;
    Ok(())
}
