//! Counterfoil's own tables, and every statement on them.

pub mod batches;
pub mod decisions;
pub mod definitions;
pub mod entities;
pub mod erasure;
pub mod files;
pub mod first_release;
pub mod guards;
pub mod inbox;
pub mod locks;
pub mod meaning;
pub mod migrate;
pub mod outbox;
pub mod partial_rows;
pub mod pipelines;
pub mod pruning;
pub mod receipts;
pub mod replicas;
pub mod retention;
pub mod scratch;
pub mod streams;
pub mod timeline;
