//! The workloads on a shop's orders: the tables and handlers that real pipelines have, and load
//! that is spread unevenly over them.

pub mod console;
pub mod entities;
mod event;
mod floor;
mod heat;
pub mod jobs;
pub mod lopsided;
mod model;
mod pipeline;
pub mod shapes;
pub mod waiting;
