//! What an action gives the executor to send. Values travel as text, and the server casts them.

use super::step::Step;
use crate::model::outcome::Failure;
use crate::model::value::Row;
use crate::pg::interference::Meddling;

#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    pub sql: String,
    /// The values that its parameters take: an array of each, if it is for many rows.
    pub values: Vec<usize>,
    /// Further parameters, which are the same for all its rows.
    pub flags: Vec<usize>,
    pub rows: Rows,
    pub answer: Answer,
    /// Whether a user's statement returns rows, which no one reads.
    pub is_query: bool,
}

/// Where a statement's rows come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    /// One for each job.
    Jobs,
    /// One for each item of each job's step.
    Items,
    /// One for each job, whose item holds all the cells.
    BareItems,
}

/// How many jobs a statement is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Size {
    One,
    /// One, of which only a failure matters.
    Trial,
    Many,
    /// Many, of which a good part is expected to be stale.
    ManyStale,
}

/// How to read what a statement returns.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Nothing,
    /// A row for each job that has met a rank which is not older than its own: its place, whether
    /// the two tie, and that rank as text. The place 0 says that nothing was written.
    Obstacles {
        wins_ties: bool,
    },
    /// The same for an update. A row with no rank says that there is no row to update.
    ObstaclesOrGaps {
        wins_ties: bool,
    },
    /// It must touch this many rows.
    Count {
        expected: u64,
        error: Option<String>,
    },
    /// It must touch a row for each job.
    EveryRow(Box<Failure>),
    /// A row, with their number, for each job that has not found exactly one key to delete.
    Matches {
        if_several: Box<Failure>,
        if_none: Option<Box<Failure>>,
    },
    /// It is a COPY, which takes its rows as text in place of parameters.
    Copy,
    /// A row if a version that is not written breaks a constraint.
    Broken,
    /// It runs a user's statements in a loop, so an error does not show which event caused it.
    Loop,
    /// An insert that must add its rows.
    Inserted(Loss),
    /// A row if the delete before it has left one that it should have taken.
    Survivor(Loss),
    /// A row if the table is not as the statement before it meant. That only counts if that one
    /// left a row unwritten, since a trigger may change a row that it lets pass.
    Unmet(Loss),
}

impl Size {
    pub fn is_many(self) -> bool {
        matches!(self, Self::Many | Self::ManyStale)
    }
}

impl Statement {
    pub fn new(sql: String, values: Vec<usize>, answer: Answer) -> Self {
        Self {
            sql,
            values,
            flags: Vec::new(),
            rows: Rows::Jobs,
            answer,
            is_query: false,
        }
    }

    pub fn parameters(&self) -> usize {
        self.values.len() + self.flags.len()
    }

    pub fn cell<'a>(&self, step: &'a Step, item: Option<&'a Row>, value: usize) -> Option<&'a str> {
        match self.rows {
            Rows::BareItems => item?.cell(value),
            Rows::Jobs | Rows::Items => step.cell(item, value),
        }
    }

    /// The parameters for one row.
    pub fn cells<'a>(&self, step: &'a Step, item: Option<&'a Row>) -> Vec<Option<&'a str>> {
        let values = self.values.iter().chain(&self.flags);
        values.map(|&value| self.cell(step, item, value)).collect()
    }
}

/// How a write that came to nothing was lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Loss {
    /// As a policy names it.
    pub operation: &'static str,
    /// Or else to a trigger.
    pub is_to_policy: bool,
}

impl Loss {
    /// `None` if it cannot be lost, or if a trigger writes in its place and nothing can be checked.
    pub fn possible(
        operation: &'static str,
        meddling: Meddling,
        has_policies: bool,
    ) -> Option<Self> {
        match meddling {
            Meddling::Skips => Some(Self {
                operation,
                is_to_policy: false,
            }),
            Meddling::None if has_policies => Some(Self {
                operation,
                is_to_policy: true,
            }),
            Meddling::None | Meddling::Diverts => None,
        }
    }
}

/// The parameters as a relation `e`, with a column `v3` for value 3 and the row's place in `n`.
/// Each parameter is an array if there are `many` rows.
pub fn relation(values: &[usize], many: bool) -> String {
    let parameters = list(1..=values.len(), |number| format!("${number}"));
    let names = list(values, |value| format!("v{value}"));
    if many {
        format!("unnest({parameters}) WITH ORDINALITY AS e ({names}, n)")
    } else {
        format!("(SELECT {parameters}, 1::int8) AS e ({names}, n)")
    }
}

pub fn list<T>(items: impl IntoIterator<Item = T>, write: impl Fn(T) -> String) -> String {
    joined(items, ", ", write)
}

pub fn joined<T>(
    items: impl IntoIterator<Item = T>,
    separator: &str,
    write: impl Fn(T) -> String,
) -> String {
    items
        .into_iter()
        .map(write)
        .collect::<Vec<_>>()
        .join(separator)
}

pub struct Assignment {
    /// Quoted.
    pub column: String,
    pub value: String,
    pub is_fixed_identity: bool,
}

/// What follows SET, for the row `t`. Postgres lets no update write a fixed identity, so one that
/// would have to change fails the event, by a cast whose error names the fix.
pub fn set_list(assignments: Vec<Assignment>) -> String {
    const DIFFERS: &str = "the row has another identity than the event; run ALTER COLUMN ... SET GENERATED BY DEFAULT";
    let (identities, mut others): (Vec<_>, Vec<_>) = assignments
        .into_iter()
        .partition(|each| each.is_fixed_identity);
    if let Some(first) = others.first_mut().filter(|_| !identities.is_empty()) {
        let are_same = joined(&identities, " AND ", |each| {
            format!("t.{} = {}", each.column, each.value)
        });
        let check = format!("(CASE WHEN {are_same} THEN 'true' ELSE '{DIFFERS}' END)::boolean");
        first.value = format!("CASE WHEN {check} THEN {} END", first.value);
    }
    list(others, |each| format!("{} = {}", each.column, each.value))
}

/// Any text as a string constant.
pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
