//! Takes a batch's events through their merged rows, in arrival order. It does no I/O.
//!
//! A row's changes gather until something must be written. They then become an item of the first
//! task that could have written them.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;

use super::states::{Claim, States};
use crate::engine::handlers::answers::missing_row;
use crate::engine::handlers::{Context, Revision, Task, Yield, schedule};
use crate::model::outcome::{Effect, Failure, FailureReason};
use crate::model::value::{Kind, Row, rfc3339};
use crate::plan::Step;
use crate::plan::actions::merge::change::Base;
use crate::plan::actions::merge::family::{Family, Member, Merging};
use crate::plan::actions::merge::row::{Fate, Version};
use crate::plan::rank_list::Rank;
use crate::plan::waves::Job;

type Values<'a> = Vec<(usize, Option<Cow<'a, str>>)>;

/// What this batch has done to a row so far.
#[derive(Clone, Copy, Default)]
struct Progress {
    /// The claim that will write its pending changes.
    writer: Option<usize>,
    /// The events that last made or removed it, and that last touched it.
    maker: Option<usize>,
    last_event: Option<usize>,
    /// Set once a refused event has left its state wrong.
    is_spoilt: bool,
}

/// What a task has done to its rows.
#[derive(Default)]
struct Outcome {
    has_changed: bool,
    beaten_by: Option<Rank>,
    note: Note,
}

/// For `explain`.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Note {
    fates: Vec<(usize, Fate)>,
    is_partial: bool,
}

pub struct Folder<'f, 'a> {
    context: Context<'a>,
    family: &'a Family,
    states: &'f mut States<'a>,
    claims: &'f [Claim<'a>],
    folds: bool,
    progress: Vec<Progress>,
    /// Each with its claim, and whether it removes the row.
    changes: Vec<(usize, bool, Row)>,
    notes: HashMap<Note, Arc<str>>,
    /// Kept from one claim to the next, to spare allocations.
    values: Values<'a>,
    fates: Vec<Fate>,
    scratch: Row,
}

