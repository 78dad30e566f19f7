//! An event's story, and an entity's timeline.

use askama::Template;
use axum::Json;

use super::frame::Frame;
use super::render::{Rendered, render};
use crate::admin::explain::Receipt;
use crate::console::api::paging::Listing;
use crate::console::api::search::{self, Found, Wanted};
use crate::console::auth::Visit;
use crate::console::words::{Cells, Figure, Moment, Prose};

#[derive(Template)]
#[template(path = "search.html")]
struct SearchPage {
    frame: Frame,
    wanted: Wanted,
    found: Found,
}

pub async fn search(visit: Visit, Listing(wanted, paging): Listing<Wanted>) -> Rendered {
    let Json(found) = search::search(visit.clone(), Listing(wanted.clone(), paging)).await?;
    render(&SearchPage {
        frame: Frame::new(visit, ""),
        wanted,
        found,
    })
}
