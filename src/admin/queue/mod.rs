//! Bulk work as jobs in the ledger, which outlive whoever asked for them.
//!
//! This file adds, lists and cancels them. `worker` takes them up, and `tasks` does their work.

mod run;
mod tasks;
mod worker;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

pub use self::worker::{Claimed, claim};
pub use crate::ledger::queue::State;

use super::failures::Choice;
use super::job::{self, Kind};
use super::rebuild::{Difference, Row};
use super::{Error, Ledger, backfill, rebuild};
use crate::ledger::decisions::{self, Decision};
use crate::ledger::inbox::Filter;
use crate::ledger::jobs;
use crate::ledger::queue::{self, Queued};
use crate::pg::Db;

/// It is stored, so do not rename its parts.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "task", rename_all = "snake_case")]
pub enum Task {
    Retry(Bulk),
    Discard(Bulk),
    Backfill(backfill::Request),
    Rebuild(rebuild::Request),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Bulk {
    /// Forgotten once the job has ended. The default chooses nothing.
    #[serde(default)]
    pub choice: Choice,
    /// Events a second.
    pub rate: Option<usize>,
}

/// Which of the failures that match were there at one moment.
#[derive(Default, Serialize, Deserialize)]
pub struct Bounds {
    pub events: u64,
    pub last_id: Option<i64>,
    pub unchanged_since: Option<Timestamp>,
}

#[derive(Serialize, ToSchema)]
pub struct Job {
    pub id: i64,
    /// `retry`, `discard`, `backfill`, `rebuild` or `comparison`.
    pub kind: String,
    pub handlers: Vec<String>,
    pub state: State,
    pub who: String,
    pub started_at: Timestamp,
    /// When it was last heard of, or ended.
    pub seen_at: Timestamp,
    pub done: i64,
    pub total: i64,
    pub seconds_left: Option<i64>,
    #[serde(flatten)]
    pub report: Report,
    #[serde(flatten)]
    pub quotes: Quotes,
    /// `None` for one that a command has started.
    #[serde(skip)]
    pub task: Option<Task>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Report {
    /// Events, by what became of them.
    pub counts: BTreeMap<String, u64>,
    pub differences: Vec<Difference>,
    /// Why it has failed, or waits.
    pub cause: Option<String>,
    pub fix: Option<String>,
    /// The last failure that a retry or a discard has dealt with.
    pub after_id: Option<i64>,
}

/// What not everyone may see.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Quotes {
    /// Some of the rows that differ.
    pub examples: Vec<Row>,
    /// That of the event on which the job has failed.
    pub message: Option<String>,
}

impl Task {
    fn kind(&self) -> &'static str {
        match self {
            Self::Retry(_) => "retry",
            Self::Discard(_) => "discard",
            _ => self.replay().map_or("", |(kind, _)| kind.into()),
        }
    }

    /// The kind and the handlers of one that reads events again.
    fn replay(&self) -> Option<(Kind, Vec<String>)> {
        match self {
            Self::Retry(_) | Self::Discard(_) => None,
            Self::Backfill(request) => Some((Kind::Backfill, vec![request.handler.clone()])),
            Self::Rebuild(request) if request.dry_run => {
                Some((Kind::Comparison, request.handlers.clone()))
            }
            Self::Rebuild(request) => Some((Kind::Rebuild, request.handlers.clone())),
        }
    }

    /// The failures that a retry or a discard is about.
    async fn failures(&self, ledger: &Ledger) -> Result<Option<Filter>, Error> {
        Ok(match self {
            Self::Retry(bulk) => Some(bulk.choice.for_retrying(ledger).await?),
            Self::Discard(bulk) => Some(bulk.choice.for_discarding(ledger).await?),
            Self::Backfill(_) | Self::Rebuild(_) => None,
        })
    }

    /// Keeps a retry or a discard to the failures that are there now, and returns its bounds.
    pub async fn fix_failures(&mut self, ledger: &Ledger) -> Result<Bounds, Error> {
        let (Some(filter), Self::Retry(bulk) | Self::Discard(bulk)) =
            (self.failures(ledger).await?, self)
        else {
            return Ok(Bounds::default());
        };
        let (filter, events) = ledger
            .store
            .transact(async |db| filter.clone().frozen(db).await)
            .await?;
        bulk.choice.last_id = filter.last_id;
        bulk.choice.unchanged_since = filter.unchanged_since;
        Ok(Bounds {
            events: events as u64,
            last_id: filter.last_id,
            unchanged_since: filter.unchanged_since,
        })
    }
}

