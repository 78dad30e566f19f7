//! Takes up a queued job, keeps its lease, and stores what it comes to.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use serde_json::json;

use super::run::Run;
use super::{Job, Report, State, Task, tasks};
use crate::admin::{Error, Ledger, Progress, job};
use crate::ledger::decisions::acting_for;
use crate::ledger::queue::{self, Lease};
use crate::pg::Db;

const RENEW_EVERY: Duration = Duration::from_secs(1);

/// A job that this process holds.
pub struct Claimed {
    job: Job,
    lease: Lease,
    is_same_file: bool,
}

/// The oldest job that no process holds.
pub async fn claim(ledger: &Ledger) -> Result<Option<Claimed>, Error> {
    let file = ledger.pipeline.digest;
    let claimed = ledger
        .store
        .transact(async |db| queue::claim(db, file).await)
        .await?;
    Ok(claimed.map(|(row, lease)| Claimed {
        is_same_file: row.file == file,
        job: row.into(),
        lease,
    }))
}

impl Claimed {
    /// If this is dropped, or Postgres or Kafka is away, the lease runs out and the job is taken up again.
    pub async fn work(self, ledger: &Ledger) -> Result<(), Error> {
        let Job {
            who,
            done,
            total,
            report,
            task,
            ..
        } = self.job;
        let run = Run {
            ledger,
            lease: self.lease,
            progress: Cell::new(Progress {
                done: done as u64,
                total: total as u64,
            }),
            report: RefCell::new(Report {
                cause: None,
                fix: None,
                ..report
            }),
            quotes: RefCell::default(),
        };
        // Consent to a backfill or a rebuild was given for one file's handlers.
        let result = match task.filter(|task| self.is_same_file || task.replay().is_none()) {
            Some(task) => acting_for(who, Box::pin(run.carry_out(&task))).await,
            None => Err(Error::failed(
                "the pipeline file has changed since this was asked for",
                "start it again",
            )),
        };
        run.end(result).await
    }
}

impl Run<'_> {
    async fn carry_out(&self, task: &Task) -> Result<State, Error> {
        let replay = task.replay();
        // Work on failures ends by itself, between two pages, so that its counts are right.
        let interruption = async {
            loop {
                tokio::time::sleep(RENEW_EVERY).await;
                match self.save().await {
                    Ok(state) if state != Some(State::Running) && replay.is_some() => return state,
                    _ => {}
                }
            }
        };
        let state = tokio::select! {
            result = tasks::carry_out(self, task) => return result,
            state = interruption => state,
        };
        if let (Some(State::Cancelled), Some((kind, handlers))) = (state, replay) {
            job::cancel(self.ledger, &[kind], &handlers).await?;
        }
        Ok(State::Cancelled)
    }

    async fn end(&self, result: Result<State, Error>) -> Result<(), Error> {
        let state = result.unwrap_or_else(|error| self.note(error));
        self.save().await?;
        if state == State::Running {
            return Ok(());
        }
        let quotes = json!(*self.quotes.borrow());
        let end = async |db: Db<'_>| self.lease.end(db, state, &quotes).await;
        self.ledger.store.transact(end).await?;
        Ok(())
    }

    /// Returns `Running` for an error that time may cure.
    fn note(&self, error: Error) -> State {
        let (cause, fix) = error.cause_and_fix();
        let mut report = self.report.borrow_mut();
        report.cause = Some(cause);
        report.fix = Some(fix);
        match error {
            Error::Paused(pause) if !pause.reason.needs_person() => return State::Running,
            Error::Quoting { quote, .. } => self.quotes.borrow_mut().message = Some(quote),
            _ => {}
        }
        State::Failed
    }
}
