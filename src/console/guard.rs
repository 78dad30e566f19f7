//! What every request and every answer passes.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::http::{API_ROOT, text_of};
use super::pages;
use super::problem::Problem;
use super::state::Console;
use crate::config::is_loopback;

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];
const LONGEST_REJECTION: usize = 4096;

pub async fn guard(State(console): State<Arc<Console>>, request: Request, next: Next) -> Response {
    let uri = request.uri().clone();
    let mut admitted = check_host(&console, request.headers());
    if !request.method().is_safe() {
        admitted = admitted.and_then(|()| check_origin(&console, request.headers()));
    }
    let mut response = match admitted {
        Ok(()) => as_problem(next.run(request).await).await,
        Err(problem) => problem.into_response(),
    };
    if !uri.path().starts_with(API_ROOT)
        && let Some(problem) = response.extensions_mut().remove::<Problem>()
    {
        response = pages::of_problem(problem, &uri);
    }
    for (name, value) in HEADERS {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Another site can point its own name at 127.0.0.1, and a browser then takes the console for a part of it.
fn check_host(console: &Console, headers: &HeaderMap) -> Result<(), Problem> {
    let authority = text_of(headers, header::HOST).and_then(|host| host.parse::<Authority>().ok());
    let host = authority.as_ref().map_or("", Authority::host);
    let own = console.url.as_ref().and_then(|url| url.host_str());
    if !console.is_on_loopback
        || is_loopback(host)
        || own.is_some_and(|own| own.eq_ignore_ascii_case(host))
    {
        return Ok(());
    }
    Err(Problem::forbidden(
        "the console does not answer to this host name",
        "use localhost, or set `console.url` to the address that you use",
    ))
}

/// A browser sends its cookie with a request that another site has made, but says which site that was.
fn check_origin(console: &Console, headers: &HeaderMap) -> Result<(), Problem> {
    let is_own = match text_of(headers, header::ORIGIN) {
        Some(origin) => {
            let host = origin.split_once("://").map(|(_, host)| host);
            let url = console
                .url
                .as_ref()
                .map(|url| url.origin().ascii_serialization());
            host.is_some() && host == text_of(headers, header::HOST)
                || Some(origin) == url.as_deref()
        }
        None => {
            headers.contains_key(header::AUTHORIZATION) || !headers.contains_key(header::COOKIE)
        }
    };
    let site = text_of(headers, HeaderName::from_static("sec-fetch-site"));
    if is_own && site.is_none_or(|site| site == "same-origin") {
        return Ok(());
    }
    Err(Problem::forbidden(
        "this change was not asked for by a page of the console",
        "behind a proxy, set `console.url` to the address that you use; from a program, send a token",
    ))
}

/// The framework's own refusals are plain text, or empty.
async fn as_problem(response: Response) -> Response {
    let status = response.status();
    let media_type = text_of(response.headers(), header::CONTENT_TYPE);
    if status.as_u16() < 400 || media_type.is_some_and(|own| !own.starts_with("text/plain")) {
        return response;
    }
    let body = axum::body::to_bytes(response.into_body(), LONGEST_REJECTION).await;
    let cause = match status {
        StatusCode::NOT_FOUND => "there is nothing at this address".to_owned(),
        StatusCode::METHOD_NOT_ALLOWED => "this address does not take that method".to_owned(),
        _ => String::from_utf8_lossy(&body.unwrap_or_default()).into_owned(),
    };
    let fix = format!(
        "check the request; {}/openapi.json describes the API",
        API_ROOT
    );
    Problem::new(status, cause, fix).into_response()
}
