//! Applies `retention`: finds the time before which rows have expired, and deletes those.

mod cutoff;
mod sweep;

pub use cutoff::cutoff;
pub use sweep::{sweep, sweep_period};
