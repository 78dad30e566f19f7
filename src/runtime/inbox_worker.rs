//! Applies what waits in the table `inbox`: retries that are due, and stored webhooks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::engine::Engine;
use crate::ledger::inbox::Filter;
use crate::pg::Store;
use crate::source::inbox::Retrier;
use crate::source::webhook::Intake;
use crate::telemetry::Pauses;

const RETRY_EVERY: Duration = Duration::from_millis(500);
const POLL_EVERY: Duration = Duration::from_millis(50);
const WAIT_WHILE_PAUSED: Duration = Duration::from_secs(1);
const WEBHOOKS: &str = "the webhooks";
const INBOX: &str = "the inbox";

/// Retries the events that are due. Once `is_caught_up` is set, it returns after the first whole
/// pass in which no retry succeeds.
pub async fn retry_until(
    engine: &Arc<Engine>,
    pauses: &Pauses,
    is_caught_up: &AtomicBool,
    started: Instant,
) {
    let mut retrier = Retrier::new(engine);
    let mut has_had_last_try = false;
    loop {
        let is_ending = is_caught_up.load(Ordering::Relaxed);
        let pass = async {
            // A child whose parent came later in this run should not have to wait for the next,
            // and neither should its own children.
            let has_applied_any =
                is_ending && retrier.work_parked_since(started, has_had_last_try).await?;
            has_had_last_try = is_ending;
            let due = Filter {
                due: true,
                first_retry_is_due: is_ending,
                ..Filter::default()
            };
            Ok(retrier.work(&due).await? || has_applied_any)
        };
        match pass.await {
            Ok(false) if is_ending => return,
            Ok(true) if is_ending => continue,
            Ok(_) => pauses.clear(INBOX),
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
