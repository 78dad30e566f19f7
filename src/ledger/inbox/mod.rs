//! The table `inbox`. It keeps, with their bytes, the events that failed, the webhooks that are yet
//! to be tried, and the messages that could not be sent.

mod claims;
mod edits;
mod headers;
mod park;
mod repeats;
mod rows;
mod waits;
mod webhooks;

pub use claims::*;
pub use edits::*;
pub use park::*;
pub use repeats::*;
pub use rows::*;
pub use waits::*;
pub use webhooks::*;
