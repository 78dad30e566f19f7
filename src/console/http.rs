//! What the guard, the logins and the routes all need to know of a request.

use axum::http::{HeaderMap, HeaderName};

pub const API_ROOT: &str = "/api/v1";

pub fn text_of(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers
        .get(name)
        .map(|value| value.to_str().unwrap_or_default())
}
