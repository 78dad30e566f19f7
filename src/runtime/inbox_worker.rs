//! Applies what waits in the table `inbox`: retries that are due, stored webhooks, and released
//! events that their own writer has left behind.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::engine::Engine;
use crate::ledger::inbox::Filter;
use crate::model::pause::Pause;
use crate::pg::Store;
use crate::source::inbox::Retrier;
use crate::source::webhook::Intake;
use crate::telemetry::Pauses;

const RETRY_EVERY: Duration = Duration::from_millis(500);
const POLL_EVERY: Duration = Duration::from_millis(50);
const WAIT_WHILE_PAUSED: Duration = Duration::from_secs(1);
const WEBHOOKS: &str = "the webhooks";
const INBOX: &str = "the inbox";
/// Looking for the rows that events wait for takes at most one part in this many of the time.
const LOOKS_APART: u32 = 25;
/// The same for trying those events, although their rows have not come.
const VAIN_TRIES_APART: u32 = 50;
/// Until then, released events are left to the writer that has released them.
const LEFT_BEHIND_AFTER: Duration = Duration::from_secs(2);
/// Fewer than this cost little, and keep to their backoff.
const MANY_WAITING: usize = 100;

/// Retries waiting events, so that those which cannot succeed yet cost little and delay no others.
struct Retries {
    engine: Arc<Engine>,
    retrier: Retrier,
    next_look: Instant,
    next_vain_try: Instant,
}

impl Retries {
    async fn pass(&mut self) -> Result<(), Pause> {
        self.retrier.work_released(LEFT_BEHIND_AFTER).await?;
        let started = Instant::now();
        if started >= self.next_look {
            let woken = self.engine.woken().await?;
            self.next_look = started + started.elapsed() * LOOKS_APART;
            // What has applied may be the parent of others.
            if self.retrier.work_woken(woken).await? {
                self.next_look = started;
            }
        }
        let due = |is_watched| Filter {
            due: true,
            is_watched: Some(is_watched),
            ..Filter::default()
        };
        self.retrier.work(&due(false)).await?;

        // These are still tried, since that counts their attempts, and finds any other cure.
        let started = Instant::now();
        if started >= self.next_vain_try {
            let (has_cured, tried) = self.retrier.work_one_page(&due(true)).await?;
            if tried >= MANY_WAITING && !has_cured {
                self.next_vain_try = started + started.elapsed() * VAIN_TRIES_APART;
            }
        }
        Ok(())
    }

    /// Returns whether any event has applied. After the first such pass, the tries are `extra`.
    async fn last_pass(&mut self, run_started: Instant, is_extra: bool) -> Result<bool, Pause> {
        // A child whose parent came later in this run should not have to wait for the next,
        // and neither should its own children.
        let of_this_run = self
            .retrier
            .work_parked_since(run_started, is_extra)
            .await?;
        let due = Filter {
            due: true,
            first_retry_is_due: true,
            ..Filter::default()
        };
        let of_due = self.retrier.work(&due).await?;
        let of_released = self.retrier.work_released(Duration::ZERO).await?;
        let woken = self.engine.woken().await?;
        Ok(self.retrier.work_woken(woken).await? || of_this_run || of_due || of_released)
    }
}

/// Retries the events that are due. Once `is_caught_up` is set, it returns after the first whole
/// pass in which no retry succeeds.
pub async fn retry_until(
    engine: &Arc<Engine>,
    pauses: &Pauses,
    is_caught_up: &AtomicBool,
    started: Instant,
) {
    let mut retries = Retries {
        engine: engine.clone(),
        retrier: Retrier::new(engine),
        next_look: Instant::now(),
        next_vain_try: Instant::now(),
    };
    let mut has_had_last_try = false;
    loop {
        let is_ending = is_caught_up.load(Ordering::Relaxed);
        let result = if is_ending {
            match retries.last_pass(started, has_had_last_try).await {
                Ok(false) => return,
                Ok(true) => {
                    has_had_last_try = true;
                    continue;
                }
                Err(pause) => Err(pause),
            }
        } else {
            retries.pass().await
        };
        match result {
            Ok(()) => pauses.clear(INBOX),
            Err(pause) => pauses.set(INBOX, pause),
        }
        // Sleeps in short steps, so that a run that has caught up ends promptly.
        for _ in 0..RETRY_EVERY.as_millis() / POLL_EVERY.as_millis() {
            tokio::time::sleep(POLL_EVERY).await;
            if !is_ending && is_caught_up.load(Ordering::Relaxed) {
                break;
            }
        }
    }
}

/// Applies stored webhooks, also those that another replica has accepted and left behind.
pub async fn apply_webhooks<Never>(
    engine: &Arc<Engine>,
    pauses: &Pauses,
    intake: Option<&Intake>,
) -> Never {
    let Some(intake) = intake else {
        return std::future::pending().await;
    };
    let mut worker = Retrier::new(engine);
    loop {
        match worker.work(&Filter::accepted()).await {
            Ok(_) => {
                pauses.clear(WEBHOOKS);
                let _ = tokio::time::timeout(RETRY_EVERY, intake.has_accepted.notified()).await;
            }
            Err(pause) => {
                pauses.set(WEBHOOKS, pause);
                tokio::time::sleep(WAIT_WHILE_PAUSED).await;
                let _ = engine.recompile().await;
            }
        }
    }
}

/// Waits until the webhooks that are stored now have been tried.
pub async fn webhooks_caught_up(store: &Store) {
    let mut filter = Filter::accepted();
    loop {
        match store.transact(async |db| filter.as_of_now(db).await).await {
            Ok((_, 0)) => return,
            Ok((narrowed, _)) => filter = narrowed,
            Err(_) => {}
        }
        tokio::time::sleep(POLL_EVERY).await;
    }
}
