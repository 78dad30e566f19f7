//! What a look at the database has made of some tasks, before any of them is written.

use std::collections::BTreeMap;

use super::{Fault, Task, Yield};
use crate::model::outcome::Failure;
use crate::plan::Step;

#[derive(Default)]
pub struct Revision {
    /// Each with the number of the task whose step it replaces.
    pub steps: Vec<(usize, Step)>,
    /// By event.
    pub refused: BTreeMap<usize, Failure>,
    pub yields: Vec<Yield>,
}

impl Revision {
    /// An event keeps its first failure.
    pub fn refuse(&mut self, task: &Task, failure: Failure) {
        let failure = || failure.in_handler(task.step.handler);
        self.refused.entry(task.event).or_insert_with(failure);
    }

    /// Blames the first event that is refused.
    pub fn unless_refused(mut self) -> Result<Self, Fault> {
        match self.refused.pop_first() {
            Some((event, failure)) => Err(Fault::Event {
                culprit: Some(event),
                failure: Box::new(failure),
            }),
            None => Ok(self),
        }
    }

    /// Copies of the tasks with their new steps, without those of refused events.
    pub fn applied_to<'a>(&'a self, tasks: &[Task<'a>]) -> Vec<Task<'a>> {
        let mut copies = tasks.to_vec();
        for (task, step) in &self.steps {
            copies[*task].step = step;
        }
        if !self.refused.is_empty() {
            copies.retain(|task| !self.refused.contains_key(&task.event));
        }
        copies
    }
}
