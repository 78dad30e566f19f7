//! What an event of a change feed has beyond its row, whichever format it came in.

pub(super) mod position;

use std::sync::Arc;

pub use self::position::{Standing, Turn, replaces, standing};

use self::position::Position;
use crate::model::value::PgType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Snapshot,
    Create,
    Update,
    Delete,
}

/// Whether a value of a deleted row is what the row held, from the surest to the least sure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    Logged,
    /// It may be the column's default, or be true.
    Unproven,
    /// It is what the feed makes up, though a row can really hold that too.
    Blank,
    Absent,
}

/// The types of a row's columns, where the record came with them.
pub(super) trait RowSchema: Send + Sync {
    /// Whether the column comes as null when its value is not sent.
    fn lacks_placeholder(&self, column: &str) -> bool;
}

pub struct Change {
    pub op: Op,
    pub position: Position,
    pub key_columns: Vec<String>,
    /// Whether it leaves out a value that an earlier change has sent.
    pub has_placeholder: bool,
    /// Whether a delete of this row may lack what is outside its key.
    pub may_lack_before: bool,
    pub blind_spot: Option<BlindSpot>,
    /// Whether the row is a whole document, so that a field which it lacks has been removed.
    pub is_document: bool,
    /// Whether a string can be taken for a decimal's digits.
    pub(super) has_plain_decimals: bool,
    /// Set if a null may be a large value that this update did not touch. It says for which types.
    pub(super) null_may_hide: Option<fn(&PgType) -> bool>,
    /// For a delete whose row may not be whole.
    pub(super) trust: Option<Vec<(String, Trust)>>,
    pub(super) schema: Option<Arc<dyn RowSchema>>,
}

impl Change {
    /// Whether the column's value is what the row held.
    pub fn trust(&self, column: &str) -> Trust {
        let Some(columns) = &self.trust else {
            return Trust::Logged;
        };
        match columns.iter().rfind(|(name, _)| name == column) {
            Some(&(_, trust)) => trust,
            None if columns.iter().all(|(name, _)| self.is_in_key(name)) => Trust::Absent,
            // The table has no such column.
            None => Trust::Logged,
        }
    }

    pub fn is_in_key(&self, column: &str) -> bool {
        self.key_columns.iter().any(|name| name == column)
    }

    /// Whether a null in the column, which feeds `to`, may stand for a value that was not sent.
    pub fn may_hide(&self, column: &str, to: &PgType) -> bool {
        let Some(hides_type) = self.null_may_hide else {
            return false;
        };
        let schema = self.schema.as_deref();
        hides_type(to) || schema.is_some_and(|schema| schema.lacks_placeholder(column))
    }
}

impl Op {
    pub(super) fn code(self) -> &'static str {
        match self {
            Self::Snapshot => "r",
            Self::Create => "c",
            Self::Update => "u",
            Self::Delete => "d",
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Snapshot => "snapshot",
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

/// Tells apart equal changes that must share an id. Two that one `pass` over the source has read at
/// different places are two events. One that another pass has read is a repeat.
#[derive(Clone, Copy, Debug)]
pub struct Occurrence {
    pub pass: u64,
    pub place: u64,
}

impl Occurrence {
    /// Its `event.id`, which is its own.
    pub(super) fn name(self, shared_id: &str) -> String {
        format!("{shared_id}#{:016x}", self.place)
    }

    /// The part of such a name that its receipt is found by.
    pub(super) fn shared_id(name: &str) -> &str {
        name.rsplit_once('#')
            .filter(|(_, own)| own.len() == 16)
            .map_or(name, |(shared, _)| shared)
    }
}

/// What cannot be known of the changes of a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlindSpot {
    /// Whether one is sent again.
    Repeats,
    /// Whether an equal row at the same place is a second row.
    EqualRows,
}
