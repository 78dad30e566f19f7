//! Decides which of a lane's sources are kept out of its batches because of a lock, and when they are tried.
//!
//! Postgres does not say whose event met the lock. So all that had events in the batch are held, and are
//! tried in ever smaller groups until each has either got past that batch or is blocked alone.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Instant;

use super::backoff::backoff;
use super::partition::Partition;
use crate::config::Pipeline;
use crate::decode::feed;

/// What pauses as one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Source(String),
    /// Each of a change feed's topics follows another table.
    Topic(String),
}

/// The offset that each partition would have reached with a batch.
pub type Goals = BTreeMap<Partition, i64>;

#[derive(Default)]
pub struct Holds {
    held: BTreeMap<Unit, Hold>,
    /// The group that is being tried.
    on_trial: Option<u64>,
    last_group: u64,
}

struct Hold {
    goals: Goals,
    group: u64,
    /// How often it was blocked alone.
    blocks: u32,
    retry_at: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Free,
    OnTrial,
    Waiting,
}

impl Unit {
    pub fn of(pipeline: &Pipeline, partition: &Partition) -> Self {
        match pipeline
            .source_of(&partition.topic)
            .map(|source| &pipeline.sources[source])
        {
            Some(source) if !feed::is_feed(source) => Self::Source(source.name.clone()),
            _ => Self::Topic(partition.topic.clone()),
        }
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(name) => write!(f, "the source {name}"),
            Self::Topic(name) => write!(f, "the topic {name}"),
        }
    }
}

impl Holds {
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn status(&self, unit: &Unit) -> Status {
        match self.held.get(unit) {
            None => Status::Free,
            Some(hold) if Some(hold.group) == self.on_trial => Status::OnTrial,
            Some(_) => Status::Waiting,
        }
    }

    pub fn has_trial(&self) -> bool {
        self.held
            .values()
            .any(|hold| Some(hold.group) == self.on_trial)
    }

    /// Holds the units of a batch that met a lock. Returns the one that is to blame, if it was alone.
    pub fn block(&mut self, batch: BTreeMap<Unit, Goals>, now: Instant) -> Option<Unit> {
        let count = batch.len();
        let culprit = batch.keys().next().filter(|_| count == 1).cloned();
        for (place, (unit, goals)) in batch.into_iter().enumerate() {
            let group = self.last_group + if place < count / 2 { 1 } else { 2 };
            let hold = self.held.entry(unit).or_insert(Hold {
                goals: Goals::new(),
                group,
                blocks: 0,
                retry_at: now,
            });
            hold.goals.extend(goals);
            hold.group = group;
            if count == 1 {
                hold.retry_at = now + backoff(hold.blocks);
                hold.blocks = hold.blocks.saturating_add(1);
            }
        }
        self.last_group += 2;
        culprit
    }

    /// Starts a trial unless one is going on, and returns whether it did. Those that may be innocent come first.
    pub fn start_trial(&mut self, now: Instant) -> bool {
        if self.has_trial() {
            return false;
        }
        let due = self.held.values().filter(|hold| hold.retry_at <= now);
        self.on_trial = due
            .min_by_key(|hold| (hold.blocks > 0, hold.retry_at))
            .map(|hold| hold.group);
        self.on_trial.is_some()
    }

    /// Ends a trial that gets nowhere, so that the others have theirs.
    pub fn postpone_trial(&mut self, now: Instant) {
        let group = self.on_trial.take();
        for hold in self
            .held
            .values_mut()
            .filter(|hold| Some(hold.group) == group)
        {
            hold.retry_at = now + backoff(hold.blocks);
            hold.blocks = hold.blocks.saturating_add(1);
        }
    }

    /// Frees the units on trial for which `is_done` holds, and returns them.
    pub fn acquit(&mut self, is_done: impl Fn(&Goals) -> bool) -> Vec<Unit> {
        let group = self.on_trial;
        let done = self.held.extract_if(.., |_, hold| {
            Some(hold.group) == group && is_done(&hold.goals)
        });
        done.map(|(unit, _)| unit).collect()
    }

    /// For a unit of which the lane has no partition left.
    pub fn forget(&mut self, unit: &Unit) {
        self.held.remove(unit);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn batch<'a>(units: impl IntoIterator<Item = &'a Unit>) -> BTreeMap<Unit, Goals> {
        units
            .into_iter()
            .map(|unit| (unit.clone(), Goals::new()))
            .collect()
    }

    #[test]
    fn the_locked_ones_among_many_are_found_in_few_trials_and_the_rest_are_freed() {
        let units: Vec<Unit> = (0..200)
            .map(|number| Unit::Topic(format!("t{number:03}")))
            .collect();
        let locked = [units[17].clone(), units[140].clone()];
        let now = Instant::now();
        let mut holds = Holds::default();
        assert_eq!(holds.block(batch(&units), now), None);

        let mut blamed = Vec::new();
        let mut trials = 0;
        while holds.start_trial(now) {
            trials += 1;
            let tried: Vec<&Unit> = units
                .iter()
                .filter(|unit| holds.status(unit) == Status::OnTrial)
                .collect();
            if tried.iter().any(|unit| locked.contains(unit)) {
                blamed.extend(holds.block(batch(tried), now));
            } else {
                holds.acquit(|_| true);
            }
        }
        blamed.sort();
        assert_eq!(blamed, locked);
        assert!(
            units
                .iter()
                .all(|unit| (holds.status(unit) == Status::Free) != locked.contains(unit))
        );
        assert!(trials <= 32, "{trials}");
        assert!(
            holds.start_trial(now + Duration::from_secs(5)),
            "a blocked one is tried again"
        );
    }

    #[test]
    fn a_trial_that_gets_nowhere_makes_way() {
        let units = [Unit::Source("a".into()), Unit::Source("b".into())];
        let now = Instant::now();
        let mut holds = Holds::default();
        holds.block(batch(&units), now);
        assert!(holds.start_trial(now));
        assert_eq!(
            units.each_ref().map(|unit| holds.status(unit)),
            [Status::OnTrial, Status::Waiting]
        );
        holds.postpone_trial(now);
        assert!(holds.start_trial(now + Duration::from_secs(5)));
        assert_eq!(
            units.each_ref().map(|unit| holds.status(unit)),
            [Status::Waiting, Status::OnTrial]
        );
    }
}
