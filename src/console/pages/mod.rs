//! The console's pages. Each asks the API's own functions, and renders their answers with a file of `templates/`.

mod chart;
mod diagram;
mod failures;
mod frame;
mod jobs;
mod login;
mod overview;
mod render;
mod search;

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};

use self::render::render;
use super::auth::oidc;
use super::problem::Problem;
use super::state::Console;
use super::words::{self, Prose};

const ASSETS: [(&str, &str, &str); 3] = [
    (
        "/assets/console.css",
        "text/css",
        include_str!("../assets/console.css"),
    ),
    (
        "/assets/console.js",
        "text/javascript",
        include_str!("../assets/console.js"),
    ),
    (
        "/assets/icon.svg",
        "image/svg+xml",
        include_str!("../assets/icon.svg"),
    ),
];

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage {
    problem: Problem,
}

pub fn routes() -> Router<Arc<Console>> {
    let mut router = Router::new()
        .route("/", get(overview::pipelines))
        .route("/login", get(login::form).post(login::with_token))
        .route("/login/start", get(login::start))
        .route(oidc::CALLBACK, get(login::callback))
        .route("/logout", post(login::logout))
        .route("/p/{pipeline}", get(overview::health))
        .route("/p/{pipeline}/picture", get(overview::picture))
        .route("/p/{pipeline}/failures", get(failures::list))
        .route("/p/{pipeline}/failures/{id}", get(failures::one))
        .route("/p/{pipeline}/search", get(search::search))
        .route("/p/{pipeline}/jobs", get(jobs::list))
        .route("/p/{pipeline}/jobs/{id}", get(jobs::one))
        .route("/p/{pipeline}/record", get(jobs::record));
    for (path, media_type, text) in ASSETS {
        let headers = [(header::CONTENT_TYPE, format!("{media_type}; charset=utf-8"))];
        router = router.route(path, get(async move || (headers.clone(), text)));
    }
    router
}

/// Someone who is not signed in comes back to `uri` afterwards.
pub fn of_problem(problem: Problem, uri: &Uri) -> Response {
    let status = problem.status();
    if status == StatusCode::UNAUTHORIZED {
        let next = uri.path_and_query().map_or("/", |path| path.as_str());
        return Redirect::to(&words::link("/login", [("next", next)])).into_response();
    }
    (status, render(&ProblemPage { problem })).into_response()
}
