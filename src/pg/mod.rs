//! Postgres: connections, transactions, the catalog and SQLSTATEs.

pub mod catalog;
pub mod cells;
pub mod comparison;
mod constraints;
pub mod copies;
mod db;
pub mod error;
pub mod interference;
mod lengthy;
pub mod links;
mod pool;
pub mod privileges;
pub mod reach;
pub mod routines;
mod sandbox;
mod store;
mod triggers;
pub mod types;
mod watchdog;

pub use db::{Db, Param, in_order, quote};
pub use store::{Connection, LEDGER_FORMAT, Store, Transaction};
pub use watchdog::{Watchdog, with_deadline};
