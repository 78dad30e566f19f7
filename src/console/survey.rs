//! The slow part of a pipeline's health: its lag, and what waits in its ledger.

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use super::problem::Problem;
use super::words::counted;
use crate::admin::Ledger;
use crate::admin::status::{self, Position};
use crate::config;
use crate::ledger::entities::{Counts, HeldEntity};
use crate::ledger::replicas::Paused;
use crate::ledger::{inbox, outbox, partial_rows};
use crate::model::outcome::InboxState;
use crate::model::pause::PauseReason;

/// A backlog that takes less than this to work off is not worth a word.
const LAG_SECONDS: i64 = 30;
const LAG_RECORDS: i64 = 1000;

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
    pub pauses: Vec<Paused>,
}

impl Survey {
    pub async fn take(ledger: &Ledger) -> Result<Self, Problem> {
        let mut status = status::status(ledger).await?;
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
            is_file_current: ledger.is_file_current().await?,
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
    pub fn concerns(&self, rate: i64) -> Vec<String> {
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
