//! Remembers which brokers there are, and which of them do not answer.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::ffi::{Listed, Replies};

/// A silent broker that has not been asked for this long leads nothing of ours any more.
const FORGET_AFTER: Duration = Duration::from_secs(30);

/// What earlier requests have shown.
#[derive(Default)]
pub struct Brokers {
    /// In the order in which they are asked.
    known: Vec<i32>,
    silent: HashMap<i32, Silence>,
    /// The cluster's topics, when they were last listed.
    pub topics: Vec<String>,
}

struct Silence {
    asked_at: Instant,
    /// A request that nothing waits for. Its reply shows that the broker is back.
    probe: Option<Replies<Listed>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Answering,
    Silent,
    Probed,
}

impl Brokers {
    pub fn learn(&mut self, ids: impl IntoIterator<Item = i32>) {
        for id in ids {
            if !self.known.contains(&id) {
                self.known.push(id);
            }
        }
    }

    /// Has another broker asked next. One that is cut off from the controller goes on naming old leaders.
    pub fn rotate(&mut self) {
        let first = self.known.len().min(1);
        self.known.rotate_left(first);
    }

    pub fn in_order(&self) -> Vec<i32> {
        let mut ids = self.known.clone();
        ids.sort_by_key(|id| self.silent.contains_key(id));
        ids
    }

    pub fn prefer(&mut self, id: i32) {
        let place = self
            .known
            .iter()
            .position(|&known| known == id)
            .unwrap_or_default();
        self.known.rotate_left(place);
    }

    pub fn standing(&mut self, id: i32) -> Standing {
        self.silent
            .retain(|_, silence| silence.asked_at.elapsed() < FORGET_AFTER);
        let Some(silence) = self.silent.get_mut(&id) else {
            return Standing::Answering;
        };
        let Some(probe) = &silence.probe else {
            return Standing::Silent;
        };
        match probe.next(Instant::now()) {
            None => Standing::Probed,
            Some((_, Ok(listed))) if is_answer(&listed) => {
                self.silent.remove(&id);
                Standing::Answering
            }
            Some(_) => {
                silence.probe = None;
                Standing::Silent
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    /// Has the brokers looked up again.
    pub fn forget(&mut self) {
        self.known.clear();
    }

    pub fn note_answer(&mut self, id: i32) {
        self.silent.remove(&id);
    }

    /// `probe` is the request that it has not answered, if it still can.
    pub fn note_silence(&mut self, id: i32, probe: Option<Replies<Listed>>) {
        let asked_at = Instant::now();
        self.silent.insert(id, Silence { asked_at, probe });
    }
}

/// librdkafka reports a request that failed as partitions with neither an offset nor an error.
pub fn is_answer(listed: &[Listed]) -> bool {
    listed
        .iter()
        .any(|listed| listed.error.is_some() || listed.offset >= -1)
}
