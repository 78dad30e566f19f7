//! What HTTP clients and servers share.

pub mod cloud;
pub mod http;
pub mod oauth;
