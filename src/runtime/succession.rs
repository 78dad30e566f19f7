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
use crate::pg::Db;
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
            self.show_requested_pauses();
            tokio::time::sleep(LOOK_EVERY).await;
            let standing = self.standing().await;
            let mut has_changed = false;
            let mut is_abandoned = false;
            if let Some(standing) = &standing {
                has_changed = standing.revision != seen_revision;
                is_abandoned = standing.is_superseded() && !standing.is_rival_running;
                seen_revision = standing.revision;
            }
            if has_changed || !is_abandoned {
                attended_at = Instant::now();
            }

            let result = if attended_at.elapsed() >= TAKE_OVER_AFTER {
                let result = self.take_over().await;
                attended_at = Instant::now();
                result
            } else if has_changed || Instant::now() >= refit_at {
                self.engine.recompile().await
            } else {
                continue;
            };
            let wait = if result.is_ok() {
                REFIT_EVERY
            } else {
                REFIT_WHILE_PAUSED
            };
            refit_at = Instant::now() + wait;
            self.pause_or_resume(result, standing.as_ref());
        }
    }

    /// An idle source would not meet its pause, and so not report it.
    fn show_requested_pauses(&self) {
        for (index, source) in self.engine.pipeline().sources.iter().enumerate() {
            let part = format!("the pause of {}", source.name);
            match self.engine.paused(index) {
                Some(pause) => self.pauses.set(&part, pause),
                None => self.pauses.clear(&part),
            }
        }
    }

    /// `None` while the database is away.
    async fn standing(&self) -> Option<Standing> {
        let pipeline = self.engine.pipeline();
        let look = async |db: Db<'_>| pipelines::standing(db, pipeline).await;
        self.engine.store().transact(look).await.ok()
    }

    async fn take_over(&self) -> Result<(), Pause> {
        self.engine.take_over().await?;
        tracing::warn!(
            "no replica of the other file is left, so this one is the current file again"
        );
        Ok(())
    }

    fn pause_or_resume(&self, recompiled: Result<(), Pause>, current: Option<&Standing>) {
        match recompiled {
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
