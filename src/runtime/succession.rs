//! Keeps a replica in step with the tables and with the pipeline's current file.
//!
//! Transactions check the file themselves. This is what lets an idle replica notice, hand its
//! partitions to the replicas of the other file, and take them back if those go away.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::engine::Engine;
use crate::ledger::pipelines::{self, Standing};
use crate::model::pause::{Pause, PauseReason};
use crate::telemetry::Pauses;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// The catalog is also read again whenever an event fails.
const REFIT_EVERY: Duration = Duration::from_secs(10);
const REFIT_WHILE_PAUSED: Duration = Duration::from_secs(2);
/// With no replica of the current file for this long, its rollout has failed or was rolled back.
const TAKE_OVER_AFTER: Duration = Duration::from_secs(15);
const PART: &str = "the pipeline file";

pub struct Succession {
    engine: Arc<Engine>,
    pauses: Arc<Pauses>,
    stands_by: watch::Sender<bool>,
}

impl Succession {
    pub fn new(engine: &Arc<Engine>, pauses: &Arc<Pauses>) -> Self {
        Self {
            engine: engine.clone(),
            pauses: pauses.clone(),
            stands_by: watch::Sender::new(false),
        }
    }

    /// Waits until this replica is to leave the work to others, or with `false` to do it again.
    pub async fn until_standing_by(&self, wanted: bool) {
        // The sender is ours, so it cannot have gone.
        let _ = self
            .stands_by
            .subscribe()
            .wait_for(|stands_by| *stands_by == wanted)
            .await;
    }

    pub async fn run<Never>(&self) -> Never {
        let mut refit_at = Instant::now() + REFIT_EVERY;
        // When the current file last had a replica, or this one could not tell.
        let mut attended_at = Instant::now();
        let mut seen_revision = self.engine.revision();
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let look = self
                .engine
                .store
                .transact(async |db| pipelines::standing(db, &self.engine.pipeline).await);
            let current = look.await.ok();
            if current
                .as_ref()
                .is_none_or(|standing| !standing.is_superseded() || standing.is_rival_running)
            {
                attended_at = Instant::now();
            }
            let has_changed = current
                .as_ref()
                .is_some_and(|current| current.revision != seen_revision);
            if has_changed {
                attended_at = Instant::now();
            }
            let takes_over = attended_at.elapsed() >= TAKE_OVER_AFTER;
            if !has_changed && !takes_over && Instant::now() < refit_at {
                continue;
            }
            let refitted = if takes_over {
                self.engine.take_over().await
            } else {
                self.engine.refit().await
            };
            if takes_over {
                attended_at = Instant::now();
            }
            if takes_over && refitted.is_ok() {
                tracing::warn!(
                    "no replica of the other file is left, so this one is the current file again"
                );
            }
            seen_revision = current
                .as_ref()
                .map_or(seen_revision, |current| current.revision);
            refit_at = Instant::now()
                + if refitted.is_ok() {
                    REFIT_EVERY
                } else {
                    REFIT_WHILE_PAUSED
                };
            self.heed(refitted, current.as_ref());
        }
    }

    fn heed(&self, refitted: Result<(), Pause>, current: Option<&Standing>) {
        match refitted {
            Ok(()) => {
                self.stands_by.send_replace(false);
                self.pauses.clear(PART);
            }
            Err(pause)
                if pause.reason == PauseReason::SchemaMismatch
                    || pause.reason.outdates_process() =>
            {
                let has_successor = current.is_some_and(|standing| standing.is_rival_running);
                self.stands_by
                    .send_replace(pause.reason == PauseReason::Superseded || has_successor);
                self.pauses.set(PART, pause);
            }
            // The lanes report the database's other troubles, and when they are over.
            Err(_) => {}
        }
    }
}
