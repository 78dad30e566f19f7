//! The parts of warnings and failures that name Debezium or its settings.

pub const LOG_WHOLE_ROWS: &str = "set REPLICA IDENTITY FULL on the source table, and here `debezium: { replica_identity: full }`";

/// Follows the name of a value.
pub const NOT_SENT: &str = "was not sent by Debezium; set REPLICA IDENTITY FULL on the source table, and retry with a whole payload";

pub const ADD_POSITIONS: &str = "if they are flattened, add the position with `add.fields`, or with `add.headers` where tombstones \
    delete; otherwise give the source an `event.id`";

pub const TELL_ROWS_APART: &str =
    "give the table a primary key, or set the connector's provide.transaction.metadata=true";

pub const KEEP_DELETES_LONGER: &str =
    "raise the topic's delete.retention.ms (for Debezium, also min.compaction.lag.ms)";

/// For a delete whose `column` is needed, and may not be what the row held.
pub fn made_up(column: &str) -> String {
    format!(
        "the delete may hold a made-up {column}, since the source logs only a row's key by default; use the source's key, \
         or leave deletes out with `types`, or set REPLICA IDENTITY FULL on the source table and here \
         `debezium: {{ replica_identity: full }}`"
    )
}

/// For `columns` whose type has no placeholder.
pub fn sent_as_null(columns: &str) -> String {
    format!("Debezium sends null for a large value of {columns} that an update did not touch")
}
