//! The state that a consumer's lanes, its group and its monitors share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::watch;

use super::compaction;
use super::member::Member;
use super::partition::Partition;
use super::survey::Survey;
use crate::engine::Engine;
use crate::model::sync::lock;
use crate::telemetry::Pauses;

/// What a lane has made of a partition.
pub struct Progress {
    pub stored: i64,
    pub start_offset: i64,
    /// The timestamp of the oldest record that is known to be waiting.
    pub oldest_micros: Option<i64>,
}

/// What the parts of one consumer share.
pub struct Shared {
    pub engine: Arc<Engine>,
    pub pauses: Arc<Pauses>,
    pub member: Member,
    pub surveys: watch::Sender<Option<Arc<Survey>>>,
    /// `None` until the group has answered.
    pub assignment: watch::Sender<Option<Vec<Partition>>>,
    pub progress: Mutex<HashMap<Partition, Progress>>,
    pub compaction: compaction::Cache,
}

impl Shared {
    pub fn progress(&self) -> MutexGuard<'_, HashMap<Partition, Progress>> {
        lock(&self.progress)
    }
}
