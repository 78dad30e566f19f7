//! Remembers what was erased, by hashes, so that a repeat is stored without its payload.

use foldhash::HashMap;
use jiff::Timestamp;
use uuid::Uuid;

use crate::ledger::inbox::Parked;
use crate::model::key::Key;
use crate::model::outcome::FailureReason;
use crate::model::pause::Pause;
use crate::pg::Db;

/// All that an event with no id can be known by.
pub(super) fn payload_key(db: Db, payload: &[u8]) -> Key {
    Key::digest("erased payload", &[db.pipeline.as_bytes(), payload])
}

pub(super) async fn remember(db: Db<'_>, keys: &[Key]) -> Result<(), Pause> {
    let sql = format!(
        "INSERT INTO {}.erased (key) SELECT DISTINCT unnest($1) ON CONFLICT (key) DO UPDATE SET erased_at = now()",
        db.schema
    );
    let keys: Vec<Uuid> = keys.iter().map(|&key| key.into()).collect();
    db.execute(&sql, &[&keys]).await?;
    Ok(())
}

/// When each of these entities or payloads was last erased, if it ever was.
pub async fn erased_at(db: Db<'_>, keys: &[Key]) -> Result<HashMap<Key, Timestamp>, Pause> {
    if keys.is_empty() {
        return Ok(HashMap::default());
    }
    let sql = format!(
        "SELECT key, erased_at FROM {}.erased WHERE key = ANY ($1)",
        db.schema
    );
    let keys: Vec<Uuid> = keys.iter().map(|&key| key.into()).collect();
    let rows = db.query(&sql, &[&keys]).await?;
    rows.iter()
        .map(|row| Ok((row.try_get::<_, Uuid>(0)?.into(), row.try_get(1)?)))
        .collect()
}

/// A repeat that has a receipt is a duplicate, and is not stored at all. This is for the others. An
/// erased entity's new events keep their payloads, since they are yet to be applied.
pub async fn strip_repeats(db: Db<'_>, events: &mut [Parked<'_>]) -> Result<(), Pause> {
    let key = |event: &Parked| match event.failure.reason {
        _ if event
            .claim
            .is_some_and(|claim| claim.has_failed() || claim.is_held) =>
        {
            None
        }
        _ if event.receipt.is_none() => Some(payload_key(db, event.record.body.as_deref()?)),
        FailureReason::Conflict | FailureReason::TooOld | FailureReason::SequenceReused => {
            event.entity
        }
        _ => None,
    };
    let keys: Vec<Option<Key>> = events.iter().map(key).collect();
    let erased = erased_at(db, &keys.iter().flatten().copied().collect::<Vec<_>>()).await?;
    for (event, key) in events.iter_mut().zip(keys) {
        let Some(erased_at) = key.and_then(|key| erased.get(&key)) else {
            continue;
        };
        let is_later = event.time_micros > Some(erased_at.as_microsecond());
        if !(event.failure.reason == FailureReason::TooOld && is_later) {
            event.erase();
        }
    }
    Ok(())
}
