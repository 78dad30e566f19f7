//! Rates: over time, and through the pipeline's parts.

use std::sync::Arc;

use axum::Json;
use axum::extract::Query;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::admin::activity::{self, Point};
use crate::admin::picture::{self, Picture};
use crate::console::auth::Visit;
use crate::console::problem::Answer;
use crate::console::range::Range;
use crate::console::site::Site;

/// Into how many stretches a range is cut.
pub const STRETCHES: u32 = 60;

#[derive(Clone, Copy, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Window {
    #[serde(default)]
    pub range: Range,
}

#[derive(Serialize, ToSchema)]
pub struct Activity {
    pub stretch_seconds: u64,
    /// Oldest first. A stretch in which no replica ran has none.
    pub points: Vec<Point>,
}

/// The rate of each outcome, and the lag, over time
#[utoipa::path(get, path = "/activity", params(Window), security(("token" = ["viewer"])), responses((status = OK, body = Activity)))]
pub async fn activity(visit: Visit, Query(Window { range }): Query<Window>) -> Answer<Activity> {
    let stretch = range.span() / STRETCHES;
    let read = move |site: Arc<Site>| async move {
        Ok(activity::points(&site.ledger, range.span(), stretch).await?)
    };
    let points = visit
        .measured(&visit.site.points[range as usize], read)
        .await?;
    Ok(Json(Activity {
        stretch_seconds: stretch.as_secs(),
        points: points
            .map(|measured| measured.value.clone())
            .unwrap_or_default(),
    }))
}

/// Sources, handlers, tables and destinations, with their rates and plans
#[utoipa::path(get, path = "/picture", security(("token" = ["viewer"])), responses((status = OK, body = Option<Picture>)))]
pub async fn picture(visit: Visit) -> Answer<Option<Picture>> {
    let draw = |site: Arc<Site>| async move { Ok(picture::picture(&site.ledger).await?) };
    let rates = visit
        .clone()
        .run(|visit| async move { Ok(activity::rates(visit.ledger()).await?) });
    let (rates, picture) = tokio::try_join!(rates, visit.measured(&visit.site.picture, draw))?;
    let rate_of = |id: &String| rates.get(id).copied().unwrap_or_default();
    Ok(Json(picture.map(|measured| {
        measured.value.clone().with_rates(rate_of)
    })))
}
