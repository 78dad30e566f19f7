//! The failures by cause and as a list, and one failure.

use askama::Template;
use axum::Json;
use axum::extract::Path;

use super::frame::Frame;
use super::render::{Rendered, render};
use crate::admin::failures::list::Listed;
use crate::console::api::failure::{self, FailureInFull};
use crate::console::api::failures::{self, Cause, Causes, Filter};
use crate::console::api::paging::{Listing, Page};
use crate::console::auth::Visit;
use crate::console::words::{Figure, Moment, Prose};
use crate::model::outcome::{FailureReason, InboxState};

#[derive(Template)]
#[template(path = "failures.html")]
struct ListPage {
    frame: Frame,
    filter: Filter,
    is_first: bool,
    causes: Causes,
    page: Page<Listed>,
}

#[derive(Template)]
#[template(path = "failure.html")]
struct FailurePage {
    frame: Frame,
    full: FailureInFull,
}

/// A filter with a choice of values, each with whether it is chosen.
struct Menu<'a> {
    name: &'static str,
    /// What no choice means.
    blank: &'static str,
    options: Vec<(&'a str, bool)>,
}

impl<'a> Menu<'a> {
    fn new(
        name: &'static str,
        blank: &'static str,
        chosen: Option<&'a str>,
        values: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let mut values: Vec<&str> = values.into_iter().collect();
        // An address may hold any value, and the form must not drop it.
        values.extend(chosen.filter(|chosen| !values.contains(chosen)));
        let options = values
            .into_iter()
            .map(|value| (value, Some(value) == chosen))
            .collect();
        Self {
            name,
            blank,
            options,
        }
    }
}

impl ListPage {
    fn menus(&self) -> Vec<Menu<'_>> {
        let Self { filter, frame, .. } = self;
        let handlers = frame
            .pipeline()
            .handlers
            .iter()
            .map(|handler| &*handler.name);
        let sources = frame.pipeline().sources.iter().map(|source| &*source.name);
        let states = ["waiting", "dead", "held", "discarded", "resolved"];
        let reasons = FailureReason::NAMES.iter().copied();
        let mut menus = vec![
            Menu::new(
                "handler",
                "Any handler",
                filter.handler.as_deref(),
                handlers,
            ),
            Menu::new("source", "Any source", filter.source.as_deref(), sources),
            Menu::new(
                "since",
                "Any age",
                filter.since.as_deref(),
                ["1h", "24h", "7d"],
            ),
        ];
        // A cause has its own.
        if filter.cause.is_none() {
            menus.insert(
                0,
                Menu::new(
                    "state",
                    "Waiting or dead",
                    filter.state.map(InboxState::name),
                    states,
                ),
            );
            menus.insert(
                1,
                Menu::new(
                    "reason",
                    "Any reason",
                    filter.reason.map(FailureReason::name),
                    reasons,
                ),
            );
        }
        menus
    }

    /// The filters that are set.
    fn filters(&self) -> Vec<(String, String)> {
        let query = serde_urlencoded::to_string(&self.filter).unwrap_or_default();
        serde_urlencoded::from_str(&query).unwrap_or_default()
    }

    /// Those of them that have no field in the form.
    fn other_filters(&self) -> Vec<(String, String)> {
        let mut filters = self.filters();
        filters.retain(|(name, _)| ["cause", "type", "tenant"].contains(&name.as_str()));
        filters
    }

    fn shown_causes(&self) -> Vec<&Cause> {
        let is_unfiltered = self.is_first && self.filters().is_empty();
        let is_shown =
            |cause: &&Cause| is_unfiltered || self.filter.cause.as_ref() == Some(&cause.id);
        self.causes.items.iter().filter(is_shown).collect()
    }

    fn is_open_list(&self) -> bool {
        self.filter.state.is_none_or(|state| is_open(state.name()))
    }

    fn older(&self) -> Option<String> {
        Some(
            self.frame
                .next("/failures", &self.filter, self.page.next.as_ref()?),
        )
    }
}

impl FailurePage {
    fn is_open(&self) -> bool {
        is_open(&self.full.failure.state)
    }

    fn can_be_discarded(&self) -> bool {
        self.is_open() || self.full.failure.state == InboxState::Held.name()
    }

    fn editable(&self) -> Option<&str> {
        let text = self.full.payload.as_ref()?.text.as_deref();
        text.filter(|_| self.is_open() && !self.full.is_message)
    }
}

fn is_open(state: &str) -> bool {
    matches!(
        InboxState::named(state),
        Some(InboxState::Waiting | InboxState::Dead)
    )
}

pub async fn list(visit: Visit, Listing(filter, paging): Listing<Filter>) -> Rendered {
    let rows = failures::failures(visit.clone(), Listing(filter.clone(), paging));
    let (Json(causes), Json(page)) = tokio::try_join!(failures::causes(visit.clone()), rows)?;
    render(&ListPage {
        frame: Frame::new(visit, "Failures"),
        filter,
        is_first: paging.is_first(),
        causes,
        page,
    })
}

pub async fn one(visit: Visit, path: Path<(String, i64)>) -> Rendered {
    let Json(full) = failure::failure(visit.clone(), path).await?;
    render(&FailurePage {
        frame: Frame::new(visit, "Failures"),
        full,
    })
}
