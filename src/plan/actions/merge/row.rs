//! One row, as its events so far have left it. It decides what each further event changes, so that
//! any order of them ends in the same row. It does no I/O.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::change::{Base, Change};
use super::family::{Family, Member, Merging, TrackHome};
use super::stored::{RankText, Stored};
use crate::config::{Merge, Ranks};
use crate::model::planted::Planted;
use crate::model::value::Row;
use crate::plan::rank_list::{Rank, RankList};

/// What became of an event's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Fate {
    Won,
    Lost,
    /// Its rank is equal to another's, so the greater value stands.
    Tied,
    Merged,
}

/// What an event brings to a row.
pub struct Version<'a, 'v> {
    pub member: &'v Member,
    /// `None` if all its columns accumulate.
    pub rank: Option<Rank>,
    /// Each column that it carries, with its value.
    pub values: &'v [(usize, Option<Cow<'a, str>>)],
    pub is_soft_delete: bool,
    /// Whether its list as a whole is older than what the ledger knows.
    pub is_outranked: bool,
    pub wins_ties: bool,
}

#[derive(Clone, Default)]
struct ColumnState<'a> {
    /// Of the event that has decided it.
    rank: Option<Rank>,
    /// Whether an `oldest` value was there before any event.
    is_pinned: bool,
    /// What the table has yet to be told.
    pending: Change<'a>,
    /// What the row holds, if a delete may have to take that back into the ledger.
    written: Change<'a>,
}

#[derive(Clone, Copy, Default)]
struct TrackState {
    /// The highest that has been put in its home, and what was found there.
    put: Option<Rank>,
    found: Option<Rank>,
    newest_write: Option<Rank>,
}

pub struct MergedRow<'a> {
    family: &'a Family,
    pub exists: bool,
    existed: bool,
    columns: Vec<ColumnState<'a>>,
    tracks: Vec<TrackState>,
    /// Whether an event that would make the row stands, and the newest rank of one.
    is_wanted: bool,
    created: Option<Rank>,
    /// The newest delete, and the one that the table's marker held.
    deleted: Option<Rank>,
    marked: Option<Rank>,
    /// What the row's ranks were when something else deleted it.
    vanished: Option<Rank>,
    /// Pending values of columns that this file does not write. Another may.
    foreign: Vec<(Cow<'a, str>, Change<'a>)>,
}

/// What the table and the ledger hold of a row, besides its state.
#[derive(Default)]
pub struct Found<'a> {
    /// One for each column, if the row is there: see `Writer::read`.
    pub texts: Option<Vec<Option<String>>>,
    /// One for each track.
    pub homes: Vec<Option<RankText<'a>>>,
    pub marker: Option<RankText<'a>>,
}

/// Loading and storing.
impl<'a> MergedRow<'a> {
    /// For a family that keeps no state. Its statement finds out whether the row is there.
    pub fn unknown(family: &'a Family) -> Self {
        Self {
            family,
            exists: true,
            existed: true,
            columns: vec![ColumnState::default(); family.columns.len()],
            tracks: vec![TrackState::default(); family.tracks.len()],
            is_wanted: false,
            created: None,
            deleted: None,
            marked: None,
            vanished: None,
            foreign: Vec::new(),
        }
    }

