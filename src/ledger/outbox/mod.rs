//! The outbox: messages, and the set of those that wait.

mod dead_letters;
mod message;
mod queue;
mod reports;
mod retries;
mod settle;

pub use dead_letters::{DeadLetter, add_dead_letters, dead_letters_of};
pub use message::Message;
pub use queue::*;
pub use reports::*;
pub use retries::*;
pub use settle::*;
use uuid::Uuid;

use crate::config::Pipeline;
use crate::model::key::Key;
use crate::model::pause::Pause;
use crate::pg::Db;

/// The columns that `insert` takes, in order.
const COLUMNS: &str = "id, destination, occurred_at, expires_at, type, key, headers, body, tenant, correlation, causation, receipt_key, handler";

pub fn destination_id(pipeline: &str, name: &str) -> i64 {
    Key::digest("destination", &[pipeline.as_bytes(), name.as_bytes()]).short()
}

/// The id of the message in this `place` among those that `seed` gives rise to.
pub fn message_id(seed: &[u8], place: usize) -> Uuid {
    let bytes = Key::digest("message", &[seed, &(place as u64).to_be_bytes()]).to_bytes();
    uuid::Builder::from_custom_bytes(bytes).into_uuid()
}

/// Lets applications emit to these, and with `retire_others` to no other of the pipeline's.
pub async fn register(db: Db<'_>, pipeline: &Pipeline, retire_others: bool) -> Result<(), Pause> {
    let names: Vec<&str> = pipeline
        .destinations
        .iter()
        .map(|destination| destination.name.as_str())
        .collect();
    let ids: Vec<i64> = names
        .iter()
        .map(|name| destination_id(db.pipeline, name))
        .collect();
    let sql = format!(
        "WITH retired AS (UPDATE {0}.destination SET is_retired = true WHERE $4 AND pipeline = $1 AND id <> ALL ($2))
         INSERT INTO {0}.destination AS d (pipeline, id, name) SELECT $1, * FROM unnest($2, $3)
         ON CONFLICT (id) DO UPDATE SET is_retired = false WHERE d.is_retired",
        db.schema
    );
    db.execute(&sql, &[&db.pipeline, &ids, &names, &retire_others])
        .await?;
    Ok(())
}

/// A statement that adds a message for each row of `select`, which has the `COLUMNS`.
pub fn insert(schema: &str, select: &str) -> String {
    format!(
        "WITH added AS (
             INSERT INTO {schema}.message ({COLUMNS}) {select}
             ON CONFLICT (id) DO NOTHING RETURNING number, destination, occurred_at, coalesce(octet_length(body), 0) AS bytes
         ) INSERT INTO {schema}.unsent (number, destination, turn, bytes)
           SELECT number, destination, least(occurred_at, now()), bytes FROM added"
    )
}

/// Deletes some of the pipeline's messages that are done with and were added before `cutoff`, from
/// the number `after` on. Returns how many, and where to go on.
pub async fn prune(
    db: Db<'_>,
    cutoff: jiff::Timestamp,
    after: i64,
) -> Result<(u64, Option<i64>), Pause> {
    let sql = format!(
        r#"WITH page AS (SELECT number, destination, created_at, outcome FROM {0}.message WHERE number > $3 ORDER BY number LIMIT 5000),
           deleted AS (
               DELETE FROM {0}.message WHERE number = ANY (ARRAY(
                   SELECT number FROM page p WHERE created_at < $2 AND destination IN (SELECT id FROM {0}.destination WHERE pipeline = $1)
                      AND NOT EXISTS (SELECT FROM {0}.unsent WHERE number = p.number OFFSET 0)
                      AND (outcome IS NULL OR NOT EXISTS (
                          SELECT FROM {0}.inbox WHERE stream = p.destination AND "offset" = p.number AND state = 'dead'
                      ))
               )) RETURNING 1
           ) SELECT (SELECT count(*) FROM deleted), CASE WHEN min(created_at) < $2 THEN max(number) END FROM page"#,
        db.schema
    );
    let row = db.query_one(&sql, &[&db.pipeline, &cutoff, &after]).await?;
    let deleted: i64 = row.try_get(0)?;
    let go_on_after = row.try_get(1)?;
    Ok((deleted as u64, go_on_after))
}
