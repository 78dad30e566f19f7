//! What the scheduler and the executor need of an action. They know nothing else about it.

use super::footprint::Footprint;
use super::statement::{Size, Statement};
use super::step::Step;
use crate::config::Handler;

pub trait Action {
    fn footprint<'a>(&'a self, handler: &Handler) -> Footprint<'a>;

    /// What to send, in this order, for jobs of one form.
    fn statements(&self, form: &Form) -> Vec<Statement>;

    fn deed<'a>(&self, _step: &'a Step) -> Deed<'a> {
        Deed::Write
    }

    /// Whether each of a step's items is a job of its own.
    fn splits(&self, handler: &Handler, step: &Step) -> bool {
        handler.for_each.is_some() && !step.deletes
    }

    /// Whether its statements can take many jobs, although those must keep their order.
    fn can_loop(&self) -> bool {
        false
    }

    /// Whether a version may go unwritten, where the `kept` one of its key is written. It must not
    /// if Postgres could refuse it alone, since its event would then wrongly count as applied.
    fn can_skip(&self, _skipped: &Step, _kept: &Step) -> bool {
        false
    }

    /// Whether the newer version writes every column that the older one does.
    fn covers(&self, _newer: &Step, _older: &Step) -> bool {
        true
    }

    /// Whether Postgres must still check a version that is skipped, with `Deed::Probe`.
    fn needs_probe(&self, _skipped: &Step, _kept: &Step, _is_stale: bool) -> bool {
        false
    }

    /// Whether a version that is stale need not reach Postgres at all.
    fn can_drop_unseen(&self, _step: &Step) -> bool {
        false
    }
}

/// What jobs must have in common to share their statements.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Form<'a> {
    pub deed: Deed<'a>,
    pub size: Size,
    /// A retried event came before any that it now meets, so it loses a tie.
    pub wins_ties: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Deed<'a> {
    Write,
    /// Has Postgres check a version that is not written.
    Probe,
    Delete,
    /// A delete that lacks its key, and finds its row by other columns.
    DeleteMatching {
        tries: &'a [Vec<usize>],
        must_prove: Option<&'a str>,
    },
    /// A write whose table and columns depend on its event. The numbers are places among the columns.
    Dynamic(Columns<'a>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Columns<'a> {
    pub table: &'a str,
    pub deletes: bool,
    pub written: Vec<usize>,
    pub kept_if_large: Vec<usize>,
    /// A column of a delete's key that only finding the row can show to be true.
    pub must_prove: Option<&'a str>,
}
