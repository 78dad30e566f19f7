//! Bytes into events, for every format.

pub mod event;
pub mod file;
pub mod wire;
