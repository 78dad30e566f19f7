//! A queued job at work: what it has done so far.

use std::cell::{Cell, RefCell};

use serde_json::json;

use super::{Quotes, Report, State};
use crate::admin::{Error, Ledger, Progress};
use crate::ledger::queue::Lease;
use crate::pg::Db;

pub(super) struct Run<'a> {
    pub ledger: &'a Ledger,
    pub lease: Lease,
    pub progress: Cell<Progress>,
    pub report: RefCell<Report>,
    pub quotes: RefCell<Quotes>,
}

impl Run<'_> {
    /// The job's state, or `None` if another process has taken it over.
    pub async fn save(&self) -> Result<Option<State>, Error> {
        let Progress { done, total } = self.progress.get();
        let report = json!(*self.report.borrow());
        let save = async |db: Db<'_>| {
            self.lease
                .save(db, (done as i64, total as i64), &report)
                .await
        };
        Ok(self.ledger.store.transact(save).await?)
    }

    pub fn count(&self, name: &str, events: u64) {
        if events > 0 {
            *self
                .report
                .borrow_mut()
                .counts
                .entry(name.to_owned())
                .or_default() += events;
        }
    }
}
