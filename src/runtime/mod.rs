//! A running pipeline: its tasks, their supervision and their shutdown.

mod heartbeat;
mod inbox_worker;
pub mod listener;
mod pace;
mod pruner;
pub mod runner;
mod sampler;
mod succession;
