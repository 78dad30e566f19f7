//! Shares `limits.events_per_second` among the replicas.

use std::time::Duration;

use crate::model::pause::Pause;
use crate::pg::Db;

/// Books the time that these events take at this rate, and returns how long it is until that begins.
pub async fn reserve(db: Db<'_>, events: usize, per_second: usize) -> Result<Duration, Pause> {
    // A booking that a crash loses costs nothing.
    db.client
        .batch_execute("SET LOCAL synchronous_commit = off")
        .await?;
    let sql = format!(
        "INSERT INTO {}.throttle AS t VALUES ($1, now() + $2 * interval '1 microsecond')
         ON CONFLICT (pipeline) DO UPDATE SET until = greatest(t.until, now()) + $2 * interval '1 microsecond'
         RETURNING (extract(epoch FROM until - now()) * 1e6)::bigint - $2",
        db.schema
    );
    let micros = (events * 1_000_000).div_ceil(per_second) as i64;
    let wait: i64 = db
        .query_one(&sql, &[&db.pipeline, &micros])
        .await?
        .try_get(0)?;
    Ok(Duration::from_micros(wait.max(0) as u64))
}
