//! Starts backfills and rebuilds, and follows and cancels any job.

use std::num::NonZeroUsize;

use axum::Json;
use axum::extract::Path;
use jiff::Timestamp;
use serde::Deserialize;
use utoipa::ToSchema;

use super::outcome::{Outcome, change};
use super::paging::{Listing, Page, Paging, Unfiltered};
use crate::admin::queue::{self, Job, Quotes, Task};
use crate::admin::record::{self, Decision};
use crate::admin::time::parse_start;
use crate::admin::{backfill as backfilling, rebuild as rebuilding};
use crate::config::Role;
use crate::console::auth::{Admin, Operator, Visit};
use crate::console::problem::{Answer, Problem};
use crate::console::words::counted;

/// Each field is the command's flag of that name.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BackfillRequest {
    handler: String,
    from: Option<String>,
    #[schema(value_type = Option<u64>, minimum = 1)]
    rate: Option<NonZeroUsize>,
    emit: bool,
    any_order: bool,
    not_renamed: bool,
    force: bool,
    /// Only says what it would do.
    dry_run: bool,
}

/// Each field but the first three is the command's flag of that name.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RebuildRequest {
    handlers: Vec<String>,
    /// False starts a job that only compares, as the command's `--dry-run` does.
    repair: bool,
    /// Only says what it would do, and starts no job.
    dry_run: bool,
    partial: bool,
    from: Option<String>,
    #[schema(value_type = Option<u64>, minimum = 1)]
    rate: Option<NonZeroUsize>,
    any_order: bool,
    delete_extra: bool,
    fire_triggers: bool,
}

fn start_of(from: Option<&str>) -> Result<Option<Timestamp>, Problem> {
    let start = parse_start(from.unwrap_or("earliest"));
    Ok(start
        .map_err(|fix| Problem::bad_request("`from` is not a time", fix))?
        .0)
}

/// Run a handler over the events that it has not seen
#[utoipa::path(post, path = "/backfill", request_body = BackfillRequest, security(("token" = ["admin"])), responses((status = OK, body = Outcome)))]
pub async fn backfill(Admin(visit): Admin, Json(given): Json<BackfillRequest>) -> Answer<Outcome> {
    change(visit, move |visit| async move {
        let request = backfilling::Request {
            handler: given.handler,
            from: start_of(given.from.as_deref())?,
            rate: given.rate.map(usize::from),
            emit: given.emit,
            any_order: given.any_order,
            not_renamed: given.not_renamed,
            force: given.force,
            files: Vec::new(),
        };
        let handler = &request.handler;
        let Some(preview) = backfilling::preview(visit.ledger(), request.clone()).await? else {
            return Err(Problem::conflict(format!("`{handler}` has been backfilled already"), "there is nothing to do"));
        };
        if !given.dry_run {
            return Outcome::queued(&visit, &Task::Backfill(request), preview.events).await;
        }
        let events = counted(preview.events, "event");
        Ok(Outcome {
            events: Some(preview.events),
            details: preview.notes,
            ..Outcome::preview(format!(
                "This will run {handler} once over {events} that it has not seen, and over any that were ignored."
            ))
        })
    })
    .await
}

impl RebuildRequest {
    fn request(&self) -> Result<rebuilding::Request, Problem> {
        let refuse = |cause, fix| Err(Problem::bad_request(cause, fix));
        if self.handlers.is_empty() {
            return refuse(
                "no handler was chosen",
                "choose those whose tables are to be compared",
            );
        } else if self.from.is_some() && !self.partial {
            return refuse("`from` needs `partial`", "set that, or remove it");
        } else if self.delete_extra && self.partial {
            return refuse(
                "a partial rebuild deletes no row",
                "remove `delete_extra` or `partial`",
            );
        }
        Ok(rebuilding::Request {
            handlers: self.handlers.clone(),
            dry_run: !self.repair,
            partial: self.partial,
            from: start_of(self.from.as_deref())?,
            rate: self.rate.map(usize::from),
            any_order: self.any_order,
            delete_extra: self.delete_extra,
            fire_triggers: self.fire_triggers,
            files: Vec::new(),
        })
    }
}

