//! Plain data that every other folder shares. It does no I/O.

pub mod backoff;
pub mod custom;
#[cfg(test)]
pub mod fuzzing;
pub mod json;
pub mod key;
pub mod named;
pub mod needed;
pub mod numbers;
pub mod outcome;
pub mod pause;
pub mod planted;
pub mod record;
pub mod signature;
pub mod spelling;
pub mod sync;
pub mod value;
