//! Decides which ranks go to the guard table, and which handlers must heed each other's.

use foldhash::HashSet;

use super::{HandlerPlan, PlanError};
use crate::config::{Handler, Pipeline, Problem};
use crate::handler::Step;
use crate::handler::compare::{Operand, Question};
use crate::key::Key;

/// Handlers whose ranks meet in the guard table, through a table's delete markers or a shared guard.
#[derive(Debug, PartialEq)]
pub struct GuardGroup {
    pub members: Vec<Member>,
    /// Compares any two ranks of the group.
    pub rank: Vec<Operand>,
}

#[derive(Debug, PartialEq)]
pub struct Member {
    pub handler: usize,
    /// Where it keeps its rank, unless only the row does.
    pub space: Option<Key>,
    /// Where its table's deletes leave their ranks, and the table's name.
    pub marker: Option<(Key, String)>,
    /// The columns in which it keeps its rank.
    pub rank_columns: Option<Vec<String>>,
}

impl GuardGroup {
    /// The handler, and the others that write its rows.
    pub fn writers_with(&self, handler: usize) -> impl Iterator<Item = &Member> {
        let marker = self.member(handler).and_then(|member| member.marker.as_ref());
        self.members
            .iter()
            .filter(move |member| member.handler == handler || marker.is_some() && member.marker.as_ref() == marker)
    }

    /// The spaces whose ranks the step must not be older than. A write heeds its own handler and
    /// the marker. A delete takes every handler's columns away, so it heeds them all.
    pub fn spaces_heeded(&self, step: &Step) -> impl Iterator<Item = Key> {
        let members = self.writers_with(step.handler).filter(|member| step.deletes || member.handler == step.handler);
        members.filter_map(|member| member.space).chain(self.marker_space(step))
    }

    /// The spaces that take the step's rank. A delete leaves its marker even when a newer row
    /// outlives it, as it would have by arriving first.
    pub fn spaces_raised(&self, step: &Step, is_stale: bool) -> impl Iterator<Item = Key> {
        let own = self.member(step.handler).and_then(|member| member.space).filter(|_| !is_stale);
        own.into_iter().chain(self.marker_space(step).filter(|_| step.deletes))
    }

    pub fn member(&self, handler: usize) -> Option<&Member> {
        self.members.iter().find(|member| member.handler == handler)
    }

    fn marker_space(&self, step: &Step) -> Option<Key> {
        self.member(step.handler)?.marker.as_ref().map(|(space, _)| *space)
    }

    fn absorb(&mut self, other: Self) {
        self.members.extend(other.members);
        // Where one member ranks by an integer and another by a numeric, the numeric can hold both.
        for (shared, theirs) in self.rank.iter_mut().zip(other.rank) {
            if shared.answers(Question::Order) && !theirs.answers(Question::Order) {
                *shared = Operand { value: shared.value, ..theirs };
            }
        }
    }
}

struct Candidate<'a> {
    index: usize,
    handler: &'a Handler,
    planned: &'a HandlerPlan,
    key: Vec<&'a str>,
    table: Option<&'a str>,
}

