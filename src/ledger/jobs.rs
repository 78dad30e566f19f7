//! The backfills and rebuilds that have not ended. A process holds its job by a lease.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::journal::Cursor;
use super::{decisions, migrate, workshop};
use crate::model::key::Key;
use crate::model::pause::Pause;
use crate::pg::{Db, Param};

/// A job whose process has been silent for this long has stopped.
pub const LEASE: Duration = Duration::from_secs(5);
/// Until then it can be taken up again.
const ABANDONED_AFTER: &str = "interval '1 day'";

#[derive(Clone, Serialize)]
pub struct Job {
    pub id: i64,
    #[serde(skip)]
    pub pipeline: String,
    pub kind: String,
    pub handlers: Vec<String>,
    pub tables: Vec<String>,
    #[serde(skip)]
    pub settings: String,
    pub is_running: bool,
    #[serde(skip)]
    pub is_abandoned: bool,
    pub who: String,
    pub started_at: Timestamp,
    pub seen_at: Timestamp,
    pub done: i64,
    pub total: i64,
    pub seconds_left: Option<i64>,
}

/// What a job is for.
pub struct Purpose {
    pub kind: &'static str,
    pub handlers: Vec<String>,
    pub tables: Vec<String>,
    /// Tells it from a job that would do anything else.
    pub settings: String,
}

/// A process's hold on a job.
#[derive(Clone, Copy)]
pub struct Lease {
    pub job: i64,
    owner: Uuid,
}

async fn select(db: Db<'_>, condition: &str, params: &[&dyn Param]) -> Result<Vec<Job>, Pause> {
    let sql = format!(
        "SELECT *, owner IS NOT NULL AND seen_at > clock_timestamp() - interval '{} seconds' AS is_running,
                seen_at < now() - {ABANDONED_AFTER} AS is_abandoned
         FROM {}.job WHERE {condition} ORDER BY started_at",
        LEASE.as_secs(),
        db.schema
    );
    let read = |row: &tokio_postgres::Row| {
        Ok(Job {
            id: row.try_get("id")?,
            pipeline: row.try_get("pipeline")?,
            kind: row.try_get("kind")?,
            handlers: row.try_get("handlers")?,
            tables: row.try_get("tables")?,
            settings: row.try_get("settings")?,
            is_running: row.try_get("is_running")?,
            is_abandoned: row.try_get("is_abandoned")?,
            who: row.try_get("who")?,
            started_at: row.try_get("started_at")?,
            seen_at: row.try_get("seen_at")?,
            done: row.try_get("done")?,
            total: row.try_get("total")?,
            seconds_left: row.try_get("seconds_left")?,
        })
    };
    db.query(&sql, params).await?.iter().map(read).collect()
}

/// Reads a ledger of any format.
pub async fn all(db: Db<'_>) -> Result<Vec<Job>, Pause> {
    if migrate::current_version(db).await? < 2 {
        return Ok(Vec::new());
    }
    select(db, "pipeline = $1", &[&db.pipeline]).await
}

/// Those of any pipeline that have one of its tables or handlers. No other can start until this commits.
pub async fn rivals(db: Db<'_>, purpose: &Purpose) -> Result<Vec<Job>, Pause> {
    let lock = Key::digest("job lock", &[db.schema.as_bytes()]).short();
    db.execute("SELECT pg_advisory_xact_lock($1)", &[&lock])
        .await?;
    let condition = "tables && $2 OR pipeline = $1 AND handlers && $3";
    select(
        db,
        condition,
        &[&db.pipeline, &purpose.tables, &purpose.handlers],
    )
    .await
}

/// Takes up the job `stopped`, or else adds one.
pub async fn take(db: Db<'_>, purpose: &Purpose, stopped: Option<i64>) -> Result<Lease, Pause> {
    let lease = Lease {
        job: stopped.unwrap_or_else(|| fastrand::i64(100_000_000..1_000_000_000)),
        owner: Uuid::from_u128(fastrand::u128(..)),
    };
    let sql = format!(
        "INSERT INTO {}.job (id, owner, pipeline, kind, handlers, tables, settings, who)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8 || ' as ' || session_user)
         ON CONFLICT (id) DO UPDATE SET owner = $2, seen_at = clock_timestamp()",
        db.schema
    );
    let params: &[&dyn Param] = &[
        &lease.job,
        &lease.owner,
        &db.pipeline,
        &purpose.kind,
        &purpose.handlers,
        &purpose.tables,
        &purpose.settings,
        &decisions::login(),
    ];
    db.execute(&sql, params).await?;
    Ok(lease)
}

/// Leaves nothing of the job.
pub async fn remove(db: Db<'_>, job: i64) -> Result<(), Pause> {
    let sql = format!("DELETE FROM {}.job WHERE id = $1", db.schema);
    db.execute(&sql, &[&job]).await?;
    workshop::remove(db, job).await
}

/// Each of these is false, or `None`, if the job has been cancelled or taken over.
impl Lease {
    async fn set(self, db: Db<'_>, assignments: &str, more: &[&dyn Param]) -> Result<bool, Pause> {
        let sql = format!(
            "UPDATE {}.job SET {assignments} WHERE id = $1 AND owner = $2",
            db.schema
        );
        let params = [&[&self.job as &dyn Param, &self.owner], more].concat();
        Ok(db.execute(&sql, &params).await? > 0)
    }

    pub async fn renew(self, db: Db<'_>) -> Result<bool, Pause> {
        self.set(db, "seen_at = clock_timestamp()", &[]).await
    }

    /// Lets another process take the job up at once.
    pub async fn release(self, db: Db<'_>) -> Result<bool, Pause> {
        self.set(db, "owner = NULL, seconds_left = NULL", &[]).await
    }

    /// Its work is done, and no one is to take it up again.
    pub async fn finish(self, db: Db<'_>) -> Result<bool, Pause> {
        self.set(db, "settings = '', seen_at = clock_timestamp()", &[])
            .await
    }

    pub async fn save(
        self,
        db: Db<'_>,
        cursor: Option<&Cursor>,
        (done, total): (i64, i64),
        seconds_left: Option<i64>,
    ) -> Result<bool, Pause> {
        let cursor = cursor.map(|cursor| serde_json::json!(cursor).to_string());
        let assignments = "cursor = $3::jsonb, done = $4, total = $5, seconds_left = $6";
        self.set(db, assignments, &[&cursor, &done, &total, &seconds_left])
            .await
    }

    /// The inner `None` is a job that has saved nothing yet.
    pub async fn cursor(self, db: Db<'_>) -> Result<Option<Option<Cursor>>, Pause> {
        let sql = format!(
            "SELECT cursor::text FROM {}.job WHERE id = $1 AND owner = $2",
            db.schema
        );
        let Some(row) = db.query(&sql, &[&self.job, &self.owner]).await?.pop() else {
            return Ok(None);
        };
        let json: Option<&str> = row.try_get(0)?;
        Ok(Some(json.and_then(|json| serde_json::from_str(json).ok())))
    }
}
