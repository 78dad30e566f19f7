//! The events that were not applied, and the messages that were not sent.

mod choice;
pub mod discard;
pub mod list;
pub mod offence;
pub mod retry;

pub use choice::{Choice, ONLY_WHEN_NAMED};

pub use crate::ledger::inbox::{Kind, TextSearch};