impl Candidate<'_> {
    fn rank_types(&self) -> String {
        self.planned.rank.iter().map(Operand::family).collect::<Vec<_>>().join(", ")
    }

    fn deletes_rows_of(&self, other: &Self) -> bool {
        self.handler.delete_when.is_some()
            && !self.planned.rank.is_empty()
            && (self.table, &self.key) == (other.table, &other.key)
    }

    fn member(&self, pipeline: &str, all: &[Self], marked: &HashSet<Key>) -> Member {
        let (types, in_row) = (self.rank_types(), self.planned.work.write().is_some_and(|write| write.ranks_in_row));
        let space = match &self.handler.guard {
            Some(name) => Some(Key::digest("shared guard", &[pipeline.as_bytes(), name.as_bytes(), types.as_bytes()])),
            None => (!in_row)
                .then(|| Key::digest("guard", &[pipeline.as_bytes(), self.handler.name.as_bytes(), types.as_bytes()])),
        };
        // The same for every pipeline that writes these rows, and ranks them alike.
        let marker = self.table.map(|table| {
            (
                Key::digest("delete marker", &[table.as_bytes(), self.key.join("\0").as_bytes(), types.as_bytes()]),
                table.to_owned(),
            )
        });
        let marker =
            marker.filter(|(space, _)| marked.contains(space) || all.iter().any(|other| other.deletes_rows_of(self)));
        let rank_columns = in_row
            .then(|| self.planned.rank.iter().map(|operand| self.handler.values[operand.value].name.clone()).collect());
        Member { handler: self.index, space, marker, rank_columns }
    }

    /// A handler that cannot compare its rank with a delete's could revive the row with an old event.
    fn mismatch(&self, all: &[Self]) -> Option<Problem> {
        let shares_guard = |other: &Self| self.handler.guard.is_some() && other.handler.guard == self.handler.guard;
        let firsts = all
            .iter()
            .find(|other| other.deletes_rows_of(self))
            .into_iter()
            .chain(all.iter().find(|other| shares_guard(other)));
        let other =
            firsts.into_iter().find(|other| (other.rank_types(), &other.key) != (self.rank_types(), &self.key))?;
        let (name, types) = (&other.handler.name, other.rank_types());
        let cause = format!(
            "`{name}` deletes these rows or shares this guard, with a rank of ({types}), which this handler's cannot be compared with"
        );
        let fix = format!("give this handler `key: [{}]` and a `newest_by` of ({types})", other.key.join(", "));
        Some(Problem::new(self.handler.newest_by.line.max(self.handler.line), cause, fix))
    }
}

/// `plans` lacks the handlers that could not be planned.
pub fn groups(
    pipeline: &Pipeline,
    plans: &[Option<HandlerPlan>],
    marked: &HashSet<Key>,
) -> Result<Vec<GuardGroup>, PlanError> {
    let candidates: Vec<Candidate> = (pipeline.handlers.iter().zip(plans).enumerate())
        .filter_map(|(index, (handler, planned))| {
            let planned = planned.as_ref()?;
            let key = planned.key.iter().map(|operand| handler.values[operand.value].name.as_str()).collect();
            Some(Candidate {
                index,
                handler,
                planned,
                key,
                table: planned.work.write().map(|write| write.table.name.as_str()),
            })
        })
        .collect();
    PlanError::unless_empty(candidates.iter().filter_map(|candidate| candidate.mismatch(&candidates)).collect())?;

    let mut groups: Vec<GuardGroup> = Vec::new();
    for candidate in candidates.iter().filter(|candidate| !candidate.planned.rank.is_empty()) {
        let member = candidate.member(&pipeline.name, &candidates, marked);
        if member.space.is_none() && member.marker.is_none() {
            continue;
        }
        require_one_spelling(candidate.handler, &candidate.planned.key, candidate.handler.key.line)?;
        let meets = |other: &Member| {
            member.space.is_some() && other.space == member.space
                || member.marker.is_some() && other.marker == member.marker
        };
        let met: Vec<GuardGroup> = groups.extract_if(.., |group| group.members.iter().any(meets)).collect();
        let mut group = GuardGroup { members: vec![member], rank: candidate.planned.rank.clone() };
        met.into_iter().for_each(|other| group.absorb(other));
        groups.push(group);
    }
    Ok(groups)
}

/// The ledger keeps a hash of a key, so equal keys need one text.
pub fn require_one_spelling(handler: &Handler, key: &[Operand], line: usize) -> Result<(), Problem> {
    key.iter().filter(|operand| !operand.has_one_spelling()).try_for_each(|operand| {
        let cause = format!(
            "`{}` has a nondeterministic collation, so the ledger cannot tell its equal values",
            handler.values[operand.value].name
        );
        Err(Problem::new(line, cause, "make the column citext, or give it a deterministic collation"))
    })
}
