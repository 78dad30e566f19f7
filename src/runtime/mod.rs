//! A running pipeline: its tasks, their supervision and their shutdown.

pub mod listener;
pub mod runner;
mod succession;
