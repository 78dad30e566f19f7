//! Counterfoil applies events from Kafka, webhooks and files to Postgres exactly once.
//!
//! An event's receipt, its effects and its partition's offset commit in one transaction. The
//! program is driven by a pipeline file; see the README. This library adds handlers written in Rust:
//!
//! ```no_run
//! use counterfoil::{App, Error, Event, Message, Transaction};
//!
//! #[derive(serde::Deserialize, serde::Serialize)]
//! struct Approved {
//!     employee: i64,
//!     days: i32,
//! }
//!
//! async fn deduct(event: Event<Approved>, transaction: Transaction<'_>) -> Result<(), Error> {
//!     let sql = "UPDATE balance SET days = days - $2 WHERE employee = $1";
//!     if transaction.execute(sql, &[&event.body.employee, &event.body.days]).await? == 0 {
//!         return Err(Error::retry("the employee is not there yet"));
//!     }
//!     transaction.emit(Message::new("payroll", "LeaveDeducted", &event.body)).await?;
//!     Ok(())
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     App::new().handler("deduct", deduct).main()
//! }
//! ```
//!
//! The pipeline file names it with `rust: deduct`. [`App::trial`] tests it with Postgres alone.

#![warn(missing_docs)]
#![deny(unsafe_code)]
#![cfg_attr(
    not(test),
    warn(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::print_stdout,
        clippy::print_stderr
    )
)]

mod admin;
mod app;
mod cli;
mod config;
mod console;
mod decode;
mod engine;
mod ledger;
mod model;
mod net;
mod pg;
mod plan;
mod relay;
mod runtime;
mod source;
mod telemetry;

pub use crate::model::custom::{Error, Event, Handler, Message, Transaction};
pub use app::{App, Outcome, Trial};
/// The driver, for the types of rows and parameters.
pub use tokio_postgres;

/// Runs the command that the process's arguments name, with no Rust handlers.
pub fn main() -> std::process::ExitCode {
    App::new().main()
}
