//! Gives each job the earliest turn that follows every earlier job with which it conflicts.
//!
//! A wave has one turn for each handler, in the file's order. Conflicts are stated as locks on
//! numbered resources, as a database would state them. No one waits: the locks only decide turns.

#[derive(Clone, Copy, Debug)]
pub struct Lock {
    pub resource: usize,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Conflicts with every other.
    Exclusive,
    /// Conflicts with all but those of its own group.
    Shared(usize),
    /// The same, where only the first job of each group matters to the other. So versions can be
    /// folded across the other group's jobs.
    Loose(usize),
}

/// A job's number among those that were placed.
pub type Placed = usize;

#[derive(Clone, Copy, Default)]
struct Resource {
    /// The group whose jobs came last; `None` after an exclusive lock.
    group: Option<usize>,
    /// The first turn after the jobs before that group's.
    opens_at: usize,
    /// The first turn after all its jobs.
    free_at: usize,
    /// The first of that group's jobs.
    group_since: Placed,
    last_exclusive: Option<Placed>,
}

pub struct Scheduler {
    resources: Vec<Resource>,
    /// For each handler, the turn of its latest job.
    latest_turns: Vec<usize>,
    /// For each placed job.
    turns: Vec<usize>,
}

impl Mode {
    fn group(self) -> Option<usize> {
        match self {
            Self::Exclusive => None,
            Self::Shared(group) | Self::Loose(group) => Some(group),
        }
    }
}

impl Scheduler {
    pub fn new(handlers: usize, resources: usize) -> Self {
        Self {
            resources: vec![Resource::default(); resources],
            latest_turns: vec![0; handlers],
            turns: Vec::new(),
        }
    }

    /// Jobs are placed in arrival order. One that `keeps_order` never overtakes its own handler's.
    pub fn place(&mut self, handler: usize, keeps_order: bool, locks: &[Lock]) -> Placed {
        let placed = self.turns.len();
        let mut earliest = if keeps_order {
            self.latest_turns[handler]
        } else {
            0
        };
        for lock in locks {
            let resource = &mut self.resources[lock.resource];
            if lock.mode == Mode::Exclusive || resource.group != lock.mode.group() {
                resource.group = lock.mode.group();
                resource.opens_at = resource.free_at;
                resource.group_since = placed;
            }
            earliest = earliest.max(resource.opens_at);
        }
        let handlers = self.latest_turns.len();
        let turn = earliest + (handler + handlers - earliest % handlers) % handlers;
        for lock in locks {
            let resource = &mut self.resources[lock.resource];
            resource.free_at = resource.free_at.max(turn + 1);
            if lock.mode == Mode::Exclusive {
                resource.last_exclusive = Some(placed);
            }
        }
        self.latest_turns[handler] = turn;
        self.turns.push(turn);
        placed
    }

    /// The job of the same handler that last took the first lock, if a job with these locks could
    /// run in its turn without passing any that it conflicts with.
    pub fn predecessor(&self, handler: usize, locks: &[Lock]) -> Option<Placed> {
        let earlier = self.resources[locks.first()?.resource].last_exclusive?;
        let is_undisturbed = |lock: &Lock| {
            let resource = &self.resources[lock.resource];
            match lock.mode {
                Mode::Exclusive => {
                    resource.last_exclusive == Some(earlier) && resource.group.is_none()
                }
                Mode::Shared(group) => {
                    resource.group == Some(group) && resource.group_since <= earlier
                }
                Mode::Loose(_) => resource.last_exclusive.is_none_or(|last| last < earlier),
            }
        };
        (self.handler_of(earlier) == handler && locks.iter().all(is_undisturbed)).then_some(earlier)
    }

    /// Turns run in rising order.
    pub fn turn_of(&self, placed: Placed) -> usize {
        self.turns[placed]
    }

    fn handler_of(&self, placed: Placed) -> usize {
        self.turns[placed] % self.latest_turns.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conflict(one: &[Lock], other: &[Lock]) -> bool {
        let clashes = |a: &Lock, b: &Lock| {
            a.resource == b.resource
                && (a.mode.group().is_none() || a.mode.group() != b.mode.group())
        };
        one.iter().any(|a| other.iter().any(|b| clashes(a, b)))
    }

    #[test]
    fn each_job_gets_the_first_turn_after_those_that_it_conflicts_with() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let handlers = random.usize(1..4);
            let mut scheduler = Scheduler::new(handlers, 6);
            let mut jobs: Vec<(usize, Vec<Lock>)> = Vec::new();
            for _ in 0..40 {
                let handler = random.usize(..handlers);
                let keeps_order = handler == 1;
                let modes = [
                    Mode::Exclusive,
                    Mode::Shared(0),
                    Mode::Shared(1),
                    Mode::Loose(1),
                ];
                let lock = |resource| {
                    (random.u8(..4) == 0).then(|| Lock {
                        resource,
                        mode: modes[random.usize(..4)],
                    })
                };
                let locks: Vec<Lock> = (0..6).filter_map(lock).collect();
                let placed = scheduler.place(handler, keeps_order, &locks);

                let is_allowed = |&turn: &usize| {
                    jobs.iter()
                        .enumerate()
                        .all(|(earlier, (its_handler, its_locks))| {
                            let its_turn = scheduler.turn_of(earlier);
                            let keeps_behind =
                                !keeps_order || *its_handler != handler || its_turn <= turn;
                            keeps_behind && (its_turn < turn || !conflict(its_locks, &locks))
                        })
                };
                let expected = (handler..).step_by(handlers).find(is_allowed);
                assert_eq!(Some(scheduler.turn_of(placed)), expected, "seed {seed}");
                jobs.push((handler, locks));
            }
        }
    }

    #[test]
    fn a_version_has_a_predecessor_until_a_conflict_comes_between() {
        let lock = |resource, mode| Lock { resource, mode };
        for (own, between, folds) in [
            (Mode::Shared(0), lock(1, Mode::Shared(0)), true),
            (Mode::Shared(0), lock(1, Mode::Shared(1)), false),
            (Mode::Loose(0), lock(1, Mode::Loose(1)), true),
            (Mode::Loose(0), lock(1, Mode::Exclusive), false),
            (Mode::Shared(0), lock(0, Mode::Exclusive), false),
            (Mode::Shared(0), lock(2, Mode::Exclusive), true),
        ] {
            let mut scheduler = Scheduler::new(2, 3);
            let locks = [lock(0, Mode::Exclusive), lock(1, own)];
            assert_eq!(scheduler.predecessor(0, &locks), None);
            let first = scheduler.place(0, false, &locks);
            scheduler.place(1, false, &[between]);
            assert_eq!(
                scheduler.predecessor(0, &locks),
                folds.then_some(first),
                "{own:?} {between:?}"
            );
        }
    }
}
