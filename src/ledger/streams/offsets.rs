//! The stored offsets.

use tokio_postgres::Row;
use uuid::Uuid;

use crate::model::key::Key;
use crate::model::pause::Pause;
use crate::model::planted::Planted;
use crate::pg::{Db, Param};

/// As the last record's epoch, says that the log has lost that record. No record has this epoch, so
/// a release that knows nothing of the mark pauses too.
const LOST_EPOCH: i32 = -1;
/// Batches have no index by stream.
const BATCHES_SEARCHED: i64 = 500_000;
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

impl StoredStream {
    /// See [`mark_truncated`].
    pub fn is_marked_truncated(&self) -> bool {
        self.last_record
            .is_some_and(|mark| mark.epoch == LOST_EPOCH)
    }
}

/// A partition that is to be read from `offset`.
pub struct NewStream<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub topic_id: Option<Uuid>,
    pub offset: i64,
    /// The stream that it replaces, where no topic id tells the two apart.
    pub succeeds: Option<i64>,
}

impl NewStream<'_> {
    /// Differs for a topic that was deleted and created again.
    fn id(&self, pipeline: &str) -> i64 {
        let predecessor = Uuid::from_u64_pair(0, self.succeeds.unwrap_or(0) as u64);
        let incarnation = self.topic_id.unwrap_or(predecessor);
        let parts = [
            pipeline.as_bytes(),
            self.topic.as_bytes(),
            &self.partition.to_be_bytes(),
            incarnation.as_bytes(),
        ];
        Key::digest("stream", &parts).short()
    }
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
    let last_offset: Option<i64> = row.try_get(6)?;
    let last_epoch: Option<i32> = row.try_get(7)?;
    let last_record = last_offset
        .zip(last_epoch)
        .map(|(offset, epoch)| Mark { offset, epoch });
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
    let sql = format!(
        "SELECT {COLUMNS} FROM {}.stream WHERE pipeline = $1 ORDER BY topic, partition",
        db.schema
    );
    let rows = db.query(&sql, &[&db.pipeline]).await?;
    rows.iter().map(read).collect()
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
    let rows = db.query(&sql, &[&db.pipeline, &topics, &numbers]).await?;
    rows.iter().map(read).collect()
}

/// In the order in which everyone else locks them.
pub(in crate::ledger) async fn lock_all(db: Db<'_>) -> Result<(), Pause> {
    let sql = format!(
        "SELECT FROM {}.stream WHERE pipeline = $1 ORDER BY id FOR NO KEY UPDATE",
        db.schema
    );
    db.execute(&sql, &[&db.pipeline]).await?;
    Ok(())
}

#[cfg(test)]
pub async fn start(
    db: Db<'_>,
    topic: &str,
    partition: i32,
    topic_id: Option<Uuid>,
    offset: i64,
) -> Result<StoredStream, Pause> {
    let new = NewStream {
        topic,
        partition,
        topic_id,
        offset,
        succeeds: None,
    };
    Ok(start_all(db, &[new]).await?.remove(0))
}

/// Records where each partition starts, unless that is known, and its topic's id, unless one is.
pub async fn start_all(db: Db<'_>, new: &[NewStream<'_>]) -> Result<Vec<StoredStream>, Pause> {
    let ids: Vec<i64> = new.iter().map(|new| new.id(db.pipeline)).collect();
    let topics: Vec<&str> = new.iter().map(|new| new.topic).collect();
    let partitions: Vec<i32> = new.iter().map(|new| new.partition).collect();
    let topic_ids: Vec<Option<Uuid>> = new.iter().map(|new| new.topic_id).collect();
    let offsets: Vec<i64> = new.iter().map(|new| new.offset).collect();
    let sql = format!(
        "INSERT INTO {}.stream AS s (id, pipeline, topic, partition, topic_id, start_offset, next_offset)
         SELECT id, $1, topic, partition, topic_id, first, first
         FROM unnest($2, $3, $4, $5, $6) AS new (id, topic, partition, topic_id, first) ORDER BY id
         ON CONFLICT (pipeline, topic, partition) DO UPDATE SET topic_id = coalesce(s.topic_id, excluded.topic_id)
         RETURNING {COLUMNS}",
        db.schema
    );
    let params: &[&dyn Param] = &[
        &db.pipeline,
        &ids,
        &topics,
        &partitions,
        &topic_ids,
        &offsets,
    ];
    let rows = db.query(&sql, params).await?;
    rows.iter().map(read).collect()
}

