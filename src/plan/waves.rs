//! Cuts a batch's jobs into waves, and folds the versions of a key that need not all be written.
//!
//! Run in order, the waves leave the rows that running the jobs one at a time would.

use super::Plan;
use super::action::Deed;
use super::conflicts::{KeyUse, Role};
use super::footprint::Order;
use super::scheduler::{Lock, Mode, Placed, Scheduler};
use super::step::Step;
use crate::model::value::Row;

/// One handler's work on one event, or on one of its items.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    /// The number by which the caller knows the step.
    pub task: usize,
    /// The event's place in the transaction.
    pub event: usize,
    pub step: &'a Step,
    pub item: Option<&'a Row>,
}

/// Keys and ranks as numbers, since only Postgres can compare some of them.
pub struct Numbers {
    /// For each space, one for each key of [`key_cells`]. Equal keys share one, and they start at 1.
    pub keys: Vec<Vec<u32>>,
    /// For each handler, one for each of its jobs. Empty where the last to arrive is the newest.
    pub ranks: Vec<Vec<u32>>,
    /// False for retries, which came before any event that they meet.
    pub wins_ties: bool,
}

/// One handler's jobs in one wave. They do not conflict, unless the handler keeps arrival order.
pub struct Turn<'a> {
    pub wave: usize,
    pub handler: usize,
    pub jobs: Vec<Job<'a>>,
    /// Versions that are not written, and that Postgres must check all the same.
    pub probes: Vec<Job<'a>>,
    /// Whether any job runs here in the place of an earlier version.
    pub has_folded: bool,
}

/// A version that is not written, because its key's `winner` is.
pub struct Skipped {
    pub task: usize,
    pub winner: usize,
    /// Whether a newer one had arrived before it.
    pub is_stale: bool,
}

#[derive(Default)]
pub struct Waves<'a> {
    pub turns: Vec<Turn<'a>>,
    pub skipped: Vec<Skipped>,
    /// Tasks that met an equal rank earlier in the batch.
    pub tied: Vec<usize>,
}

/// A place in a turn, and the version that holds it.
struct Seat {
    job: usize,
    key: u32,
    rank: u32,
    has_folded: bool,
}

impl<'a> Job<'a> {
    pub fn cell(&self, value: usize) -> Option<&'a str> {
        self.step.cell(self.item, value)
    }

    /// Whether it may hit any row, whatever its key.
    fn is_blind(&self, plan: &Plan) -> bool {
        self.step.feed.is_some()
            && matches!(
                plan.handlers[self.step.handler]
                    .work
                    .action()
                    .deed(self.step),
                Deed::DeleteMatching { .. }
            )
    }

    /// A foreign key that is NULL names no row.
    fn has_key(&self, plan: &Plan, key: &KeyUse) -> bool {
        !self.is_blind(plan)
            && (key.role == Role::Row || key.values.iter().all(|&value| self.cell(value).is_some()))
    }
}

/// For each space, the texts of the keys that the jobs have in it, one after another.
pub fn key_cells<'a>(plan: &Plan, jobs: &[Job<'a>]) -> Vec<Vec<&'a str>> {
    let mut cells = vec![Vec::new(); plan.conflicts.spaces.len()];
    for job in jobs {
        let keys = &plan.conflicts.handlers[job.step.handler].keys;
        for key in keys.iter().filter(|key| job.has_key(plan, key)) {
            cells[key.space].extend(
                key.values
                    .iter()
                    .map(|&value| job.cell(value).unwrap_or_default()),
            );
        }
    }
    cells
}

