//! Messages that were not sent, and that a person sends again.

use super::dead_letters;
use super::message::{MESSAGE_COLUMNS, Message, read_message};
use crate::ledger::inbox::Filter;
use crate::ledger::migrate;
use crate::model::outcome::Failure;
use crate::model::pause::Pause;
use crate::pg::Db;

/// Locks the next chosen failures of a destination. Returns each one's id, and its message with the
/// failure's payload, which a person may have corrected. One that has expired must be chosen by its id.
pub async fn failed(
    db: Db<'_>,
    filter: &Filter,
    destination: i64,
    after: i64,
    most: usize,
) -> Result<Vec<(i64, Message)>, Pause> {
    // A dry run leaves an older ledger as it is.
    let dead_letter = match migrate::current_version(db).await? {
        0 | 1 => dead_letters::NO_COLUMNS,
        _ => dead_letters::COLUMNS,
    };
    let sql = format!(
        r#"SELECT {MESSAGE_COLUMNS}, i.payload, i.id, {dead_letter}
           FROM (SELECT id, "offset", payload FROM INBOX WHERE MATCHES AND stream = {destination} AND id > $15
                    AND (cardinality($3) > 0 OR NOT EXISTS (SELECT FROM SCHEMA.message WHERE number = "offset" AND expires_at < now()))
                 ORDER BY id LIMIT {most} FOR UPDATE SKIP LOCKED) AS i JOIN SCHEMA.message m ON m.number = i."offset"
           ORDER BY i.id"#
    );
    filter
        .query(db, &sql, &after)
        .await?
        .iter()
        .map(|row| Ok((row.try_get(10)?, read_message(row)?)))
        .collect()
}

/// Records a person's retry of a failure: with no `failure`, that its message was sent.
pub async fn retried(
    db: Db<'_>,
    id: i64,
    number: i64,
    failure: Option<&Failure>,
) -> Result<(), Pause> {
    let sql = format!(
        "WITH marked AS (UPDATE {0}.message SET outcome = $3 WHERE number = $2)
         UPDATE {0}.inbox SET reason = $3, message = $4, attempts = attempts + 1, revision = revision + 1 WHERE id = $1 AND $3 IS NOT NULL",
        db.schema
    );
    let reason = failure.map(|failure| failure.reason.name());
    let cause = failure.map(|failure| failure.message.as_str());
    db.execute(&sql, &[&id, &number, &reason, &cause]).await?;
    Ok(())
}
