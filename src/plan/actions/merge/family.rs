//! The handlers that merge into the same rows, and the columns that they share.

use crate::config::{Merge, Ranks};
use crate::model::key::Key;
use crate::model::value::PgType;
use crate::pg::catalog::Column;
use crate::plan::footprint::Brake;
use crate::plan::merges::{self, Accumulator};
use crate::plan::operand::Operand;

#[derive(Debug, PartialEq)]
pub struct Family {
    pub members: Vec<Member>,
    /// Without the key.
    pub columns: Vec<Merging>,
    /// False if all columns accumulate and each event can make its row, so that the ledger need know nothing.
    pub keeps_state: bool,
    /// Compares any two of its ranks. Without a `newest_by`, an event's arrival is its rank.
    pub rank: Vec<Operand>,
    /// Names those types. Stored ranks of other types mean nothing.
    pub scale: String,
    pub tracks: Vec<Track>,
    /// Where its rows' states are in the guard table, and where its table's deletes leave their ranks.
    pub space: Key,
    pub marker: Option<Key>,
    /// Whether any member makes rows. If none does, an event waits for its row.
    pub creates: bool,
    /// Whether a row of one batch's values alone may be shown to the table, as ON CONFLICT does.
    pub can_propose: bool,
    /// Why each event's change must be written by itself.
    pub unfolded_because: Option<Brake>,
}

#[derive(Debug, PartialEq)]
pub struct Member {
    pub handler: usize,
    pub creates: bool,
    /// False if all its columns accumulate.
    pub is_ranked: bool,
    /// `None` if arrival decides.
    pub ranks: Option<Ranks>,
    /// Each of the family's columns that it writes, with the value that feeds it.
    pub feeds: Vec<(usize, usize)>,
    pub tracks: Vec<usize>,
}

#[derive(Debug, PartialEq)]
pub struct Merging {
    pub column: Column,
    pub merge: Merge,
    /// What its values' texts are written for.
    pub given_as: PgType,
    /// Whether a delete sets it, and a write clears it.
    pub marks_deleted: bool,
    /// Whether it holds a part of the rank, which a soft delete writes too.
    pub holds_rank: bool,
    /// Whether each value must meet the table, since a constraint on it looks at other rows.
    pub refers: bool,
    /// PL/pgSQL that fails if the column would refuse the text `$1`. `None` if its limit alone can.
    pub vet: Option<String>,
}

/// A place in which a handler that ranks whole rows keeps their ranks. It is kept up, so that a file
/// can change from the one way of ranking to the other and back.
#[derive(Debug, PartialEq)]
pub struct Track {
    pub name: String,
    pub home: TrackHome,
    /// The columns that its rank speaks for.
    pub columns: Vec<usize>,
}

#[derive(Debug, PartialEq)]
pub enum TrackHome {
    /// In these of the family's columns.
    Row(Vec<usize>),
    /// In this space of the guard table.
    Ledger(Key),
}

impl TrackHome {
    pub fn space(&self) -> Option<Key> {
        match self {
            Self::Ledger(space) => Some(*space),
            Self::Row(_) => None,
        }
    }
}

impl Family {
    pub fn ranks_by_arrival(&self) -> bool {
        !self.rank.is_empty() && self.scale.is_empty()
    }

    pub fn member(&self, handler: usize) -> Option<&Member> {
        self.members.iter().find(|member| member.handler == handler)
    }

    pub fn has_member(&self, handler: usize) -> bool {
        self.member(handler).is_some()
    }

    pub fn soft_delete(&self) -> Option<&String> {
        let marking = self.columns.iter().find(|own| own.marks_deleted)?;
        Some(&marking.column.name)
    }
}

impl Merging {
    pub fn accumulator(&self) -> Option<&'static dyn Accumulator> {
        merges::of(self.merge)
    }

    /// Whether no row can be made until an event has given it a value.
    pub fn is_required(&self) -> bool {
        let has_stand_in = match self.accumulator() {
            Some(accumulator) => accumulator.neutral().is_some(),
            None => self.column.default.is_some() || self.marks_deleted,
        };
        self.column.not_null && !has_stand_in
    }

    /// Whether its default would change a total: it is no zero and no empty array.
    pub fn default_counts(&self) -> bool {
        let Some((merge, default)) = self.accumulator().zip(self.column.default.as_ref()) else {
            return false;
        };
        let constant = default.split("::").next().unwrap_or_default();
        let mut letters = constant.trim_start_matches("ARRAY").chars();
        merge.neutral().is_none() || !letters.all(|letter| "0.:'(){}[]".contains(letter))
    }

    /// Whether only Postgres can tell if the column takes the text.
    pub fn is_in_doubt(&self, text: &str) -> bool {
        let limit = self.column.of_type.limit;
        self.vet.is_some() || limit.is_some_and(|limit| !limit.surely_allows(text))
    }

    /// A text of it, as the column's type.
    pub fn cast(&self, text: &str) -> String {
        let own = &self.column.of_type.cast;
        if self.given_as.cast == *own {
            format!("{text}::{own}")
        } else {
            format!("{text}::{}::{own}", self.given_as.cast)
        }
    }
}