/// Keeps a stream paused until a person moves it, whatever its log holds later. Does nothing if it has
/// been moved since it was read. Returns it as it is now.
pub async fn mark_truncated(db: Db<'_>, stream: &StoredStream) -> Result<StoredStream, Pause> {
    let sql = format!(
        "UPDATE {}.stream SET last_offset = next_offset - 1, last_epoch = $4
         WHERE id = $1 AND next_offset = $2 AND updated_at = $3 RETURNING {COLUMNS}",
        db.schema
    );
    let params: &[&dyn Param] = &[
        &stream.id,
        &stream.next_offset,
        &stream.updated_at,
        &LOST_EPOCH,
    ];
    match db.query(&sql, params).await?.first() {
        Some(marked) => read(marked),
        None => Ok(stream.clone()),
    }
}

/// False if any offset is not where its advance expects it: another owner has moved it, or the
/// database has gone back in time. The transaction must then roll back.
pub async fn advance(db: Db<'_>, advances: &[Advance], filters: i64) -> Result<bool, Pause> {
    let fence = if Planted::NoFence.is_on() {
        ""
    } else {
        "AND s.next_offset = a.expected"
    };
    let sql = format!(
        "WITH locked AS MATERIALIZED (SELECT id FROM {0}.stream WHERE id = ANY ($1) ORDER BY id FOR NO KEY UPDATE)
         UPDATE {0}.stream s
         SET next_offset = a.next, updated_at = now(), record_time = coalesce(a.record_time, s.record_time), filters = $6,
             filters_since = CASE WHEN s.filters = $6 THEN least(s.filters_since, a.expected) ELSE a.expected END,
             last_offset = coalesce(a.last_offset, s.last_offset), last_epoch = coalesce(a.last_epoch, s.last_epoch)
         FROM unnest($1, $2, $3, $4, $5, $7) AS a (id, expected, next, last_offset, last_epoch, record_time) JOIN locked USING (id)
         WHERE s.id = a.id {fence}",
        db.schema
    );
    let column = |part: fn(&Advance) -> Option<i64>| advances.iter().map(part).collect::<Vec<_>>();
    let ids = column(|advance| Some(advance.stream));
    let from = column(|advance| Some(advance.from));
    let to = column(|advance| Some(advance.to));
    let offsets = column(|advance| Some(advance.last_record?.offset));
    let epochs = column(|advance| Some(advance.last_record?.epoch.into()));
    let times = column(|advance| advance.record_micros);
    let params: &[&dyn Param] = &[&ids, &from, &to, &offsets, &epochs, &filters, &times];
    let moved = db.execute(&sql, params).await?;
    Ok(moved == advances.len() as u64)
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
    let sql = format!("DELETE FROM {}.stream WHERE id = $1", db.schema);
    db.execute(&sql, &[&stream]).await?;
    Ok(())
}

pub async fn accept_failures(db: Db<'_>, stream: i64, before: i64) -> Result<(), Pause> {
    let sql = format!(
        "UPDATE {}.stream SET failures_accepted_before = $2 WHERE id = $1",
        db.schema
    );
    db.execute(&sql, &[&stream, &before]).await?;
    Ok(())
}

/// When the stream's first event was applied. The earliest of times, if retention has erased that or the
/// ledger is too long to search.
pub async fn first_applied_at(db: Db<'_>, stream: i64) -> Result<Option<jiff::Timestamp>, Pause> {
    let sql = format!(
        "SELECT CASE WHEN receipts_pruned_before > start_offset THEN 'epoch' WHEN next_offset > start_offset THEN (
             SELECT CASE WHEN s.id = ANY (b.streams) THEN b.applied_at ELSE 'epoch' END
             FROM (SELECT streams, applied_at, row_number() OVER (ORDER BY id) AS place FROM {0}.batch) b
             WHERE s.id = ANY (b.streams) OR place > {BATCHES_SEARCHED} LIMIT 1) END
         FROM {0}.stream s WHERE id = $1",
        db.schema
    );
    match db.query(&sql, &[&stream]).await?.last() {
        Some(row) => Ok(row.try_get(0)?),
        None => Ok(None),
    }
}
