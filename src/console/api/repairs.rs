//! Retries, corrects and discards failures. Those that are named by id are dealt with at once, and a group by a job.

use std::num::NonZeroUsize;

use axum::Json;
use axum::extract::Path;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::failure::{find, is_message, lens};
use super::failures::Filter;
use super::outcome::{Outcome, change};
use crate::admin::failures::{
    Choice, ONLY_WHEN_NAMED, discard as discarding, list, retry as retrying,
};
use crate::admin::queue::{Bounds, Bulk, Task};
use crate::admin::record::{self, Decision};
use crate::console::auth::{Operator, Visit};
use crate::console::payload::Corrected;
use crate::console::problem::{Answer, Problem};
use crate::console::sight::Fault;
use crate::console::words::{Figure, counted};
use crate::model::outcome::{self, FailureReason};

const MOST_IDS: usize = 500;
const MAY_BE_REPEATS: &str =
    "Mind that these may be repeats, or out of turn. A retry applies or sends them all the same.";
const DISCARDING: &str = "Their payloads are erased, and their ids count as done, so they will not apply if they come again. This cannot be undone.";

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Chosen {
    /// Up to 500.
    #[serde(default)]
    ids: Vec<i64>,
    /// Instead of `ids`: every failure that passes `filter`.
    #[serde(default)]
    all: bool,
    #[serde(default)]
    filter: Filter,
    /// With `all`, at most this many a second.
    #[schema(value_type = Option<u64>, minimum = 1)]
    rate: Option<NonZeroUsize>,
    #[serde(default)]
    dry_run: bool,
    consent: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Correction {
    /// The whole body, as text.
    payload: String,
    #[serde(default)]
    dry_run: bool,
}

impl Chosen {
    fn choice(&self, visit: &Visit) -> Result<Choice, Problem> {
        if self.all != self.ids.is_empty() || self.ids.len() > MOST_IDS {
            return Err(Problem::bad_request(
                "it is not clear which failures are meant",
                format!("give up to {MOST_IDS} `ids`, or else `all: true`"),
            ));
        }
        let agreed = self.agreed()?.unwrap_or_default();
        Ok(Choice {
            ids: self.ids.clone(),
            all: self.all,
            last_id: agreed.last_id,
            unchanged_since: agreed.unchanged_since,
            ..self.filter.clone().choice(visit.sight())?
        })
    }

    fn consent_to(&self, bounds: &Bounds) -> String {
        URL_SAFE_NO_PAD.encode(json!([self.filter, bounds]).to_string())
    }

    fn agreed(&self) -> Result<Option<Bounds>, Problem> {
        let Some(consent) = &self.consent else {
            return Ok(None);
        };
        let text = URL_SAFE_NO_PAD.decode(consent).unwrap_or_default();
        match serde_json::from_slice::<(Value, Bounds)>(&text) {
            Ok((filter, bounds)) if filter == json!(self.filter) => Ok(Some(bounds)),
            _ => Err(Problem::bad_request(
                "`consent` is not that of a dry run with this filter",
                "make one",
            )),
        }
    }

    /// `describe` gives the preview for so many failures.
    async fn as_job(
        &self,
        visit: &Visit,
        task: fn(Bulk) -> Task,
        describe: impl Fn(&str) -> Outcome,
    ) -> Result<Outcome, Problem> {
        let mut task = task(Bulk {
            choice: self.choice(visit)?,
            rate: self.rate.map(usize::from),
        });
        let bounds = task.fix_failures(visit.ledger()).await?;
        let events = bounds.events;
        // One that was being parked during the dry run can lie within its bounds.
        if self.agreed()?.is_some_and(|agreed| events > agreed.events) {
            return Err(Problem::conflict(
                "more failures match than the dry run has shown",
                "look again",
            ));
        }
        if events == 0 {
            return Err(Problem::conflict(
                "no failure is left that this could be done to",
                "reload the list; those that may be repeats are retried only by their cause or their id",
            ));
        }
        if !self.dry_run {
            return Outcome::queued(visit, &task, events).await;
        }
        Ok(Outcome {
            events: Some(events),
            consent: Some(self.consent_to(&bounds)),
            ..describe(&counted(events, "failure"))
        })
    }
}

/// Apply failed events, and send failed messages, now
#[utoipa::path(post, path = "/failures/retry", request_body = Chosen, security(("token" = ["operator"])), responses((status = OK, body = Outcome)))]
pub async fn retry(Operator(visit): Operator, Json(chosen): Json<Chosen>) -> Answer<Outcome> {
    change(visit, move |visit| async move {
        let choice = chosen.choice(&visit)?;
        if !chosen.all {
            return retry_now(&visit, choice, None, chosen.dry_run).await;
        }
        let caveat = match choice.reason {
            Some(reason) if ONLY_WHEN_NAMED.contains(&reason) => MAY_BE_REPEATS,
            Some(_) => "Each is applied at most once. Those that still fail stay in the list.",
            None => "Each is applied at most once. Those that may be repeats, or out of turn, are left out.",
        };
        let describe = |failures: &str| Outcome {
            details: vec![caveat.to_owned()],
            ..Outcome::preview(format!("This will retry {failures}, as a job that you can cancel."))
        };
        chosen.as_job(&visit, Task::Retry, describe).await
    })
    .await
}

/// Replace a failed event's body, and retry it. The original is kept
#[utoipa::path(post, path = "/failures/{id}/correct", request_body = Correction, security(("token" = ["operator"])), responses((status = OK, body = Outcome)))]
pub async fn correct(
    Operator(visit): Operator,
    Path((_, id)): Path<(String, i64)>,
    Json(correction): Json<Correction>,
) -> Answer<Outcome> {
    change(visit, move |visit| async move {
        let row = find(&visit, id).await?;
        if is_message(&row) {
            return Err(Problem::conflict(
                "an outgoing message cannot be corrected",
                "retry or discard it",
            ));
        }
        let stored = list::show(visit.ledger(), &row).await?.payload;
        if find(&visit, id).await?.changed_at != row.changed_at {
            return Err(Problem::conflict(
                "someone has just corrected it",
                "look at it again",
            ));
        }
        let Corrected { body, replaced } =
            lens(&visit, &row).correct(stored.as_deref().unwrap_or(b"null"), correction.payload)?;
        let choice = Choice {
            ids: vec![id],
            ..Choice::default()
        };
        let mut outcome = retry_now(&visit, choice, Some(body), correction.dry_run).await?;
        let warning = |path| format!("The masked value at {path} is replaced or removed.");
        outcome.details.extend(replaced.iter().map(warning));
        Ok(outcome)
    })
    .await
}

async fn retry_now(
    visit: &Visit,
    choice: Choice,
    payload: Option<Vec<u8>>,
    dry_run: bool,
) -> Result<Outcome, Problem> {
    let ledger = visit.ledger();
    let failures = &choice.ids.clone()[..];
    let events = failures.len() as u64;
    let rows = list::open_by_id(ledger, &choice).await?;
    let mut steps = Vec::new();
    match (dry_run, failures, &payload) {
        (true, &[failure], _) => {
            record::add(ledger, Decision::Look { failure }).await?;
            steps = retrying::would_write(ledger, failure, payload.clone()).await?;
        }
        (true, ..) => {}
        (false, &[failure], Some(_)) => record::add(ledger, Decision::Correct { failure }).await?,
        (false, ..) => {
            record::add(
                ledger,
                Decision::Retry {
                    events,
                    failures,
                    job: None,
                },
            )
            .await?
        }
    }
    let report = retrying::retry(
        ledger,
        retrying::Request {
            choice,
            dry_run,
            payload,
        },
        |_| {},
    )
    .await?;
    if let Some(pause) = report.interrupted_by {
        return Err(crate::admin::Error::Paused(pause).into());
    }
    let mut outcome = of_report(visit, &report, dry_run);
    let may_be_repeat = |row: &list::Listed| {
        FailureReason::named(&row.reason).is_some_and(|own| ONLY_WHEN_NAMED.contains(&own))
    };
    if dry_run && rows.iter().any(may_be_repeat) {
        outcome.details.push(MAY_BE_REPEATS.to_owned());
    }
    if report.count(outcome::Outcome::Applied) > 0 {
        outcome.steps = steps
            .into_iter()
            .map(|step| visit.sight().step(step))
            .collect();
    }
    outcome.events = Some(events);
    Ok(outcome.with_released(report.released))
}

fn of_report(visit: &Visit, report: &retrying::Report, dry_run: bool) -> Outcome {
    let counts = outcome::Outcome::ALL
        .iter()
        .map(|&own| (own.name(), report.count(own)));
    let counts: Vec<(&str, u64)> = counts
        .chain([("sent", report.sent), ("skipped", report.skipped())])
        .filter(|(_, count)| *count > 0)
        .collect();
    let phrases: Vec<String> = counts
        .iter()
        .map(|(name, count)| format!("{} {name}", count.figure()))
        .collect();
    let mut outcome = match dry_run {
        _ if phrases.is_empty() => Outcome::done("Someone has dealt with it meanwhile."),
        true => Outcome::preview(format!("This would end with {}.", phrases.join(", "))),
        false => Outcome::done(format!("Retried: {}.", phrases.join(", "))),
    };
    outcome.counts = counts.into_iter().collect();
    for (id, failure) in &report.examples {
        let handler = failure
            .handler
            .and_then(|index| visit.site.pipeline().handlers.get(index));
        let fault = Fault {
            reason: failure.reason.name(),
            handler: handler.map(|handler| &*handler.name),
            subject: failure.subject.as_deref(),
            sqlstate: failure.sqlstate.as_deref(),
        };
        let message = visit.sight().message(&fault, &failure.message);
        outcome
            .details
            .push(format!("Failure {id} still fails: {message}"));
    }
    outcome
}

/// Erase failures' payloads, and treat their ids as done
#[utoipa::path(post, path = "/failures/discard", request_body = Chosen, security(("token" = ["operator"])), responses((status = OK, body = Outcome)))]
pub async fn discard(Operator(visit): Operator, Json(chosen): Json<Chosen>) -> Answer<Outcome> {
    change(visit, move |visit| async move {
        let describe = |failures: &str| Outcome {
            details: vec![DISCARDING.to_owned()],
            ..Outcome::preview(format!("This will discard {failures} for good."))
        };
        if chosen.all {
            return chosen.as_job(&visit, Task::Discard, describe).await;
        }
        let ledger = visit.ledger();
        let preview = discarding::preview(ledger, &chosen.choice(&visit)?).await?;
        let events = preview.events;
        let outcome = if chosen.dry_run {
            describe(&counted(events, "failure"))
        } else {
            record::add(
                ledger,
                Decision::Discard {
                    events,
                    failures: &chosen.ids,
                    job: None,
                },
            )
            .await?;
            let (discarded, released) = discarding::carry_out(ledger, preview, |_| {}).await?;
            let mut outcome =
                Outcome::done(format!("Discarded {}.", counted(discarded, "failure")));
            outcome.counts.insert("discarded", discarded);
            outcome.with_released(released)
        };
        Ok(Outcome {
            events: Some(events),
            ..outcome
        })
    })
    .await
}
