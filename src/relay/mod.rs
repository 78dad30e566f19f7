//! The relay: sends the outbox's messages to their destinations.

mod attributes;
mod fates;
mod http;
mod kafka;
mod resend;
mod sender;
mod worker;

pub use sender::Sender;
pub use worker::Relay;
