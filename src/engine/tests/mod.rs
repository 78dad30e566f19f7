//! The engine against a real Postgres, with no broker: the tests choose every batch themselves.

#[allow(dead_code, reason = "shared with the integration tests")]
#[path = "../../../tests/support/database.rs"]
mod database;
mod entities;
mod merges;
mod model;
mod orders;
mod property;
mod real_tables;
mod refusals;
mod rig;
mod values;
