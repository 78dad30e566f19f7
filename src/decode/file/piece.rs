//! What reading a file gives: its records, or why it has none.

use std::ops::ControlFlow;

/// Why none of a file can be loaded. It is logged, so it quotes no cell.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}; {fix}")]
pub struct Unreadable {
    pub cause: String,
    pub fix: String,
}

/// One record of a file.
pub struct Piece {
    pub body: Vec<u8>,
    /// Why it is no event, if its file's format says so already.
    pub fault: Option<String>,
}

/// Takes each record in turn, until it breaks off.
pub type Sink<'a> = &'a mut dyn FnMut(Piece) -> ControlFlow<()>;

impl Unreadable {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            fix: fix.into(),
        }
    }
}

impl From<std::io::Error> for Unreadable {
    fn from(error: std::io::Error) -> Self {
        Self::new(
            format!("it cannot be read: {error}"),
            "check its path and its permissions, and that it is whole",
        )
    }
}
