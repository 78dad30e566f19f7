//! Divides each turn of the waves into runs: jobs that go to Postgres together.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::{Context, Task};
use crate::config::MIRROR_ROW;
use crate::model::outcome::Effect;
use crate::model::value::Row;
use crate::plan::action::{Deed, Form};
use crate::plan::footprint::Order;
use crate::plan::statement::Size;
use crate::plan::waves::{Job, Turn, Waves};

/// A statement over arrays is planned each time, which costs as much as this many prepared ones.
const FEWEST_FOR_ARRAYS: usize = 16;
/// Up to this many turns, arrays cost less than the round trips of preparing would.
const FEW_TURNS: usize = 4;
/// The driver copies a statement's values twice, and keeps the room for them.
const STATEMENT_BYTES: usize = 1 << 20;
/// A batch in which more than one version in this many is late foretells rows that are newer already.
const DISORDER: usize = 20;

pub struct Run {
    pub handler: usize,
    /// Among [`Runs::forms`].
    pub form: usize,
    /// Among [`Runs::jobs`].
    pub jobs: Range<usize>,
    pub wave: usize,
    /// The event to blame if it fails, where it would have failed in arrival order too.
    pub culprit: Option<usize>,
}

/// In the order in which they are sent.
#[derive(Default)]
pub struct Runs<'a> {
    pub runs: Vec<Run>,
    pub jobs: Vec<Job<'a>>,
    /// Each with its handler.
    pub forms: Vec<(usize, Form<'a>)>,
    places: HashMap<(usize, Form<'a>), usize>,
}

/// What holds for all the turns of a batch.
#[derive(Clone, Copy)]
struct Batch<'c, 't> {
    context: Context<'c>,
    tasks: &'t [Task<'t>],
    one_at_a_time: bool,
    is_short: bool,
    is_disordered: bool,
    can_blame: bool,
}

impl<'a> Runs<'a> {
    pub fn of(context: Context, tasks: &[Task], waves: &Waves<'a>, one_at_a_time: bool) -> Self {
        let conduct = |turn: &Turn| &context.plan.conflicts.handlers[turn.handler];
        // A statement may miss what one that runs last has yet to write, or meet a key that is yet to move.
        let misleads = |turn: &Turn| {
            let is_batch_sql = matches!(
                context.pipeline.handlers[turn.handler].action,
                crate::config::Action::BatchSql(_)
            );
            // What a merge writes depends on the events before it, of which some may fail.
            let merges = context.plan.handlers[turn.handler].work.merged().is_some();
            is_batch_sql || merges || conduct(turn).may_collide
        };
        let late = waves
            .skipped
            .iter()
            .filter(|skipped| skipped.is_stale)
            .count();
        let batch = Batch {
            context,
            tasks,
            one_at_a_time,
            is_short: waves.turns.len() <= FEW_TURNS,
            is_disordered: late * DISORDER > tasks.len(),
            can_blame: one_at_a_time || !waves.turns.iter().any(misleads),
        };
        let mut runs = Self::default();
        for turn in &waves.turns {
            runs.add_turn(batch, turn, conduct(turn).order);
        }
        runs
    }

    fn add_turn(&mut self, batch: Batch, turn: &Turn<'a>, order: Order) {
        let action = batch.context.plan.handlers[turn.handler].work.action();
        let deed = |job: &Job<'a>| action.deed(job.step);
        match order {
            _ if batch.one_at_a_time => self.add_singly(batch, turn, deed, &turn.jobs),
            Order::Last => self.add_run(batch, turn, Deed::Write, Size::Many, &turn.jobs),
            Order::Arrival if action.can_loop() && turn.jobs.len() >= FEWEST_FOR_ARRAYS => {
                self.add_together(batch, turn, Deed::Write, &turn.jobs);
            }
            Order::Arrival => self.add_singly(batch, turn, deed, &turn.jobs),
            Order::Appended => self.add_together(batch, turn, Deed::Write, &turn.jobs),
            Order::Neighbours => {
                for (deed, jobs) in neighbours(&turn.jobs, deed) {
                    self.add_together(batch, turn, deed, jobs);
                }
            }
            Order::ByKey => {
                for (deed, jobs) in alike(&turn.jobs, deed) {
                    self.add_together(batch, turn, deed, &jobs);
                }
                for (deed, jobs) in alike(&turn.probes, |_| Deed::Probe) {
                    self.add_together(batch, turn, deed, &jobs);
                }
            }
        }
    }