impl<'a> Waves<'a> {
    /// A wave for each event. Unless `all`, the handlers that need no order still come last.
    pub fn one_event_each(plan: &Plan, jobs: &[Job<'a>], all: bool) -> Self {
        let is_last =
            |job: &&Job| !all && plan.conflicts.handlers[job.step.handler].order == Order::Last;
        let mut waves = Self::default();
        for job in jobs.iter().filter(|job| !is_last(job)) {
            waves.turn(job.event, job.step.handler).jobs.push(*job);
        }
        waves.add_last(jobs.iter().filter(is_last).copied().collect());
        waves
    }

    /// As few waves as the conflicts allow. `jobs` are in arrival order.
    pub fn cut(plan: &Plan, jobs: &[Job<'a>], numbers: &Numbers) -> Self {
        let mut cutter = Cutter::new(plan, jobs, numbers);
        let mut last = Vec::new();
        for (index, job) in jobs.iter().enumerate() {
            match plan.conflicts.handlers[job.step.handler].order {
                Order::Last => last.push(*job),
                _ => cutter.add(index),
            }
        }
        let mut waves = cutter.finish();
        waves.add_last(last);
        waves
    }

    fn add_last(&mut self, mut jobs: Vec<Job<'a>>) {
        let wave = self.turns.last().map_or(0, |turn| turn.wave);
        jobs.sort_by_key(|job| job.step.handler);
        for job in jobs {
            self.turn(wave, job.step.handler).jobs.push(job);
        }
    }

    /// The last turn, which is added if it is not this one.
    fn turn(&mut self, wave: usize, handler: usize) -> &mut Turn<'a> {
        if self
            .turns
            .last()
            .is_none_or(|last| (last.wave, last.handler) != (wave, handler))
        {
            self.turns.push(Turn {
                wave,
                handler,
                jobs: Vec::new(),
                probes: Vec::new(),
                has_folded: false,
            });
        }
        let last = self.turns.len() - 1;
        &mut self.turns[last]
    }
}

/// Numbers the resources of one batch: one for blind deletes, one for each rivalry, and one for each key.
struct Locker<'p> {
    plan: &'p Plan,
    keys: Vec<std::slice::Iter<'p, u32>>,
    first_of_space: Vec<usize>,
    resources: usize,
    has_blind_job: bool,
}

impl<'p> Locker<'p> {
    const EVERY_ROW: usize = 0;
    const FIRST_RIVALRY: usize = 1;

    fn new(plan: &'p Plan, jobs: &[Job], numbers: &'p Numbers) -> Self {
        let mut resources = Self::FIRST_RIVALRY + plan.conflicts.rivalries;
        let mut first_of_space = Vec::new();
        for keys in &numbers.keys {
            first_of_space.push(resources);
            resources += keys.iter().max().map_or(0, |&highest| highest as usize + 1);
        }
        Self {
            plan,
            keys: numbers.keys.iter().map(|keys| keys.iter()).collect(),
            first_of_space,
            resources,
            has_blind_job: jobs.iter().any(|job| job.is_blind(plan)),
        }
    }

    /// Jobs must come in their order. Returns the number of the job's own key, or 0.
    fn lock(&mut self, job: &Job, locks: &mut Vec<Lock>) -> u32 {
        let handler = job.step.handler;
        let conduct = &self.plan.conflicts.handlers[handler];
        let mut own_key = 0;
        locks.clear();
        for key in conduct
            .keys
            .iter()
            .filter(|key| job.has_key(self.plan, key))
        {
            let number = self.keys[key.space].next().copied().unwrap_or_default();
            let mode = match key.role {
                Role::Row => {
                    own_key = number;
                    Mode::Exclusive
                }
                Role::Parent if job.step.deletes => Mode::Exclusive,
                Role::Parent | Role::Child => Mode::Loose(key.role as usize),
            };
            locks.push(Lock {
                resource: self.first_of_space[key.space] + number as usize,
                mode,
            });
        }
        for rival in &conduct.rivals {
            locks.push(Lock {
                resource: Self::FIRST_RIVALRY + rival.rivalry,
                mode: Mode::Shared(handler),
            });
        }
        if self.has_blind_job {
            let group = if job.is_blind(self.plan) {
                handler + 1
            } else {
                0
            };
            locks.push(Lock {
                resource: Self::EVERY_ROW,
                mode: Mode::Shared(group),
            });
        }
        own_key
    }
}

