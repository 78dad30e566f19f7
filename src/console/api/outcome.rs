//! What every change answers, and its preview too.

use std::collections::BTreeMap;

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;

use crate::admin::Released;
use crate::admin::queue::{self, Task};
use crate::console::auth::Visit;
use crate::console::problem::{Answer, Problem};
use crate::console::words::counted;
use crate::engine::RehearsedStep;

#[derive(Default, Serialize, ToSchema)]
pub struct Outcome {
    /// False for a dry run, which has changed nothing.
    pub done: bool,
    /// What will happen, or has happened, in one sentence.
    pub summary: String,
    pub details: Vec<String>,
    /// How many events it is about.
    pub events: Option<u64>,
    /// Events, by what became of them or would.
    pub counts: BTreeMap<&'static str, u64>,
    /// What the handlers would write.
    pub steps: Vec<RehearsedStep>,
    /// Send it with the real request, which then does no more than this dry run has shown.
    pub consent: Option<String>,
    /// The id of the job that does the work.
    pub job: Option<i64>,
}

impl Outcome {
    pub fn preview(summary: impl Into<String>) -> Self {
        Self {
            summary: summary.into(),
            ..Self::default()
        }
    }

    pub fn done(summary: impl Into<String>) -> Self {
        Self {
            done: true,
            ..Self::preview(summary)
        }
    }

    pub async fn queued(visit: &Visit, task: &Task, events: u64) -> Result<Self, Problem> {
        let id = queue::add(visit.ledger(), task, events).await?;
        visit.site.note_new_job();
        Ok(Self {
            job: Some(id),
            events: Some(events),
            ..Self::done(format!("Job {id} has started. It goes on if you leave."))
        })
    }

    pub fn with_released(mut self, released: Released) -> Self {
        if released.events > 0 {
            let failed = match released.failed {
                0 => String::new(),
                failed => format!(", of which {failed} failed"),
            };
            self.summary += &format!(
                " That released {}{failed}.",
                counted(released.events, "held event")
            );
            self.counts.insert("released", released.events);
        }
        self
    }
}

/// Runs a change or its dry run.
pub async fn change<F>(
    visit: Visit,
    work: impl FnOnce(Visit) -> F + Send + 'static,
) -> Answer<Outcome>
where
    F: Future<Output = Result<Outcome, Problem>>,
{
    let site = visit.site.clone();
    let outcome = visit.run(work).await;
    // One that has failed may have got halfway.
    if outcome.as_ref().map_or(true, |outcome| outcome.done) {
        site.measure_anew();
    }
    outcome.map(Json)
}
