//! Who did what.

use axum::Json;
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use super::paging::{Listing, Page, Paging};
use crate::admin::record::{self, Recorded};
use crate::console::auth::Visit;
use crate::console::problem::Answer;

#[derive(Clone, Copy, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Scope {
    /// False leaves out the looks at payloads.
    pub looks: Option<bool>,
}

/// The record of changes and of looks at payloads, newest first
#[utoipa::path(get, path = "/decisions", params(Scope, Paging), security(("token" = ["viewer"])), responses((status = OK, body = Page<Recorded>)))]
pub async fn decisions(
    visit: Visit,
    Listing(scope, paging): Listing<Scope>,
) -> Answer<Page<Recorded>> {
    let read = move |visit: Visit| async move {
        let with_looks = scope.looks.unwrap_or(true);
        let decisions =
            record::list(visit.ledger(), paging.last(), paging.most() + 1, with_looks).await?;
        Ok(Json(paging.page(decisions, |decision| decision.id)))
    };
    visit.run(read).await
}
