//! `failures.publish_to`: a message for each dead event, which carries its record as it came.

use tokio_postgres::Row;

use super::destination_id;
use crate::ledger::inbox::unpack_headers;
use crate::model::pause::Pause;
use crate::model::record::{Header, Origin};
use crate::pg::Db;

/// What a dead letter has in place of a message's key and attributes.
pub struct DeadLetter {
    pub key: Option<Vec<u8>>,
    pub headers: Vec<Header>,
}

/// The columns that `read` needs, of the table `message` as `m`.
pub(super) const COLUMNS: &str = "m.record_key, m.record_headers";
/// Their stand-ins, for a ledger of format 1.
pub(super) const NO_COLUMNS: &str = "NULL::bytea AS record_key, NULL::bytea AS record_headers";

/// Adds one for each of these events that is dead in the inbox, unless its row has had one.
pub async fn add_dead_letters(
    db: Db<'_>,
    destination: &str,
    origins: &[&Origin],
) -> Result<(), Pause> {
    let sql = format!(
        r#"WITH added AS (
               INSERT INTO {0}.message (id, destination, occurred_at, type, failure, record_key, record_headers, record_body, headers)
               SELECT encode(substring(sha256(int8send($1) || int8send(i.id) || timestamptz_send(received_at)) FOR 16), 'hex')::uuid,
                      $1, now(), 'dead letter', i.id, key, headers, payload,
                      jsonb_strip_nulls(jsonb_build_object(
                          'counterfoil-pipeline', pipeline, 'counterfoil-source', source, 'counterfoil-topic', topic,
                          'counterfoil-partition', nullif(partition, -1), 'counterfoil-offset', shown, 'counterfoil-element', element,
                          'counterfoil-failure', i.id, 'counterfoil-reason', reason, 'counterfoil-handler', handler, 'counterfoil-message', message
                      ))
               FROM unnest($2, $3, $4, $5) AS r (stream, "offset", shown, element) JOIN {0}.inbox i USING (stream, "offset")
               WHERE state = 'dead' AND detached <= 0 ORDER BY i.id
               ON CONFLICT (id) DO NOTHING RETURNING number, destination, coalesce(octet_length(record_body), 0) AS bytes
           ) INSERT INTO {0}.unsent (number, destination, turn, bytes) SELECT number, destination, now(), bytes FROM added"#,
        db.schema
    );
    let column = |part: fn(&Origin) -> Option<i64>| -> Vec<Option<i64>> {
        origins.iter().map(|origin| part(origin)).collect()
    };
    db.execute(
        &sql,
        &[
            &destination_id(db.pipeline, destination),
            &column(|origin| Some(origin.stream.id)),
            &column(|origin| Some(origin.stored_offset())),
            &column(|origin| Some(origin.offset)),
            &column(|origin| origin.element.map(i64::from)),
        ],
    )
    .await?;
    Ok(())
}

/// The inbox has the record for as long as it is needed, and is where an erasure looks.
pub(super) async fn forget_records(db: Db<'_>, sent: &Vec<i64>) -> Result<(), Pause> {
    let sql = format!(
        "UPDATE {}.message SET record_key = NULL, record_headers = '', record_body = NULL, headers = NULL
         WHERE number = ANY ($1) AND failure IS NOT NULL",
        db.schema
    );
    db.execute(&sql, &[sent]).await?;
    Ok(())
}

/// The numbers of those that were made for these rows of the inbox.
pub async fn dead_letters_of(db: Db<'_>, failures: &[i64]) -> Result<Vec<i64>, Pause> {
    let sql = format!(
        "SELECT ARRAY(SELECT number FROM {}.message WHERE failure = ANY ($1))",
        db.schema
    );
    Ok(db
        .query_one(&sql, &[&failures.to_vec()])
        .await?
        .try_get(0)?)
}

pub(super) fn read(row: &Row) -> Result<Option<DeadLetter>, Pause> {
    let key = row.try_get("record_key")?;
    let headers: Option<&[u8]> = row.try_get("record_headers")?;
    Ok(headers.map(|packed| DeadLetter {
        key,
        headers: unpack_headers(packed),
    }))
}
