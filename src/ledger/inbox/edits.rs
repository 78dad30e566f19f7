//! Changes that a person asks for.

use uuid::Uuid;

use super::claims::Claim;
use super::claims::Place;
use super::filter::Filter;
use crate::ledger::{decisions, migrate};
use crate::model::outcome::InboxState;
use crate::model::pause::Pause;
use crate::model::record::Record;
use crate::pg::Db;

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

/// A row that has been discarded.
pub struct Discarded {
    /// Where it stood, if it was still in its entity's line.
    pub place: Option<Place>,
    pub was_held: bool,
}

/// Discards up to a page of the chosen rows. Each loses everything that could quote its payload, and
/// leaves a receipt whose entry is its own id, negated. One that was resolved stays so, since its
/// event has been applied.
pub(in crate::ledger) async fn discard(
    db: Db<'_>,
    filter: &Filter,
) -> Result<Vec<Discarded>, Pause> {
    // Discarding does not upgrade the ledger.
    let (place, unawait, has_no_rival) = match migrate::current_version(db).await? {
        ..2 => (
            "NULL::uuid AS entity, NULL::bigint AS turn",
            "",
            String::new(),
        ),
        // A held event with the same id and other content came before this decision, and is not part of it.
        _ => (
            "entity, turn",
            ", awaited = NULL",
            format!(
                "AND NOT EXISTS (SELECT FROM {}.inbox o WHERE o.receipt_key = i.receipt_key AND o.state = 'held' AND o.fingerprint <> i.fingerprint)",
                db.schema
            ),
        ),
    };
    let sql = format!(
        "UPDATE INBOX i SET state = CASE i.state WHEN 'resolved' THEN i.state ELSE 'discarded' END,
                            message = '', payload = NULL, original_payload = NULL, key = NULL, headers = '', next_attempt_at = NULL,
                            changed_by = $15 || ' as ' || session_user, changed_at = now(), revision = revision + 1{unawait}
         FROM (SELECT id, state, {place} FROM INBOX WHERE MATCHES ORDER BY id LIMIT 10000 FOR UPDATE) AS was
         WHERE i.id = was.id RETURNING i.id, was.state, was.entity, was.turn"
    );
    let mut ids: Vec<i64> = Vec::new();
    let mut discarded = Vec::new();
    for row in filter.query(db, &sql, &decisions::login()).await? {
        ids.push(row.try_get(0)?);
        let state = InboxState::named(row.try_get(1)?);
        let entity = row
            .try_get::<_, Option<Uuid>>(2)?
            .filter(|_| !matches!(state, Some(InboxState::Resolved | InboxState::Discarded)));
        discarded.push(Discarded {
            place: entity.zip(row.try_get(3)?).map(|(entity, turn)| Place {
                entity: entity.into(),
                turn,
            }),
            was_held: state == Some(InboxState::Held),
        });
    }
    let sql = format!(
        "INSERT INTO {0}.receipt SELECT receipt_key, -id, 0 FROM {0}.inbox i WHERE id = ANY ($1) AND receipt_key IS NOT NULL {has_no_rival}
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
    Ok(discarded)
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

/// Adds a row for each of a record's `parts`, and returns their ids. Its own stays, empty, to account for its offset.
pub async fn split_row(db: Db<'_>, claim: &Claim, parts: &[Record]) -> Result<Vec<i64>, Pause> {
    let sql = format!(
        r#"WITH whole AS (UPDATE {0}.inbox SET state = 'resolved', next_attempt_at = NULL, payload = NULL, revision = revision + 1
                          WHERE id = $1 AND revision = $2 RETURNING *)
           INSERT INTO {0}.inbox (pipeline, source, stream, topic, partition, "offset", detached, state, reason, message, handler, subject, sqlstate,
                                  event_type, tenant, received_at, record_time, key, headers, payload, arrival, changed_by, changed_at)
           SELECT pipeline, source, stream, topic, partition, place, detached, 'dead', reason, message, handler, subject, sqlstate,
                  event_type, tenant, received_at, record_time, key, headers, body, arrival, changed_by, changed_at
           FROM whole, unnest($3, $4) WITH ORDINALITY AS part (place, body, index) ORDER BY index
           ON CONFLICT DO NOTHING RETURNING id"#,
        db.schema
    );
    let places: Vec<i64> = parts
        .iter()
        .map(|part| part.origin.stored_offset())
        .collect();
    let bodies: Vec<Option<&[u8]>> = parts.iter().map(|part| part.body.as_deref()).collect();
    let rows = db
        .query(&sql, &[&claim.id, &claim.revision, &places, &bodies])
        .await?;
    rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
}
