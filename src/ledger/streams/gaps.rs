//! Offsets that were skipped, or from which compaction may have removed deletes.

use std::ops::Range;

use tokio_postgres::Row;

use super::offsets::StoredStream;
use crate::model::pause::Pause;
use crate::model::record::Stream;
use crate::pg::{Db, Param};

/// The reasons of a gap in which compaction may have removed deletes, before and after a person has accepted it.
const COMPACTED: &str = "compacted";
const COMPACTED_ACCEPTED: &str = "compacted_accepted";

/// A partition that may have lost deletes to compaction, which no one has accepted yet.
pub struct OpenCompaction {
    pub id: i64,
    pub topic: String,
    pub partition: i32,
    pub from_offset: i64,
}

/// Records offsets that were passed without being read. An end of `None` is unknown.
pub async fn record_gap(
    db: Db<'_>,
    stream: &StoredStream,
    from: i64,
    to: Option<i64>,
    reason: &str,
) -> Result<(), Pause> {
    let sql = format!(
        "INSERT INTO {}.gap VALUES ($1, $2, $3, $4, $5, $6, $7)",
        db.schema
    );
    let params: &[&dyn Param] = &[
        &db.pipeline,
        &stream.id,
        &stream.topic,
        &stream.partition,
        &from,
        &to,
        &reason,
    ];
    db.execute(&sql, params).await?;
    Ok(())
}

/// The stream's gaps whose ends are known.
pub async fn gaps(db: Db<'_>, stream: i64) -> Result<Vec<Range<i64>>, Pause> {
    let sql = format!(
        "SELECT from_offset, to_offset FROM {}.gap WHERE stream = $1 AND to_offset IS NOT NULL",
        db.schema
    );
    db.query(&sql, &[&stream])
        .await?
        .iter()
        .map(|row| Ok(row.try_get(0)?..row.try_get(1)?))
        .collect()
}

/// Records that compaction may have removed deletes from this offset on. False if that is known.
pub async fn record_compaction(db: Db<'_>, stream: &Stream, from: i64) -> Result<bool, Pause> {
    let sql = format!(
        "INSERT INTO {0}.gap (pipeline, stream, topic, partition, from_offset, reason) SELECT $1, $2, $3, $4, $5, $6
         WHERE NOT EXISTS (SELECT FROM {0}.gap WHERE stream = $2 AND (reason = $6 OR reason = $7 AND from_offset >= $5))",
        db.schema
    );
    let params: &[&dyn Param] = &[
        &db.pipeline,
        &stream.id,
        &stream.topic,
        &stream.partition,
        &from,
        &COMPACTED,
        &COMPACTED_ACCEPTED,
    ];
    Ok(db.execute(&sql, params).await? > 0)
}

pub async fn open_compactions(db: Db<'_>) -> Result<Vec<OpenCompaction>, Pause> {
    let sql = format!(
        "SELECT id, topic, partition, from_offset FROM {}.gap WHERE pipeline = $1 AND reason = $2 ORDER BY topic, partition",
        db.schema
    );
    let rows = db.query(&sql, &[&db.pipeline, &COMPACTED]).await?;
    rows.iter().map(read_compaction).collect()
}

fn read_compaction(row: &Row) -> Result<OpenCompaction, Pause> {
    Ok(OpenCompaction {
        id: row.try_get(0)?,
        topic: row.try_get(1)?,
        partition: row.try_get(2)?,
        from_offset: row.try_get(3)?,
    })
}

pub async fn accept_compaction(db: Db<'_>, gap: &OpenCompaction) -> Result<(), Pause> {
    let sql = format!("UPDATE {}.gap SET reason = $2 WHERE id = $1", db.schema);
    db.execute(&sql, &[&gap.id, &COMPACTED_ACCEPTED]).await?;
    Ok(())
}

/// The streams that have a gap of any kind.
pub async fn with_gaps(db: Db<'_>) -> Result<Vec<i64>, Pause> {
    let sql = format!(
        "SELECT ARRAY(SELECT DISTINCT stream FROM {}.gap WHERE pipeline = $1)",
        db.schema
    );
    Ok(db.query_one(&sql, &[&db.pipeline]).await?.try_get(0)?)
}
