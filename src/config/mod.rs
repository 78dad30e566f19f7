//! The pipeline file: read, and checked as far as it can be without a database.
//!
//! `yaml` turns the text into a tree with line numbers, and `reader` gives typed access to it.
//! `keys` lists each section's keys. Each section has a file with its type and its `read` function;
//! start at `pipeline`.

mod action;
mod all_columns;
pub mod cases;
mod changes;
mod condition;
mod connector;
mod console;
mod csv;
mod database;
mod debezium;
mod destination;
mod digest;
mod disk;
mod emit;
mod env;
mod envelope;
mod field;
mod files;
mod format;
#[cfg(test)]
mod fuzz;
mod given;
mod handler;
mod handler_rules;
mod http;
mod kafka;
mod keys;
pub mod libpq;
mod limits;
pub mod mask;
mod merge_rules;
#[cfg(test)]
mod mistakes;
mod order;
mod pipeline;
mod problem;
mod reader;
mod reads;
mod registry;
mod retention;
mod retry;
mod schema;
mod secret;
mod selector;
mod shapes;
mod source;
mod source_rules;
mod sql;
mod sql_targets;
#[cfg(test)]
mod tests;
mod topic;
mod webhook;
mod words;
mod yaml;

pub use action::{Action, SqlStatement, WriteMode};
pub use all_columns::{AllColumns, MIRROR_ONLY_TABLE, MIRROR_ROW, NamePart};
pub use condition::{Clause, Condition, Test};
pub use connector::read_connector;
pub use console::{Auth, Console, Oidc, Role, Token};
pub use csv::Csv;
pub use database::Database;
pub use debezium::{Debezium, UNAVAILABLE};
pub use destination::{Destination, Endpoint, Target};
pub use disk::read_saved;
pub use emit::{Body, Call, Carried, Emit};
pub use envelope::Envelope;
pub use field::{Field, Input, Literal, Lookup, Value, WhenAbsent};
pub use files::Files;
pub use format::Format;
pub use given::SCHEMA_NAME;
pub use handler::{DeleteWhen, Handler, Names};
pub use http::is_loopback;
pub use kafka::{Kafka, Property};
pub use limits::{BatchLimits, Limits};
pub use mask::Mask;
pub use order::Sequence;
pub use pipeline::Pipeline;
pub use problem::{Problem, Problems, nearest, suggest};
pub use reads::{Read, User};
pub use registry::{OAuthClient, Registry, RegistryApi, RegistryLogin};
pub use retention::{Kept, Retention};
pub use retry::{Breaker, Retry};
pub use schema::json_schema;
pub use secret::Secret;
pub use selector::{EventPart, FilePart, OriginPart, Segment, Selector};
pub use source::Source;
pub use sql::{Sql, refused_opening};
pub use sql_targets::Redirect;
pub use topic::matches_topic;
pub use webhook::{Hash, Hmac, Verify, Webhook};
pub use words::{Cloud, Conflicts, Delivery, EntityOrder, Merge, Ranks, Tables};
