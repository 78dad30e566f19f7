//! Webhooks that have been answered, and are yet to be tried.

use super::headers::pack_headers;
use crate::model::key::Key;
use crate::model::pause::Pause;
use crate::model::record::Record;
use crate::pg::Db;

/// The id of the stream of a source's webhooks.
pub fn webhook_stream(pipeline: &str, source: &str) -> i64 {
    Key::digest("webhook", &[pipeline.as_bytes(), source.as_bytes()]).short()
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
