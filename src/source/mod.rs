//! Where records come from. Each source feeds the same engine and ledger.

pub mod file;
pub mod inbox;
pub mod kafka;
pub mod webhook;
