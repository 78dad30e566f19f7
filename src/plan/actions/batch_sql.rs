//! `batch_sql`: a user's statement, run once for all of a batch's events.

use tokio_postgres::types::Type;

use crate::config::{Handler, Problem, Sql};
use crate::model::value::PgType;
use crate::pg::reach::Reach;
use crate::pg::{Db, quote};
use crate::plan::action::{Action, Form};
use crate::plan::error::PlanError;
use crate::plan::footprint::{Brake, Footprint, Order};
use crate::plan::statement::{Answer, Statement, list, relation};
use crate::plan::values::{expression, inputs, type_as_text};
use crate::plan::vetting;

/// Also what `emit` compiles to.
#[derive(Debug, PartialEq)]
pub struct BatchSql {
    pub for_one: Statement,
    pub for_many: Statement,
    pub reach: Reach,
    /// Whether it must see the tables as each event has left them.
    pub is_ordered: bool,
}

impl BatchSql {
    /// Puts the relation `events`, with a column for each value, in front of the statement.
    pub async fn compile(
        db: Db<'_>,
        handler: &Handler,
        sql: &Sql,
        types: &mut [Option<PgType>],
    ) -> Result<Self, PlanError> {
        let values = inputs(handler, 0..handler.values.len());
        if values.is_empty() {
            let cause = "`batch_sql` has no values to make `events` of";
            return Err(Problem::new(handler.action_line, cause, "add `values`").into());
        }
        type_as_text(db, handler, &values, types).await?;
        let columns = list(0..handler.values.len(), |value| {
            let expression = expression(handler, types, value, &|input| format!("e.v{input}"));
            format!("{expression} AS {}", quote(&handler.values[value].name))
        });
        let statement = |many| {
            let events = format!(
                "events AS (SELECT {columns} FROM {})",
                relation(&values, many)
            );
            Statement::new(sql.with_query(&events), values.clone(), Answer::Nothing)
        };
        let mut for_one = statement(false);
        vetting::check(db, handler.action_line, sql, &for_one).await?;
        let prepared = db
            .client
            .prepare_typed(&for_one.sql, &vec![Type::TEXT; values.len()])
            .await?;
        for_one.is_query = !prepared.columns().is_empty();
        let mut reach = Reach::default();
        reach.add(db, &for_one.sql, values.len()).await?;
        Ok(Self {
            for_one,
            for_many: statement(true),
            reach,
            is_ordered: false,
        })
    }
}

impl Action for BatchSql {
    fn footprint(&self, _: &Handler) -> Footprint<'_> {
        let mut footprint = Footprint::new(Order::Last);
        footprint.reach(&self.reach);
        if self.is_ordered {
            footprint.order = Order::Arrival;
            footprint.brakes.push(Brake::new(
                "a computed value reads the database",
                Some("compute it from the event alone"),
            ));
        }
        footprint
    }

    fn statements(&self, form: &Form) -> Vec<Statement> {
        vec![
            if form.size.is_many() {
                &self.for_many
            } else {
                &self.for_one
            }
            .clone(),
        ]
    }
}
