//! Where a change lies in its source's log, and which of two changes is the later.
//!
//! A position is a decimal number, since handlers can store it and the guard table holds it. Its
//! whole part is the transaction. Its fraction is a list of numbers, each behind its length, so
//! that positions in one log sort as numbers too. Ledgers hold this text: never change its layout.
//!
//! Postgres has a shorter form: `LSN` for a snapshot's row, and `COMMIT.LSN` for a change. A ledger
//! may also hold `0`, which release 0.1 wrote for every change that had no LSN.

use std::cmp::Ordering;
use std::fmt;

/// The fraction of Postgres's form is no longer than this.
const SHORT_FRACTION: usize = 21;
const UNRANKED: &str = "0";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// The record does not say where it lies in the log.
    #[default]
    Unplaced = 0,
    Snapshot = 1,
    Streamed = 2,
    /// The file says `order: arrival`.
    Arrival = 3,
}

/// Fields that say "names" are short hashes. Zero is "not known".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub transaction: u128,
    /// The place within the transaction, from coarse to fine.
    pub steps: [u128; 3],
    /// A changed key is a delete and a create at one place, and the create is the later.
    pub follows_delete: bool,
    pub offset: u64,
    /// Names the Kafka partition that `offset` is of.
    pub stream: u64,
    pub kind: Kind,
    /// Names the log. Transactions of two logs have no order.
    pub log: u64,
    /// Names the copy of the log that `steps` were counted in. Each MySQL server has its own.
    pub copy: u64,
    /// The source's clock, in milliseconds.
    pub time: u64,
    /// These name the row before and after the change, where `steps` can mislead.
    pub before: u64,
    pub after: u64,
}

/// How a change came to be judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// Everything that is applied arrived before it.
    Fresh,
    /// From the inbox, where it has lost its place in the order of arrival.
    Retried,
    /// The same, but it arrived after every change that was applied without a rank.
    RetriedSinceRanks,
    /// A person has said that it is to win if nothing else decides.
    Forced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// As the two positions compare as numbers.
    Numeric,
    Is(Ordering),
    Unknown,
}

/// How the position `own` stands against the one that its row holds.
pub fn standing(own: &str, held: &str, turn: Turn) -> Standing {
    let wins = Standing::Is(Ordering::Greater);
    let loses = Standing::Is(Ordering::Less);
    let is_fresh = turn == Turn::Fresh;
    let standing = match (Position::parse(own), Position::parse(held)) {
        (Some(own), Some(held)) => own
            .against(&held, is_fresh)
            .map_or(Standing::Unknown, Standing::Is),
        (Some(_), None) | (None, Some(_)) if is_fresh => wins,
        (Some(_), None) if held == UNRANKED && turn == Turn::RetriedSinceRanks => wins,
        (Some(own), None) if held != UNRANKED && own.kind == Kind::Unplaced => loses,
        (None, Some(held)) if held.kind == Kind::Unplaced => wins,
        (Some(_), None) | (None, Some(_)) => Standing::Unknown,
        // A snapshot of Postgres lacks the transactions that were open during it, though their
        // changes lie before it in the log.
        (None, None) => match (own.contains('.'), held.contains('.')) {
            (true, false) if is_fresh => wins,
            (false, true) if !is_fresh => loses,
            _ => Standing::Numeric,
        },
    };
    if standing == Standing::Unknown && turn == Turn::Forced {
        wins
    } else {
        standing
    }
}

/// Whether a position that has won is the one to hold from now on. One that says nothing of the log
/// must not make its row forget one that does.
pub fn replaces(own: &str, held: &str) -> bool {
    let is_unplaced = |text| {
        text == UNRANKED || Position::parse(text).is_some_and(|at| at.kind == Kind::Unplaced)
    };
    !is_unplaced(own) || is_unplaced(held)
}

