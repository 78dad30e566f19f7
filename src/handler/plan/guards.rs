//! Decides which ranks go to the guard table, and which handlers must heed each other's.

use foldhash::HashSet;

use super::{HandlerPlan, PlanError};
use crate::config::{Handler, Pipeline, Problem};
use crate::handler::Step;
use crate::handler::compare::{Operand, Question};
use crate::key::Key;

/// Handlers whose ranks meet in the guard table: one on its own, or all that write a table from
/// which some handler deletes.
#[derive(Debug, PartialEq)]
pub struct GuardGroup {
    pub members: Vec<Member>,
    /// Where the table's deletes leave their ranks, and the table's name.
    pub marker: Option<(Key, String)>,
    /// Compares any two ranks of the group.
    pub rank: Vec<Operand>,
    /// The lists of columns in which members keep their ranks.
    pub ranks_of_row: Vec<Vec<String>>,
}

#[derive(Debug, PartialEq)]
pub struct Member {
    pub handler: usize,
    /// Where it keeps its rank, unless the row does.
    pub space: Option<Key>,
}

impl GuardGroup {
    /// The spaces whose ranks the step must not be older than. A write heeds its own handler and
    /// the marker. A delete takes every handler's columns away, so it heeds them all.
    pub fn spaces_heeded(&self, step: &Step) -> impl Iterator<Item = Key> {
        let members = self.members.iter().filter(|member| step.deletes || member.handler == step.handler);
        members.filter_map(|member| member.space).chain(self.marker_space())
    }

    /// The space that takes the step's rank.
    pub fn space_raised(&self, step: &Step) -> Option<Key> {
        match step.deletes {
            true => self.marker_space(),
            false => self.members.iter().find(|member| member.handler == step.handler)?.space,
        }
    }

    fn marker_space(&self) -> Option<Key> {
        self.marker.as_ref().map(|(space, _)| *space)
    }
}

struct Candidate<'a> {
    index: usize,
    handler: &'a Handler,
    planned: &'a HandlerPlan,
    /// For an upsert, its table and the columns of its key.
    rows: Option<(&'a str, Vec<&'a str>)>,
}

impl Candidate<'_> {
    fn rank_types(&self) -> String {
        self.planned.rank.iter().map(Operand::family).collect::<Vec<_>>().join(", ")
    }

    fn deletes_by_rank(&self) -> bool {
        self.handler.delete_when.is_some() && !self.planned.rank.is_empty()
    }

    fn ranks_in_row(&self) -> bool {
        self.planned.work.upsert().is_some_and(|upsert| upsert.ranks_in_row)
    }

    /// The same for every pipeline that writes these rows, and ranks them alike.
    fn marker(&self) -> Option<(Key, String)> {
        let (table, key) = self.rows.as_ref()?;
        let space =
            Key::digest("delete marker", &[table.as_bytes(), key.join("\0").as_bytes(), self.rank_types().as_bytes()]);
        Some((space, (*table).to_owned()))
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
            let key = planned.key.iter().map(|operand| handler.values[operand.value].name.as_str());
            Some(Candidate {
                index,
                handler,
                planned,
                rows: planned.work.upsert().map(|upsert| (upsert.table.name.as_str(), key.collect())),
            })
        })
        .collect();
    PlanError::unless_empty(candidates.iter().filter_map(|candidate| rank_mismatch(candidate, &candidates)).collect())?;

    let mut groups: Vec<GuardGroup> = Vec::new();
    for candidate in candidates.iter().filter(|candidate| !candidate.planned.rank.is_empty()) {
        let is_marked = |marker: &(Key, String)| {
            marked.contains(&marker.0)
                || candidates.iter().any(|other| other.deletes_by_rank() && other.rows == candidate.rows)
        };
        let marker = candidate.marker().filter(is_marked);
        if marker.is_none() && candidate.ranks_in_row() {
            continue;
        }
        require_one_spelling(candidate.handler, &candidate.planned.key, candidate.handler.key.line)?;
        let place = groups.iter().position(|group| marker.is_some() && group.marker == marker).unwrap_or_else(|| {
            groups.push(GuardGroup {
                members: Vec::new(),
                marker,
                rank: candidate.planned.rank.clone(),
                ranks_of_row: Vec::new(),
            });
            groups.len() - 1
        });
        join(&mut groups[place], &pipeline.name, candidate);
    }
    Ok(groups)
}

fn join(group: &mut GuardGroup, pipeline: &str, candidate: &Candidate) {
    let Candidate { index, handler, planned, .. } = candidate;
    let space =
        Key::digest("guard", &[pipeline.as_bytes(), handler.name.as_bytes(), candidate.rank_types().as_bytes()]);
    group.members.push(Member { handler: *index, space: (!candidate.ranks_in_row()).then_some(space) });
    let columns: Vec<String> = planned.rank.iter().map(|operand| handler.values[operand.value].name.clone()).collect();
    if candidate.ranks_in_row() && !group.ranks_of_row.contains(&columns) {
        group.ranks_of_row.push(columns);
    }
    // Where one member ranks by an integer and another by a numeric, the numeric can hold both.
    for (shared, own) in group.rank.iter_mut().zip(&planned.rank) {
        if shared.answers(Question::Order) && !own.answers(Question::Order) {
            *shared = Operand { value: shared.value, ..own.clone() };
        }
    }
}

/// A handler that cannot compare its rank with a delete's could revive the row with an old event.
fn rank_mismatch(candidate: &Candidate, all: &[Candidate]) -> Option<Problem> {
    let deleter = all.iter().find(|other| other.deletes_by_rank() && other.rows == candidate.rows)?;
    let (name, types) = (&deleter.handler.name, deleter.rank_types());
    (candidate.rank_types() != types).then(|| {
        let line = candidate.handler.newest_by.line.max(candidate.handler.line);
        let cause = format!(
            "`{name}` deletes these rows with a rank of ({types}), which this handler's cannot be compared with"
        );
        Problem::new(line, cause, format!("give this handler a `newest_by` of ({types})"))
    })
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
