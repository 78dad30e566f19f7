//! The stored offsets.

use tokio_postgres::Row;
use uuid::Uuid;

use super::Db;
use crate::key::Key;
use crate::pause::Pause;

const COLUMNS: &str = "id, topic, partition, topic_id, start_offset, next_offset, last_offset, last_epoch";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredStream {
    pub id: i64,
    pub topic: String,
    pub partition: i32,
    pub topic_id: Option<Uuid>,
    pub start_offset: i64,
    pub next_offset: i64,
    pub last_record: Option<Mark>,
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
pub async fn advance(db: Db<'_>, advances: &[Advance]) -> Result<bool, Pause> {
    let sql = format!(
        "WITH locked AS MATERIALIZED (SELECT id FROM {0}.stream WHERE id = ANY ($1) ORDER BY id FOR NO KEY UPDATE)
         UPDATE {0}.stream s
         SET next_offset = a.next, updated_at = now(),
             last_offset = coalesce(a.last_offset, s.last_offset), last_epoch = coalesce(a.last_epoch, s.last_epoch)
         FROM unnest($1, $2, $3, $4, $5) AS a (id, expected, next, last_offset, last_epoch) JOIN locked USING (id)
         WHERE s.id = a.id AND s.next_offset = a.expected",
        db.schema
    );
    let column = |part: fn(&Advance) -> Option<i64>| advances.iter().map(part).collect::<Vec<_>>();
    let (ids, from, to) = (column(|a| Some(a.stream)), column(|a| Some(a.from)), column(|a| Some(a.to)));
    let (offsets, epochs) = (column(|a| Some(a.last_record?.offset)), column(|a| Some(a.last_record?.epoch.into())));
    Ok(db.execute(&sql, &[&ids, &from, &to, &offsets, &epochs]).await? == advances.len() as u64)
}
