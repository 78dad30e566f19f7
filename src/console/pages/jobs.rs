//! Jobs, the forms that start them, and the record.

use askama::Template;
use axum::Json;
use axum::extract::Path;

use super::frame::Frame;
use super::render::{Rendered, render};
use crate::admin::queue::{Job, State, Task};
use crate::admin::rebuild::{self, Difference, Row};
use crate::admin::record::Recorded;
use crate::console::api::paging::{Listing, Page, Unfiltered};
use crate::console::api::record::Scope;
use crate::console::api::{jobs, record};
use crate::console::auth::Visit;
use crate::console::words::{Cells, Figure, Moment, Prose};

#[derive(Template)]
#[template(path = "jobs.html")]
struct ListPage {
    frame: Frame,
    page: Page<Job>,
}

#[derive(Template)]
#[template(path = "job.html")]
struct JobPage {
    frame: Frame,
    job: Job,
}

#[derive(Template)]
#[template(path = "record.html")]
struct RecordPage {
    frame: Frame,
    scope: Scope,
    page: Page<Recorded>,
}

trait Shown {
    fn title(&self) -> String;
}

impl Shown for Job {
    fn title(&self) -> String {
        let subject = match &self.handlers[..] {
            [] => super::words::counted(self.total as u64, "failure"),
            handlers => handlers.join(", "),
        };
        format!(
            "{} of {subject}",
            self.kind.sentence().trim_end_matches('.')
        )
    }
}

impl JobPage {
    fn may_cancel(&self) -> bool {
        self.job.is_open()
            && (self.frame.is_admin() || self.frame.is_operator() && self.job.is_about_failures())
    }

    fn differing_rows(&self) -> i64 {
        self.job
            .report
            .differences
            .iter()
            .map(Difference::rows)
            .sum()
    }

    fn has_extra_rows(&self) -> bool {
        self.job
            .report
            .differences
            .iter()
            .any(|difference| difference.extra > 0)
    }

    /// That of a comparison or a rebuild which is done.
    fn finished_rebuild(&self) -> Option<&rebuild::Request> {
        match &self.job.task {
            Some(Task::Rebuild(request)) if self.job.state == State::Done => Some(request),
            _ => None,
        }
    }

    fn examples_of(&self, table: &str) -> Vec<&Row> {
        self.job
            .quotes
            .examples
            .iter()
            .filter(|row| row.table == table)
            .collect()
    }
}

pub async fn list(visit: Visit, listing: Listing<Unfiltered>) -> Rendered {
    let Json(page) = jobs::jobs(visit.clone(), listing).await?;
    render(&ListPage {
        frame: Frame::new(visit, "Jobs"),
        page,
    })
}

pub async fn one(visit: Visit, path: Path<(String, i64)>) -> Rendered {
    let Json(job) = jobs::job(visit.clone(), path).await?;
    render(&JobPage {
        frame: Frame::new(visit, "Jobs"),
        job,
    })
}

pub async fn record(visit: Visit, Listing(scope, paging): Listing<Scope>) -> Rendered {
    let Json(page) = record::decisions(visit.clone(), Listing(scope, paging)).await?;
    render(&RecordPage {
        frame: Frame::new(visit, "Record"),
        scope,
        page,
    })
}
