//! Decides which ranks go to the guard table, and which handlers must heed each other's.

use foldhash::HashSet;

use super::actions::Work;
use super::error::PlanError;
use super::handler::{HandlerPlan, require_one_spelling};
use super::operand::{Operand, Question};
use super::step::Step;
use crate::config::{Handler, Pipeline, Problem};
use crate::model::key::Key;
use crate::pg::catalog::UniqueIndex;
use crate::pg::interference::Meddling;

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
    /// Whether `space` only backs up a rank that is in the row, where a trigger may move that row or leave it as it is.
    pub is_backup: bool,
    /// Set where each item is judged by this key of its own row, because another handler deletes single rows.
    pub item_key: Option<Vec<Operand>>,
    /// Whether it is a list whose items are ranked by themselves. Its own rank is then only what was
    /// imported, or what the first release wrote.
    pub leaves_rank_to_items: bool,
    /// Whether its handler's merging reads and raises these ranks.
    pub is_merged: bool,
}

/// How a plan's handlers use the guard table.
#[derive(Debug, Default, PartialEq)]
pub struct Guards {
    /// Events are judged before their items.
    pub groups: Vec<GuardGroup>,
    /// The spaces of delete markers that its handlers would heed, if any pipeline announced them.
    pub unmarked: Vec<Key>,
}

impl GuardGroup {
    /// The handler, and the others that write its rows.
    pub fn writers_with(&self, handler: usize) -> impl Iterator<Item = &Member> {
        let marker = self
            .member(handler)
            .and_then(|member| member.marker.as_ref());
        self.members.iter().filter(move |member| {
            member.handler == handler || marker.is_some() && member.marker.as_ref() == marker
        })
    }

    /// The spaces whose ranks the step must not be older than. A write heeds its own handler and
    /// the marker. A delete takes every handler's columns away, so it heeds them all.
    pub fn spaces_heeded(&self, step: &Step) -> impl Iterator<Item = Key> {
        let members = self
            .writers_with(step.handler)
            .filter(|member| step.deletes || member.handler == step.handler);
        members
            .filter_map(|member| member.space)
            .chain(self.marker_space(step))
    }

    /// The spaces that take the step's rank. A delete leaves its marker even when a newer row
    /// outlives it, as it would have by arriving first.
    pub fn spaces_raised(&self, step: &Step, is_stale: bool) -> impl Iterator<Item = Key> {
        let own = self
            .member(step.handler)
            .and_then(|member| member.space)
            .filter(|_| !is_stale);
        own.into_iter()
            .chain(self.marker_space(step).filter(|_| step.deletes))
    }

    pub fn member(&self, handler: usize) -> Option<&Member> {
        self.members.iter().find(|member| member.handler == handler)
    }

    /// Whether its lists need no ranks of their own, because no handler judges a list as a whole.
    pub fn leaves_rank_to_items(&self) -> bool {
        let mut members = self.members.iter();
        members.all(|member| member.leaves_rank_to_items && member.marker.is_none())
    }

    fn marker_space(&self, step: &Step) -> Option<Key> {
        self.member(step.handler)?
            .marker
            .as_ref()
            .map(|(space, _)| *space)
    }

    fn absorb(&mut self, other: Self) {
        self.members.extend(other.members);
        widen(&mut self.rank, other.rank);
    }
}

/// Where one handler ranks by an integer and another by a numeric, the numeric can hold both.
pub fn widen(rank: &mut [Operand], other: Vec<Operand>) {
    for (shared, theirs) in rank.iter_mut().zip(other) {
        if shared.answers(Question::Order) && !theirs.answers(Question::Order) {
            *shared = Operand {
                value: shared.value,
                ..theirs
            };
        }
    }
}

pub fn merged_member(groups: &[GuardGroup], handler: usize) -> Option<&Member> {
    let mut members = groups.iter().flat_map(|group| &group.members);
    members.find(|member| member.handler == handler && member.is_merged)
}

struct Candidate<'a> {
    index: usize,
    handler: &'a Handler,
    planned: &'a HandlerPlan,
    key: Vec<&'a str>,
    /// With the parts that differ by item.
    whole_key: Vec<&'a str>,
    /// Whether its items share its `guard` with a handler that writes them one by one.
    shares_items: bool,
    table: Option<&'a str>,
}

