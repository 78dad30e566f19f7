//! Kafka as a source: a member of the consumer group, and lanes that fetch and apply.
//!
//! To follow a record, read `consumer`, `group`, `lane`, `track`, `reader` and `intake`, in that order.

mod backoff;
mod brokers;
mod compaction;
mod consumer;
mod cursor;
mod fetcher;
mod ffi;
mod group;
mod holds;
mod inflate;
mod inspect;
mod intake;
mod known_brokers;
mod lane;
mod member;
mod missed_deletes;
mod monitor;
mod oauth;
mod partition;
mod permissions;
mod place;
mod preflight;
mod quota;
mod reader;
mod renewal;
mod settings;
mod shared;
mod spans;
mod stall;
mod start;
mod subscription;
mod survey;
mod tasks;
mod track;
mod turns;
mod warnings;

pub use self::consumer::{Consumer, Prepared};
pub use self::inspect::{Inspector, View, Views};
pub use self::member::is_refused_login;
pub use self::missed_deletes::cause as missed_deletes;
pub use self::oauth::{advise, supply as supply_tokens};
pub use self::partition::Partition;
pub use self::renewal::Renewal;
pub use self::settings::for_producer;
pub use self::warnings::of_gaps as gap_warnings;
