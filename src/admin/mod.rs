//! What an operator can do, as functions that take a request and return data.
//!
//! Nothing here prints or asks. Slow work reports through a callback. An action that needs consent
//! has a `preview`, which changes nothing, and a `carry_out`, which takes that preview.

pub mod accept;
pub mod activity;
pub mod audit;
pub mod backfill;
pub mod cases;
pub mod check;
pub mod connector;
mod draft;
mod entity;
pub mod erase;
mod error;
pub mod explain;
pub mod failures;
mod feeds;
pub mod import;
pub mod ingest;
pub mod init;
pub mod job;
mod ledger;
pub mod messages;
pub mod migrate;
pub mod pause;
pub mod picture;
mod progress;
pub mod prune;
pub mod queue;
pub mod rebuild;
pub mod record;
pub mod rewind;
mod sequences;
pub mod status;
pub mod time;
pub mod timeline;

pub use entity::{Entity, Released};
pub use error::Error;
pub use ledger::Ledger;
pub use progress::Progress;
