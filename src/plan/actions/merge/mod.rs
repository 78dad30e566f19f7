//! An `upsert` or an `update` whose events combine column by column.
//!
//! The handlers of one table's rows form a `family`. Before a batch is scheduled, `row` works out what
//! each event changes, given those before it. Those changes become the handlers' steps, which `sql` writes.

pub mod change;
pub mod family;
mod fit;
pub mod row;
mod sql;
pub mod stored;

use std::sync::Arc;

pub use self::fit::{is_constrained, join_families};

use self::family::Family;
use self::sql::Writer;
use super::write::Write;
use crate::config::Handler;
use crate::plan::action::{Action, Deed, Form};
use crate::plan::footprint::{Footprint, Order};
use crate::plan::statement::Statement;
use crate::plan::step::Step;

#[derive(Debug, PartialEq)]
pub struct Merged {
    pub write: Write,
    pub family: Arc<Family>,
    /// How many values the handler has. A change's cells follow theirs.
    pub width: usize,
    /// The key's columns, quoted.
    key_names: Vec<String>,
}

impl Merged {
    fn writer(&self, many: bool) -> Writer<'_> {
        Writer { merged: self, many }
    }

    /// Takes an array for each part of the key. See [`Writer::read`].
    pub fn read_rows(&self, with_values: bool) -> String {
        self.writer(true).read(with_values)
    }
}

impl Action for Merged {
    fn footprint(&self, handler: &Handler) -> Footprint<'_> {
        let mut footprint = self.write.footprint(handler);
        // Its versions are folded before they are scheduled.
        footprint.folds = false;
        footprint.locks_in_order = self.family.keeps_state || self.family.can_propose;
        if footprint.order == Order::ByKey {
            footprint.brakes = self.family.unfolded_because.iter().cloned().collect();
        }
        if let Some(home) = &mut footprint.home {
            home.private_columns = None;
        }
        footprint
    }

    fn statements(&self, form: &Form) -> Vec<Statement> {
        let writer = self.writer(form.size.is_many());
        vec![match form.deed {
            Deed::Delete => writer.delete(),
            _ => writer.write(),
        }]
    }

    fn deed<'a>(&self, step: &'a Step) -> Deed<'a> {
        if step.deletes {
            Deed::Delete
        } else {
            Deed::Write
        }
    }

    /// Each of a step's items is the change to one row.
    fn splits(&self, _: &Handler, _: &Step) -> bool {
        true
    }
}
