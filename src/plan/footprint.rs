//! What an action says of itself, so that the plan can tell what it conflicts with.

use serde::Serialize;
use utoipa::ToSchema;

use super::operand::Operand;
use crate::pg::catalog::Table;
use crate::pg::reach::Reach;

/// Which of a handler's own jobs must keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Those of one key. The others share a statement.
    ByKey,
    /// All, but neighbours with different keys may share a statement.
    Neighbours,
    /// All, but they share a statement, which adds their rows in that order.
    Appended,
    /// All.
    Arrival,
    /// None. They share one statement, after every other handler's.
    Last,
}

/// Why a handler runs slower than it could.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Brake {
    pub cause: String,
    pub fix: Option<&'static str>,
}

pub struct Footprint<'a> {
    pub order: Order,
    /// Whether a batch may write only the newest of a key's versions.
    pub folds: bool,
    /// Whether two keys can collide in another unique index, and are reordered all the same.
    pub may_collide: bool,
    /// Whether a statement locks its rows in the order of their keys. An UPDATE leaves that to Postgres.
    pub locks_in_order: bool,
    pub tables: Vec<Touch<'a>>,
    /// Why it may touch any table.
    pub beyond: Option<String>,
    /// What tells one job's rows from another's.
    pub key: Vec<Fed>,
    /// Set if each job writes rows of just this table, which have the job's `key`.
    pub home: Option<Home<'a>>,
    pub brakes: Vec<Brake>,
}

pub struct Touch<'a> {
    pub table: &'a Table,
    pub writes: bool,
    /// Whether it deletes rows, or changes a column that a foreign key refers to.
    pub removes: bool,
}

pub struct Home<'a> {
    pub table: &'a Table,
    /// The columns whose value is known before the statement runs.
    pub columns: &'a [Fed],
    /// Whether `key` finds one row.
    pub has_row_key: bool,
    pub changes_referenced_column: bool,
    /// The columns that it writes besides the key, if nothing else of the row bears on what it does.
    pub private_columns: Option<Vec<String>>,
}

/// A column, and the value that feeds it.
#[derive(Clone, Debug, PartialEq)]
pub struct Fed {
    pub column: String,
    pub operand: Operand,
}

impl Brake {
    pub fn new(cause: impl Into<String>, fix: Option<&'static str>) -> Self {
        Self {
            cause: cause.into(),
            fix,
        }
    }
}

impl<'a> Footprint<'a> {
    /// One that touches nothing yet.
    pub fn new(order: Order) -> Self {
        Self {
            order,
            folds: false,
            may_collide: false,
            locks_in_order: true,
            tables: Vec::new(),
            beyond: None,
            key: Vec::new(),
            home: None,
            brakes: Vec::new(),
        }
    }

    /// Adds a table, with all that its triggers may do.
    pub fn touch(&mut self, touch: Touch<'a>) {
        let Table {
            name,
            links,
            interference,
            ..
        } = touch.table;
        if let Some(trigger) = links.far_trigger.as_ref().filter(|_| touch.writes) {
            self.beyond = Some(format!(
                "the trigger {trigger} of {name} may touch any table"
            ));
        } else if let Some(function) = links.far_function.as_ref().filter(|_| touch.writes) {
            self.beyond = Some(format!(
                "the function {function} of {name} may read any table"
            ));
        } else if let Some(meddler) = interference.meddler.as_ref().filter(|_| touch.writes) {
            self.beyond = Some(format!("the {meddler} of {name} may touch any table"));
        } else if touch.removes && links.cascades_to_triggers {
            self.beyond = Some(format!(
                "a delete from {name} cascades to a table with triggers"
            ));
        }
        self.tables.push(touch);
    }

    /// Whether one event's write can change what the next event reads in the table.
    pub fn may_change(&self, table: &Table) -> bool {
        self.order != Order::Last && self.beyond.is_some() || self.is_known_to_change(table)
    }

    /// The same, by the tables that it names.
    pub fn is_known_to_change(&self, table: &Table) -> bool {
        let changes = |touch: &Touch| {
            let may_cascade = touch.removes || touch.table.links.inherits;
            touch.table.root == table.root || may_cascade && touch.table.is_related_to(table)
        };
        let mut written = self.tables.iter().filter(|touch| touch.writes);
        self.order != Order::Last && written.any(changes)
    }

    /// Adds what a user's SQL touches.
    pub fn reach(&mut self, reach: &'a Reach) {
        for reached in &reach.tables {
            let writes = reached.is_written;
            self.touch(Touch {
                table: &reached.table,
                writes,
                removes: writes,
            });
        }
        self.beyond = reach.beyond.clone().or(self.beyond.take());
    }
}
