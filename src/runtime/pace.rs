//! How long a connection may take over a request's headers, and lie idle between requests.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use crate::config::Limits;

/// Until then its last answer may still be on its way.
const SHORTEST_IDLE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// A request's headers are due.
    Heading,
    /// The route has limits of its own.
    Answering,
    Idle,
}

pub struct Pace {
    phase: watch::Sender<Phase>,
    limits: Limits,
    /// Tells idle connections to make room for new ones.
    crowded: Arc<Notify>,
}

impl Pace {
    pub fn new(limits: Limits, crowded: Arc<Notify>) -> Self {
        Self {
            phase: watch::Sender::new(Phase::Heading),
            limits,
            crowded,
        }
    }

    pub fn set(&self, phase: Phase) {
        self.phase.send_replace(phase);
    }

    pub fn note_bytes(&self, bytes: &[u8]) {
        let begins_request = !bytes.is_empty() && *self.phase.borrow() == Phase::Idle;
        if begins_request {
            self.set(Phase::Heading);
        }
    }

    /// Returns the phase that has lasted too long.
    pub async fn overdue(&self) -> Phase {
        let mut phases = self.phase.subscribe();
        loop {
            let phase = *phases.borrow_and_update();
            tokio::select! {
                biased;
                _ = phases.changed() => {}
                () = self.allowance(phase) => return phase,
            }
        }
    }

    async fn allowance(&self, phase: Phase) {
        match phase {
            Phase::Heading => sleep(self.limits.request_time).await,
            Phase::Answering => std::future::pending().await,
            Phase::Idle => {
                let is_in_the_way = async {
                    sleep(SHORTEST_IDLE).await;
                    self.crowded.notified().await;
                };
                let _ = tokio::time::timeout(self.limits.idle_time, is_in_the_way).await;
            }
        }
    }
}
