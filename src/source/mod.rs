//! Where records come from. Each source feeds the same engine and ledger.

pub mod inbox;
pub mod kafka;
