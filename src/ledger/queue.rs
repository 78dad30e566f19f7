//! The bulk work that people have asked of the console. A process holds a job by a lease.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{IntoStaticStr, VariantArray, VariantNames};
use tokio_postgres::Row;
use utoipa::ToSchema;
use uuid::Uuid;

use super::decisions;
use super::jobs::LEASE;
use crate::model::named::named;
use crate::model::pause::Pause;
use crate::pg::{Db, Param};

/// After this long, a console with another file may take a job.
const UNWANTED_AFTER: &str = "interval '30 seconds'";
const KEPT: &str = "interval '7 days'";
const IS_OPEN: &str = "state IN ('queued', 'running')";
/// What failures were searched for may be a person's name.
const FORGET_CHOICE: &str = "request = request - 'choice'";
const COLUMNS: &str = "id, kind, request::text, file, who, state, started_at, seen_at, done, total, report::text, quotes::text, now()";

#[derive(
    Clone,
    Copy,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    IntoStaticStr,
    VariantArray,
    VariantNames,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
#[schema(as = JobState)]
pub enum State {
    Queued,
    Running,
    /// Its process has gone. It is never stored.
    Stopped,
    Done,
    Failed,
    Cancelled,
}
named!(State);

pub struct Queued {
    pub id: i64,
    pub kind: String,
    pub request: String,
    /// The digest of the file with which it was asked for.
    pub file: i64,
    pub who: String,
    pub state: State,
    pub started_at: Timestamp,
    pub seen_at: Timestamp,
    pub done: i64,
    pub total: i64,
    pub report: String,
    pub quotes: String,
}

/// A process's hold on a job.
#[derive(Clone, Copy)]
pub struct Lease {
    job: i64,
    owner: Uuid,
}

fn read(row: &Row) -> Result<Queued, Pause> {
    let seen_at: Timestamp = row.try_get("seen_at")?;
    let silence = seen_at.duration_until(row.try_get("now")?);
    let state = match State::named(row.try_get("state")?) {
        Some(State::Running) if silence.as_secs_f64() > LEASE.as_secs_f64() => State::Stopped,
        stored => stored.unwrap_or(State::Failed),
    };
    Ok(Queued {
        id: row.try_get("id")?,
        kind: row.try_get("kind")?,
        request: row.try_get("request")?,
        file: row.try_get("file")?,
        who: row.try_get("who")?,
        state,
        started_at: row.try_get("started_at")?,
        seen_at,
        done: row.try_get("done")?,
        total: row.try_get("total")?,
        report: row.try_get("report")?,
        quotes: row.try_get("quotes")?,
    })
}

pub async fn add(
    db: Db<'_>,
    kind: &str,
    request: &Value,
    file: i64,
    total: i64,
) -> Result<i64, Pause> {
    let sql = format!(
        "INSERT INTO {}.queued_job (pipeline, kind, request, file, who, total) VALUES ($1, $2, $3::jsonb, $4, $5, $6) RETURNING id",
        db.schema
    );
    let params: &[&dyn Param] = &[
        &db.pipeline,
        &kind,
        &request.to_string(),
        &file,
        &decisions::login(),
        &total,
    ];
    Ok(db.query_one(&sql, params).await?.try_get(0)?)
}

/// Up to `most` of those with an id up to `last`, newest first.
pub async fn list(db: Db<'_>, last: i64, most: i64) -> Result<Vec<Queued>, Pause> {
    let sql = format!(
        "SELECT {COLUMNS} FROM {}.queued_job WHERE pipeline = $1 AND id <= $2 ORDER BY id DESC LIMIT $3",
        db.schema
    );
    let rows = db.query(&sql, &[&db.pipeline, &last, &most]).await?;
    rows.iter().map(read).collect()
}

/// Takes the oldest job that no process holds. `file` is the digest of the caller's.
pub async fn claim(db: Db<'_>, file: i64) -> Result<Option<(Queued, Lease)>, Pause> {
    let owner = Uuid::from_u128(fastrand::u128(..));
    let sql = format!(
        "WITH old AS (DELETE FROM {0}.queued_job WHERE pipeline = $1 AND NOT {IS_OPEN} AND seen_at < now() - {KEPT})
         UPDATE {0}.queued_job SET state = 'running', owner = $3, seen_at = clock_timestamp() WHERE id = (
             SELECT id FROM {0}.queued_job WHERE pipeline = $1 AND {IS_OPEN}
               AND (file = $2 AND (owner IS NULL OR seen_at < now() - interval '{1} seconds') OR seen_at < now() - {UNWANTED_AFTER})
             ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED
         ) RETURNING {COLUMNS}",
        db.schema,
        LEASE.as_secs()
    );
    let row = db.query(&sql, &[&db.pipeline, &file, &owner]).await?.pop();
    let queued = row.as_ref().map(read).transpose()?;
    Ok(queued.map(|queued| {
        let job = queued.id;
        (queued, Lease { job, owner })
    }))
}

/// Returns its kind, unless it had ended.
pub async fn cancel(db: Db<'_>, id: i64) -> Result<Option<String>, Pause> {
    let sql = format!(
        "UPDATE {}.queued_job SET state = 'cancelled', seen_at = now(), {FORGET_CHOICE} WHERE pipeline = $1 AND id = $2 AND {IS_OPEN} RETURNING kind",
        db.schema
    );
    let row = db.query(&sql, &[&db.pipeline, &id]).await?.pop();
    Ok(row.map(|row| row.try_get(0)).transpose()?)
}

/// Nothing tells whose data a quote is, so all of them go.
pub async fn forget_quotes(db: Db<'_>) -> Result<(), Pause> {
    let sql = format!(
        "UPDATE {}.queued_job SET quotes = '{{}}' WHERE pipeline = $1",
        db.schema
    );
    db.execute(&sql, &[&db.pipeline]).await?;
    Ok(())
}

/// Each of these returns the job's state, or `None` if another process has taken it over.
impl Lease {
    async fn set(
        self,
        db: Db<'_>,
        assignments: &str,
        more: &[&dyn Param],
    ) -> Result<Option<State>, Pause> {
        let sql = format!(
            "UPDATE {}.queued_job SET seen_at = clock_timestamp(), {assignments} WHERE id = $1 AND owner = $2 RETURNING state",
            db.schema
        );
        let params = [&[&self.job as &dyn Param, &self.owner], more].concat();
        let Some(row) = db.query(&sql, &params).await?.pop() else {
            return Ok(None);
        };
        Ok(State::named(row.try_get(0)?))
    }

    pub async fn save(
        self,
        db: Db<'_>,
        (done, total): (i64, i64),
        report: &Value,
    ) -> Result<Option<State>, Pause> {
        let assignments = "done = $3, total = $4, report = $5::jsonb";
        self.set(db, assignments, &[&done, &total, &report.to_string()])
            .await
    }

    /// One that was cancelled stays so, unless its work is done all the same.
    pub async fn end(
        self,
        db: Db<'_>,
        state: State,
        quotes: &Value,
    ) -> Result<Option<State>, Pause> {
        let assignments = format!(
            "state = CASE WHEN state = 'cancelled' AND $3 <> 'done' THEN state ELSE $3 END, quotes = $4::jsonb, {FORGET_CHOICE}"
        );
        self.set(db, &assignments, &[&state.name(), &quotes.to_string()])
            .await
    }
}
