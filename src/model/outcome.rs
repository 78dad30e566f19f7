//! The words for what became of an event. They appear in metrics, reports and stored rows.

use super::named::named;

named! {
    /// What became of an event.
    Outcome {
        Applied = "applied",
        Duplicate = "duplicate",
        Conflict = "conflict",
        Ignored = "ignored",
        Failed = "failed",
    }
}

named! {
    /// What one handler did with an applied event. The ledger stores each by its place in this
    /// list, so new ones go last.
    Effect {
        Unmatched = "unmatched",
        Applied = "applied",
        Stale = "stale",
        Repeat = "repeat",
        Expired = "expired",
        Superseded = "superseded",
    }
}

impl Effect {
    pub const SKIPS: [Self; 4] = [Self::Stale, Self::Repeat, Self::Expired, Self::Superseded];
}

named! {
    /// The kind of fault that sent an event to the inbox.
    FailureReason {
        Undecodable = "undecodable",
        TooLarge = "too_large",
        TooDeep = "too_deep",
        MissingValue = "missing_value",
        BadValue = "bad_value",
        Constraint = "constraint",
        MissingParent = "missing_parent",
        Rejected = "rejected",
        Conflict = "conflict",
        Unwanted = "unwanted",
        TooOld = "too_old",
        UnknownSchema = "unknown_schema",
        NotYet = "not_yet",
        Panicked = "panicked",
        Refused = "refused",
        Unknown = "unknown",
        MissingPartition = "missing_partition",
    }
}

impl FailureReason {
    /// Whether it is why a message was not sent, and not why an event was not applied.
    pub fn is_of_message(self) -> bool {
        matches!(self, Self::Refused | Self::Unknown)
    }
}

named! {
    /// Where an event in the inbox stands. The last two are closed, and kept as a record.
    InboxState {
        /// A webhook that has not been tried yet.
        Accepted = "accepted",
        Waiting = "waiting",
        Dead = "dead",
        Discarded = "discarded",
        Resolved = "resolved",
    }
}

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
