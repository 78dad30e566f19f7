//! The count of held events, and the partitions that read past its limit.

use foldhash::HashMap;

use crate::config::Limits;
use crate::model::pause::{Pause, PauseReason};
use crate::pg::Db;

#[derive(Default)]
pub struct Fullness {
    pub held: i64,
    /// For each stream that has met the limit, the offset at which it pauses.
    pub searches: HashMap<i64, i64>,
}

impl Fullness {
    pub async fn read(db: Db<'_>) -> Result<Self, Pause> {
        let sql = format!(
            "SELECT held, stream, until FROM {0}.pipeline LEFT JOIN {0}.search ON pipeline = name WHERE name = $1",
            db.schema
        );
        let mut fullness = Self::default();
        for row in db.query(&sql, &[&db.pipeline]).await? {
            fullness.held = row.try_get(0)?;
            let stream: Option<i64> = row.try_get(1)?;
            fullness
                .searches
                .extend(stream.zip(row.try_get::<_, Option<i64>>(2)?));
        }
        Ok(fullness)
    }

    /// Whether a stream that has been read up to `next_offset` must pause.
    pub fn stops(&self, limits: Limits, stream: i64, next_offset: i64) -> bool {
        let has_ended = |&until: &i64| next_offset >= until;
        self.held >= limits.held_events && self.searches.get(&stream).is_some_and(has_ended)
    }
}

/// It is logged, so it cannot name the entity.
pub fn limit_pause(limits: Limits, place: impl std::fmt::Display) -> Pause {
    let cause = format!(
        "the limit of {} held events is reached, and {} further records of {place} have not brought what they wait for",
        limits.held_events, limits.held_search
    );
    Pause::new(PauseReason::HeldLimit, cause)
}

/// All of a pipeline's writers meet at this row, so it is the last thing that a transaction writes.
pub(super) async fn count_held(db: Db<'_>, more: i64) -> Result<(), Pause> {
    if more != 0 {
        let sql = format!(
            "UPDATE {}.pipeline SET held = greatest(held + $2, 0) WHERE name = $1",
            db.schema
        );
        db.execute(&sql, &[&db.pipeline, &more]).await?;
    }
    Ok(())
}

pub async fn begin_search(db: Db<'_>, stream: i64, until: i64) -> Result<(), Pause> {
    let sql = format!(
        "INSERT INTO {}.search VALUES ($1, $2, $3) ON CONFLICT (stream) DO UPDATE SET until = $3",
        db.schema
    );
    db.execute(&sql, &[&stream, &db.pipeline, &until]).await?;
    Ok(())
}

/// A partition that meets the limit again then reads the whole distance again.
pub async fn end_searches(db: Db<'_>) -> Result<(), Pause> {
    let sql = format!("DELETE FROM {}.search WHERE pipeline = $1", db.schema);
    db.execute(&sql, &[&db.pipeline]).await?;
    Ok(())
}
