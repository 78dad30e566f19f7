//! The pauses that people have asked for.

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use super::{decisions, migrate, pipelines};
use crate::config::Pipeline;
use crate::model::pause::{Pause, PauseReason};
use crate::pg::Db;

#[derive(Serialize, ToSchema)]
#[schema(as = RequestedPause)]
pub struct Requested {
    /// `None` for the whole pipeline.
    pub source: Option<String>,
    pub reason: Option<String>,
    pub who: String,
    pub since: Timestamp,
}

impl From<&Requested> for Pause {
    fn from(requested: &Requested) -> Self {
        let Requested { who, since, .. } = requested;
        let what = match &requested.source {
            Some(source) => format!("the source {source}"),
            None => "the pipeline".to_owned(),
        };
        let reason = requested.reason.as_ref().map(|text| format!(": {text}"));
        let cause = format!(
            "{who} paused {what} at {since:.0}{}",
            reason.unwrap_or_default()
        );
        Self::new(PauseReason::Requested, cause)
    }
}

/// Reads a ledger of any format.
pub async fn all(db: Db<'_>) -> Result<Vec<Requested>, Pause> {
    if migrate::current_version(db).await? < 2 {
        return Ok(Vec::new());
    }
    let sql = format!(
        "SELECT nullif(source, ''), reason, who, since FROM {}.pause WHERE pipeline = $1 ORDER BY source",
        db.schema
    );
    let read = |row: &tokio_postgres::Row| {
        Ok(Requested {
            source: row.try_get(0)?,
            reason: row.try_get(1)?,
            who: row.try_get(2)?,
            since: row.try_get(3)?,
        })
    };
    db.query(&sql, &[&db.pipeline])
        .await?
        .iter()
        .map(read)
        .collect()
}

/// One for each source of the file.
pub async fn of_sources(db: Db<'_>, pipeline: &Pipeline) -> Result<Vec<Option<Pause>>, Pause> {
    let all = all(db).await?;
    let of_source = |name: &String| {
        let covers = |own: &&Requested| own.source.as_ref().is_none_or(|paused| paused == name);
        all.iter().find(covers).map(Pause::from)
    };
    let names = pipeline.sources.iter().map(|source| &source.name);
    Ok(names.map(of_source).collect())
}

/// Waits for the transactions that are under way.
pub async fn add(db: Db<'_>, source: Option<&str>, reason: Option<&str>) -> Result<(), Pause> {
    pipelines::revise(db).await?;
    let sql = format!(
        "INSERT INTO {}.pause AS p (pipeline, source, reason, who) VALUES ($1, coalesce($2, ''), $3, $4 || ' as ' || session_user)
         ON CONFLICT (pipeline, source) DO UPDATE SET reason = coalesce($3, p.reason)",
        db.schema
    );
    db.execute(&sql, &[&db.pipeline, &source, &reason, &decisions::login()])
        .await?;
    Ok(())
}

/// With no source, ends every pause.
pub async fn remove(db: Db<'_>, source: Option<&str>) -> Result<(), Pause> {
    pipelines::revise(db).await?;
    let sql = format!(
        "DELETE FROM {}.pause WHERE pipeline = $1 AND source = coalesce($2, source)",
        db.schema
    );
    db.execute(&sql, &[&db.pipeline, &source]).await?;
    Ok(())
}
