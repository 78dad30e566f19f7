//! Removes what the ledger holds of one entity, and keeps it from coming back with a repeat.

mod repeats;
mod suspects;
mod traces;

pub use repeats::*;
pub use suspects::*;
pub use traces::*;
