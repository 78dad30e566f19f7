//! What HTTP clients and servers share.

pub mod aws;
pub mod http;
pub mod oauth;
pub mod signature;