struct Cutter<'p, 'a> {
    plan: &'p Plan,
    jobs: &'p [Job<'a>],
    locker: Locker<'p>,
    locks: Vec<Lock>,
    ranks: Vec<std::slice::Iter<'p, u32>>,
    scheduler: Scheduler,
    /// One for each job that the scheduler has placed.
    seats: Vec<Seat>,
    /// Each job that is not written, its key's seat, and whether it is stale.
    unseated: Vec<(usize, Placed, bool)>,
    tied: Vec<usize>,
    wins_ties: bool,
}

impl<'p, 'a> Cutter<'p, 'a> {
    fn new(plan: &'p Plan, jobs: &'p [Job<'a>], numbers: &'p Numbers) -> Self {
        let locker = Locker::new(plan, jobs, numbers);
        Self {
            plan,
            jobs,
            scheduler: Scheduler::new(plan.handlers.len(), locker.resources),
            locker,
            locks: Vec::new(),
            ranks: numbers.ranks.iter().map(|ranks| ranks.iter()).collect(),
            seats: Vec::new(),
            unseated: Vec::new(),
            tied: Vec::new(),
            wins_ties: numbers.wins_ties,
        }
    }

    fn add(&mut self, job: usize) {
        let handler = self.jobs[job].step.handler;
        let conduct = &self.plan.conflicts.handlers[handler];
        let key = self.locker.lock(&self.jobs[job], &mut self.locks);
        let rank = self.ranks[handler].next().copied().unwrap_or_default();
        if conduct.folds
            && key > 0
            && let Some(seat) = self.scheduler.predecessor(handler, &self.locks)
            && self.fold(job, rank, seat)
        {
            return;
        }
        self.scheduler
            .place(handler, conduct.order != Order::ByKey, &self.locks);
        self.seats.push(Seat {
            job,
            key,
            rank,
            has_folded: false,
        });
    }

    /// Lets the newer of two versions have the seat, if the other need not be written.
    fn fold(&mut self, job: usize, rank: u32, placed: Placed) -> bool {
        let seat = &mut self.seats[placed];
        let arriving = self.jobs[job].step;
        let seated = self.jobs[seat.job].step;
        let action = self.plan.handlers[arriving.handler].work.action();
        if rank < seat.rank {
            let can_skip = action.can_skip(arriving, seated);
            self.unseated
                .extend(can_skip.then_some((job, placed, true)));
            return can_skip;
        }
        if !action.can_skip(seated, arriving) || !action.covers(arriving, seated) {
            return false;
        }
        if rank == seat.rank && rank > 0 {
            if !self.wins_ties {
                return false;
            }
            self.tied.push(self.jobs[job].task);
        }
        self.unseated.push((seat.job, placed, false));
        *seat = Seat {
            job,
            rank,
            has_folded: true,
            ..*seat
        };
        true
    }

    fn finish(self) -> Waves<'a> {
        let handlers = self.plan.handlers.len();
        // Keys are locked in one order, so that two transactions do not deadlock within a statement.
        let place = |placed: Placed| {
            (
                self.scheduler.turn_of(placed),
                self.seats[placed].key,
                placed,
            )
        };
        let mut order: Vec<_> = (0..self.seats.len()).map(place).collect();
        order.sort_unstable();

        let mut waves = Waves::default();
        let mut turn_of_seat = vec![0; self.seats.len()];
        for (number, _, placed) in order {
            let seat = &self.seats[placed];
            let turn = waves.turn(number / handlers, number % handlers);
            turn.jobs.push(self.jobs[seat.job]);
            turn.has_folded |= seat.has_folded;
            turn_of_seat[placed] = waves.turns.len() - 1;
        }
        for &(job, placed, is_stale) in &self.unseated {
            let turn = &mut waves.turns[turn_of_seat[placed]];
            let action = self.plan.handlers[turn.handler].work.action();
            let winner = self.jobs[self.seats[placed].job];
            if action.needs_probe(self.jobs[job].step, winner.step, is_stale) {
                turn.probes.push(self.jobs[job]);
            }
            waves.skipped.push(Skipped {
                task: self.jobs[job].task,
                winner: winner.task,
                is_stale,
            });
        }
        waves.tied = self.tied;
        waves
    }
}