impl Position {
    /// `None` if nothing tells.
    fn against(&self, held: &Self, is_fresh: bool) -> Option<Ordering> {
        // A connector sends a row's changes in their order, and receipts stop what it sends again.
        let by_offset = (self.stream == held.stream).then(|| self.offset.cmp(&held.offset));
        let by_arrival = if is_fresh {
            Some(Ordering::Greater)
        } else {
            by_offset
        };
        let is_comparable = matches!(self.kind, Kind::Snapshot | Kind::Streamed)
            && (held.kind == Kind::Streamed || held.kind == self.kind)
            && self.log == held.log;
        if !is_comparable {
            return by_arrival;
        }
        let by_log = self.place().cmp(&held.place());
        // A log that was reset, restored or taken over by a lagging replica counts from lower down.
        let has_started_over =
            self.time != 0 && held.time != 0 && self.time.cmp(&held.time) == by_log.reverse();
        if by_log.is_eq() || has_started_over {
            return by_arrival;
        }
        if self.transaction != held.transaction {
            return Some(by_log);
        }
        match by_offset {
            Some(order) if !is_fresh => Some(order),
            _ if self.may_follow(held) => by_arrival,
            _ => Some(by_log),
        }
    }

    /// Whether it can be the later of two in a transaction, whatever their steps say.
    fn may_follow(&self, held: &Self) -> bool {
        // SQL Server can log the create of a key before the delete that made room for it.
        let continues = self.before != 0 && self.before == held.after;
        // The statements of a compressed MySQL transaction share a position, and each counts its
        // rows from 0. Only a change that led to the held one is then known to be older.
        let shares_event = self.copy != 0 && self.steps[0] == held.steps[0];
        let may_have_led_to_it = held.follows_delete
            && (self.before == 0 || held.before == 0 || self.after == held.before);
        continues || self.copy != held.copy || shares_event && !may_have_led_to_it
    }

    fn place(&self) -> (u128, [u128; 3], bool) {
        (self.transaction, self.steps, self.follows_delete)
    }

    /// `None` for Postgres's form.
    fn parse(text: &str) -> Option<Self> {
        let (whole, mut rest) = text
            .split_once('.')
            .filter(|(_, fraction)| fraction.len() > SHORT_FRACTION)?;
        let mut next = || {
            let (length, tail) = rest.split_at_checked(2)?;
            let (digits, tail) = tail.split_at_checked(length.parse().ok()?)?;
            rest = tail;
            if digits.is_empty() {
                Some(0)
            } else {
                digits.parse::<u128>().ok()
            }
        };
        Some(Self {
            transaction: whole.parse().ok()?,
            steps: [next()?, next()?, next()?],
            follows_delete: next()? != 0,
            offset: next()? as u64,
            stream: next()? as u64,
            kind: *[
                Kind::Unplaced,
                Kind::Snapshot,
                Kind::Streamed,
                Kind::Arrival,
            ]
            .get(next()? as usize)?,
            log: next()? as u64,
            copy: next()? as u64,
            time: next()? as u64,
            before: next()? as u64,
            after: next()? as u64,
        })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rest = [
            self.follows_delete.into(),
            self.offset,
            self.stream,
            self.kind as u64,
            self.log,
            self.copy,
            self.time,
            self.before,
            self.after,
        ];
        let mut buffer = itoa::Buffer::new();
        write!(f, "{}.", self.transaction)?;
        for number in self.steps.into_iter().chain(rest.map(u128::from)) {
            let digits = buffer.format(number).trim_start_matches('0');
            write!(f, "{:02}{digits}", digits.len())?;
        }
        Ok(())
    }
}

/// A number that stands for these parts in a position. It is never zero.
pub fn name(parts: &[&str]) -> u64 {
    1 + digest(parts) as u64 % 99_999_999
}

