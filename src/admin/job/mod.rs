//! What `backfill` and `rebuild` share: a job in the ledger, and a replay of what the pipeline has read.
//!
//! A replay follows the journal, so events come in the order in which they were applied. `logs` knows
//! where their records are, `pages` fetches them, `events` decodes them, and `replay` applies them.

pub(super) mod events;
pub(super) mod history;
pub(super) mod logs;
pub(super) mod pages;
pub(super) mod replay;

use std::cell::Cell;
use std::time::{Duration, Instant};

use strum::{IntoStaticStr, VariantArray, VariantNames};
use tokio_util::task::AbortOnDropHandle;

use super::{Error, Ledger, Progress};
use crate::ledger::decisions::{self, Decision};
use crate::ledger::jobs::{self, Job, LEASE, Lease, Purpose};
use crate::ledger::journal::Cursor;
use crate::model::named::named;
use crate::model::pause::Pause;
use crate::pg::{Db, Store};

const RENEW_EVERY: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(200);
const REST: Duration = Duration::from_secs(1);
/// For how long a job that gets no further waits for Postgres or Kafka.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq, Eq, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Backfill,
    Rebuild,
    /// `rebuild --dry-run`. It decides nothing, and so is not on the record.
    Comparison,
}
named!(Kind);

/// A job that this process holds.
pub(super) struct Held<'a> {
    store: &'a Store,
    kind: Kind,
    handlers: Vec<String>,
    lease: Lease,
    progress: &'a dyn Fn(Progress),
    /// When this process first saved, and how far the job was then.
    began: Cell<Option<(Instant, u64)>>,
    saved_at: Cell<Instant>,
    _renewals: AbortOnDropHandle<()>,
}

/// Removes the pipeline's jobs of these handlers; with none, all of them. Returns what it has removed.
/// A process that runs one stops when it next saves.
pub async fn cancel(
    ledger: &Ledger,
    kinds: &[Kind],
    handlers: &[String],
) -> Result<Vec<Job>, Error> {
    let cancel = async |db: Db<'_>| {
        let mut chosen = jobs::all(db).await?;
        chosen.retain(|job| {
            let has_handler = handlers.iter().any(|name| job.handlers.contains(name));
            kinds.iter().any(|&kind| job.kind == kind.name())
                && (handlers.is_empty() || has_handler)
        });
        for job in &chosen {
            end(db, job.id, &job.kind, &job.handlers, "cancelled").await?;
        }
        Ok(chosen)
    };
    Ok(ledger.store.transact(cancel).await?)
}

async fn end(
    db: Db<'_>,
    id: i64,
    job: &str,
    handlers: &[String],
    outcome: &str,
) -> Result<(), Pause> {
    jobs::remove(db, id).await?;
    record_end(db, job, handlers, outcome).await
}

async fn record_end(
    db: Db<'_>,
    job: &str,
    handlers: &[String],
    outcome: &str,
) -> Result<(), Pause> {
    if job == Kind::Comparison.name() {
        return Ok(());
    }
    let decision = Decision::EndJob {
        job,
        handlers,
        outcome,
    };
    decisions::record(db, decision).await
}

fn cancelled() -> Error {
    Error::failed(
        "the job has been cancelled, or another process has taken it up",
        "see `counterfoil status`",
    )
}

fn in_the_way(rival: &Job) -> Error {
    let Job {
        kind,
        who,
        pipeline,
        ..
    } = rival;
    let command = if kind == Kind::Backfill.name() {
        "backfill"
    } else {
        "rebuild"
    };
    Error::failed(
        format!(
            "{who} is running a {kind} of {} in {pipeline}, on the same table or handler",
            rival.handlers.join(", ")
        ),
        format!("wait for it, or stop it with `counterfoil {command} FILE --cancel`"),
    )
}

/// `Err` is a rival that has its lease.
async fn claim(
    db: Db<'_>,
    kind: Kind,
    purpose: &Purpose,
    options: &[String],
) -> Result<Result<Lease, Job>, Pause> {
    let rivals = jobs::rivals(db, purpose).await?;
    if let Some(running) = rivals.iter().find(|rival| rival.is_running) {
        return Ok(Err(running.clone()));
    }
    let mut stopped = None;
    for rival in &rivals {
        let is_same = rival.pipeline == db.pipeline
            && rival.kind == purpose.kind
            && rival.handlers == purpose.handlers
            && rival.settings == purpose.settings;
        if is_same {
            stopped = Some(rival.id);
        } else if rival.settings.is_empty() {
            jobs::remove(db, rival.id).await?;
        } else {
            end(
                db,
                rival.id,
                &rival.kind,
                &rival.handlers,
                "replaced by another job",
            )
            .await?;
        }
    }
    if stopped.is_none() && kind != Kind::Comparison {
        let decision = Decision::StartJob {
            job: purpose.kind,
            handlers: &purpose.handlers,
            options,
        };
        decisions::record(db, decision).await?;
    }
    Ok(Ok(jobs::take(db, purpose, stopped).await?))
}

