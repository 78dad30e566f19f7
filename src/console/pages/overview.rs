//! The list of pipelines, and each one's health and picture.

use askama::Template;
use axum::Json;
use axum::extract::Query;
use axum::response::{IntoResponse, Redirect, Response};
use futures_util::future::join_all;

use super::chart::Chart;
use super::diagram::{Diagram, NODE_HEIGHT, NODE_WIDTH};
use super::frame::Frame;
use super::render::{Rendered, render};
use crate::admin::picture::Picture;
use crate::console::api::activity::{self, Window};
use crate::console::api::health::{self, Condition, Health};
use crate::console::auth::{Visit, Visits};
use crate::console::range::Range;
use crate::console::words::{Figure, Moment, Prose};
use crate::ledger::replicas::Paused;
use crate::model::pause::PauseReason;

#[derive(Template)]
#[template(path = "pipelines.html")]
struct PipelinesPage {
    pipelines: Vec<(Frame, Condition, String)>,
}

#[derive(Template)]
#[template(path = "health.html")]
struct HealthPage {
    frame: Frame,
    health: Health,
    range: Range,
    charts: [Chart; 2],
}

#[derive(Template)]
#[template(path = "picture.html")]
struct PicturePage<'a> {
    frame: Frame,
    drawn: Option<(&'a Picture, Diagram<'a>)>,
}

impl HealthPage {
    /// Each with whether it is the chosen one.
    fn ranges(&self) -> Vec<(&str, bool)> {
        Range::ALL
            .iter()
            .map(|&range| (range.name(), range == self.range))
            .collect()
    }

    /// The kind of `accept` that ends the pause, and the words on its button.
    fn acceptance(&self, pause: &Paused) -> Option<(&str, &str)> {
        use PauseReason::*;
        match PauseReason::named(&pause.reason).filter(|_| self.frame.is_admin())? {
            Gap | TopicRecreated | LogTruncated => Some(("gap", "Go on without the lost records")),
            DefinitionChanged => Some(("change", "Accept the change")),
            Breaker | SourceTruncated | TablePartitionMissing => {
                Some(("failures", "Park the failing events"))
            }
            HeldLimit => Some(("sequence", "Read on")),
            _ => None,
        }
    }
}

pub async fn pipelines(Visits(visits): Visits) -> Response {
    if let [only] = &visits[..] {
        return Redirect::to(&Frame::new(only.clone(), "").base).into_response();
    }
    let row = |visit: Visit| async move {
        let (condition, summary) = match health::health(visit.clone()).await {
            Ok(Json(health)) => (health.condition, health.summary),
            Err(problem) => (Condition::Stopped, problem.detail.sentence()),
        };
        (Frame::new(visit, ""), condition, summary)
    };
    let pipelines = join_all(visits.into_iter().map(row)).await;
    render(&PipelinesPage { pipelines }).into_response()
}

pub async fn health(visit: Visit, Query(window): Query<Window>) -> Rendered {
    let (Json(health), Json(activity)) = tokio::try_join!(
        health::health(visit.clone()),
        activity::activity(visit.clone(), Query(window))
    )?;
    render(&HealthPage {
        frame: Frame::new(visit, "Health"),
        health,
        range: window.range,
        charts: [Chart::of_rates(&activity), Chart::of_lag(&activity)],
    })
}

pub async fn picture(visit: Visit) -> Rendered {
    let Json(picture) = activity::picture(visit.clone()).await?;
    render(&PicturePage {
        frame: Frame::new(visit, "Picture"),
        drawn: picture
            .as_ref()
            .map(|picture| (picture, Diagram::of(picture))),
    })
}
