//! One pipeline in the console: its ledger, what has been measured of it, and its jobs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use strum::EnumCount;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::paced::Paced;
use super::problem::Problem;
use super::range::Range;
use super::survey::Survey;
use super::threads::Threads;
use crate::admin::activity::Point;
use crate::admin::failures::list::Cause;
use crate::admin::picture::Picture;
use crate::admin::{Error, Ledger, queue};
use crate::config::{Auth, Pipeline};

/// Each holds a connection to Postgres.
const REQUESTS_AT_ONCE: usize = 8;
const JOBS_AT_ONCE: usize = 3;
const LOOK_FOR_JOBS_EVERY: Duration = Duration::from_secs(2);
const NOT_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct Site {
    pub ledger: Ledger,
    pub auth: Auth,
    pub survey: Paced<Survey>,
    pub picture: Paced<Picture>,
    pub causes: Paced<Vec<Cause>>,
    pub points: [Paced<Vec<Point>>; Range::COUNT],
    threads: Threads,
    seats: Arc<Semaphore>,
    is_upgraded: AtomicBool,
    job_added: Notify,
}

impl Site {
    pub fn new(pipeline: &Pipeline, auth: &Auth, threads: &Threads) -> Result<Self, Error> {
        Ok(Self {
            ledger: Ledger::new(pipeline.clone())?,
            auth: auth.clone(),
            survey: Paced::default(),
            picture: Paced::default(),
            causes: Paced::default(),
            points: Default::default(),
            threads: threads.clone(),
            seats: Arc::new(Semaphore::new(REQUESTS_AT_ONCE)),
            is_upgraded: AtomicBool::new(false),
            job_added: Notify::new(),
        })
    }

    pub fn pipeline(&self) -> &Pipeline {
        &self.ledger.pipeline
    }

    /// Its name, as a part of a path.
    pub fn slug(&self) -> String {
        utf8_percent_encode(&self.pipeline().name, NOT_IN_PATHS).to_string()
    }

    /// For work that needs the ledger.
    pub async fn run<T, F>(
        self: Arc<Self>,
        work: impl FnOnce(Arc<Self>) -> F + Send + 'static,
    ) -> Result<T, Problem>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Problem>>,
    {
        let seat = self.seats.clone().acquire_owned().await;
        let threads = self.threads.clone();
        let checked = || async move {
            let _seat = seat;
            if !self.is_upgraded.load(Ordering::Relaxed) {
                self.ledger.require_upgraded().await?;
                self.is_upgraded.store(true, Ordering::Relaxed);
            }
            work(self).await
        };
        threads.run(checked).await
    }

    /// After a change, so that whoever made it sees it at once.
    pub fn measure_anew(&self) {
        self.survey.expire();
        self.picture.expire();
        self.causes.expire();
    }

    pub fn note_new_job(&self) {
        self.job_added.notify_one();
    }

    /// Errors are dropped: the pages report a database that is away, and a job its own.
    pub async fn work_on_jobs(self: Arc<Self>, stop: CancellationToken) {
        let mut running = JoinSet::new();
        let take_up = async {
            loop {
                while running.try_join_next().is_some() {}
                let claim = |site: Arc<Self>| async move { Ok(queue::claim(&site.ledger).await?) };
                if running.len() < JOBS_AT_ONCE
                    && let Ok(Some(job)) = self.clone().run(claim).await
                {
                    running.spawn(self.clone().work_on(job));
                    continue;
                }
                let _ = tokio::time::timeout(LOOK_FOR_JOBS_EVERY, self.job_added.notified()).await;
            }
        };
        stop.run_until_cancelled(take_up).await;
    }

    async fn work_on(self: Arc<Self>, job: queue::Claimed) {
        let pipeline = self.pipeline().clone();
        // With connections of its own, so that pages do not wait for it.
        let work = || async move { Ok(job.work(&Ledger::new(pipeline)?).await?) };
        let _ = self.threads.run(work).await;
        self.measure_anew();
    }
}
