//! Lists failures, and groups them by their cause.

use std::sync::Arc;

use axum::Json;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::paging::{Listing, Page, Paging};
use crate::admin::failures::list::{self, Listed};
use crate::admin::failures::{Choice, Kind, TextSearch};
use crate::admin::time::parse_time;
use crate::console::auth::Visit;
use crate::console::problem::{Answer, Problem};
use crate::console::sight::{Fault, Sight};
use crate::console::site::Site;
use crate::model::outcome::{FailureReason, InboxState};

/// Causes that differ in a name from the payload could be as many as the failures.
const MOST_CAUSES: usize = 100;

/// Each that is given must hold. An unknown one is refused, so that a slip cannot widen a discard.
#[derive(Clone, Default, Serialize, Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    /// The id of a cause.
    pub cause: Option<String>,
    /// Default: waiting and dead.
    pub state: Option<InboxState>,
    pub reason: Option<FailureReason>,
    pub handler: Option<String>,
    pub source: Option<String>,
    /// The event's type.
    pub r#type: Option<String>,
    pub tenant: Option<String>,
    /// A time, or an age such as 2h.
    pub since: Option<String>,
    /// Text in its id, type, entity, tenant, handler or subject; or in its message, for those who see every message.
    pub q: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Causes {
    /// `null` until they have first been counted.
    pub measured_at: Option<Timestamp>,
    /// The hundred commonest.
    pub items: Vec<Cause>,
}

#[derive(Serialize, ToSchema)]
pub struct Cause {
    pub id: String,
    pub events: i64,
    pub state: String,
    pub reason: String,
    pub handler: Option<String>,
    /// The constraint, column or value at fault.
    pub subject: Option<String>,
    pub oldest: Timestamp,
    pub example_id: i64,
    pub example_message: String,
}

impl Filter {
    pub fn choice(self, sight: Sight) -> Result<Choice, Problem> {
        let since = self.since.as_deref().map(parse_time).transpose();
        let mut choice = Choice {
            state: self.state,
            reason: self.reason,
            handler: self.handler,
            source: self.source,
            event_type: self.r#type,
            tenant: self.tenant,
            since: since.map_err(|fix| Problem::bad_request("`since` is not a time", fix))?,
            search: self.q.map(|text| TextSearch {
                text: text.trim().to_owned(),
                in_messages: sight.sees_everything(),
            }),
            ..Choice::default()
        };
        if let Some(id) = &self.cause {
            let (state, reason, kind) = parse_cause(id)
                .filter(|&(state, reason, _)| {
                    choice.state.is_none_or(|own| own == state)
                        && choice.reason.is_none_or(|own| own == reason)
                })
                .ok_or_else(|| {
                    Problem::bad_request(
                        "there is no such cause, in that state and for that reason",
                        "take one from the list of causes",
                    )
                })?;
            (choice.state, choice.reason, choice.kind) = (Some(state), Some(reason), Some(kind));
        }
        Ok(choice)
    }
}

/// It holds all that it stands for, so a link to a cause works on any replica, and for good.
fn cause_id(cause: &list::Cause) -> String {
    let parts = serde_json::json!([
        cause.state,
        cause.reason,
        [cause.handler, cause.subject, cause.sqlstate]
    ]);
    URL_SAFE_NO_PAD.encode(parts.to_string())
}

fn parse_cause(id: &str) -> Option<(InboxState, FailureReason, Kind)> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(id).ok()?).ok()
}

impl Cause {
    fn new(cause: &list::Cause, sight: Sight) -> Self {
        let fault = Fault {
            reason: &cause.reason,
            handler: cause.handler.as_deref(),
            subject: cause.subject.as_deref(),
            sqlstate: cause.sqlstate.as_deref(),
        };
        Self {
            id: cause_id(cause),
            events: cause.events,
            state: cause.state.clone(),
            reason: cause.reason.clone(),
            handler: cause.handler.clone(),
            subject: cause.subject.clone(),
            oldest: cause.oldest,
            example_id: cause.example_id,
            example_message: sight.message(&fault, &cause.example_message),
        }
    }
}

/// The waiting and dead failures, grouped by their cause
#[utoipa::path(get, path = "/causes", security(("token" = ["viewer"])), responses((status = OK, body = Causes)))]
pub async fn causes(visit: Visit) -> Answer<Causes> {
    let count = |site: Arc<Site>| async move {
        let mut causes = list::summarize(&site.ledger, &Choice::default()).await?;
        causes.truncate(MOST_CAUSES);
        Ok(causes)
    };
    let measured = visit.measured(&visit.site.causes, count).await?;
    let causes = measured.iter().flat_map(|measured| &measured.value);
    Ok(Json(Causes {
        items: causes
            .map(|cause| Cause::new(cause, visit.sight()))
            .collect(),
        measured_at: measured.as_ref().map(|measured| measured.at),
    }))
}

/// Failures, newest first
#[utoipa::path(get, path = "/failures", params(Filter, Paging), security(("token" = ["viewer"])), responses((status = OK, body = Page<Listed>)))]
pub async fn failures(
    visit: Visit,
    Listing(filter, paging): Listing<Filter>,
) -> Answer<Page<Listed>> {
    let browse = move |visit: Visit| async move {
        let sight = visit.sight();
        let choice = filter.choice(sight)?;
        let (rows, next) =
            list::browse(visit.ledger(), &choice, paging.last(), paging.most()).await?;
        Ok(Json(Page {
            items: rows.into_iter().map(|row| sight.failure(row)).collect(),
            next: next.map(|id| id.to_string()),
        }))
    };
    visit.run(browse).await
}