impl Job {
    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Queued | State::Running | State::Stopped)
    }

    pub fn is_about_failures(&self) -> bool {
        self.task
            .as_ref()
            .is_some_and(|task| task.replay().is_none())
    }

    fn is_same_work(&self, other: &jobs::Job) -> bool {
        let has_handler = |name| self.handlers.contains(name);
        self.is_open() && self.kind == other.kind && other.handlers.iter().all(has_handler)
    }
}

impl From<Queued> for Job {
    fn from(row: Queued) -> Self {
        let task: Option<Task> = serde_json::from_str(&row.request).ok();
        let spent = row.started_at.duration_until(row.seen_at).as_secs();
        let seconds_left = spent
            .saturating_mul((row.total - row.done).max(0))
            .checked_div(row.done);
        Self {
            id: row.id,
            kind: row.kind,
            handlers: task
                .as_ref()
                .and_then(Task::replay)
                .map(|(_, names)| names)
                .unwrap_or_default(),
            state: row.state,
            who: row.who,
            started_at: row.started_at,
            seen_at: row.seen_at,
            done: row.done,
            total: row.total,
            seconds_left: seconds_left.filter(|_| row.state == State::Running),
            report: serde_json::from_str(&row.report).unwrap_or_default(),
            quotes: serde_json::from_str(&row.quotes).unwrap_or_default(),
            task,
        }
    }
}

impl From<jobs::Job> for Job {
    fn from(job: jobs::Job) -> Self {
        Self {
            id: job.id,
            kind: job.kind,
            handlers: job.handlers,
            state: if job.is_running {
                State::Running
            } else {
                State::Stopped
            },
            who: job.who,
            started_at: job.started_at,
            seen_at: job.seen_at,
            done: job.done,
            total: job.total,
            seconds_left: job.seconds_left,
            report: Report::default(),
            quotes: Quotes::default(),
            task: None,
        }
    }
}

/// Returns the job's id. `events` is how many it is expected to take.
pub async fn add(ledger: &Ledger, task: &Task, events: u64) -> Result<i64, Error> {
    let add = async |db: Db<'_>| {
        let id = queue::add(
            db,
            task.kind(),
            &json!(task),
            ledger.pipeline.digest,
            events as i64,
        )
        .await?;
        let (failures, job) = (&[], Some(id));
        let decision = match task {
            Task::Retry(_) => Decision::Retry {
                events,
                failures,
                job,
            },
            Task::Discard(_) => Decision::Discard {
                events,
                failures,
                job,
            },
            _ => Decision::QueueJob {
                id,
                job: task.kind(),
            },
        };
        decisions::record(db, decision).await?;
        Ok(id)
    };
    Ok(ledger.store.transact(add).await?)
}

/// Up to `most` of those with an id up to `last`, newest first. Those that commands run have the highest ids.
pub async fn list(ledger: &Ledger, last: i64, most: usize) -> Result<Vec<Job>, Error> {
    let read = async |db: Db<'_>| {
        Ok((
            queue::list(db, last, most as i64).await?,
            jobs::all(db).await?,
        ))
    };
    let (queued, mut replays) = ledger.store.transact(read).await?;
    let mut all: Vec<Job> = queued.into_iter().map(Job::from).collect();
    replays.retain(|replay| replay.id <= last && !all.iter().any(|job| job.is_same_work(replay)));
    all.extend(replays.into_iter().map(Job::from));
    all.sort_by_key(|job| std::cmp::Reverse(job.id));
    all.truncate(most);
    Ok(all)
}

pub async fn one(ledger: &Ledger, id: i64) -> Result<Option<Job>, Error> {
    Ok(list(ledger, id, 1).await?.pop().filter(|job| job.id == id))
}

/// A process that runs it stops within a second, or at the end of its page of failures.
pub async fn cancel(ledger: &Ledger, job: &Job) -> Result<(), Error> {
    if job.task.is_none() {
        let kinds = Kind::named(&job.kind);
        return job::cancel(ledger, kinds.as_slice(), &job.handlers)
            .await
            .map(drop);
    }
    let cancel = async |db: Db<'_>| {
        let Some(kind) = queue::cancel(db, job.id).await? else {
            return Err(Error::failed(
                "the job has ended already",
                "see what it has come to",
            ));
        };
        let decision = Decision::CancelJob {
            id: job.id,
            job: &kind,
        };
        Ok(decisions::record(db, decision).await?)
    };
    ledger.store.transact_or(cancel).await
}