impl<'f, 'a> Folder<'f, 'a> {
    pub fn new(
        context: Context<'a>,
        family: &'a Family,
        states: &'f mut States<'a>,
        claims: &'f [Claim<'a>],
        folds: bool,
    ) -> Self {
        Self {
            context,
            family,
            progress: vec![Progress::default(); states.rows.len()],
            states,
            claims,
            folds,
            changes: Vec::new(),
            notes: HashMap::default(),
            values: Vec::new(),
            fates: Vec::new(),
            scratch: Row::default(),
        }
    }

    pub fn run(mut self, tasks: &mut [Task], revision: &mut Revision) {
        let mut outcome = Outcome::default();
        for (place, claim) in self.claims.iter().enumerate() {
            let task = &mut tasks[claim.job.task];
            self.take(place, task, &mut outcome, revision);
            let next = self.claims.get(place + 1);
            if next.is_none_or(|next| next.job.task != claim.job.task) {
                self.settle(task, &mut outcome);
            }
        }
        for row in 0..self.progress.len() {
            self.flush(row);
        }
        self.add_steps(revision);
    }

    fn take(
        &mut self,
        place: usize,
        task: &mut Task,
        outcome: &mut Outcome,
        revision: &mut Revision,
    ) {
        let claim = &self.claims[place];
        let progress = self.progress[claim.row];
        let Some(member) = self
            .family
            .member(claim.job.step.handler)
            .filter(|_| !progress.is_spoilt)
        else {
            return;
        };
        let event = task.event;
        revision
            .yields
            .extend(progress.maker.map(|to| Yield { event, to }));
        let is_hard_delete = claim.job.step.deletes && self.family.soft_delete().is_none();
        let taken = if is_hard_delete {
            Ok(self.delete(place))
        } else {
            self.write(place, member, task, outcome)
        };
        let state = &mut self.states.rows[claim.row];
        match taken {
            Ok(true) => {
                state.has_changed = true;
                outcome.has_changed = true;
            }
            Ok(false) => outcome.beaten_by = state.row.newest(&self.states.ranks),
            Err(failure) => return revision.refuse(task, failure),
        }
        // A constraint would have seen another row, had that event failed.
        if self.family.unfolded_because.is_some() && self.fates.contains(&Fate::Lost) {
            revision
                .yields
                .extend(progress.last_event.map(|to| Yield { event, to }));
        }
        self.progress[claim.row].last_event = Some(event);
    }

    /// Returns whether it is the row's newest delete.
    fn delete(&mut self, place: usize) -> bool {
        let claim = &self.claims[place];
        self.fates.clear();
        self.flush(claim.row);
        let row = &mut self.states.rows[claim.row].row;
        let (is_newest, removes_row) = row.delete(claim.rank, &self.states.ranks);
        if removes_row {
            self.start_change(claim.job);
            self.changes.push((place, true, self.scratch.snug()));
            self.progress[claim.row].maker = Some(claim.job.event);
        } else if is_newest && row.exists {
            self.open(place);
        }
        is_newest
    }

    /// Returns whether it has changed anything.
    fn write(
        &mut self,
        place: usize,
        member: &Member,
        task: &mut Task,
        outcome: &mut Outcome,
    ) -> Result<bool, Failure> {
        let claim = &self.claims[place];
        self.read_values(claim.job, member, task);
        if self.must_write_apart(claim.row) {
            self.flush(claim.row);
        }
        let row = &mut self.states.rows[claim.row].row;
        if row.lacks_table_row(claim.rank, &self.states.ranks) {
            return Err(self.context.awaiting_row(missing_row(), claim.job));
        }
        let is_same_event = self.progress[claim.row].last_event == Some(task.event);
        let version = Version {
            member,
            rank: claim.rank,
            values: &self.values,
            is_soft_delete: claim.job.step.deletes,
            is_outranked: task.effect == Effect::Stale
                || claim.item.is_some_and(|item| task.is_stale_item(item)),
            wins_ties: is_same_event || !task.loses_ties(self.context),
        };
        self.fates.clear();
        let has_changed = row.write(&version, &self.states.ranks, &mut self.fates);
        task.tied |= !is_same_event && self.fates.contains(&Fate::Tied);
        let columns = self.values.iter().map(|(column, _)| *column);
        outcome
            .note
            .fates
            .extend(columns.zip(self.fates.iter().copied()));

        if row.exists || self.family.creates && row.is_writable() {
            self.open(place);
        } else if let Some(merging) = row.overflowing_column() {
            self.progress[claim.row].is_spoilt = true;
            return Err(overflow(merging));
        } else {
            outcome.note.is_partial |= has_changed;
        }
        Ok(has_changed)
    }

    /// The columns that the job carries. A soft delete carries its mark and its rank.
    fn read_values(&mut self, job: Job<'a>, member: &Member, task: &Task) {
        let deletes = job.step.deletes;
        let rank = &self.context.pipeline.handlers[member.handler]
            .newest_by
            .values;
        let is_carried = |value: usize| match deletes {
            true => rank.contains(&value),
            false => job.cell(Row::kept_flag(value)).is_none(),
        };
        self.values.clear();
        for &(column, value) in member.feeds.iter().filter(|(_, value)| is_carried(*value)) {
            self.values
                .push((column, job.cell(value).map(Cow::Borrowed)));
        }
        let columns = &self.family.columns;
        if let Some(column) = columns
            .iter()
            .position(|own| own.marks_deleted && member.is_ranked)
        {
            let micros = task
                .time_micros
                .unwrap_or(self.context.now.as_microsecond());
            let mark = match columns[column].column.of_type.kind {
                Kind::Bool => Some(if deletes { "true" } else { "false" }.into()),
                _ => deletes.then(|| rfc3339(micros).into()),
            };
            self.values.push((column, mark));
        }
    }

    /// A value that refers to other rows must meet the table in its own turn.
    fn must_write_apart(&self, row: usize) -> bool {
        let refers_anew = |(column, value): &(usize, Option<Cow<str>>)| {
            let pending = &self.states.rows[row].row.pending(*column).base;
            self.family.columns[*column].refers
                && !matches!(pending, Base::Set(own) if own == value)
        };
        !self.folds || self.values.iter().any(refers_anew)
    }

    /// Lets the claim write the row's pending changes, unless an earlier one will.
    fn open(&mut self, place: usize) {
        let claim = &self.claims[place];
        let row = &self.states.rows[claim.row].row;
        let progress = &mut self.progress[claim.row];
        if progress.writer.is_none() && row.is_writable() {
            progress.writer = Some(place);
            if !row.exists {
                progress.maker = Some(claim.job.event);
            }
        }
    }

    fn flush(&mut self, row: usize) {
        let Some(place) = self.progress[row].writer.take() else {
            return;
        };
        self.start_change(self.claims[place].job);
        self.states.rows[row].row.take_changes(&mut self.scratch);
        self.changes.push((place, false, self.scratch.snug()));
    }

    /// Of the handler's own cells, a change needs only those by which it is found and scheduled.
    fn start_change(&mut self, job: Job) {
        let handler = job.step.handler;
        let config = &self.context.pipeline.handlers[handler];
        let keys = &self.context.plan.conflicts.handlers[handler].keys;
        self.scratch.clear();
        for value in 0..config.values.len() {
            let is_needed = config.key.values.contains(&value)
                || keys.iter().any(|key| key.values.contains(&value));
            self.scratch.push(job.cell(value).filter(|_| is_needed));
        }
    }

    fn settle(&mut self, task: &mut Task, outcome: &mut Outcome) {
        task.stale_items.clear();
        if std::mem::take(&mut outcome.has_changed) {
            task.effect = Effect::Applied;
            task.beaten_by = None;
        } else if task.effect == Effect::Applied {
            task.effect = Effect::Stale;
            task.beaten_by = outcome
                .beaten_by
                .map(|rank| schedule::shown(&self.states.ranks.parts_of(rank)));
        }
        let note = &mut outcome.note;
        if !note.fates.is_empty() {
            note.fates.sort_unstable();
            note.fates.dedup();
            if !self.notes.contains_key(note) {
                self.notes
                    .insert(note.clone(), note.to_json(self.family).into());
            }
            task.columns = self.notes.get(note).cloned();
        }
        note.fates.clear();
        note.is_partial = false;
        outcome.beaten_by = None;
    }

    /// Each task gets a step whose items are its changes. It may have none.
    fn add_steps(mut self, revision: &mut Revision) {
        self.changes.sort_unstable_by_key(|(place, ..)| *place);
        let mut changes = self.changes.into_iter().peekable();
        for of_task in self.claims.chunk_by(|a, b| a.job.task == b.job.task) {
            let job = of_task[0].job;
            let mut deletes = false;
            let mut items = Vec::new();
            while let Some((_, removes, change)) =
                changes.next_if(|(place, ..)| self.claims[*place].job.task == job.task)
            {
                deletes = removes;
                items.push(change);
            }
            let step = Step {
                handler: job.step.handler,
                deletes,
                row: Row::default(),
                items: items.into(),
                feed: None,
            };
            revision.steps.push((job.task, step));
        }
    }
}

impl Note {
    fn to_json(&self, family: &Family) -> String {
        let mut note = serde_json::Map::new();
        for (word, fate) in [
            ("won", Fate::Won),
            ("lost", Fate::Lost),
            ("tied", Fate::Tied),
            ("merged", Fate::Merged),
        ] {
            let alike = self.fates.iter().filter(|(_, own)| *own == fate);
            let names: Vec<&str> = alike
                .map(|(column, _)| &*family.columns[*column].column.name)
                .collect();
            if !names.is_empty() {
                note.insert(word.to_owned(), names.into());
            }
        }
        if self.is_partial {
            note.insert("kept_until_row_exists".to_owned(), true.into());
        }
        serde_json::Value::from(note).to_string()
    }
}

/// With the SQLSTATE that Postgres would give.
fn overflow(merging: &Merging) -> Failure {
    let column = &merging.column;
    let message = format!(
        "the sum of {} is out of range for {}",
        column.name, column.of_type.shown
    );
    Failure {
        sqlstate: Some("22003".to_owned()),
        ..Failure::new(FailureReason::BadValue, message).about(&column.name)
    }
}