/// Ids and positions are made from it, so it must never change.
pub fn digest(parts: &[&str]) -> u128 {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    for part in parts {
        hasher.update(part.as_bytes());
        hasher.update(&[0]);
    }
    hasher.digest128()
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINS: Standing = Standing::Is(Ordering::Greater);
    const LOSES: Standing = Standing::Is(Ordering::Less);

    fn streamed(transaction: u128, step: u128, offset: u64) -> Position {
        let kind = Kind::Streamed;
        Position {
            transaction,
            steps: [step, 0, 0],
            offset,
            stream: 1,
            kind,
            log: 1,
            time: 50,
            ..Position::default()
        }
    }

    #[track_caller]
    fn assert_stands(own: impl ToString, held: impl ToString, fresh: Standing, retried: Standing) {
        let own = own.to_string();
        let held = held.to_string();
        assert_eq!(
            [Turn::Fresh, Turn::Retried].map(|turn| standing(&own, &held, turn)),
            [fresh, retried]
        );
    }

    /// Ledgers hold these. If this fails, change the code back and not the values.
    #[test]
    fn the_encoding_is_pinned() {
        let position = Position {
            follows_delete: true,
            copy: 7,
            before: 8,
            after: 9,
            ..streamed(12, 900, 41)
        };
        let text = "12.03900000001102410110120110170250018019";
        assert_eq!(position.to_string(), text);
        assert_eq!(Position::parse(text), Some(position));
        assert_eq!(
            Position::parse(&Position::default().to_string()),
            Some(Position::default())
        );
        assert_eq!(name(&["binlog", "7"]), 72_718_065);
    }

    #[test]
    fn positions_in_one_log_sort_as_numbers() {
        let texts = [0, 9, 10, 99, 100, u128::MAX].map(|step| streamed(5, step, 0).to_string());
        assert!(texts.is_sorted(), "{texts:?}");
    }

    #[test]
    fn in_postgres_arrival_decides_only_between_a_snapshot_and_a_change() {
        assert_stands("5.5", "9", WINS, Standing::Numeric);
        assert_stands("9", "5.5", Standing::Numeric, LOSES);
        assert_stands("5.5", "6.6", Standing::Numeric, Standing::Numeric);
        assert_stands("5", "6", Standing::Numeric, Standing::Numeric);
        assert_stands(Position::default(), "5.5", WINS, LOSES);
    }

    #[test]
    fn the_log_decides_unless_it_is_another_or_has_started_over() {
        let held = streamed(10, 5, 20);
        assert_stands(streamed(9, 7, 30), held, LOSES, LOSES);
        assert_stands(streamed(11, 0, 3), held, WINS, WINS);
        assert_stands(streamed(10, 4, 30), held, LOSES, WINS);
        for other in [Position { log: 2, ..held }, Position { time: 51, ..held }] {
            assert_stands(
                Position {
                    transaction: 1,
                    offset: 21,
                    ..other
                },
                held,
                WINS,
                WINS,
            );
            assert_stands(
                held,
                Position {
                    transaction: 1,
                    offset: 21,
                    ..other
                },
                WINS,
                LOSES,
            );
        }
        assert_stands(
            Position {
                log: 2,
                stream: 2,
                ..held
            },
            held,
            WINS,
            Standing::Unknown,
        );
    }

    #[test]
    fn within_a_transaction_a_change_follows_the_one_whose_row_it_starts_from() {
        let held = Position {
            after: 7,
            ..streamed(10, 5, 20)
        };
        assert_stands(
            Position {
                before: 7,
                ..streamed(10, 0, 21)
            },
            held,
            WINS,
            WINS,
        );
        assert_stands(
            Position {
                before: 7,
                ..streamed(10, 0, 19)
            },
            held,
            WINS,
            LOSES,
        );
        assert_stands(
            Position {
                before: 7,
                ..streamed(9, 0, 21)
            },
            held,
            LOSES,
            LOSES,
        );
        let row = |row, before, after| Position {
            steps: [5, row, 0],
            follows_delete: true,
            copy: 3,
            before,
            after,
            ..held
        };
        assert_eq!(
            standing(
                &row(0, 3, 4).to_string(),
                &row(1, 1, 2).to_string(),
                Turn::Fresh
            ),
            WINS
        );
        assert_eq!(
            standing(
                &row(0, 3, 1).to_string(),
                &row(1, 1, 2).to_string(),
                Turn::Fresh
            ),
            LOSES
        );
        assert_stands(
            Position {
                copy: 3,
                ..streamed(10, 0, 21)
            },
            held,
            WINS,
            WINS,
        );
    }

    #[test]
    fn a_retry_asks_a_person_where_its_row_was_written_without_a_rank() {
        let own = streamed(10, 5, 20).to_string();
        let turns = [
            Turn::Fresh,
            Turn::Retried,
            Turn::RetriedSinceRanks,
            Turn::Forced,
        ];
        assert_eq!(
            turns.map(|turn| standing(&own, UNRANKED, turn)),
            [WINS, Standing::Unknown, WINS, WINS]
        );
    }
}
