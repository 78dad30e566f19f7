//! The pipeline file: read, and checked as far as it can be without a database.

mod action;
mod changes;
mod condition;
mod connection;
mod destination;
mod digest;
mod emit;
mod env;
mod field;
mod file;
mod files;
mod format;
#[cfg(test)]
mod fuzz;
mod handler;
mod handler_rules;
pub mod libpq;
#[cfg(test)]
mod mistakes;
mod pipeline;
mod problem;
mod reader;
mod reads;
mod retention;
mod retry;
mod secret;
mod selector;
mod source;
mod sql;
#[cfg(test)]
mod tests;
mod webhook;
mod yaml;

pub use action::{Action, SqlStatement, WriteMode};
pub use changes::{MIRROR_ONLY_TABLE, MIRROR_ROW};
pub use condition::{Clause, Condition, Test};
pub use connection::{Database, Kafka, Property};
pub use destination::{Delivery, Destination, Endpoint, Target};
pub use emit::{Body, Call, Carried, Emit};
pub use field::{Field, Input, Literal, Value, WhenAbsent};
pub use file::read_saved;
pub use files::{Csv, Files};
pub use format::{Debezium, Format, Registry, UNAVAILABLE};
pub use handler::{DeleteWhen, Handler, Names};
pub use pipeline::{BatchLimits, Limits, Pipeline};
pub use problem::{Problem, Problems, nearest, suggest};
pub use reads::{Read, User};
pub use retention::{Kept, Retention};
pub use retry::{Breaker, Retry};
pub use secret::Secret;
pub use selector::{EventPart, FilePart, OriginPart, Segment, Selector};
pub use source::{Conflicts, Envelope, Source, matches_topic};
pub use sql::{Sql, refused_opening};
pub use webhook::{Hash, Hmac, Verify, Webhook};

/// The JSON Schema of a pipeline file, for editors. A test keeps its keys equal to the reader's.
pub const SCHEMA: &str = include_str!("schema.json");
