//! What a connection string and the `PG*` variables mean, by libpq's rules.
//!
//! No error quotes the string: a mistake in it can put a part of the password anywhere.

mod keywords;
mod settings;
mod target;
#[cfg(test)]
mod tests;
mod text;

pub use settings::Refusal;
pub use target::{Roots, Server, SslMode, Target, TlsSettings};
