//! The events that were not applied, and the messages that were not sent.

mod choice;
pub mod discard;
pub mod list;
pub mod retry;

pub use choice::Choice;
