//! How a pipeline is doing.

use std::sync::Arc;

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;

use crate::admin::activity::{self, Pulse, Replica, Requested};
use crate::admin::status;
use crate::console::auth::Visit;
use crate::console::problem::Answer;
use crate::console::site::Site;
use crate::console::survey::Survey;
use crate::console::words::counted;
use crate::ledger::replicas::Paused;
use crate::model::pause::PauseReason;

#[derive(Serialize, ToSchema)]
pub struct Health {
    pub pipeline: String,
    pub condition: Condition,
    /// All of it in one sentence.
    pub summary: String,
    pub events_per_second: i64,
    pub replicas: Vec<Replica>,
    /// What holds it up, besides `requested`.
    pub pauses: Vec<Paused>,
    pub requested: Vec<Requested>,
    /// `null` until it has first been measured.
    pub survey: Option<Survey>,
}

#[derive(Clone, Copy, Serialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Condition {
    Healthy,
    /// It runs, and something needs a person.
    Attention,
    Stopped,
    Unknown,
}

impl Health {
    fn new(pipeline: String, pulse: Pulse, survey: Option<Survey>) -> Self {
        let reported = pulse.replicas.iter().flat_map(|replica| &replica.pauses);
        let found = survey.iter().flat_map(|survey| &survey.pauses);
        let mut pauses: Vec<Paused> = reported.chain(found).cloned().collect();
        pauses.retain(|pause| pause.reason != PauseReason::Requested.name());
        pauses.sort_by(|a, b| (&a.reason, &a.cause).cmp(&(&b.reason, &b.cause)));
        pauses.dedup_by(|a, b| (&a.reason, &a.cause) == (&b.reason, &b.cause));
        status::name_entity(
            &mut pauses,
            survey.as_ref().map_or(&[], |survey| &survey.entities),
        );
        let mut health = Self {
            pipeline,
            condition: Condition::Unknown,
            summary: String::new(),
            events_per_second: pulse
                .replicas
                .iter()
                .map(|replica| replica.events_per_second)
                .sum(),
            replicas: pulse.replicas,
            pauses,
            requested: pulse.requested,
            survey,
        };
        (health.condition, health.summary) = health.judge();
        health
    }

    fn judge(&self) -> (Condition, String) {
        // A replica that stands by during a rolling update holds nothing up.
        let hindrances: Vec<&Paused> = self
            .pauses
            .iter()
            .filter(|pause| pause.reason != PauseReason::Superseded.name())
            .collect();
        let all_stand_by = self
            .replicas
            .iter()
            .all(|replica| !replica.pauses.is_empty());
        let stopped = |sentence: String| (Condition::Stopped, sentence);
        if let Some(requested) = self.requested.first() {
            return stopped(match &requested.source {
                Some(source) => format!("Someone has paused the source {source}."),
                None => "Someone has paused the pipeline.".to_owned(),
            });
        } else if self.replicas.is_empty() {
            return stopped("No replica is running.".to_owned());
        } else if let Some(pause) = hindrances
            .first()
            .copied()
            .or(self.pauses.first().filter(|_| all_stand_by))
        {
            return stopped(format!("Paused: {}.", pause.cause));
        }
        let running = match self.events_per_second {
            0 => "Running and idle".to_owned(),
            rate => format!("Running at {} a second", counted(rate as u64, "event")),
        };
        let Some(survey) = &self.survey else {
            return (Condition::Unknown, format!("{running}."));
        };
        match &survey.concerns(self.events_per_second)[..] {
            [] => (
                Condition::Healthy,
                format!("{running}, and nothing needs you."),
            ),
            [only] => (Condition::Attention, format!("{running}, but {only}.")),
            [most @ .., last] => (
                Condition::Attention,
                format!("{running}, but {} and {last}.", most.join(", ")),
            ),
        }
    }
}

/// Rate, lag, replicas, pauses, the inbox and the outbox
#[utoipa::path(get, path = "/health", security(("token" = ["viewer"])), responses((status = OK, body = Health)))]
pub async fn health(visit: Visit) -> Answer<Health> {
    let pulse = visit
        .clone()
        .run(|visit| async move { Ok(activity::pulse(visit.ledger()).await?) });
    let survey = |site: Arc<Site>| async move { Survey::take(&site.ledger).await };
    let (pulse, survey) = tokio::try_join!(pulse, visit.measured(&visit.site.survey, survey))?;
    let survey = survey.map(|measured| measured.value.clone());
    Ok(Json(Health::new(
        visit.site.pipeline().name.clone(),
        pulse,
        survey,
    )))
}