async fn keep_renewing(store: Store, lease: Lease) {
    loop {
        tokio::time::sleep(RENEW_EVERY).await;
        // The job's own statements report a database that is away.
        let _ = store.transact(async |db| lease.renew(db).await).await;
    }
}

impl<'a> Held<'a> {
    /// Takes up the same job where it has stopped, or starts one. `options` are those that decide its result.
    pub async fn start(
        ledger: &'a Ledger,
        kind: Kind,
        (handlers, tables): (Vec<String>, Vec<String>),
        options: &[String],
        progress: &'a dyn Fn(Progress),
    ) -> Result<Self, Error> {
        let store = &ledger.store;
        // A time such as `--from 2h` is another on each run, so such a job starts anew.
        let purpose = Purpose {
            kind: kind.into(),
            handlers,
            tables,
            settings: format!("{} {}", ledger.pipeline.digest, options.join(" ")),
        };
        // A process that was killed keeps its lease for a moment. One that lives renews it.
        let deadline = Instant::now() + 2 * LEASE;
        let mut first_seen = None;
        let lease = loop {
            let claimed = store.transact(async |db| claim(db, kind, &purpose, options).await);
            match claimed.await? {
                Ok(lease) => break lease,
                Err(rival) => {
                    let is_alive = *first_seen.get_or_insert(rival.seen_at) != rival.seen_at;
                    if is_alive || Instant::now() > deadline {
                        return Err(in_the_way(&rival));
                    }
                }
            }
            tokio::time::sleep(LOOK_EVERY).await;
        };
        Ok(Self {
            store,
            kind,
            handlers: purpose.handlers,
            lease,
            progress,
            began: Cell::new(None),
            saved_at: Cell::new(Instant::now()),
            _renewals: AbortOnDropHandle::new(tokio::spawn(keep_renewing(store.clone(), lease))),
        })
    }

    pub fn id(&self) -> i64 {
        self.lease.job
    }

    /// `None` if it has saved nothing yet.
    pub async fn cursor(&self) -> Result<Option<Cursor>, Error> {
        let read = async |db: Db<'_>| self.lease.cursor(db).await;
        self.store.transact(read).await?.ok_or_else(cancelled)
    }

    pub async fn save(&self, cursor: Option<&Cursor>, progress: Progress) -> Result<(), Error> {
        let Progress { done, total } = progress;
        let (since, done_then) = self.began.get().unwrap_or((Instant::now(), done));
        self.began.set(Some((since, done_then)));
        let seconds_left = (since.elapsed().as_secs_f64() * total.saturating_sub(done) as f64)
            / done.saturating_sub(done_then) as f64;
        let seconds_left = seconds_left
            .is_finite()
            .then_some(seconds_left.ceil() as i64);
        let counts = (done as i64, total as i64);
        let save = async |db: Db<'_>| self.lease.save(db, cursor, counts, seconds_left).await;
        if !self.store.transact(save).await? {
            return Err(cancelled());
        }
        self.saved_at.set(Instant::now());
        (self.progress)(progress);
        Ok(())
    }

    /// Repeats `attempt` while Postgres or Kafka is away or busy. It must begin from the stored cursor.
    pub async fn persist<T>(
        &self,
        attempt: impl AsyncFn() -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.saved_at.set(Instant::now());
        loop {
            match attempt().await {
                Err(Error::Paused(pause))
                    if !pause.reason.needs_person() && self.saved_at.get().elapsed() < PATIENCE =>
                {
                    tracing::warn!(cause = pause.cause, "interrupted; trying again");
                    tokio::time::sleep(REST).await;
                }
                Err(error) => {
                    // Its tables go with a job that is cancelled, which shows as any kind of error.
                    return match self.cursor().await {
                        Err(cancelled @ Error::Failed { .. }) => Err(cancelled),
                        _ => Err(error),
                    };
                }
                done => return done,
            }
        }
    }

    /// Puts its end on the record, in the transaction that makes it true.
    pub async fn finish(&self, db: Db<'_>, outcome: &str) -> Result<(), Error> {
        if !self.lease.finish(db).await? {
            return Err(cancelled());
        }
        Ok(record_end(db, self.kind.into(), &self.handlers, outcome).await?)
    }

    /// Leaves nothing of it behind. With an `outcome`, it has not finished, and that goes on the record.
    pub async fn remove(self, outcome: Option<&str>) -> Result<(), Error> {
        let remove = async |db: Db<'_>| match outcome {
            _ if !self.lease.renew(db).await? => Ok(()),
            Some(outcome) => end(db, self.id(), self.kind.into(), &self.handlers, outcome).await,
            None => jobs::remove(db, self.id()).await,
        };
        Ok(self.store.transact(remove).await?)
    }

    /// After an error. The job stays if the same command could take it further.
    pub async fn give_up(self, error: Error) -> Error {
        // If this fails too, the lease runs out, and the job is taken up or removed later.
        if self.kind == Kind::Backfill || matches!(error, Error::Paused(_)) {
            let _ = self
                .store
                .transact(async |db| self.lease.release(db).await)
                .await;
        } else {
            let _ = self.remove(Some("refused")).await;
        }
        error
    }
}
