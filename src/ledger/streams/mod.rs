//! How far each partition has been read, and what was missed on the way.

mod gaps;
mod offsets;

pub use gaps::*;
pub use offsets::*;
