//! Decides whose turn it is, among the events of each entity that a transaction has locked. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::candidate::{Candidate, Verdict};
use crate::config::{EntityOrder, Source};
use crate::ledger::entities::{Line, Locked};
use crate::ledger::inbox::Place;
use crate::model::key::Key;
use crate::model::outcome::Outcome;
use crate::model::planted::Planted;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Now,
    /// An earlier event of its entity is missing, or has failed.
    Early,
    /// Its number is used up: by an event, by a person who has skipped it, or by another consumer.
    Used,
    Skipped,
    Imported,
}

#[derive(Default)]
pub struct Lines<'a> {
    pub locked: Locked,
    /// Under `order: arrival`, the turns of the events that others must not pass.
    blockers: HashMap<Key, BTreeSet<i64>>,
    /// The events whose turn may yet come in this transaction, by that turn and by their index.
    early: HashMap<Key, BTreeMap<(i64, usize), Candidate<'a>>>,
}

/// Where an event stands. One that is new under `order: arrival` gets the turn `arrival`.
pub fn place_of(candidate: &Candidate, source: &Source, arrival: i64) -> Option<Place> {
    if candidate.entry.replay().is_some() {
        return None;
    }
    let stored = candidate.claim.and_then(|claim| claim.place);
    // A correction that cannot be read must not let the events behind it go.
    let Some(about) = candidate.entry.about.as_deref() else {
        return stored;
    };
    let entity = about.entity;
    let stored = stored.filter(|place| place.entity == entity);
    match source.order {
        EntityOrder::Any => None,
        EntityOrder::Arrival => stored.or(Some(Place {
            entity,
            turn: arrival,
        })),
        EntityOrder::Sequence => about.sequence.map(|turn| Place { entity, turn }).or(stored),
    }
}

impl<'a> Lines<'a> {
    pub fn new(locked: Locked) -> Self {
        Self {
            locked,
            ..Self::default()
        }
    }

    /// Makes the entity's line one of that source's order.
    pub fn open(&mut self, entity: Key, source: &Source) {
        let line = self.locked.line(entity);
        if source.is_numbered() {
            line.move_to(source.sequence.first);
        } else {
            line.next = None;
        }
    }

    /// Keeps the entity's later events behind this turn, until the event that has it is cleared.
    pub fn block(&mut self, Place { entity, turn }: Place) {
        self.blockers.entry(entity).or_default().insert(turn);
    }

    pub fn turn_of(&self, candidate: &Candidate) -> Turn {
        candidate
            .place
            .map_or(Turn::Now, |place| self.turn_at(place))
    }

    fn turn_at(&self, Place { entity, turn }: Place) -> Turn {
        match self.locked.lines.get(&entity) {
            Some(
                line @ Line {
                    next: Some(next), ..
                },
            ) => numbered_turn(line, *next, turn),
            _ => match self.blockers.get(&entity).and_then(BTreeSet::first) {
                Some(&first) if first < turn => Turn::Early,
                _ => Turn::Now,
            },
        }
    }

    pub fn put_off(&mut self, candidate: Candidate<'a>) {
        if let Some(Place { entity, turn }) = candidate.place {
            self.early
                .entry(entity)
                .or_default()
                .insert((turn, candidate.index), candidate);
        }
    }

    /// An event that was put off, and is no longer early.
    pub fn take_due(&mut self, entity: Key) -> Option<Candidate<'a>> {
        let (&(turn, _), _) = self.early.get(&entity)?.first_key_value()?;
        if self.turn_at(Place { entity, turn }) == Turn::Early {
            return None;
        }
        Some(self.early.get_mut(&entity)?.pop_first()?.1)
    }

    /// Those whose turn has not come, as they arrived.
    pub fn take_early(&mut self) -> Vec<Candidate<'a>> {
        let mut early: Vec<_> = self
            .early
            .drain()
            .flat_map(|(_, own)| own.into_values())
            .collect();
        early.sort_unstable_by_key(|candidate| candidate.index);
        early
    }

    pub fn note(&mut self, candidate: &Candidate, verdict: &Verdict) {
        if let Some(was) = candidate.claim.and_then(|claim| claim.place)
            && candidate.was_held()
            && !stays_as_it_is(candidate, verdict)
        {
            self.locked.line(was.entity).held -= 1;
        }
        let Some(place) = candidate.place else {
            return;
        };
        let line = self.locked.line(place.entity);
        let is_held = verdict.outcome == Outcome::Held;
        if line.next.is_some() {
            match verdict.outcome {
                Outcome::Applied if Planted::PassInLine.is_on() => line.move_to(place.turn + 1),
                Outcome::Applied | Outcome::Duplicate | Outcome::Ignored => line.use_up(place.turn),
                Outcome::Held => line.line_up(place.turn),
                Outcome::Conflict | Outcome::Failed => {}
            }
        } else if is_held
            || verdict
                .failure
                .as_ref()
                .is_some_and(|failure| failure.reason.holds_others())
        {
            line.line_up(place.turn);
            self.block(place);
        } else if let Some(blockers) = self.blockers.get_mut(&place.entity) {
            blockers.remove(&place.turn);
        }
    }

    /// Says of each candidate whether it will surely be tried, if those before it apply. Only for
    /// such an event can the receipts' index tell that it is a repeat.
    pub fn are_unhindered(&self, candidates: &[Candidate]) -> Vec<bool> {
        // For each entity, the turn that is expected next; `None` once something is in its way.
        let mut expected: HashMap<Key, Option<i64>> = HashMap::default();
        let is_unhindered = |candidate: &Candidate| {
            let Some(Place { entity, turn }) = candidate.place else {
                return true;
            };
            let Some(line) = self.locked.lines.get(&entity) else {
                return false;
            };
            let expected = expected.entry(entity).or_insert(match line.next {
                None if line.front.is_some() => None,
                next => Some(next.unwrap_or(turn)),
            });
            let is_next = expected
                .is_some_and(|next| line.next.is_none() || next == turn && !line.is_used(turn));
            if is_next {
                *expected = candidate.failure.is_none().then_some(turn + 1);
            }
            is_next
        };
        candidates.iter().map(is_unhindered).collect()
    }
}

/// Whether it is a held row that is still held, and so need not be written.
pub fn stays_as_it_is(candidate: &Candidate, verdict: &Verdict) -> bool {
    let is_unmoved = candidate
        .claim
        .is_some_and(|claim| claim.place == candidate.place);
    candidate.was_held() && verdict.outcome == Outcome::Held && is_unmoved
}

fn numbered_turn(line: &Line, next: i64, number: i64) -> Turn {
    if number == next || number == next + 1 && Planted::PassInLine.is_on() {
        Turn::Now
    } else if !line.is_used(number) {
        Turn::Early
    } else if Some(number) <= line.numbers.imported {
        Turn::Imported
    } else if line.numbers.skipped.contains(number) {
        Turn::Skipped
    } else {
        Turn::Used
    }
}
