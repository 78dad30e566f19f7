//! A merged row's state, as the ledger keeps it: JSON, whose names must not change.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::change::Change;

/// The text of each part.
pub type RankText<'a> = Vec<Cow<'a, str>>;
type ByName<'a, T> = BTreeMap<Cow<'a, str>, T>;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Stored<'a> {
    /// The types of its ranks.
    pub scale: Cow<'a, str>,
    /// The ranks that the numbers below stand for.
    pub ranks: Vec<RankText<'a>>,
    /// Whether the row was there.
    pub row: bool,
    /// Whether an event would have made it, but for values that are missing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub wanted: bool,
    /// The newest event that would make the row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created: Option<usize>,
    /// What the row's ranks were, if something else has deleted it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deleted: Option<usize>,
    /// By column, the event that has decided it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub newest: ByName<'a, usize>,
    /// The same, or `None` if it is known that no value was there before.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub oldest: ByName<'a, Option<usize>>,
    /// By track, the highest rank that was put there, and that of the newest write.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tracks: ByName<'a, [Option<usize>; 2]>,
    /// By column, what waits for the row to be made.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pending: ByName<'a, Change<'a>>,
}

impl Stored<'_> {
    pub fn is_partial(&self) -> bool {
        self.wanted || !self.pending.is_empty()
    }
}
