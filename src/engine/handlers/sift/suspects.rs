//! Picks the events that seem bound to fail, whatever the others of their batch do. It does no I/O.
//!
//! A suspect is tried without those others. So an event that any of them could save is no suspect.

use foldhash::{HashMap, HashSet};

use crate::config::WriteMode;
use crate::engine::handlers::{Context, Task};
use crate::model::outcome::{Effect, Failure, FailureReason};
use crate::plan::actions::write::Write;
use crate::plan::actions::write::rules::Reference;
use crate::plan::conflicts::{KeyUse, Role};
use crate::plan::operand::Question;
use crate::plan::waves::Job;

/// What Postgres has said of one handler's rows, before any was written.
#[derive(Default)]
pub struct Facts {
    /// The tasks with a row that seems to break a rule by itself.
    pub broken: HashSet<usize>,
    /// For each reference, the keys that no row has.
    pub missing: Vec<HashSet<String>>,
    /// For each unique index, the key of the row that holds each value.
    pub holders: Vec<HashMap<String, String>>,
    /// Each task's rank as a number, if the row holds it.
    pub ranks: HashMap<usize, u32>,
}

#[derive(Default)]
pub struct Lineup {
    /// By their events.
    pub suspects: HashMap<usize, Suspect>,
    /// The events that take a unique value which a suspect wants.
    pub witnesses: HashSet<usize>,
}

pub struct Suspect {
    pub task: usize,
    pub charge: Charge,
}

#[derive(Clone, Copy)]
pub enum Charge {
    BadRow,
    /// With the event that has taken the value, unless it was stored.
    Collision(Option<usize>),
    MissingRow,
}

/// Who has a value of a unique index.
enum Holder {
    Row {
        key: String,
        event: Option<usize>,
    },
    /// It may have been given up.
    Unknown,
}

#[derive(Default)]
struct Index {
    holders: HashMap<String, Holder>,
    /// Each row's value, by its key.
    values: HashMap<String, String>,
}

/// One handler's table, as the events so far would leave it.
struct Table<'a> {
    facts: Facts,
    write: Option<&'a Write>,
    indexes: Vec<Index>,
    newest_ranks: HashMap<String, u32>,
    /// Whether another handler of the batch can change its rows in ways that are not followed here.
    is_disturbed: bool,
}

struct Walk<'a> {
    context: Context<'a>,
    tables: Vec<Table<'a>>,
    /// The keys, with their spaces, of the rows that may have been made.
    made: HashSet<(usize, String)>,
    has_deleted: bool,
}

impl Charge {
    pub fn is_proved_by(self, failure: &Failure) -> bool {
        let code = failure.sqlstate.as_deref().unwrap_or_default();
        match self {
            Self::BadRow => code.starts_with("22") || ["23502", "23514"].contains(&code),
            Self::Collision(_) => code == "23505",
            Self::MissingRow => failure.reason == FailureReason::MissingParent,
        }
    }
}

/// The values as one text. `None` if any is NULL.
pub fn key_text(row: &Job, values: &[usize]) -> Option<String> {
    let mut text = row.cell(*values.first()?)?.to_owned();
    for &value in &values[1..] {
        text.extend(["\0", row.cell(value)?]);
    }
    Some(text)
}

/// `facts` has an item for each handler.
pub fn pick(context: Context, tasks: &[Task], facts: Vec<Facts>) -> Lineup {
    let table = |(handler, facts)| Table::new(context, tasks, handler, facts);
    let mut walk = Walk {
        context,
        tables: facts.into_iter().enumerate().map(table).collect(),
        made: HashSet::default(),
        has_deleted: false,
    };
    let mut lineup = Lineup::default();
    let jobs: Vec<Job> = (0..)
        .zip(tasks)
        .map(|(index, task)| task.job(index))
        .collect();
    for of_event in jobs.chunk_by(|a, b| a.event == b.event) {
        let mut suspect = None;
        for job in of_event {
            let charge = walk.charge(&tasks[job.task], job);
            if let Some(charge) = charge {
                suspect = Some(Suspect {
                    task: job.task,
                    charge,
                });
                break;
            }
            walk.note_made(job);
            walk.has_deleted |= job.step.deletes;
        }
        for job in of_event {
            let table = &mut walk.tables[job.step.handler];
            match &suspect {
                Some(suspect) if suspect.task == job.task => {}
                // Should the suspect be cleared, this one is written too.
                Some(_) => table.give_up_values(job),
                None => table.note_written(&tasks[job.task], job),
            }
        }
        if let Some(suspect) = suspect {
            if let Charge::Collision(witness) = suspect.charge {
                lineup.witnesses.extend(witness);
            }
            lineup.suspects.insert(of_event[0].event, suspect);
        }
    }
    lineup
}

