//! Fits the keys and ranks that are computed. They are needed before the handler's own statement.

use super::error::{PlanError, refused};
use super::footprint::Footprint;
use super::statement::{list, relation};
use super::values::{expression, inputs, type_as_text};
use crate::config::Handler;
use crate::model::value::{Kind, PgType};
use crate::pg::reach::Reach;
use crate::pg::{Db, Param, routines};

/// A query that takes an array for each of `inputs`, and returns the text of each of `outputs`.
#[derive(Debug, PartialEq)]
pub struct Computed {
    pub sql: String,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    reach: Reach,
    volatile_function: Option<String>,
}

impl Computed {
    pub async fn load(
        db: Db<'_>,
        handler: &Handler,
        types: &mut [Option<PgType>],
    ) -> Result<Option<Self>, PlanError> {
        let guarding = (0..handler.values.len()).filter(|&value| handler.is_guarding(value));
        let parts: Vec<_> = guarding
            .filter_map(|value| Some((value, handler.values[value].field.sql()?)))
            .collect();
        let Some(&(first, _)) = parts.first() else {
            return Ok(None);
        };
        // The outputs are NULL as yet. They give an expression without inputs a row for each event.
        let inputs = inputs(
            handler,
            parts
                .iter()
                .flat_map(|(_, sql)| sql.names_used())
                .chain([first]),
        );
        type_as_text(db, handler, &inputs, types).await?;
        // A subquery gives one value for each event, even where the expression returns a set.
        let text = list(&parts, |&(value, sql)| {
            let inner = sql
                .render(|input| expression(handler, types, input, &|input| format!("e.v{input}")));
            match &types[value] {
                // JSON spells a time the same under any DateStyle.
                Some(PgType {
                    kind: Kind::Date | Kind::Timestamp { .. },
                    cast,
                    ..
                }) => {
                    format!("to_json((SELECT {inner})::{cast}) #>> '{{}}'")
                }
                Some(PgType { cast, .. }) => format!("(SELECT {inner})::{cast}::text"),
                None => format!("(SELECT {inner})::text"),
            }
        });
        let sql = format!(
            "SELECT {text} FROM {} ORDER BY e.n",
            relation(&inputs, true)
        );
        let tried = db
            .query(&sql, &vec![&Vec::<&str>::new() as &dyn Param; inputs.len()])
            .await;
        let line = handler.values[first].field.line;
        db.tolerate(tried).await?.map_err(|refusal| {
            refused(
                &refusal,
                line,
                "a key or a rank cannot be computed",
                "correct its `sql` or its `type`",
            )
        })?;
        let mut reach = Reach::default();
        let for_one = format!("SELECT {text} FROM {}", relation(&inputs, false));
        reach.add(db, &for_one, inputs.len()).await?;
        Ok(Some(Self {
            reach,
            volatile_function: routines::volatile_function(db, &text).await?,
            sql,
            inputs,
            outputs: parts.into_iter().map(|(value, _)| value).collect(),
        }))
    }

    /// Why the values cannot be computed for a whole batch before its first write.
    pub fn needs_turn(&self, handlers: &[Footprint]) -> Option<String> {
        if let Some(function) = &self.volatile_function {
            return Some(format!("calls the volatile function {function}"));
        }
        if let Some(cause) = &self.reach.beyond {
            return Some(format!("may read any table: {cause}"));
        }
        let mut read = self.reach.tables.iter().map(|reached| &reached.table);
        let changed = read.find(|table| handlers.iter().any(|own| own.may_change(table)))?;
        Some(format!(
            "reads {}, which a handler may change",
            changed.name
        ))
    }
}
