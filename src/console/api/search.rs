//! Finds an event by its id, or an entity by its name.

use axum::Json;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::paging::{Listing, Paging};
use crate::admin::explain::{self, Explanation, Receipt};
use crate::admin::timeline::{self, Happening, HeldEntity};
use crate::admin::{Entity, Error};
use crate::console::auth::Visit;
use crate::console::problem::{Answer, Problem};
use crate::console::sight::Fault;

#[derive(Clone, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Wanted {
    /// An event's id, with spaces between its parts; a position such as orders/3@42; or an entity's name.
    #[serde(default)]
    pub q: String,
    /// Needed where the source defines one.
    pub tenant: Option<String>,
    /// Look only among this source's.
    pub source: Option<String>,
}

/// Either may be `null`, and a text may name both.
#[derive(Serialize, ToSchema)]
pub struct Found {
    pub event: Option<Explanation>,
    pub entity: Option<Timeline>,
}

#[derive(Serialize, ToSchema)]
pub struct Timeline {
    pub entity: String,
    /// The latest page of them, oldest first.
    pub events: Vec<Happening>,
    /// The cursor of the page of earlier events.
    pub next: Option<String>,
    /// What its held events wait for.
    pub waiting: Vec<HeldEntity>,
    /// Since when the source has had its `event.entity`.
    pub starts: Option<Timestamp>,
    /// Retention may have taken the applied events up to this time.
    pub pruned_to: Option<Timestamp>,
    pub erased_at: Option<Timestamp>,
}

/// A text that cannot be an id, or a name, is not one.
fn if_well_formed<T>(result: Result<T, Error>) -> Result<Option<T>, Problem> {
    match result {
        Err(Error::BadRequest { .. }) => Ok(None),
        other => Ok(Some(other?)),
    }
}

async fn event(visit: &Visit, wanted: &Wanted) -> Result<Option<Explanation>, Problem> {
    let whole = vec![wanted.q.clone()];
    let mut readings = vec![whole, wanted.q.split(' ').map(str::to_owned).collect()];
    readings.dedup();
    for id in readings {
        let request = explain::Request {
            id,
            tenant: wanted.tenant.clone(),
            source: wanted.source.clone(),
        };
        let found = if_well_formed(explain::explain(visit.ledger(), &request).await)?;
        if let Some(found) = found.filter(|found| !found.is_unknown()) {
            return Ok(Some(as_seen(visit, found)));
        }
    }
    Ok(None)
}

fn as_seen(visit: &Visit, mut found: Explanation) -> Explanation {
    let sight = visit.sight();
    found.inbox = found
        .inbox
        .into_iter()
        .map(|row| sight.failure(row))
        .collect();
    for receipt in &mut found.receipts {
        // A rank is a value of another event's payload.
        if let Receipt::Applied(applied) = receipt
            && !sight.sees_everything()
        {
            applied.beaten_by.clear();
        }
    }
    found
}

async fn entity(
    visit: &Visit,
    wanted: &Wanted,
    paging: Paging,
) -> Result<Option<Timeline>, Problem> {
    let entity = Entity {
        parts: vec![wanted.q.clone()],
        tenant: wanted.tenant.clone(),
        source: wanted.source.clone(),
    };
    let found = if_well_formed(timeline::timeline(visit.ledger(), &entity).await)?;
    let Some(mut found) =
        found.filter(|found| !found.events.is_empty() || found.erased_at.is_some())
    else {
        return Ok(None);
    };
    found
        .events
        .truncate(usize::try_from(paging.last()).unwrap_or(0));
    let earlier = found.events.len().saturating_sub(paging.most());
    let mut events = found.events.split_off(earlier);
    // What a held event waits for is in our own words.
    let failed = events.iter_mut().filter(|event| event.outcome != "held");
    for stored in failed.filter_map(|event| event.stored.as_mut()) {
        let fault = Fault {
            reason: &stored.reason,
            ..Fault::default()
        };
        stored.message = visit.sight().message(&fault, &stored.message);
    }
    Ok(Some(Timeline {
        entity: found.entity,
        events,
        next: (earlier > 0).then(|| earlier.to_string()),
        waiting: found.waiting,
        starts: found.starts,
        pruned_to: found.pruned_to,
        erased_at: found.erased_at,
    }))
}

/// What became of an event, or all that has happened to an entity
#[utoipa::path(get, path = "/search", params(Wanted, Paging), security(("token" = ["viewer"])), responses((status = OK, body = Found)))]
pub async fn search(visit: Visit, Listing(mut wanted, paging): Listing<Wanted>) -> Answer<Found> {
    wanted.q = wanted.q.trim().to_owned();
    let look = move |visit: Visit| async move {
        let (event, entity) =
            tokio::try_join!(event(&visit, &wanted), entity(&visit, &wanted, paging))?;
        Ok(Json(Found { event, entity }))
    };
    visit.run(look).await
}