    /// Call `catch_up` once the ranks have their classes.
    pub fn load(
        family: &'a Family,
        mut stored: Stored<'a>,
        found: Found<'a>,
        ranks: &mut RankList<'a>,
    ) -> Self {
        if stored.scale != family.scale {
            stored.ranks.clear();
        }
        let listed: Vec<Option<Rank>> = stored
            .ranks
            .into_iter()
            .map(|rank| ranks.add(rank.into_iter()))
            .collect();
        let rank = |number: Option<usize>| *listed.get(number?)?;
        let mut row = Self::unknown(family);
        row.exists = found.texts.is_some();
        row.existed = stored.row;
        row.is_wanted = stored.wanted || row.exists;
        row.created = rank(stored.created);
        row.vanished = rank(stored.deleted);
        row.marked = found
            .marker
            .and_then(|marker| ranks.add(marker.into_iter()));

        let mut texts = found.texts.into_iter().flatten();
        for (state, merging) in row.columns.iter_mut().zip(&family.columns) {
            let name = merging.column.name.as_str();
            let text = texts.next().flatten();
            if merging.merge == Merge::Oldest {
                let known = stored.oldest.get(name);
                state.rank = rank(known.copied().flatten());
                state.is_pinned = known.is_none() && text.is_some();
            } else {
                state.rank = rank(stored.newest.get(name).copied());
            }
            state.pending = stored.pending.remove(name).unwrap_or_default();
            state.written = Change::to(Base::Set(text.map(Cow::Owned)));
        }
        row.foreign = stored.pending.into_iter().collect();
        for ((state, track), home) in row.tracks.iter_mut().zip(&family.tracks).zip(found.homes) {
            let [put, newest_write] = stored
                .tracks
                .get(track.name.as_str())
                .copied()
                .unwrap_or_default();
            *state = TrackState {
                put: rank(put),
                found: home.and_then(|home| ranks.add(home.into_iter())),
                newest_write: rank(newest_write),
            };
        }
        row
    }

    /// Takes in what others have done to the row: a writer that ranks it as a whole, or a delete.
    pub fn catch_up(&mut self, ranks: &RankList) {
        for (state, track) in self.tracks.iter_mut().zip(&self.family.tracks) {
            if !ranks.raise(&mut state.put, state.found) {
                continue;
            }
            ranks.raise(&mut state.newest_write, state.found);
            if self.exists {
                ranks.raise(&mut self.created, state.found);
            }
            for &column in &track.columns {
                let column = &mut self.columns[column];
                if ranks.raise(&mut column.rank, state.found) {
                    column.pending = Change::default();
                }
            }
        }
        if self.existed && !self.exists {
            ranks.raise(&mut self.vanished, self.created);
            for column in &self.columns {
                ranks.raise(&mut self.vanished, column.rank);
            }
        }
        ranks.raise(&mut self.deleted, self.marked);
        ranks.raise(&mut self.deleted, self.vanished);
        if !self.exists {
            self.forget_up_to(self.deleted, ranks);
        }
    }

    pub fn to_stored<'s>(&'s self, ranks: &'s RankList) -> Stored<'s> {
        let mut listed: Vec<Rank> = Vec::new();
        let mut number = |rank: Option<Rank>| {
            let known = listed
                .iter()
                .position(|&other| ranks.compare(Some(other), rank).is_eq());
            listed.extend(rank.filter(|_| known.is_none()));
            rank.map(|_| known.unwrap_or(listed.len() - 1))
        };
        let mut stored = Stored {
            scale: Cow::Borrowed(&self.family.scale),
            row: self.exists,
            wanted: self.is_wanted && !self.exists,
            created: number(self.created),
            deleted: number(self.vanished),
            pending: self.foreign.iter().cloned().collect(),
            ..Stored::default()
        };
        for (state, merging) in self.columns.iter().zip(&self.family.columns) {
            let name = || Cow::Borrowed(merging.column.name.as_str());
            match (merging.merge, number(state.rank)) {
                (Merge::Oldest, _) if state.is_pinned => {}
                (Merge::Oldest, rank) => drop(stored.oldest.insert(name(), rank)),
                (_, rank) => stored.newest.extend(rank.map(|rank| (name(), rank))),
            }
            if !state.pending.is_empty() {
                stored.pending.insert(name(), state.pending.clone());
            }
        }
        for (state, track) in self.tracks.iter().zip(&self.family.tracks) {
            let numbers = [state.put, state.newest_write].map(&mut number);
            stored.tracks.insert(Cow::Borrowed(&track.name), numbers);
        }
        let text = |rank| {
            ranks
                .text(rank)
                .iter()
                .map(|part| Cow::Borrowed(&**part))
                .collect()
        };
        stored.ranks = listed.into_iter().map(text).collect();
        stored
    }

