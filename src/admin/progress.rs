//! What a slow action reports as it goes.

/// How far an action has come, in records.
#[derive(Clone, Copy)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
}
