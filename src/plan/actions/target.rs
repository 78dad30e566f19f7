//! The table that a handler's values feed, and how they feed it.

use super::fit;
use crate::config::{Handler, Problem};
use crate::model::value::{Kind, PgType};
use crate::pg::catalog::{Column, Table};
use crate::pg::interference::Meddling;
use crate::pg::reach::Reach;
use crate::pg::{Db, quote};
use crate::plan::error::PlanError;
use crate::plan::footprint::{Brake, Fed, Footprint, Home, Order, Touch};
use crate::plan::operand::Operand;
use crate::plan::statement::{list, relation};
use crate::plan::values::{expression, inputs, type_as_text};

#[derive(Debug, PartialEq)]
pub struct Target {
    pub table: Table,
    /// In the table's order.
    pub columns: Vec<Written>,
    /// The values that the columns are made from.
    pub inputs: Vec<usize>,
    /// The columns whose value no statement computes.
    pub fed: Vec<Fed>,
    /// What its computed values read.
    pub reach: Reach,
}

#[derive(Debug, PartialEq)]
pub struct Written {
    pub value: usize,
    pub column: Column,
    /// Quoted.
    pub name: String,
    /// The event's value, over the relation `e`.
    pub incoming: String,
}

impl Target {
    /// Gives each stored value that has no `type` its column's.
    pub async fn compile(
        db: Db<'_>,
        handler: &Handler,
        name: &str,
        types: &mut [Option<PgType>],
    ) -> Result<Self, PlanError> {
        let table = fit::table(db, handler, name).await?;
        let value_of = |column: &Column| {
            let mut values = handler.values.iter();
            values.position(|value| value.store && value.name == column.name)
        };
        let stored: Vec<(usize, &Column)> = table
            .columns
            .iter()
            .filter_map(|column| Some((value_of(column)?, column)))
            .collect();
        let mut fed = Vec::new();
        for &(value, column) in &stored {
            let declared = types[value]
                .take()
                .filter(|declared| !adds_nothing(declared, column));
            let of_type = types[value].insert(declared.unwrap_or_else(|| column.of_type.clone()));
            if handler.inline_sql(value).is_none() {
                fed.push(Fed {
                    column: column.name.clone(),
                    operand: Operand::of_column(value, of_type, Some(column), true),
                });
            }
        }
        let inputs = inputs(handler, stored.iter().map(|(value, _)| *value));
        type_as_text(db, handler, &inputs, types).await?;

        let written = |(value, column): (usize, &Column)| Written {
            value,
            name: quote(&column.name),
            column: column.clone(),
            incoming: expression(handler, types, value, &|input| format!("e.v{input}")),
        };
        let columns: Vec<Written> = stored.into_iter().map(written).collect();
        let computed = columns
            .iter()
            .filter(|own| handler.inline_sql(own.value).is_some());
        let computed = list(computed, |own| own.incoming.clone());
        let mut reach = Reach::default();
        if !computed.is_empty() {
            let sql = format!("SELECT {computed} FROM {}", relation(&inputs, false));
            reach.add(db, &sql, inputs.len()).await?;
        }
        Ok(Self {
            table,
            columns,
            inputs,
            fed,
            reach,
        })
    }

    /// For an action that keeps this `order` unless its rows interact, and finds no row by a key.
    pub fn footprint(&self, order: Order, removes: bool) -> Footprint<'_> {
        let table = &self.table;
        let mut footprint = Footprint::new(order);
        footprint.reach(&self.reach);
        footprint.touch(Touch {
            table,
            writes: true,
            removes,
        });
        if let Some(brake) = self.rows_interact() {
            footprint.order = Order::Arrival;
            footprint.brakes.push(brake);
            return footprint;
        }
        footprint.home = Some(Home {
            table,
            columns: &self.fed,
            has_row_key: false,
            changes_referenced_column: false,
            private_columns: None,
        });
        footprint
    }

    /// Why a row must be written before the next one's statement begins.
    fn rows_interact(&self) -> Option<Brake> {
        let Table { name, links, .. } = &self.table;
        let reads_own_table = self
            .reach
            .tables
            .iter()
            .any(|read| read.table.is_related_to(&self.table));
        let cause = if let Some(trigger) = &links.far_trigger {
            format!("the trigger {trigger} of {name} may look at other rows")
        } else if let Some(function) = &links.far_function {
            format!("a default or a CHECK of {name} calls {function}, which may read other rows")
        } else if self.table.referenced.contains(&self.table.root) {
            format!("{name} has a foreign key to itself")
        } else if reads_own_table || self.reach.beyond.is_some() {
            format!("a computed value may read {name}")
        } else {
            return None;
        };
        Some(Brake::new(cause, None))
    }
}

/// For an action whose ledger must agree with the table, and which cannot check each write.
pub fn require_plain_writes(handler: &Handler, table: &Table) -> Result<(), Problem> {
    let interference = &table.interference;
    let drops_deletes = handler.deletes_rows() && interference.on_delete != Meddling::None;
    let (cause, fix) = if interference.on_write() != Meddling::None || drops_deletes {
        (
            "a trigger or a rule may drop a write",
            "make it return NEW, or OLD for a delete",
        )
    } else if interference.hides_rows {
        (
            "row security may hide rows from this role",
            "give the role a policy with USING (true), or BYPASSRLS",
        )
    } else {
        return Ok(());
    };
    let cause = format!(
        "`{}` must know what {} holds, and {cause}",
        handler.name, table.name
    );
    Err(Problem::new(handler.action_line, cause, fix))
}

/// A `type` of the column's own kind would only hide that a rank is stored.
fn adds_nothing(declared: &PgType, column: &Column) -> bool {
    match (&declared.kind, &column.of_type.kind) {
        (Kind::Integer { .. }, Kind::Integer { .. }) | (Kind::Text, Kind::Text) => true,
        _ => declared.cast == column.of_type.cast,
    }
}