    /// For each track, a rank that its home does not hold yet.
    pub fn risen_tracks(&self, ranks: &RankList) -> impl Iterator<Item = Option<Rank>> {
        let risen = |state: &TrackState| {
            state
                .put
                .filter(|_| ranks.compare(state.put, state.found).is_gt())
        };
        self.tracks.iter().map(risen)
    }

    /// The rank of a delete that the table's marker does not hold yet.
    pub fn risen_marker(&self, ranks: &RankList) -> Option<Rank> {
        let is_new = |other| ranks.compare(self.deleted, other).is_gt();
        self.deleted
            .filter(|_| is_new(self.marked) && is_new(self.vanished))
    }
}

/// Events.
impl<'a> MergedRow<'a> {
    /// Adds to `fates` one for each of its values. Returns whether it has changed anything.
    pub fn write(
        &mut self,
        version: &Version<'a, '_>,
        ranks: &RankList,
        fates: &mut Vec<Fate>,
    ) -> bool {
        let rank = version.rank;
        let member = version.member;
        let is_deleted = rank.is_some() && ranks.compare(rank, self.deleted).is_le();
        let is_late = version.is_outranked || is_deleted || self.is_behind_row(version, ranks);
        let mut has_changed = false;
        for (column, value) in version.values {
            let merging = &self.family.columns[*column];
            let state = &mut self.columns[*column];
            let fate = match merging.merge {
                Merge::Newest if is_late && !merging.marks_deleted || is_deleted => Fate::Lost,
                Merge::Newest if Planted::ColumnByArrival.is_on() => Fate::Won,
                Merge::Newest => version.fate(ranks.compare(rank, state.rank), merging),
                Merge::Oldest if state.is_pinned => Fate::Lost,
                Merge::Oldest if state.rank.is_none() => Fate::Won,
                Merge::Oldest => version.fate(ranks.compare(state.rank, rank), merging),
                _ => Fate::Merged,
            };
            match (fate, value) {
                (Fate::Won, _) => {
                    state.rank = rank;
                    state.pending = Change::to(Base::Set(value.clone()));
                }
                (Fate::Tied | Fate::Merged, Some(value)) => {
                    state.pending.add(value.clone(), merging)
                }
                _ => {}
            }
            has_changed |= fate != Fate::Lost;
            fates.push(fate);
        }
        if version.is_outranked || is_deleted {
            return has_changed;
        }
        for &track in &member.tracks {
            let state = &mut self.tracks[track];
            let is_in_row = matches!(self.family.tracks[track].home, TrackHome::Row(_));
            if is_in_row || !version.is_soft_delete {
                ranks.raise(&mut state.put, rank);
            }
            if !version.is_soft_delete {
                ranks.raise(&mut state.newest_write, rank);
            }
        }
        if member.creates && !version.is_soft_delete {
            has_changed |= !self.exists && !self.is_wanted;
            self.is_wanted = true;
            ranks.raise(&mut self.created, rank);
        }
        has_changed || version.values.is_empty() && !is_late
    }

    /// For a handler that ranks whole rows: whether a newer write has been there.
    fn is_behind_row(&self, version: &Version, ranks: &RankList) -> bool {
        let is_behind =
            |&track: &usize| match ranks.compare(version.rank, self.tracks[track].newest_write) {
                Ordering::Equal => !version.wins_ties,
                order => order.is_lt(),
            };
        version.member.ranks == Some(Ranks::PerRow)
            && !version.is_soft_delete
            && version.member.tracks.iter().any(is_behind)
    }

    /// Removes what is ranked up to `rank`, after the pending changes have been taken. Returns whether
    /// it is the newest delete, and whether the row must go.
    pub fn delete(&mut self, rank: Option<Rank>, ranks: &RankList) -> (bool, bool) {
        if !ranks.raise(&mut self.deleted, rank) {
            return (false, false);
        }
        self.forget_up_to(rank, ranks);
        let survives = |(state, merging): (&ColumnState, &Merging)| {
            state.rank.is_some() || !merging.is_required()
        };
        let is_whole =
            self.is_wanted && self.columns.iter().zip(&self.family.columns).all(survives);
        if !self.exists || is_whole && self.family.creates {
            return (true, false);
        }
        self.exists = false;
        for state in &mut self.columns {
            let mut held = std::mem::take(&mut state.written);
            held.then(std::mem::take(&mut state.pending));
            if state.rank.is_some() {
                state.pending = held;
            }
        }
        (true, true)
    }

