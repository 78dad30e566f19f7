//! Fills in a template.

use askama::Template;
use axum::http::StatusCode;
use axum::response::Html;

use crate::console::problem::Problem;

pub type Rendered = Result<Html<String>, Problem>;

pub fn render(page: &impl Template) -> Rendered {
    page.render().map(Html).map_err(|error| {
        Problem::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            format!("the page cannot be drawn: {error}"),
            "report this",
        )
    })
}
