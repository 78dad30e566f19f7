//! The table `inbox`. It keeps, with their bytes, the events that failed or are held, the webhooks that
//! are yet to be tried, and the messages that could not be sent.

mod browse;
mod claims;
mod edits;
mod filter;
mod headers;
mod held;
mod park;
mod records;
mod repeats;
mod rows;
mod traces;
mod waits;
mod webhooks;

pub use claims::*;
pub use edits::*;
pub use filter::*;
pub(super) use headers::unpack_headers;
pub use held::*;
pub use park::*;
pub(super) use records::*;
pub use repeats::*;
pub use rows::*;
pub use traces::*;
pub use waits::*;
pub use webhooks::*;