impl Walk<'_> {
    fn charge(&self, task: &Task, job: &Job) -> Option<Charge> {
        let table = &self.tables[job.step.handler];
        let write = table.write?;
        if task.effect != Effect::Applied || job.step.deletes {
            return None;
        }
        let mode = self.context.pipeline.handlers[job.step.handler]
            .action
            .mode();
        let may_be_stale = table.may_be_stale(job);
        // Postgres checks the row that an upsert proposes, even when the stored one is newer.
        // An update's values meet the table only if its row is older, and has not been deleted.
        let is_checked = mode != Some(WriteMode::Update) || !may_be_stale && !self.has_deleted;
        if table.facts.broken.contains(&job.task) && is_checked {
            return Some(Charge::BadRow);
        }
        if table.is_disturbed {
            return None;
        }
        if !may_be_stale && let Some(collision) = table.collision(write, job) {
            return Some(collision);
        }
        let mut references = write.rules.references.iter().zip(&table.facts.missing);
        let lacks_row = references.any(|(reference, missing)| {
            let is_lacking = |row: Job| {
                let key = key_text(&row, &reference.lookup.values);
                key.is_some_and(|key| missing.contains(&key)) && !self.may_be_made(reference, &row)
            };
            (reference.is_own_row || !may_be_stale) && self.rows(job).any(is_lacking)
        });
        lacks_row.then_some(Charge::MissingRow)
    }

    /// Also the items that a gate has skipped.
    fn rows<'j>(&self, job: &Job<'j>) -> impl Iterator<Item = Job<'j>> + use<'j> {
        let job = *job;
        let has_items = self.context.pipeline.handlers[job.step.handler]
            .for_each
            .is_some();
        let of_item = move |item| Job {
            item: Some(item),
            ..job
        };
        let items = job.step.items.iter().map(of_item);
        items.chain((!has_items).then_some(job))
    }

    fn may_be_made(&self, reference: &Reference, row: &Job) -> bool {
        let conflicts = &self.context.plan.conflicts;
        let is_its_space = |key: &&KeyUse| match key.role {
            Role::Row => reference.is_own_row,
            Role::Child => key.values == reference.lookup.values,
            Role::Parent => false,
        };
        let mut spaces = conflicts.handlers[row.step.handler]
            .keys
            .iter()
            .filter(is_its_space);
        spaces.any(|key| {
            let text = key_text(row, &key.values);
            text.is_none_or(|text| self.made.contains(&(key.space, text)))
        })
    }

    /// A task that a gate has skipped counts too, since it runs if the one that it yielded to fails.
    fn note_made(&mut self, job: &Job) {
        let handlers = &self.context.pipeline.handlers;
        let is_update = |handler: usize| handlers[handler].action.mode() == Some(WriteMode::Update);
        if job.step.deletes || is_update(job.step.handler) {
            return;
        }
        let has_updates = (0..handlers.len()).any(is_update);
        let is_needed =
            |key: &&KeyUse| key.role == Role::Parent || key.role == Role::Row && has_updates;
        let keys = &self.context.plan.conflicts.handlers[job.step.handler].keys;
        for key in keys.iter().filter(is_needed) {
            let texts = self.rows(job).filter_map(|row| key_text(&row, &key.values));
            self.made.extend(texts.map(|text| (key.space, text)));
        }
    }
}

impl<'a> Table<'a> {
    fn new(context: Context<'a>, tasks: &[Task], handler: usize, mut facts: Facts) -> Self {
        let index = |stored: HashMap<String, String>| {
            let mut index = Index::default();
            for (value, key) in stored {
                index.take(value, key, None);
            }
            index
        };
        Self {
            write: context.plan.handlers[handler].work.write(),
            indexes: facts.holders.drain(..).map(index).collect(),
            newest_ranks: HashMap::default(),
            is_disturbed: is_disturbed(context, tasks, handler),
            facts,
        }
    }

