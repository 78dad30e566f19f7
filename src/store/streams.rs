//! The stored offsets.

use tokio_postgres::Row;
use uuid::Uuid;

use super::Db;
use crate::key::Key;
use crate::pause::Pause;
use crate::planted::Planted;

const COLUMNS: &str = "id, topic, partition, topic_id, start_offset, next_offset, last_offset, last_epoch, failures_accepted_before, filters, filters_since,
    record_time, receipts_pruned_before, failures_pruned_before, updated_at";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredStream {
    pub id: i64,
    pub topic: String,
    pub partition: i32,
    pub topic_id: Option<Uuid>,
    pub start_offset: i64,
    pub next_offset: i64,
    pub last_record: Option<Mark>,
    /// The breaker lets events before this offset be parked.
    pub failures_accepted_before: i64,
    /// The filters that judged the records from `filters_since` on.
    pub filters: Option<i64>,
    pub filters_since: i64,
    /// The timestamp of the last record read; `None` until one is, and after a rewind.
    pub record_micros: Option<i64>,
    pub receipts_pruned_before: i64,
    pub failures_pruned_before: i64,
    pub updated_at: jiff::Timestamp,
}

/// Identifies a record across a truncation of its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub offset: i64,
    pub epoch: i32,
}

/// A move of a stream's offset that holds only if the offset is still at `from`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Advance {
    pub stream: i64,
    pub from: i64,
    pub to: i64,
    pub last_record: Option<Mark>,
    pub record_micros: Option<i64>,
}

fn read(row: &Row) -> Result<StoredStream, Pause> {
    let last_record =
        row.try_get::<_, Option<i64>>(6)?.zip(row.try_get(7)?).map(|(offset, epoch)| Mark { offset, epoch });
    Ok(StoredStream {
        id: row.try_get(0)?,
        topic: row.try_get(1)?,
        partition: row.try_get(2)?,
        topic_id: row.try_get(3)?,
        start_offset: row.try_get(4)?,
        next_offset: row.try_get(5)?,
        last_record,
        failures_accepted_before: row.try_get(8)?,
        filters: row.try_get(9)?,
        filters_since: row.try_get(10)?,
        record_micros: row.try_get(11)?,
        receipts_pruned_before: row.try_get(12)?,
        failures_pruned_before: row.try_get(13)?,
        updated_at: row.try_get(14)?,
    })
}

/// Every stream of the pipeline, as last committed.
pub async fn all(db: Db<'_>) -> Result<Vec<StoredStream>, Pause> {
    let sql = format!("SELECT {COLUMNS} FROM {}.stream WHERE pipeline = $1 ORDER BY topic, partition", db.schema);
    db.query(&sql, &[&db.pipeline]).await?.iter().map(read).collect()
}

/// The streams of these partitions, once no transaction is moving them: a previous owner's last
/// commit, or one of ours whose answer was lost, may still be on its way.
pub async fn settled(db: Db<'_>, partitions: &[(&str, i32)]) -> Result<Vec<StoredStream>, Pause> {
    let (topics, numbers): (Vec<&str>, Vec<i32>) = partitions.iter().copied().unzip();
    let sql = format!(
        "SELECT {COLUMNS} FROM {}.stream WHERE pipeline = $1 AND (topic, partition) IN (SELECT * FROM unnest($2, $3))
         ORDER BY id FOR SHARE",
        db.schema
    );
    db.query(&sql, &[&db.pipeline, &topics, &numbers]).await?.iter().map(read).collect()
}

/// In the order in which everyone else locks them.
pub(super) async fn lock_all(db: Db<'_>) -> Result<(), Pause> {
    db.execute(
        &format!("SELECT FROM {}.stream WHERE pipeline = $1 ORDER BY id FOR NO KEY UPDATE", db.schema),
        &[&db.pipeline],
    )
    .await?;
    Ok(())
}

/// Records where a partition starts, unless that is known, and its topic's id, unless one is.
pub async fn start(
    db: Db<'_>,
    topic: &str,
    partition: i32,
    topic_id: Option<Uuid>,
    offset: i64,
) -> Result<StoredStream, Pause> {
    let parts = [
        db.pipeline.as_bytes(),
        topic.as_bytes(),
        &partition.to_be_bytes(),
        &topic_id.unwrap_or_default().into_bytes(),
    ];
    let id = Key::digest("stream", &parts).short();
    let sql = format!(
        "INSERT INTO {}.stream AS s (id, pipeline, topic, partition, topic_id, start_offset, next_offset)
         VALUES ($1, $2, $3, $4, $5, $6, $6)
         ON CONFLICT (pipeline, topic, partition) DO UPDATE SET topic_id = coalesce(s.topic_id, excluded.topic_id)
         RETURNING {COLUMNS}",
        db.schema
    );
    read(&db.query_one(&sql, &[&id, &db.pipeline, &topic, &partition, &topic_id, &offset]).await?)
}

