//! Stores accepted webhooks in the inbox. Those that arrive during one commit share the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{Notify, mpsc, oneshot};

use crate::config::Pipeline;
use crate::decode::event::keep::KeptOfWebhooks;
use crate::ledger::entities::Fullness;
use crate::ledger::{inbox, pipelines};
use crate::model::pause::{Pause, PauseReason};
use crate::model::record::Record;
use crate::pg::{Db, Store};

/// With the wait for the commit before it, well within the ten seconds that GitHub allows.
const COMMIT_DEADLINE: Duration = Duration::from_secs(3);
const ANSWER_DEADLINE: Duration = Duration::from_secs(5);
const MEASURE_EVERY: Duration = Duration::from_secs(1);
const MOST_IN_A_COMMIT: usize = 1000;

/// One request's records, which commit together.
type Waiting = (Vec<Record>, oneshot::Sender<()>);

pub struct Intake {
    store: Store,
    max_depth: usize,
    /// `None` if the pipeline holds no webhooks.
    held_ceiling: Option<i64>,
    kept: KeptOfWebhooks,
    queue: mpsc::UnboundedSender<Waiting>,
    /// As last measured, plus what this process has stored since.
    depth: AtomicUsize,
    is_failing: AtomicBool,
    /// Wakes the worker that applies them.
    pub has_accepted: Notify,
}

pub enum NotStored {
    InboxFull,
    /// It may be stored all the same.
    Uncertain,
}

impl Intake {
    /// The queue is bounded by the listener's limits, since a request waits for its commit.
    pub fn start(store: Store, pipeline: &Pipeline) -> Arc<Self> {
        let (queue, queued) = mpsc::unbounded_channel();
        let mut sources = pipeline.sources.iter();
        let holds_webhooks = sources.any(|source| source.webhook.is_some() && source.is_ordered());
        let intake = Arc::new(Self {
            store,
            max_depth: pipeline.limits.inbox_depth,
            held_ceiling: holds_webhooks.then(|| pipeline.limits.held_ceiling()),
            kept: KeptOfWebhooks::new(pipeline),
            queue,
            depth: AtomicUsize::new(0),
            is_failing: AtomicBool::new(false),
            has_accepted: Notify::new(),
        });
        tokio::spawn(intake.clone().keep_committing(queued));
        tokio::spawn(intake.clone().keep_measuring());
        intake
    }

    /// Returns once the records are durable.
    pub async fn accept(&self, records: Vec<Record>) -> Result<(), NotStored> {
        if self.depth.fetch_add(records.len(), Ordering::Relaxed) >= self.max_depth {
            return Err(NotStored::InboxFull);
        }
        let (committed, commit) = oneshot::channel();
        self.queue
            .send((records, committed))
            .map_err(|_| NotStored::Uncertain)?;
        tokio::time::timeout(ANSWER_DEADLINE, commit)
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or(NotStored::Uncertain)
    }

    /// Whether the last attempt to store has failed.
    pub fn is_failing(&self) -> bool {
        self.is_failing.load(Ordering::Relaxed)
    }

    async fn keep_committing(self: Arc<Self>, mut queued: mpsc::UnboundedReceiver<Waiting>) {
        let mut waiting = Vec::new();
        while queued.recv_many(&mut waiting, MOST_IN_A_COMMIT).await > 0 {
            // One that has been told to try again will.
            waiting.retain(|(_, committed)| !committed.is_closed());
            let records: Vec<&Record> = waiting.iter().flat_map(|(records, _)| records).collect();
            // A pooled connection may have broken while idle. A repeat in the inbox applies once.
            if self.commit(&records).await || self.commit(&records).await {
                waiting
                    .drain(..)
                    .for_each(|(_, committed)| _ = committed.send(()));
                self.has_accepted.notify_one();
            }
            waiting.clear();
        }
    }

    async fn commit(&self, records: &[&Record]) -> bool {
        let stored = self
            .store
            .transact(async |db| self.insert(db, records).await);
        let cause = match tokio::time::timeout(COMMIT_DEADLINE, stored).await {
            Ok(Ok(())) => None,
            Ok(Err(Pause { cause, .. })) => Some(cause),
            Err(_) => Some("Postgres did not answer in time".to_owned()),
        };
        match (
            self.is_failing.swap(cause.is_some(), Ordering::Relaxed),
            &cause,
        ) {
            (false, Some(cause)) => {
                tracing::warn!(cause, "cannot store webhooks, and answers them with 503")
            }
            (true, None) => tracing::info!("stores webhooks again"),
            _ => {}
        }
        cause.is_none()
    }

    /// The current file will apply these, so they must hold all that it reads.
    async fn insert(&self, db: Db<'_>, records: &[&Record]) -> Result<(), Pause> {
        let (unkept, ()) = tokio::try_join!(biased; pipelines::unkept(db, &self.kept), inbox::accept(db, records))?;
        match unkept {
            Some(part) => {
                let cause = format!(
                    "the pipeline's current file needs what this one would not store: {part}"
                );
                Err(Pause::new(PauseReason::Superseded, cause))
            }
            None => Ok(()),
        }
    }

    /// Any webhook may end up held, so the inbox has no more room than the limit on those leaves.
    async fn measure(&self, db: Db<'_>) -> Result<usize, Pause> {
        let accepted = inbox::accepted(db, self.max_depth).await?;
        let Some(ceiling) = self.held_ceiling else {
            return Ok(accepted);
        };
        let room = (ceiling - Fullness::read(db).await?.held).max(0) as usize;
        Ok(accepted + self.max_depth.saturating_sub(room))
    }

    async fn keep_measuring(self: Arc<Self>) {
        loop {
            // A process that is not ready gets no request that could show it has recovered. And one
            // that would have to refuse requests should stop getting them before it does.
            let unkept = self
                .store
                .transact(async |db| pipelines::unkept(db, &self.kept).await);
            if self.is_failing()
                || matches!(
                    tokio::time::timeout(COMMIT_DEADLINE, unkept).await,
                    Ok(Ok(Some(_)))
                )
            {
                self.commit(&[]).await;
            }
            let measured = self.store.transact(async |db| self.measure(db).await);
            if let Ok(Ok(depth)) = tokio::time::timeout(COMMIT_DEADLINE, measured).await {
                self.depth.store(depth, Ordering::Relaxed);
            }
            tokio::time::sleep(MEASURE_EVERY).await;
        }
    }
}
