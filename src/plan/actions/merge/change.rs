//! What some events together do to one column.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::family::Merging;
use crate::model::value::{Row, array_element};

/// How many cells of a row a change takes: see [`Change::push_cells`].
pub const CELLS: usize = 3;
pub const SET: &str = "s";
pub const DEFAULT: &str = "d";

/// It is stored in the ledger, so its names must not change.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Change<'a> {
    #[serde(default)]
    pub base: Base<'a>,
    /// What is merged into the base: an accumulator's values, or those that tie with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub added: Vec<Cow<'a, str>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Base<'a> {
    #[default]
    Keep,
    Default,
    Set(Option<Cow<'a, str>>),
}

impl<'a> Change<'a> {
    pub fn to(base: Base<'a>) -> Self {
        Self {
            base,
            added: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.base == Base::Keep && self.added.is_empty()
    }

    pub fn has_value(&self) -> bool {
        matches!(self.base, Base::Set(Some(_))) || !self.added.is_empty()
    }

    pub fn add(&mut self, text: Cow<'a, str>, merging: &Merging) {
        let can_fold = merging.given_as.cast == merging.column.of_type.cast;
        let accumulator = merging.accumulator().filter(|_| can_fold);
        if let Some(last) = self.added.last_mut()
            && let Some(folded) = accumulator.and_then(|own| own.fold(last, &text, &merging.column))
        {
            *last = folded.into();
        } else {
            self.added.push(text);
        }
    }

    /// Makes it do the `later` one too.
    pub fn then(&mut self, later: Self) {
        if later.base == Base::Keep {
            self.added.extend(later.added);
        } else {
            *self = later;
        }
    }

    /// Whether to set or reset; one value; and the further values, as an array.
    pub fn push_cells(&self, merging: &Merging, row: &mut Row) {
        let (action, value, further) = match (&self.base, &self.added[..]) {
            (_, [first, further @ ..]) if merging.merge.accumulates() => {
                (None, Some(&**first), further)
            }
            (Base::Keep, further) => (None, None, further),
            (Base::Default, further) => (Some(DEFAULT), None, further),
            (Base::Set(value), further) => (Some(SET), value.as_deref(), further),
        };
        row.push(action);
        row.push(value);
        let elements: Vec<String> = further.iter().map(|text| array_element(text)).collect();
        let array = (!elements.is_empty()).then(|| format!("{{{}}}", elements.join(",")));
        row.push(array.as_deref());
    }
}