/// Compare handlers' tables with their events, or repair the rows that differ
#[utoipa::path(post, path = "/rebuild", request_body = RebuildRequest, security(("token" = ["admin"])), responses((status = OK, body = Outcome)))]
pub async fn rebuild(Admin(visit): Admin, Json(given): Json<RebuildRequest>) -> Answer<Outcome> {
    change(visit, move |visit| async move {
        let request = given.request()?;
        let preview = rebuilding::preview(visit.ledger(), request.clone()).await?;
        if !given.dry_run {
            return Outcome::queued(&visit, &Task::Rebuild(request), preview.events).await;
        }
        let (tables, events) = (preview.tables().join(", "), counted(preview.events, "event"));
        let mut outcome = Outcome::preview(match given.repair {
            true => format!("This will make {tables} equal to {events}, and overwrite the rows that differ for good."),
            false => format!("This will compare {tables} with {events}, and change nothing."),
        });
        outcome.events = Some(preview.events);
        outcome.details = preview.notes;
        if given.repair && given.delete_extra {
            outcome.details.push("Rows that no event explains will be deleted.".to_owned());
        }
        if given.repair && !visit.ledger().is_file_current().await? {
            let caveat = "The console's pipeline file becomes the current one. The replicas have another, and will stand by until it is deployed.";
            outcome.details.push(caveat.to_owned());
        }
        Ok(outcome)
    })
    .await
}

/// Jobs, newest first, without the values that they quote
#[utoipa::path(get, path = "/jobs", params(Paging), security(("token" = ["viewer"])), responses((status = OK, body = Page<Job>)))]
pub async fn jobs(
    visit: Visit,
    Listing(Unfiltered {}, paging): Listing<Unfiltered>,
) -> Answer<Page<Job>> {
    let read = move |visit: Visit| async move {
        let mut jobs = queue::list(visit.ledger(), paging.last(), paging.most() + 1).await?;
        jobs.iter_mut()
            .for_each(|job| job.quotes = Quotes::default());
        Ok(Json(paging.page(jobs, |job| job.id)))
    };
    visit.run(read).await
}

async fn find(visit: &Visit, id: i64) -> Result<Job, Problem> {
    queue::one(visit.ledger(), id).await?.ok_or_else(|| {
        Problem::not_found(
            format!("there is no job {id}, or it has ended and is no longer kept"),
            "see the record",
        )
    })
}

/// One job. An operator also gets examples of the rows that differ, and that goes on the record
#[utoipa::path(get, path = "/jobs/{id}", security(("token" = ["viewer"])), responses((status = OK, body = Job)))]
pub async fn job(visit: Visit, Path((_, id)): Path<(String, i64)>) -> Answer<Job> {
    let read = move |visit: Visit| async move {
        let mut job = find(&visit, id).await?;
        let sight = visit.sight();
        let Quotes { examples, message } = std::mem::take(&mut job.quotes);
        if sight.sees_payloads() && (!examples.is_empty() || message.is_some()) {
            record::add(visit.ledger(), Decision::LookAtJob { job: id }).await?;
            job.quotes = Quotes {
                examples: examples
                    .into_iter()
                    .map(|row| sight.row(row, &job.handlers))
                    .collect(),
                message: message.filter(|_| sight.sees_everything()),
            };
        }
        Ok(Json(job))
    };
    visit.run(read).await
}

/// Stop a job. For a backfill or a rebuild, that needs an admin
#[utoipa::path(post, path = "/jobs/{id}/cancel", security(("token" = ["operator"])), responses((status = OK, body = Outcome)))]
pub async fn cancel(
    Operator(visit): Operator,
    Path((_, id)): Path<(String, i64)>,
) -> Answer<Outcome> {
    change(visit, move |visit| async move {
        let job = find(&visit, id).await?;
        if !job.is_about_failures() {
            visit.require(Role::Admin)?;
        }
        queue::cancel(visit.ledger(), &job).await?;
        Ok(Outcome::done(
            "Cancelled. What it has applied or discarded stays so.",
        ))
    })
    .await
}
