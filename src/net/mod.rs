//! What HTTP clients and servers share.

pub mod http;
pub mod signature;
