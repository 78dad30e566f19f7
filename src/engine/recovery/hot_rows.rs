//! Keeps transactions short while their events write the same few rows.
//!
//! Postgres cannot clear away a row's versions within the transaction that made them, so each write
//! walks past all the earlier ones. Which rows a user's statement writes is not known, but the cost
//! shows: an event takes longer in a long transaction than in a short one.

use std::time::Duration;

/// A transaction this short is cheap even for one row, and long enough to hide its round trips.
const SHORT: usize = 400;
/// By this much an event must be slower in a long transaction.
const SLOWER: f64 = 1.15;
/// An event that takes fewer seconds than this is cheap enough, whatever it writes.
const CHEAP: f64 = 20e-6;
/// How much longer than the last a transaction may be, while events are not cheap.
const GROWTH: usize = 4;
/// Short transactions before a long one is tried again. It doubles while they stay slow.
const FIRST_SPELL: u32 = 16;
const LONGEST_SPELL: u32 = 256;

#[derive(Default)]
pub struct HotRows {
    /// The seconds that an event has lately taken in a short transaction.
    usual: Option<f64>,
    /// The most for the next transaction.
    most: Option<usize>,
    spell: u32,
    spell_left: u32,
}

impl HotRows {
    /// For handlers that write each event, where the first long transaction is a risk.
    pub fn expected() -> Self {
        Self {
            most: Some(SHORT),
            ..Self::default()
        }
    }

    pub fn most_events(&self) -> usize {
        self.most.unwrap_or(usize::MAX)
    }

    pub fn committed(&mut self, events: usize, took: Duration) {
        let each = took.as_secs_f64() / events.max(1) as f64;
        if events > 2 * SHORT {
            self.judge_long(events, each);
        } else if events > SHORT / 2 {
            self.usual = Some(self.usual.map_or(each, |usual| (usual + each) / 2.0));
            self.spell_left = self.spell_left.saturating_sub(1);
            if self.spell_left == 0 && self.most == Some(SHORT) {
                self.most = Some(SHORT * GROWTH);
            }
        }
    }

    fn judge_long(&mut self, events: usize, each: f64) {
        match self.usual {
            _ if each < CHEAP => {
                self.spell = 0;
                self.most = None;
            }
            // One short transaction will tell.
            None => self.most = Some(SHORT),
            Some(usual) if each > usual * SLOWER => {
                self.spell = (self.spell * 2).clamp(FIRST_SPELL, LONGEST_SPELL);
                self.spell_left = self.spell;
                self.most = Some(SHORT);
            }
            Some(_) => {
                self.spell = 0;
                self.most = self.most.map(|most| most.max(events * GROWTH));
            }
        }
    }
}
