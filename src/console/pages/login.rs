//! Signing in and out.

use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::render::render;
use crate::console::auth::credential::Credential;
use crate::console::auth::oidc::{self, Attempt, Provider};
use crate::console::auth::session::Cookies;
use crate::console::problem::Problem;
use crate::console::state::Console;
use crate::console::words::link;

const ATTEMPT: &str = "login";
const ATTEMPT_LASTS: Duration = Duration::from_mins(15);
/// A longer address would not fit into a cookie.
const LONGEST_NEXT: usize = 1500;

#[derive(Template)]
#[template(path = "login.html")]
struct LoginPage {
    next: String,
    /// Where a login with the identity provider starts.
    provider: Option<String>,
    has_tokens: bool,
    is_refused: bool,
}

#[derive(Default, Deserialize)]
pub struct Entry {
    token: Option<String>,
    next: Option<String>,
}

#[derive(Deserialize)]
pub struct Callback {
    code: Option<String>,
    state: Option<String>,
    error: Option<String>,
}

impl Entry {
    /// Only a path of the console's own: a browser takes `//host` and `/\host` for another site.
    fn next(&self) -> String {
        let is_own = |path: &&str| {
            let is_plain = path
                .bytes()
                .all(|byte| byte.is_ascii_graphic() && byte != b'\\');
            is_plain
                && path.len() <= LONGEST_NEXT
                && path.starts_with('/')
                && !path.starts_with("//")
        };
        self.next
            .as_deref()
            .filter(is_own)
            .unwrap_or("/")
            .to_owned()
    }

    fn answer(self, console: &Console, headers: &HeaderMap) -> Response {
        let next = self.next();
        let credential = self
            .token
            .map(|token| Credential::Token(token.trim().to_owned()));
        if let Some(known) = credential
            .as_ref()
            .filter(|credential| credential.is_known(console))
        {
            let cookies = Cookies::new(console, headers).signed_in(known);
            return (cookies.jar, Redirect::to(&next)).into_response();
        }
        let page = LoginPage {
            provider: oidc::settings(console).map(|_| link("/login/start", [("next", &next)])),
            has_tokens: console
                .sites
                .iter()
                .any(|site| !site.auth.tokens.is_empty()),
            is_refused: credential.is_some(),
            next,
        };
        let status = if page.is_refused {
            StatusCode::UNAUTHORIZED
        } else {
            StatusCode::OK
        };
        (status, render(&page)).into_response()
    }
}

/// With a token in its address, it signs in at once, and takes the token out of the address bar.
pub async fn form(
    State(console): State<Arc<Console>>,
    headers: HeaderMap,
    Query(entry): Query<Entry>,
) -> Response {
    entry.answer(&console, &headers)
}

pub async fn with_token(
    State(console): State<Arc<Console>>,
    headers: HeaderMap,
    form: String,
) -> Response {
    let entry: Entry = serde_urlencoded::from_str(&form).unwrap_or_default();
    entry.answer(&console, &headers)
}

pub async fn start(
    State(console): State<Arc<Console>>,
    headers: HeaderMap,
    Query(entry): Query<Entry>,
) -> Result<Response, Problem> {
    let (attempt, url) = Provider::discover(&console).await?.begin(entry.next());
    let cookies = Cookies::new(&console, &headers).with(ATTEMPT, &attempt, ATTEMPT_LASTS);
    Ok((cookies.jar, Redirect::to(&url)).into_response())
}

pub async fn callback(
    State(console): State<Arc<Console>>,
    headers: HeaderMap,
    Query(answer): Query<Callback>,
) -> Result<Response, Problem> {
    let cookies = Cookies::new(&console, &headers);
    let attempt = cookies
        .get::<Attempt>(ATTEMPT)
        .filter(|attempt| answer.state.as_ref() == Some(&attempt.state));
    let attempt = attempt.ok_or_else(|| {
        Problem::forbidden(
            "this login was not begun in this browser, or has taken too long",
            "sign in again, at the address of `console.url`",
        )
    })?;
    let code = answer.code.ok_or_else(|| {
        let error = answer.error.unwrap_or_default();
        Problem::forbidden(
            format!("the identity provider has refused the login: {error}"),
            "sign in again",
        )
    })?;
    let credential = Provider::discover(&console)
        .await?
        .finish(&attempt, code)
        .await?;
    let cookies = cookies.without(ATTEMPT).signed_in(&credential);
    Ok((cookies.jar, Redirect::to(&attempt.next)).into_response())
}

pub async fn logout(State(console): State<Arc<Console>>, headers: HeaderMap) -> Response {
    let cookies = Cookies::new(&console, &headers).signed_out();
    (cookies.jar, Redirect::to("/login")).into_response()
}
