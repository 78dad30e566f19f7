//! Changes that a person asks for.

use super::rows::Filter;
use crate::ledger::decisions;
use crate::model::pause::Pause;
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

/// Discards up to a page of the chosen rows, and returns how many. Each loses everything that could
/// quote its payload, and leaves a receipt whose entry is its own id, negated. One that was resolved
/// stays so, since its event has been applied.
pub async fn discard(db: Db<'_>, filter: &Filter) -> Result<usize, Pause> {
    let sql = "UPDATE INBOX SET state = CASE state WHEN 'resolved' THEN state ELSE 'discarded' END,
                                message = '', payload = NULL, original_payload = NULL, key = NULL, headers = '',
                                awaited = NULL, next_attempt_at = NULL, changed_by = $15 || ' as ' || session_user, changed_at = now(), revision = revision + 1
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