impl Candidate<'_> {
    fn rank_types(&self) -> String {
        self.planned
            .rank
            .iter()
            .map(Operand::family)
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn deletes_rows_of(&self, other: &Self) -> bool {
        self.handler.deletes_rows()
            && !self.planned.rank.is_empty()
            && (self.table, &self.key) == (other.table, &other.key)
    }

    /// The same for every pipeline that writes the rows with this key, and ranks them alike.
    fn marker(&self, key: &[&str]) -> Option<(Key, String)> {
        let table = self.table?;
        let key = key.join("\0");
        let types = self.rank_types();
        Some((
            Key::digest(
                "delete marker",
                &[table.as_bytes(), key.as_bytes(), types.as_bytes()],
            ),
            table.to_owned(),
        ))
    }

    fn space(&self, purpose: &str, pipeline: &str, name: &str) -> Key {
        Key::digest(
            purpose,
            &[
                pipeline.as_bytes(),
                name.as_bytes(),
                self.rank_types().as_bytes(),
            ],
        )
    }

    fn member(&self, pipeline: &str) -> Member {
        let is_list = self.handler.for_each.is_some();
        let in_row = self
            .planned
            .work
            .write()
            .filter(|write| write.ranks_in_row && !is_list);
        let is_backup = self.handler.guard.is_none()
            && in_row.is_some_and(|write| write.table.interference.on_write() == Meddling::Diverts)
            && self.planned.key.iter().all(Operand::has_one_spelling);
        let space = match self.handler.guard.as_ref().filter(|_| !self.shares_items) {
            Some(name) => Some(self.space("shared guard", pipeline, name)),
            None => (in_row.is_none() || is_backup)
                .then(|| self.space("guard", pipeline, &self.handler.name)),
        };
        let name = |operand: &Operand| self.handler.values[operand.value].name.clone();
        let rank_columns = in_row.map(|_| self.planned.rank.iter().map(name).collect());
        Member {
            handler: self.index,
            space,
            marker: self.marker(&self.key),
            rank_columns,
            is_backup,
            item_key: None,
            leaves_rank_to_items: self.handler.ranks_items(),
            is_merged: self.handler.merges && !self.handler.ranks_items(),
        }
    }

    /// One for each unique index by which another handler could delete the row of a single item.
    fn item_members(&self, pipeline: &str) -> Vec<Member> {
        let Some(write) = self
            .planned
            .work
            .write()
            .filter(|_| self.handler.for_each.is_some())
        else {
            return Vec::new();
        };
        let operand = |name: &&str| {
            let value = self
                .handler
                .values
                .iter()
                .position(|value| value.store && value.name == *name)?;
            let of_type = self.planned.types[value]
                .as_ref()
                .filter(|_| self.handler.inline_sql(value).is_none())?;
            Some(Operand::of_column(
                value,
                of_type,
                write.table.column(name),
                true,
            ))
            .filter(Operand::has_one_spelling)
        };
        let member = |index: &UniqueIndex| {
            let mut names: Vec<&str> = index.columns.iter().map(String::as_str).collect();
            names.sort_unstable();
            let key: Vec<Operand> = names.iter().map(operand).collect::<Option<_>>()?;
            let is_own_key = names == self.whole_key && self.handler.ranks_items();
            let space = match self.handler.guard.as_ref().filter(|_| is_own_key) {
                Some(name) if self.shares_items => self.space("shared guard", pipeline, name),
                Some(name) => self.space("shared item guard", pipeline, name),
                None => self.space(
                    "item guard",
                    pipeline,
                    &format!("{} {}", self.handler.name, names.join(" ")),
                ),
            };
            let is_by_item = key
                .iter()
                .any(|operand| self.handler.reads_item(operand.value));
            is_by_item.then(|| Member {
                handler: self.index,
                space: Some(space),
                marker: self.marker(&names),
                rank_columns: None,
                is_backup: false,
                item_key: Some(key),
                leaves_rank_to_items: false,
                is_merged: self.handler.merges && is_own_key,
            })
        };
        let mut members: Vec<Member> = write
            .table
            .indexes
            .iter()
            .filter(|index| index.can_arbitrate)
            .filter_map(member)
            .collect();
        members.dedup();
        members
    }

    /// Whether the member holds the only rank that each of the handler's items has.
    fn ranks_items_by(&self, member: &Member) -> bool {
        let in_row = self
            .planned
            .work
            .write()
            .is_some_and(|write| write.ranks_in_row);
        let name = |operand: &Operand| self.handler.values[operand.value].name.as_str();
        let is_own_key =
            |key: &Vec<Operand>| key.iter().map(name).eq(self.whole_key.iter().copied());
        self.handler.ranks_items()
            && (!in_row || self.handler.guard.is_some())
            && member.item_key.as_ref().is_some_and(is_own_key)
    }

    /// The key by which it compares ranks with the others of its `guard`.
    fn guarded_key(&self) -> &[&str] {
        if self.shares_items {
            &self.whole_key
        } else {
            &self.key
        }
    }

    /// A handler that cannot compare its rank with a delete's could revive the row with an old event.
    fn mismatch(&self, all: &[Self]) -> Option<Problem> {
        let shares_guard = |other: &Self| {
            self.handler.guard.is_some() && other.handler.guard == self.handler.guard
        };
        let firsts = all
            .iter()
            .find(|other| other.deletes_rows_of(self))
            .into_iter()
            .chain(all.iter().find(|other| shares_guard(other)));
        let other = firsts.into_iter().find(|other| {
            let has_same_key = other.key == self.key || other.guarded_key() == self.guarded_key();
            other.rank_types() != self.rank_types() || !has_same_key
        })?;
        let name = &other.handler.name;
        let types = other.rank_types();
        let cause = format!(
            "`{name}` deletes these rows or shares this guard, with a rank of ({types}), which this handler's cannot be compared with"
        );
        let fix = format!(
            "give this handler `key: [{}]` and a `newest_by` of ({types})",
            other.key.join(", ")
        );
        Some(Problem::new(
            self.handler.newest_by.line.max(self.handler.line),
            cause,
            fix,
        ))
    }
}

