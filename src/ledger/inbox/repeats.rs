//! Keeps one row for a failing or held event and its repeats.

use std::collections::BTreeMap;

use foldhash::HashMap;
use uuid::Uuid;

use super::park::Parked;
use crate::model::key::Key;
use crate::model::outcome::InboxState;
use crate::model::pause::Pause;
use crate::pg::Db;

/// An event: its receipt's key and fingerprint.
type Identity = (Key, i64);

/// The row that stands for an event.
struct First {
    /// Its stream and offset.
    origin: (i64, i64),
    is_waiting: bool,
}

pub struct Stored {
    /// The ids of the repeats that had rows already, as webhooks do.
    pub needless: Vec<i64>,
    /// The entity of each row that has become held.
    pub held: Vec<Key>,
    /// The source of each event that would have been held, had it not been stored before.
    pub repeats_of_held: Vec<usize>,
}

/// Takes the repeats out of `events`, and notes them on their events' rows. Stores the rest.
pub async fn park_once(db: Db<'_>, events: &mut Vec<Parked<'_>>) -> Result<Stored, Pause> {
    let mut firsts = stored(db, events.iter().filter_map(identity)).await?;
    let mut repeats: BTreeMap<(i64, i64), BTreeMap<String, i64>> = BTreeMap::new();
    let mut needless = Vec::new();
    let mut repeats_of_held = Vec::new();
    events.retain(|event| {
        let Some(identity) = identity(event) else {
            return true;
        };
        let origin = &event.record.origin;
        let own = First {
            origin: (origin.stream.id, origin.stored_offset()),
            is_waiting: event.state() == InboxState::Waiting,
        };
        let first = firsts.get(&identity);
        let is_repeat =
            first.is_some_and(|first| first.origin != own.origin || event.claim.is_none());
        repeats_of_held.extend((event.is_held() && is_repeat).then_some(event.record.source));
        match first {
            // A repeat of a dead event gets its own attempts.
            Some(first) if first.origin != own.origin && (first.is_waiting || !own.is_waiting) => {
                let ends = repeats.entry(first.origin).or_default();
                ends.insert(origin.stream.id.to_string(), origin.offset + 1);
                needless.extend(event.claim.map(|claim| claim.id));
                false
            }
            _ => {
                firsts.insert(identity, own);
                true
            }
        }
    });
    let held = super::park(db, events).await?;
    note(db, repeats).await?;
    Ok(Stored {
        needless,
        held,
        repeats_of_held,
    })
}

/// Those of the keys that have an event which is held, waiting or dead, each with that state.
pub async fn open_keys(
    db: Db<'_>,
    keys: &[Key],
) -> Result<HashMap<Key, Option<InboxState>>, Pause> {
    let sql = format!(
        "SELECT receipt_key, state FROM {}.inbox WHERE receipt_key = ANY ($1) AND state IN ('held', 'waiting', 'dead')",
        db.schema
    );
    let keys: Vec<Uuid> = keys.iter().map(|&key| key.into()).collect();
    let rows = db.query(&sql, &[&keys]).await?;
    rows.iter()
        .map(|row| {
            Ok((
                row.try_get::<_, Uuid>(0)?.into(),
                InboxState::named(row.try_get(1)?),
            ))
        })
        .collect()
}

/// `None` for an event that has no id or is a job's, and for a retry or a release, which keeps its row.
fn identity(event: &Parked) -> Option<Identity> {
    let keeps_row = event.part.is_some()
        || event
            .claim
            .is_some_and(|claim| claim.has_failed() || claim.is_held);
    let receipt = event.receipt.filter(|_| !keeps_row && !event.is_erased)?;
    Some((receipt.key, receipt.trimmed.0))
}

async fn stored(
    db: Db<'_>,
    events: impl Iterator<Item = Identity>,
) -> Result<HashMap<Identity, First>, Pause> {
    let keys: Vec<Uuid> = events.map(|(key, _)| key.into()).collect();
    if keys.is_empty() {
        return Ok(HashMap::default());
    }
    // The lock keeps retention from taking a row that a repeat is about to rely on. One that is being
    // retried is left alone, and its repeat gets a row.
    let sql = format!(
        r#"SELECT receipt_key, fingerprint, stream, "offset", state = 'waiting'
           FROM unnest($1) AS k (wanted), LATERAL (
               SELECT * FROM {}.inbox WHERE receipt_key = wanted OFFSET 0 FOR NO KEY UPDATE SKIP LOCKED
           ) AS i
           WHERE state IN ('held', 'waiting', 'dead') AND fingerprint IS NOT NULL AND detached = 0 AND only_handlers IS NULL ORDER BY 5"#,
        db.schema
    );
    let first = |row: &tokio_postgres::Row| {
        let identity = (row.try_get::<_, Uuid>(0)?.into(), row.try_get(1)?);
        let first = First {
            origin: (row.try_get(2)?, row.try_get(3)?),
            is_waiting: row.try_get(4)?,
        };
        Ok((identity, first))
    };
    db.query(&sql, &[&keys]).await?.iter().map(first).collect()
}

/// Retention needs to know where the repeats were, so that `audit` does not miss them later.
async fn note(
    db: Db<'_>,
    repeats: BTreeMap<(i64, i64), BTreeMap<String, i64>>,
) -> Result<(), Pause> {
    if repeats.is_empty() {
        return Ok(());
    }
    let (streams, offsets): (Vec<i64>, Vec<i64>) = repeats.keys().copied().unzip();
    let ends = repeats
        .values()
        .map(|ends| serde_json::json!(ends).to_string());
    let sql = format!(
        r#"UPDATE {}.inbox i SET repeats = coalesce(repeats, '{{}}') || ends::jsonb
           FROM unnest($1, $2, $3) AS r (stream, "offset", ends)
           WHERE (i.stream, i."offset", i.detached) = (r.stream, r."offset", 0)"#,
        db.schema
    );
    db.execute(&sql, &[&streams, &offsets, &ends.collect::<Vec<_>>()])
        .await?;
    Ok(())
}
