//! The words for what became of an event. They appear in metrics, reports and stored rows.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray, VariantNames};
use utoipa::ToSchema;

use super::named::named;
use super::needed::NeededTable;

/// What became of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Applied,
    Duplicate,
    Conflict,
    Ignored,
    Failed,
    /// It waits for an earlier event of its entity, and comes to one of the others when it is released.
    Held,
}
named!(Outcome);

/// What one handler did with an applied event. The ledger stores each by its place in this
/// list, so new ones go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Effect {
    Unmatched,
    Applied,
    Stale,
    Repeat,
    Expired,
    Superseded,
    /// The event was not offered to it: it awaited its backfill, or the backfill was another's.
    Unseen,
}
named!(Effect);

impl Effect {
    pub const SKIPS: [Self; 4] = [Self::Stale, Self::Repeat, Self::Expired, Self::Superseded];

    /// Whether the handler has had the event, and wanted it.
    pub fn was_wanted(self) -> bool {
        !matches!(self, Self::Unmatched | Self::Unseen)
    }
}

/// The kind of fault that sent an event to the inbox.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    IntoStaticStr,
    VariantArray,
    VariantNames,
    Serialize,
    Deserialize,
    ToSchema,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum FailureReason {
    Undecodable,
    TooLarge,
    TooDeep,
    MissingValue,
    BadValue,
    Constraint,
    MissingParent,
    Rejected,
    Conflict,
    Unwanted,
    TooOld,
    UnknownSchema,
    NotYet,
    Panicked,
    Refused,
    Unknown,
    MissingPartition,
    SequenceReused,
    SequenceSkipped,
    /// No fault, but what the inbox says of a held event.
    Held,
}
named!(FailureReason);

impl FailureReason {
    /// Under `order: arrival`, later events pass one that has failed for such a reason.
    pub const HOLDING_NO_ONE: [Self; 4] = [
        Self::MissingParent,
        Self::Conflict,
        Self::SequenceReused,
        Self::SequenceSkipped,
    ];

    pub fn holds_others(self) -> bool {
        !Self::HOLDING_NO_ONE.contains(&self)
    }

    /// Whether it is why a message was not sent, and not why an event was not applied.
    pub fn is_of_message(self) -> bool {
        matches!(self, Self::Refused | Self::Unknown)
    }
}

/// Where an event in the inbox stands. The last two are closed, and kept as a record.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    IntoStaticStr,
    VariantArray,
    VariantNames,
    Serialize,
    Deserialize,
    ToSchema,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum InboxState {
    /// A webhook that has not been tried yet.
    Accepted,
    /// Behind an earlier event of its entity.
    Held,
    Waiting,
    Dead,
    Discarded,
    Resolved,
}
named!(InboxState);

/// A fault of one event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub reason: FailureReason,
    /// May quote the payload, so it is stored and never logged.
    pub message: String,
    /// Index into the pipeline's handlers.
    pub handler: Option<usize>,
    pub sqlstate: Option<String>,
    /// The constraint, column or value at fault. Holds nothing of the payload.
    pub subject: Option<String>,
    /// Set where parking it would let a mirror drift, or the fault is a table's: a topic then waits before it, until a person
    /// accepts that. Its message holds nothing of the payload.
    pub hold: Option<Hold>,
    /// The key of the missing row that it waits for, if that is known.
    pub awaited: Box<[String]>,
    /// Set if a change to a table would cure it.
    pub needs: Option<Arc<NeededTable>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Truncate,
    TableDiffers,
    MissingPartition,
    UnknownConnector,
}

impl Failure {
    pub fn new(reason: FailureReason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
            handler: None,
            sqlstate: None,
            subject: None,
            hold: None,
            awaited: Box::default(),
            needs: None,
        }
    }

    pub fn about(self, subject: impl Into<String>) -> Self {
        Self {
            subject: Some(subject.into()),
            ..self
        }
    }

    pub fn holding(self, hold: Hold) -> Self {
        Self {
            hold: Some(hold),
            ..self
        }
    }

    pub fn in_handler(self, handler: usize) -> Self {
        Self {
            handler: Some(handler),
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ledgers and alerts hold these names, and renaming a variant would change them.
    #[test]
    fn released_names_stay() {
        assert_eq!(
            Outcome::NAMES.join(" "),
            "applied duplicate conflict ignored failed held"
        );
        assert_eq!(
            Effect::NAMES.join(" "),
            "unmatched applied stale repeat expired superseded unseen"
        );
        assert_eq!(
            FailureReason::NAMES.join(" "),
            "undecodable too_large too_deep missing_value bad_value constraint missing_parent \
             rejected conflict unwanted too_old unknown_schema not_yet panicked refused unknown \
             missing_partition sequence_reused sequence_skipped held"
        );
        assert_eq!(
            InboxState::NAMES.join(" "),
            "accepted held waiting dead discarded resolved"
        );
    }
}