/// `plans` lacks the handlers that could not be planned.
pub fn groups(
    pipeline: &Pipeline,
    plans: &[Option<HandlerPlan>],
    marked: &HashSet<Key>,
) -> Result<Guards, PlanError> {
    let mut candidates: Vec<Candidate> = (pipeline.handlers.iter().zip(plans).enumerate())
        .filter_map(|(index, (handler, planned))| {
            // A history keeps its own ranks.
            let planned = planned
                .as_ref()
                .filter(|planned| !matches!(planned.work, Work::History(_)))?;
            let names = |key: &[Operand]| {
                key.iter()
                    .map(|operand| handler.values[operand.value].name.as_str())
                    .collect()
            };
            let whole_key = planned
                .work
                .write()
                .map_or(&planned.key, |write| &write.keys.of_row);
            Some(Candidate {
                index,
                handler,
                planned,
                key: names(&planned.key),
                whole_key: names(whole_key),
                shares_items: false,
                table: planned.work.write().map(|write| &*write.table.ledger_name),
            })
        })
        .collect();
    for place in 0..candidates.len() {
        let own = &candidates[place];
        let writes_one_item = |other: &Candidate| {
            other.handler.guard == own.handler.guard && other.key == own.whole_key
        };
        let shares_items = own.handler.ranks_items()
            && own.handler.guard.is_some()
            && candidates.iter().any(writes_one_item);
        candidates[place].shares_items = shares_items;
    }
    PlanError::unless_empty(
        candidates
            .iter()
            .filter_map(|candidate| candidate.mismatch(&candidates))
            .collect(),
    )?;

    let ranked = || {
        candidates
            .iter()
            .filter(|candidate| !candidate.planned.rank.is_empty())
    };
    let deleters = ranked().filter(|candidate| candidate.handler.deletes_rows());
    let own: Vec<_> = deleters
        .filter_map(|deleter| deleter.marker(&deleter.key))
        .map(|(space, _)| space)
        .collect();
    let mut guards = Guards::default();
    for candidate in ranked() {
        for mut member in std::iter::once(candidate.member(&pipeline.name))
            .chain(candidate.item_members(&pipeline.name))
        {
            let unmarked = member
                .marker
                .take_if(|(space, _)| !marked.contains(space) && !own.contains(space));
            guards.unmarked.extend(unmarked.map(|(space, _)| space));
            let is_needed = member.marker.is_some()
                || member.space.is_some() && member.item_key.is_none()
                || candidate.ranks_items_by(&member);
            // A list whose items have no key in common has no rank of its own.
            let has_key = member.item_key.is_some() || !candidate.key.is_empty();
            if is_needed && has_key {
                require_one_spelling(
                    candidate.handler,
                    &candidate.planned.key,
                    candidate.handler.key.line,
                )?;
                guards.join(member, &candidate.planned.rank);
            }
        }
    }
    guards
        .groups
        .sort_by_key(|group| group.members.iter().any(|member| member.item_key.is_some()));
    Ok(guards)
}

impl Guards {
    /// Merges the groups whose ranks the member's meet.
    fn join(&mut self, member: Member, rank: &[Operand]) {
        let meets = |other: &Member| {
            member.space.is_some() && other.space == member.space
                || member.marker.is_some() && other.marker == member.marker
        };
        let met: Vec<GuardGroup> = self
            .groups
            .extract_if(.., |group| group.members.iter().any(meets))
            .collect();
        let mut group = GuardGroup {
            members: vec![member],
            rank: rank.to_vec(),
        };
        met.into_iter().for_each(|other| group.absorb(other));
        self.groups.push(group);
    }
}