    fn add_singly(
        &mut self,
        batch: Batch,
        turn: &Turn,
        deed: impl Fn(&Job<'a>) -> Deed<'a>,
        jobs: &[Job<'a>],
    ) {
        for job in jobs {
            self.add_run(batch, turn, deed(job), Size::One, std::slice::from_ref(job));
        }
    }

    /// For jobs that may share a statement.
    fn add_together(&mut self, batch: Batch, turn: &Turn, deed: Deed<'a>, mut jobs: &[Job<'a>]) {
        let is_only_chance = batch.is_short
            && matches!(deed, Deed::Write | Deed::Delete | Deed::Probe)
            && turn.jobs.len() < FEWEST_FOR_ARRAYS;
        // A statement has one rule for ties.
        let may_differ_on_ties =
            batch.context.is_retry && jobs.iter().any(|job| follows_own_rank(batch, job.task));
        if jobs.len() < FEWEST_FOR_ARRAYS && !is_only_chance || may_differ_on_ties {
            return self.add_singly(batch, turn, |_| deed.clone(), jobs);
        }
        let size = if batch.is_disordered && can_drop_unseen(batch.context, turn.handler, jobs) {
            Size::ManyStale
        } else {
            Size::Many
        };
        while !jobs.is_empty() {
            let (part, rest) = jobs.split_at(fitting(jobs));
            self.add_run(batch, turn, deed.clone(), size, part);
            jobs = rest;
        }
    }

    fn add_run(&mut self, batch: Batch, turn: &Turn, deed: Deed<'a>, size: Size, jobs: &[Job<'a>]) {
        let loses_ties =
            batch.context.is_retry && !jobs.iter().all(|job| follows_own_rank(batch, job.task));
        let culprit = match jobs {
            [only] if batch.can_blame && !turn.has_folded && deed != Deed::Probe => {
                Some(only.event)
            }
            _ => None,
        };
        let form = (
            turn.handler,
            Form {
                deed,
                size,
                wins_ties: !loses_ties,
            },
        );
        let form = *self.places.entry(form).or_insert_with_key(|form| {
            self.forms.push(form.clone());
            self.forms.len() - 1
        });
        let first = self.jobs.len();
        self.jobs.extend(jobs);
        self.runs.push(Run {
            handler: turn.handler,
            form,
            jobs: first..self.jobs.len(),
            wave: turn.wave,
            culprit,
        });
    }
}

/// Groups jobs that do one thing, and leave the same columns as they are.
fn alike<'a>(
    jobs: &[Job<'a>],
    deed: impl Fn(&Job<'a>) -> Deed<'a>,
) -> Vec<(Deed<'a>, Vec<Job<'a>>)> {
    let mut groups: Vec<(Deed, Vec<Job>)> = Vec::new();
    let mut places: HashMap<_, usize> = HashMap::default();
    let mut last = None;
    for job in jobs {
        let kind = (deed(job), kept_columns(job));
        // Nearly always it is like the one before, which spares hashing it.
        let place = match last.take().filter(|(last_kind, _)| *last_kind == kind) {
            Some((_, place)) => place,
            None => *places.entry(kind.clone()).or_insert_with(|| {
                groups.push((kind.0.clone(), Vec::new()));
                groups.len() - 1
            }),
        };
        groups[place].1.push(*job);
        last = Some((kind, place));
    }
    // Deletes go first in every transaction, so that two do not lock their rows in opposite orders.
    groups.sort_by_key(|(_, jobs)| !jobs[0].step.deletes);
    groups
}

/// Of the step's row and of the item: the cells that are written, and those kept only if they are large.
fn kept_columns(job: &Job) -> Vec<[Vec<usize>; 2]> {
    let rows = || std::iter::once(&job.step.row).chain(job.item);
    if !rows().any(Row::has_kept) {
        return Vec::new();
    }
    rows()
        .map(|row| [row.not_kept(), row.kept_if_large()])
        .collect()
}

/// Cuts jobs, in their order, wherever the deed changes or a key comes again.
fn neighbours<'j, 'a>(
    jobs: &'j [Job<'a>],
    deed: impl Fn(&Job<'a>) -> Deed<'a>,
) -> Vec<(Deed<'a>, &'j [Job<'a>])> {
    let mut groups = Vec::new();
    let mut rest = jobs;
    while let Some(first) = rest.first() {
        let shared = deed(first);
        let mut keys = HashSet::default();
        let length = rest
            .iter()
            .take_while(|job| deed(job) == shared && keys.insert(job.cell(MIRROR_ROW)))
            .count();
        let (group, later) = rest.split_at(length);
        groups.push((shared, group));
        rest = later;
    }
    groups
}

/// How many of the jobs go into the next statement.
fn fitting(jobs: &[Job]) -> usize {
    let mut bytes = 0;
    let fits = |job: &&Job| {
        let before = bytes;
        bytes += job
            .item
            .map_or_else(|| job.step.size(), |item| job.step.row.size() + item.size());
        before < STATEMENT_BYTES
    };
    jobs.iter().take_while(fits).count()
}

/// A stale version that Postgres may refuse must still reach it.
fn can_drop_unseen(context: Context, handler: usize, jobs: &[Job]) -> bool {
    let action = context.plan.handlers[handler].work.action();
    context.plan.conflicts.handlers[handler].folds
        && jobs.iter().all(|job| action.can_drop_unseen(job.step))
}

/// Whether an earlier handler of the same event keeps its rank in the same columns. The task then
/// ties with its own event, and must not lose to it.
fn follows_own_rank(batch: Batch, task: usize) -> bool {
    let rank_columns = |task: &Task| {
        let handler = &batch.context.pipeline.handlers[task.step.handler];
        let planned = &batch.context.plan.handlers[task.step.handler];
        let table = planned
            .work
            .write()
            .filter(|write| write.ranks_in_row)?
            .table
            .root;
        let names: Vec<_> = planned
            .rank
            .iter()
            .map(|part| &handler.values[part.value].name)
            .collect();
        Some((table, names))
    };
    let own = &batch.tasks[task];
    let mut earlier = batch.tasks[..task]
        .iter()
        .rev()
        .take_while(|earlier| earlier.event == own.event);
    own.meets_own_rank
        || earlier.any(|earlier| {
            earlier.effect == Effect::Applied
                && rank_columns(earlier).is_some()
                && rank_columns(earlier) == rank_columns(own)
        })
}
