//! Turns a record's bytes into a document that selectors can read.

pub mod json;
