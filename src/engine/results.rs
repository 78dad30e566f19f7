//! What a transaction, and a batch, can come to.

use std::time::Instant;

use super::breaker::Windows;
use super::handlers::Fault;
use crate::model::key::Key;
use crate::model::outcome::{Failure, Outcome};
use crate::model::pause::Pause;
use crate::telemetry::Tally;

/// What a transaction did, or will have done if it commits.
pub struct Done {
    pub transaction_id: i64,
    pub tally: Tally,
    /// Whether any event was known from an earlier transaction.
    pub met_receipts: bool,
    /// The breaker, having seen these events.
    pub breaker: Option<Windows>,
    pub retried: Vec<Retried>,
    /// The entities whose held events can now be applied.
    pub released: Vec<Key>,
    /// When it began to lock the user's tables.
    pub handlers_began: Instant,
}

/// What became of an inbox row that was tried again.
pub struct Retried {
    pub id: i64,
    pub outcome: Outcome,
    /// Why it is still in the inbox.
    pub failure: Option<Box<Failure>>,
}

impl Retried {
    /// Its id, if the inbox is done with it.
    pub fn cured(&self) -> Option<i64> {
        (self.failure.is_none() && self.outcome != Outcome::Held).then_some(self.id)
    }
}

/// Why a transaction did not commit.
pub enum Refusal {
    /// A stored offset was not where this process left it.
    Moved,
    /// The pipeline's current file has changed, or a table has got delete markers.
    Outdated,
    /// The handlers have passed their deadline.
    Slow,
    /// An event is to be parked, and its bytes are gone.
    BytesDropped,
    /// A receipt turned out to be there.
    Known,
    /// The source must pause after `good` entries, as when the breaker trips.
    Tripped {
        good: usize,
        pause: Pause,
    },
    Fault(Fault),
    /// COMMIT was sent, and no answer came.
    Uncertain(Pause, Box<Done>),
}

/// Why a batch was not finished. Its front may have committed, so the source reads the stored
/// offsets again and goes on from there.
#[derive(Debug)]
pub enum Stop {
    Paused(Pause),
    /// Another owner has moved an offset, or the database has gone back in time.
    Moved,
    /// The tables have changed since the entries were decoded.
    Recompiled,
    /// An event fails, and the batch lacks the bytes to park it with. See `Decoder::decode_and_drop_bytes`.
    BytesDropped,
}

impl<T: Into<Fault>> From<T> for Refusal {
    fn from(fault: T) -> Self {
        Self::Fault(fault.into())
    }
}

impl From<Pause> for Stop {
    fn from(pause: Pause) -> Self {
        Self::Paused(pause)
    }
}