    fn key(&self, job: &Job) -> Option<String> {
        let key = &self.write?.keys.of_row;
        key_text(job, &key.iter().map(|part| part.value).collect::<Vec<_>>())
    }

    fn may_be_stale(&self, job: &Job) -> bool {
        let Some(rank) = self.facts.ranks.get(&job.task) else {
            return false;
        };
        self.is_disturbed || self.key(job).and_then(|key| self.newest_ranks.get(&key)) >= Some(rank)
    }

    fn collision(&self, write: &Write, job: &Job) -> Option<Charge> {
        let mut indexes = write.rules.indexes.iter().zip(&self.indexes);
        indexes.find_map(|(lookup, index)| {
            match index.holders.get(&key_text(job, &lookup.values)?)? {
                Holder::Row { key, event } if *key != self.key(job)? => {
                    Some(Charge::Collision(*event))
                }
                _ => None,
            }
        })
    }

    fn note_written(&mut self, task: &Task, job: &Job) {
        let Some(write) = self.write.filter(|_| {
            !self.facts.missing.is_empty()
                || !self.indexes.is_empty()
                || !self.facts.broken.is_empty()
        }) else {
            return;
        };
        let Some(key) = self.key(job) else {
            return;
        };
        let is_written =
            task.effect == Effect::Applied && !job.step.deletes && !self.may_be_stale(job);
        for (lookup, index) in write.rules.indexes.iter().zip(&mut self.indexes) {
            let value = key_text(job, &lookup.values).filter(|_| !job.step.deletes);
            if index.values.get(&key) == value.as_ref() {
                continue;
            }
            index.give_up(&key);
            if let Some(value) =
                value.filter(|value| is_written && !index.holders.contains_key(value))
            {
                index.take(value, key.clone(), Some(job.event));
            }
        }
        if let Some(&rank) = self.facts.ranks.get(&job.task) {
            let newest = self.newest_ranks.entry(key).or_default();
            *newest = rank.max(*newest);
        }
    }

    fn give_up_values(&mut self, job: &Job) {
        if let Some(key) = self.key(job).filter(|_| !self.indexes.is_empty()) {
            self.indexes
                .iter_mut()
                .for_each(|index| index.give_up(&key));
        }
    }
}

impl Index {
    fn take(&mut self, value: String, key: String, event: Option<usize>) {
        self.values.insert(key.clone(), value.clone());
        self.holders.insert(value, Holder::Row { key, event });
    }

    fn give_up(&mut self, key: &str) {
        if let Some(value) = self.values.remove(key) {
            self.holders.insert(value, Holder::Unknown);
        }
    }
}

fn is_disturbed(context: Context, tasks: &[Task], handler: usize) -> bool {
    let plan = context.plan;
    let conduct = &plan.conflicts.handlers[handler];
    let Some(write) = plan.handlers[handler].work.write() else {
        return true;
    };
    let is_compared_here = |key: &KeyUse| {
        let mut operands = plan.conflicts.spaces[key.space].iter();
        operands.all(|operand| operand.answers(Question::Equality))
    };
    let names = &context.pipeline.handlers[handler].values;
    let ranks = write.keys.rank.iter().filter(|_| write.ranks_in_row);
    let indexed = write.rules.indexes.iter().flat_map(|index| &index.values);
    let watched: Vec<&String> = (ranks.map(|part| &part.value).chain(indexed))
        .map(|&value| &names[value].name)
        .collect();
    let disturbs = |other: usize| {
        let is_rival = conduct.rivals.iter().any(|rival| rival.handler == other);
        let Some(theirs) = plan.handlers[other].work.write().filter(|_| !is_rival) else {
            return is_rival;
        };
        let config = &context.pipeline.handlers[other];
        let writes_watched = theirs.table.root == write.table.root
            && config
                .values
                .iter()
                .any(|value| value.store && watched.contains(&&value.name));
        let removes =
            config.delete_when.is_some() || config.action.mode() == Some(WriteMode::Replace);
        let frees_values =
            removes && !write.rules.indexes.is_empty() && theirs.table.is_related_to(&write.table);
        writes_watched || frees_values
    };
    let is_present =
        |other: &usize| *other != handler && tasks.iter().any(|task| task.step.handler == *other);
    !conduct.keys.iter().all(is_compared_here)
        || (0..plan.handlers.len()).filter(is_present).any(disturbs)
}