/// False if any offset is not where its advance expects it: another owner has moved it, or the
/// database has gone back in time. The transaction must then roll back.
pub async fn advance(db: Db<'_>, advances: &[Advance], filters: i64) -> Result<bool, Pause> {
    let sql = format!(
        "WITH locked AS MATERIALIZED (SELECT id FROM {0}.stream WHERE id = ANY ($1) ORDER BY id FOR NO KEY UPDATE)
         UPDATE {0}.stream s
         SET next_offset = a.next, updated_at = now(), record_time = coalesce(a.record_time, s.record_time), filters = $6,
             filters_since = CASE WHEN s.filters = $6 THEN least(s.filters_since, a.expected) ELSE a.expected END,
             last_offset = coalesce(a.last_offset, s.last_offset), last_epoch = coalesce(a.last_epoch, s.last_epoch)
         FROM unnest($1, $2, $3, $4, $5, $7) AS a (id, expected, next, last_offset, last_epoch, record_time) JOIN locked USING (id)
         WHERE s.id = a.id {1}",
db.schema, if Planted::NoFence.is_on() { "" } else { "AND s.next_offset = a.expected" }
    );
    let column = |part: fn(&Advance) -> Option<i64>| advances.iter().map(part).collect::<Vec<_>>();
    let (ids, from, to) = (column(|a| Some(a.stream)), column(|a| Some(a.from)), column(|a| Some(a.to)));
    let (offsets, epochs) = (column(|a| Some(a.last_record?.offset)), column(|a| Some(a.last_record?.epoch.into())));
    Ok(db.execute(&sql, &[&ids, &from, &to, &offsets, &epochs, &filters, &column(|a| a.record_micros)]).await?
        == advances.len() as u64)
}

/// Moves a stream by a person's decision. Its owner's next
/// compare-and-set then fails, and it goes on from here.
pub async fn reposition(db: Db<'_>, stream: &StoredStream, to: i64) -> Result<(), Pause> {
    let sql = format!(
        "UPDATE {}.stream SET next_offset = $2, start_offset = least(start_offset, $2), last_offset = NULL, last_epoch = NULL,
                record_time = NULL, updated_at = now()
         WHERE id = $1",
        db.schema
    );
    db.execute(&sql, &[&stream.id, &to]).await?;
    Ok(())
}

/// Forgets a stream whose topic is gone, so that its successor can start.
pub async fn remove(db: Db<'_>, stream: i64) -> Result<(), Pause> {
    db.execute(&format!("DELETE FROM {}.stream WHERE id = $1", db.schema), &[&stream]).await?;
    Ok(())
}

pub async fn accept_failures(db: Db<'_>, stream: i64, before: i64) -> Result<(), Pause> {
    db.execute(
        &format!("UPDATE {}.stream SET failures_accepted_before = $2 WHERE id = $1", db.schema),
        &[&stream, &before],
    )
    .await?;
    Ok(())
}

/// Records offsets that were passed without being read. An end of `None` is unknown.
pub async fn record_gap(
    db: Db<'_>,
    stream: &StoredStream,
    from: i64,
    to: Option<i64>,
    reason: &str,
) -> Result<(), Pause> {
    let sql = format!("INSERT INTO {}.gap VALUES ($1, $2, $3, $4, $5, $6, $7)", db.schema);
    db.execute(&sql, &[&db.pipeline, &stream.id, &stream.topic, &stream.partition, &from, &to, &reason]).await?;
    Ok(())
}

pub async fn gaps(db: Db<'_>, stream: i64) -> Result<Vec<std::ops::Range<i64>>, Pause> {
    let sql =
        format!("SELECT from_offset, to_offset FROM {}.gap WHERE stream = $1 AND to_offset IS NOT NULL", db.schema);
    db.query(&sql, &[&stream]).await?.iter().map(|row| Ok(row.try_get(0)?..row.try_get(1)?)).collect()
}
