//! Bytes into events. Apart from the pipeline file's own keys, only this folder knows a format.
//!
//! [`wire::Translator`] has the source's format turn a record into JSON and attributes, and
//! [`event::Event`] selects values from those. An event of a change feed also has a
//! [`change::Change`]: its operation, its position, and which of its values cannot be trusted.
//! [`feed`] answers questions about such a source as a whole, and [`file`] cuts a file into records.
//!
//! A new format is a module beside `cloudevents`, and an arm in [`wire::Translator::translate`].

pub mod change;
pub mod event;
pub mod feed;
pub mod file;
pub mod request;
pub mod schema;
pub mod split;
pub mod wire;

mod cloudevents;
mod connect;
mod debezium;
mod hints;
mod logical;
mod registry;
#[cfg(test)]
mod test_record;
#[cfg(test)]
mod tests;
pub mod view;
