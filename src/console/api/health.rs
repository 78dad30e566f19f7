//! How a pipeline is doing.

use std::sync::Arc;

use axum::Json;
use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use super::Answer;
use crate::admin::activity::{self, Pulse, Replica, Requested};
use crate::admin::status::{self, Position};
use crate::config;
use crate::console::auth::Visit;
use crate::console::pages::words::counted;
use crate::console::problem::Problem;
use crate::console::site::Site;
use crate::ledger::entities::{Counts, HeldEntity};
use crate::ledger::replicas::Paused;
use crate::ledger::{inbox, outbox, partial_rows};
use crate::model::outcome::InboxState;
use crate::model::pause::PauseReason;

/// A backlog that takes less than this to work off is not worth a word.
const LAG_SECONDS: i64 = 30;
const LAG_RECORDS: i64 = 1000;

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

/// What takes time to find out, and so is shared for a while.
#[derive(Clone, Serialize, ToSchema)]
pub struct Survey {
    pub measured_at: Timestamp,
    pub partitions: Vec<Position>,
    pub inbox: Vec<inbox::Depth>,
    pub outbox: Vec<outbox::Depth>,
    pub partial_rows: Vec<partial_rows::Depth>,
    pub held: Counts,
    /// Some of those that have held events.
    pub entities: Vec<HeldEntity>,
    pub ignored_types: Vec<String>,
    pub warnings: Vec<config::Problem>,
    /// Whether the replicas have the console's own pipeline file.
    pub is_file_current: bool,
    /// Those that no replica has reported.
    #[serde(skip)]
    pauses: Vec<Paused>,
}

impl Survey {
    async fn take(site: Arc<Site>) -> Result<Self, Problem> {
        let mut status = status::status(&site.ledger).await?;
        let reported: Vec<&Paused> = status
            .replicas
            .iter()
            .flat_map(|replica| &replica.pauses)
            .collect();
        status.pauses.retain(|pause| {
            pause.reason != PauseReason::Requested.name()
                && reported.iter().all(|own| own.reason != pause.reason)
        });
        Ok(Self {
            is_file_current: site.ledger.is_file_current().await?,
            measured_at: Timestamp::now(),
            partitions: status.partitions,
            inbox: status.inbox,
            outbox: status.outbox,
            partial_rows: status.partial_rows,
            held: status.held,
            entities: status.entities,
            ignored_types: status.ignored_types,
            warnings: status.warnings,
            pauses: status.pauses,
        })
    }

    /// Of the partitions that answer.
    pub fn lag(&self) -> i64 {
        self.partitions
            .iter()
            .filter_map(|partition| partition.lag)
            .sum()
    }

    pub fn dead(&self) -> i64 {
        self.in_state(InboxState::Dead)
    }

    pub fn waiting(&self) -> i64 {
        self.in_state(InboxState::Waiting)
    }

    fn in_state(&self, state: InboxState) -> i64 {
        let depths = self
            .inbox
            .iter()
            .filter(|depth| depth.state == state.name());
        depths.map(|depth| depth.events).sum()
    }

    /// Each completes "…, but".
    fn concerns(&self, rate: i64) -> Vec<String> {
        let behind = Some(self.lag()).filter(|&lag| lag > LAG_RECORDS.max(rate * LAG_SECONDS));
        let concerns = [
            (self.dead(), "event", ["has failed", "have failed"]),
            (
                self.waiting(),
                "event",
                ["waits for a retry", "wait for a retry"],
            ),
            (self.held.held_events, "event", ["is held", "are held"]),
            (behind.unwrap_or(0), "record", ["is unread", "are unread"]),
        ];
        let phrase = |(count, noun, verbs): (i64, &str, [&str; 2])| {
            (count > 0).then(|| {
                format!(
                    "{} {}",
                    counted(count as u64, noun),
                    verbs[usize::from(count > 1)]
                )
            })
        };
        concerns.into_iter().filter_map(phrase).collect()
    }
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
    let (pulse, survey) =
        tokio::try_join!(pulse, visit.measured(&visit.site.survey, Survey::take))?;
    let survey = survey.map(|measured| measured.value.clone());
    Ok(Json(Health::new(
        visit.site.pipeline().name.clone(),
        pulse,
        survey,
    )))
}
