//! What the events and the servers of a workload are like.

use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Traffic {
    pub keys: Keys,
    pub arrival: Arrival,
    pub format: Format,
    /// The length of an event's note.
    pub note_bytes: usize,
    /// The heat takes one in so many of `--events`.
    pub one_in: usize,
    pub partitions: i32,
    /// Added to each round trip to the database.
    pub delay: Option<Duration>,
    /// Receipts that the ledger holds beforehand, as a multiple of `--events`.
    pub stored: usize,
    /// Whether those are pruned during the heat.
    pub prunes: bool,
    /// On servers that offer TLS: whether it is used.
    pub tls: Option<bool>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Keys {
    Uniform,
    New,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Arrival {
    InOrder,
    /// With 30% repeats.
    Shuffled,
    /// Every timed event has been applied before.
    Replayed,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Json,
    CloudEvents,
    Debezium,
    /// With the schema in every record, and applied by `columns: all`.
    Mirror,
    ConnectJson,
    Avro,
    Protobuf,
    JsonSchema,
}
