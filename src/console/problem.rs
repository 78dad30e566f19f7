//! Errors, as RFC 9457 has them.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tokio_postgres::error::SqlState;
use utoipa::ToSchema;

use crate::admin::Error;

pub type Answer<T> = Result<axum::Json<T>, Problem>;

pub const MEDIA_TYPE: &str = "application/problem+json";

#[derive(Clone, Serialize, ToSchema)]
pub struct Problem {
    pub r#type: &'static str,
    pub title: &'static str,
    pub status: u16,
    /// The cause. It quotes no payload.
    pub detail: String,
    pub fix: String,
}

impl Problem {
    pub fn new(status: StatusCode, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            detail: cause.into(),
            fix: fix.into(),
        }
    }

    pub fn bad_request(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause, fix)
    }

    pub fn forbidden(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, cause, fix)
    }

    pub fn not_found(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, cause, fix)
    }

    pub fn conflict(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, cause, fix)
    }

    pub fn unavailable(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, cause, fix)
    }

    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let (cause, fix) = error.cause_and_fix();
        match error {
            Error::BadRequest { .. } => Self::bad_request(cause, fix),
            Error::Paused(pause) if pause.has_code(&SqlState::CHARACTER_NOT_IN_REPERTOIRE) => {
                Self::bad_request("the request holds a NUL character", "remove it")
            }
            Error::Paused(_) => Self::unavailable(cause, fix),
            Error::Internal(_) => Self::new(StatusCode::INTERNAL_SERVER_ERROR, cause, fix),
            _ => Self::conflict(cause, fix),
        }
    }
}

/// The response keeps a copy, from which `guard` makes a page.
impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let media_type = [(header::CONTENT_TYPE, MEDIA_TYPE)];
        let mut response = (self.status(), media_type, Json(&self)).into_response();
        if self.status() == StatusCode::UNAUTHORIZED {
            let scheme = header::HeaderValue::from_static("Bearer");
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, scheme);
        }
        response.extensions_mut().insert(self);
        response
    }
}
