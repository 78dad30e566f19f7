//! One entity's row, and the rules by which it changes.

use jiff::Timestamp;
use serde::Serialize;
use strum::{IntoStaticStr, VariantArray, VariantNames};
use utoipa::ToSchema;

use crate::ledger::inbox::Front;
use crate::model::named::named;
use crate::model::numbers::Numbers;

/// What an entity's held events wait for.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    IntoStaticStr,
    VariantArray,
    VariantNames,
    ToSchema,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    Number,
    Failure,
    /// Nothing any more: they are about to be applied.
    Release,
}
named!(Wait);

/// See the table `entity`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Line {
    pub next: Option<i64>,
    pub numbers: Numbers,
    pub held: i64,
    /// No row that is in line has an earlier turn. Searches start here, past the rows that are gone.
    pub front: Option<i64>,
    pub waits_for: Option<Wait>,
    pub since: Option<Timestamp>,
}

impl Line {
    pub fn is_used(&self, number: i64) -> bool {
        Some(number) < self.next || self.numbers.used_ahead.contains(number)
    }

    /// Does nothing unless its events are numbered.
    pub fn use_up(&mut self, number: i64) {
        match self.next {
            Some(next) if number == next => self.move_to(next + 1),
            Some(next) if number > next => self.numbers.used_ahead.add(number, number),
            _ => {}
        }
    }

    /// Never moves back.
    pub fn move_to(&mut self, number: i64) {
        let next = self.next.map_or(number, |next| next.max(number));
        let next = Some(self.numbers.pass_used(next));
        if self.next != next {
            self.next = next;
            self.since = None;
        }
    }

    /// For a row that is put in the inbox with this turn.
    pub fn line_up(&mut self, turn: i64) {
        self.front = Some(self.front.map_or(turn, |front| front.min(turn)));
    }

    /// Works out what it waits for, from the first of its rows that is in line.
    pub(super) fn face(&mut self, front: Option<Front>, now: Timestamp) {
        self.front = front.map(|front| front.turn);
        let Some(front) = front.filter(|front| front.is_held || self.held > 0) else {
            self.held = 0;
            self.waits_for = None;
            self.since = None;
            return;
        };
        let wait = if !front.is_held {
            Wait::Failure
        } else if self.next.is_none_or(|next| front.turn <= next) {
            Wait::Release
        } else if front.next_has_failed {
            Wait::Failure
        } else {
            Wait::Number
        };
        let has_waited = self.since.filter(|_| self.waits_for == Some(wait));
        self.since = Some(match wait {
            Wait::Release => now,
            _ => has_waited.unwrap_or(front.received_at),
        });
        self.waits_for = Some(wait);
        self.held = self.held.max(1);
    }
}
