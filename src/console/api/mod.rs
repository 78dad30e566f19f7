//! The JSON API. Each file holds the routes of one subject, with their requests and answers.

pub mod activity;
pub mod changes;
pub mod failure;
pub mod failures;
pub mod health;
pub mod jobs;
pub mod outcome;
pub mod paging;
pub mod record;
pub mod repairs;
pub mod search;

use std::sync::Arc;

use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::{OpenApi, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::auth::Visits;
use super::http::API_ROOT;
use super::problem::{self, Problem};
use super::state::Console;
use crate::config::Role;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Counterfoil",
        description = "Each operation's `security` names the least role that may call it."
    ),
    components(schemas(
        Problem,
        super::range::Range,
        crate::model::outcome::InboxState,
        crate::model::outcome::FailureReason
    ))
)]
struct Document;

#[derive(Serialize, ToSchema)]
pub struct Access {
    /// The pipeline's.
    pub name: String,
    pub user: String,
    pub role: Role,
}

/// The pipelines that you may see
#[utoipa::path(get, path = "/pipelines", security(("token" = ["viewer"])), responses((status = OK, body = Vec<Access>)))]
async fn pipelines(Visits(visits): Visits) -> Json<Vec<Access>> {
    let access = visits.into_iter().map(|visit| Access {
        name: visit.site.pipeline().name.clone(),
        user: visit.name,
        role: visit.role,
    });
    Json(access.collect())
}

pub fn routes() -> Router<Arc<Console>> {
    let of_pipeline = OpenApiRouter::new()
        .routes(routes!(health::health))
        .routes(routes!(activity::activity))
        .routes(routes!(activity::picture))
        .routes(routes!(failures::causes))
        .routes(routes!(failures::failures))
        .routes(routes!(failure::failure))
        .routes(routes!(failure::payload))
        .routes(routes!(repairs::retry))
        .routes(routes!(repairs::discard))
        .routes(routes!(repairs::correct))
        .routes(routes!(search::search))
        .routes(routes!(changes::pause))
        .routes(routes!(changes::resume))
        .routes(routes!(changes::accept))
        .routes(routes!(changes::rewind))
        .routes(routes!(changes::erase))
        .routes(routes!(jobs::backfill))
        .routes(routes!(jobs::rebuild))
        .routes(routes!(jobs::jobs))
        .routes(routes!(jobs::job))
        .routes(routes!(jobs::cancel))
        .routes(routes!(record::decisions));
    let all = OpenApiRouter::new()
        .routes(routes!(pipelines))
        .nest("/pipelines/{pipeline}", of_pipeline);
    let (router, document) = OpenApiRouter::with_openapi(Document::openapi())
        .nest(API_ROOT, all)
        .split_for_parts();
    let document = Json(completed(json!(document)));
    router.route(
        &format!("{API_ROOT}/openapi.json"),
        get(async move || document.clone()),
    )
}

/// Adds what all operations have in common.
fn completed(mut document: Value) -> Value {
    document["components"]["securitySchemes"] =
        json!({ "token": { "type": "http", "scheme": "bearer" } });
    let schema = json!({ "schema": { "$ref": "#/components/schemas/Problem" } });
    let error = json!({ "description": "An error", "content": { problem::MEDIA_TYPE: schema } });
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        for operation in item
            .as_object_mut()
            .into_iter()
            .flat_map(|item| item.values_mut())
        {
            operation["responses"]["default"] = error.clone();
        }
        let parameters = [("pipeline", "string"), ("id", "integer")].into_iter();
        item["parameters"] = parameters
            .filter(|(name, _)| path.contains(&format!("{{{name}}}")))
            .map(|(name, kind)| json!({ "name": name, "in": "path", "required": true, "schema": { "type": kind } }))
            .collect();
    }
    document
}