    fn forget_up_to(&mut self, rank: Option<Rank>, ranks: &RankList) {
        if rank.is_none() {
            return;
        }
        if ranks.compare(self.created, rank).is_le() {
            self.created = None;
            self.is_wanted = false;
        }
        for (state, merging) in self.columns.iter_mut().zip(&self.family.columns) {
            if merging.merge == Merge::Newest && ranks.compare(state.rank, rank).is_le() {
                state.rank = None;
                state.pending = Change::to(if self.exists {
                    Base::Default
                } else {
                    Base::Keep
                });
            }
        }
    }

    /// The rank that a late event has met.
    pub fn newest(&self, ranks: &RankList) -> Option<Rank> {
        let mut newest = self.deleted;
        for (state, merging) in self.columns.iter().zip(&self.family.columns) {
            ranks.raise(
                &mut newest,
                state.rank.filter(|_| merging.merge == Merge::Newest),
            );
        }
        newest
    }

    pub fn pending(&self, column: usize) -> &Change<'a> {
        &self.columns[column].pending
    }

    /// Whether the ledger holds values for it that no row does.
    pub fn is_partial(&self) -> bool {
        let has_pending = self.columns.iter().any(|state| !state.pending.is_empty());
        has_pending || !self.foreign.is_empty() || !self.exists && self.is_wanted
    }

    /// Whether the table can be told of the pending changes now.
    pub fn is_writable(&self) -> bool {
        let has_pending = || self.columns.iter().any(|state| !state.pending.is_empty());
        if !self.family.keeps_state {
            return true;
        }
        if self.exists || !self.family.creates {
            return has_pending();
        }
        let is_given = |(state, merging): (&ColumnState, &Merging)| {
            state.pending.has_value() || !merging.is_required()
        };
        self.is_wanted && self.columns.iter().zip(&self.family.columns).all(is_given)
    }

    /// Whether an event of this rank must wait for the row, since no member can make it.
    pub fn lacks_table_row(&self, rank: Option<Rank>, ranks: &RankList) -> bool {
        let is_deleted = rank.is_some() && ranks.compare(rank, self.deleted).is_le();
        !self.exists && !self.family.creates && !is_deleted
    }

    /// One whose pending total the table could never take.
    pub fn overflowing_column(&self) -> Option<&'a Merging> {
        let overflows = |(state, merging): &(&ColumnState, &Merging)| {
            let mut totals = merging
                .accumulator()
                .zip(state.pending.added.last())
                .into_iter();
            totals.any(|(merge, total)| merge.overflows(total, &merging.column))
        };
        let mut columns = self.columns.iter().zip(&self.family.columns);
        columns.find(overflows).map(|(_, merging)| merging)
    }

    /// Adds to `cells` whether the row is new, and each column's pending change.
    pub fn take_changes(&mut self, cells: &mut Row) {
        let is_new = !std::mem::replace(&mut self.exists, true);
        cells.push(is_new.then_some("new"));
        for (state, merging) in self.columns.iter_mut().zip(&self.family.columns) {
            state.pending.push_cells(merging, cells);
            state.written.then(std::mem::take(&mut state.pending));
        }
    }
}

impl Version<'_, '_> {
    /// `standing` is how its rank stands against the one that has decided the column.
    fn fate(&self, standing: Ordering, merging: &Merging) -> Fate {
        let is_by_value = self.member.ranks == Some(Ranks::PerColumn)
            || merging.marks_deleted
            || merging.merge == Merge::Oldest;
        match standing {
            Ordering::Greater => Fate::Won,
            Ordering::Less => Fate::Lost,
            Ordering::Equal if is_by_value => Fate::Tied,
            Ordering::Equal if self.wins_ties => Fate::Won,
            Ordering::Equal => Fate::Lost,
        }
    }
}
