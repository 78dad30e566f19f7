//! What the replicas have done lately, so that the console needs no Prometheus.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::model::outcome::Outcome;
use crate::model::pause::Pause;
use crate::pg::{Db, Param};

pub const KEPT: Duration = Duration::from_hours(24);

/// What one replica has done since its last sample.
pub struct Sample {
    pub took: Duration,
    /// In the order of `Outcome::ALL`.
    pub outcomes: Vec<i64>,
    pub lag: i64,
    /// By the names that `part` gives.
    pub parts: BTreeMap<String, u64>,
}

/// All replicas together, in one stretch of time.
#[derive(Clone, Serialize, ToSchema)]
pub struct Point {
    /// The start of the stretch.
    pub at: Timestamp,
    /// Events a second, by outcome.
    pub rates: BTreeMap<String, f64>,
    /// Records that were not applied yet.
    pub lag: f64,
}

/// The name under which a source, a handler or a destination is counted.
pub fn part(kind: &str, name: &str) -> String {
    format!("{kind}/{name}")
}

pub async fn add(db: Db<'_>, replica: Uuid, sample: &Sample) -> Result<(), Pause> {
    let sql = format!(
        "INSERT INTO {}.activity (pipeline, replica, millis, outcomes, lag, parts) VALUES ($1, $2, $3, $4, $5, $6::jsonb)",
        db.schema
    );
    let millis = sample.took.as_millis().max(1) as i64;
    let parts = serde_json::json!(sample.parts).to_string();
    let params: &[&dyn Param] = &[
        &db.pipeline,
        &replica,
        &millis,
        &sample.outcomes,
        &sample.lag,
        &parts,
    ];
    db.execute(&sql, params).await?;
    Ok(())
}

pub async fn remove_old(db: Db<'_>) -> Result<(), Pause> {
    let sql = format!(
        "DELETE FROM {}.activity WHERE pipeline = $1 AND at < now() - $2 * interval '1 second'",
        db.schema
    );
    db.execute(&sql, &[&db.pipeline, &(KEPT.as_secs() as i64)])
        .await?;
    Ok(())
}

/// Oldest first. A stretch in which no replica ran has no point.
pub async fn points(db: Db<'_>, span: Duration, stretch: Duration) -> Result<Vec<Point>, Pause> {
    let list = |term: &dyn Fn(usize) -> String| {
        (1..=Outcome::ALL.len())
            .map(term)
            .collect::<Vec<_>>()
            .join(", ")
    };
    // Each replica is weighed by its own time, since they do not report in step.
    let sql = format!(
        "SELECT start, ARRAY[{}], sum(lag) FROM (
             SELECT date_bin($3 * interval '1 second', at, 'epoch') AS start, avg(lag::float8) AS lag, {}
             FROM {}.activity WHERE pipeline = $1 AND at > now() - $2 * interval '1 second' GROUP BY 1, replica
         ) AS each GROUP BY 1 ORDER BY 1",
        list(&|n| format!("sum(rate_{n})")),
        list(&|n| format!("1000 * sum(outcomes[{n}]::float8) / sum(millis::float8) AS rate_{n}")),
        db.schema
    );
    let read = |row: &tokio_postgres::Row| {
        let names = Outcome::NAMES.iter().map(|&name| name.to_owned());
        Ok(Point {
            at: row.try_get(0)?,
            rates: names.zip(row.try_get::<_, Vec<f64>>(1)?).collect(),
            lag: row.try_get(2)?,
        })
    };
    let [span, stretch] = [span, stretch].map(|time| time.as_secs() as i64);
    let rows = db.query(&sql, &[&db.pipeline, &span, &stretch]).await?;
    rows.iter().map(read).collect()
}

/// Each part's events or messages a second, by the newest sample of each replica that runs.
pub async fn rates(db: Db<'_>) -> Result<BTreeMap<String, f64>, Pause> {
    let sql = format!(
        "SELECT key, sum(1000 * value::float8 / millis) FROM (
             SELECT DISTINCT ON (replica) millis, parts FROM {}.activity
             WHERE pipeline = $1 AND at > now() - interval '10 seconds' ORDER BY replica, at DESC
         ) AS newest, jsonb_each_text(parts) GROUP BY 1",
        db.schema
    );
    let rows = db.query(&sql, &[&db.pipeline]).await?;
    rows.iter()
        .map(|row| Ok((row.try_get(0)?, row.try_get(1)?)))
        .collect()
}
