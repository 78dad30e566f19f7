//! `insert`: adds a row for each event, by COPY where it can.

use super::target::Target;
use crate::config::{Handler, Problem};
use crate::model::value::PgType;
use crate::pg::{Db, privileges};
use crate::plan::action::{Action, Form};
use crate::plan::error::PlanError;
use crate::plan::footprint::{Footprint, Order};
use crate::plan::statement::{Answer, Loss, Statement, list, relation};

#[derive(Debug, PartialEq)]
pub struct Insert {
    pub target: Target,
    can_copy: bool,
}

impl Insert {
    pub async fn compile(
        db: Db<'_>,
        handler: &Handler,
        name: &str,
        types: &mut [Option<PgType>],
    ) -> Result<Self, PlanError> {
        let target = Target::compile(db, handler, name, types).await?;
        if target.columns.is_empty() {
            return Err(Problem::new(
                handler.action_line,
                "`insert` has no column to write",
                "add `values`",
            )
            .into());
        }
        let table = &target.table;
        let fed = target.columns.iter().map(|own| own.column.name.as_str());
        privileges::require_sequences(db, table, fed.collect()).await?;
        // COPY takes each text as its column's type, and passes by rules.
        let is_verbatim = target.columns.iter().all(|own| {
            handler.inline_sql(own.value).is_none()
                && types[own.value].as_ref() == Some(&own.column.of_type)
        });
        let can_copy = is_verbatim && !table.has_row_security && !table.interference.has_rules;
        Ok(Self { target, can_copy })
    }
}

impl Action for Insert {
    fn footprint(&self, _: &Handler) -> Footprint<'_> {
        let mut footprint = self.target.footprint(Order::Appended, false);
        if footprint.order == Order::Arrival {
            return footprint;
        }
        let is_written = |name: &String| {
            self.target
                .columns
                .iter()
                .any(|own| own.column.name == *name)
        };
        let mut indexes = self.target.table.indexes.iter();
        footprint.may_collide =
            indexes.any(|index| index.is_computed || index.columns.iter().any(is_written));
        // A row that is never written again cannot move from one parent to another.
        footprint.key = self.target.fed.clone();
        footprint
    }

    fn statements(&self, form: &Form) -> Vec<Statement> {
        let Target {
            table,
            columns,
            inputs,
            ..
        } = &self.target;
        let names = list(columns, |own| own.name.clone());
        let loss = Loss::possible("INSERT", table.interference.on_insert, false);
        if form.size.is_many() && self.can_copy && loss.is_none() {
            let sql = format!("COPY {} ({names}) FROM STDIN", table.name);
            let values = columns.iter().map(|own| own.value).collect();
            return vec![Statement::new(sql, values, Answer::Copy)];
        }
        let sql = format!(
            "INSERT INTO {} ({names}) OVERRIDING SYSTEM VALUE SELECT {} FROM {}",
            table.name,
            list(columns, |own| own.incoming.clone()),
            relation(inputs, form.size.is_many())
        );
        vec![Statement::new(
            sql,
            inputs.clone(),
            loss.map_or(Answer::Nothing, Answer::Inserted),
        )]
    }
}
