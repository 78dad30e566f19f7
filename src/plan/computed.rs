//! Fits the values that Postgres computes before a handler's own statement: lookups, keys and ranks
//! that are given as `sql`, and the `sql` values of a handler that merges.

use super::error::{PlanError, refused};
use super::footprint::Footprint;
use super::statement::relation;
use super::values::{as_text, expression, inputs, type_as_text};
use super::vetting;
use crate::config::{Handler, Problem, Sql};
use crate::model::value::PgType;
use crate::pg::reach::Reach;
use crate::pg::{Db, routines, types};

/// No table of a user's has this name.
pub const EVENT: &str = "\"counterfoil event\"";

#[derive(Debug, PartialEq)]
pub struct Computed {
    pub value: usize,
    /// Takes an array for each of `inputs`. Returns for each row the texts that it finds: at most two.
    pub sql: String,
    pub inputs: Vec<usize>,
    /// Whether a lookup finds a row for the texts of its parameters in the array `awaited` of [`EVENT`].
    pub is_found: String,
    pub reach: Reach,
    /// Set if equal inputs can give different results.
    pub volatile_function: Option<String>,
}

impl Computed {
    pub async fn all(
        db: Db<'_>,
        handler: &Handler,
        types: &mut [Option<PgType>],
    ) -> Result<Vec<Self>, PlanError> {
        let mut all = Vec::new();
        for (value, own) in handler.values.iter().enumerate() {
            // One with no type feeds nothing.
            let is_needed = handler.is_precomputed(value) && types[value].is_some();
            if let Some(sql) = own.field.sql().filter(|_| is_needed) {
                all.push(Self::load(db, handler, value, sql, types).await?);
            }
        }
        Ok(all)
    }

    async fn load(
        db: Db<'_>,
        handler: &Handler,
        value: usize,
        sql: &Sql,
        types: &mut [Option<PgType>],
    ) -> Result<Self, PlanError> {
        let own = &handler.values[value];
        // The value itself is NULL as yet. It gives an expression without inputs a row for each event.
        let inputs = inputs(handler, sql.names_used().into_iter().chain([value]));
        type_as_text(db, handler, &inputs, types).await?;

        let inner = sql.render(|input| {
            expression(handler, types, input, &|input| format!("{EVENT}.v{input}"))
        });
        let of_type = types[value].clone().unwrap_or_else(PgType::identifier);
        let texts = if own.lookup.is_some() {
            let text = as_text("found.value", &of_type);
            format!("ARRAY(SELECT {text} FROM ({inner}\n) AS found (value) LIMIT 2)")
        } else {
            // A subquery gives one value for each event, even where the expression returns a set.
            format!("ARRAY[{}]", as_text(&format!("(SELECT {inner})"), &of_type))
        };
        let query = |many| {
            let events = relation(&inputs, many);
            format!("SELECT {texts} FROM (SELECT * FROM {events}) AS {EVENT} ORDER BY n")
        };

        let tried = db
            .query_columns(&query(true), &vec![Vec::new(); inputs.len()])
            .await;
        db.tolerate(tried).await?.map_err(|refusal| {
            let (what, fix) = match own.lookup {
                Some(_) => (
                    format!("`{}` cannot be looked up", own.name),
                    "make it a SELECT of one column",
                ),
                None if handler.is_guarding(value) => (
                    "a key or a rank cannot be computed".to_owned(),
                    "correct its `sql` or its `type`",
                ),
                None => (
                    format!("`{}` cannot be computed", own.name),
                    "correct its `sql` or its `type`",
                ),
            };
            refused(&refusal, own.field.line, &what, fix)
        })?;
        let mut reach = Reach::default();
        reach.add(db, &query(false), inputs.len()).await?;
        let awaited = |input: usize| {
            let earlier = inputs
                .iter()
                .filter(|&&other| other != value && other <= input);
            format!("{EVENT}.awaited[{}]", earlier.count())
        };
        Ok(Self {
            is_found: format!(
                "EXISTS ({}\n)",
                sql.render(|input| expression(handler, types, input, &awaited))
            ),
            value,
            sql: query(true),
            volatile_function: routines::volatile_function(db, &inner).await?,
            inputs,
            reach,
        })
    }

    /// The values that its SQL names.
    pub fn parameters(&self) -> impl Iterator<Item = usize> {
        self.inputs
            .iter()
            .copied()
            .filter(|&input| input != self.value)
    }

    /// Why a key or a rank cannot be computed for a whole batch before its first write.
    pub fn needs_turn(&self, handler: &Handler, handlers: &[Footprint]) -> Option<String> {
        if !handler.is_guarding(self.value) || handler.values[self.value].lookup.is_some() {
            return None;
        }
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

/// Gives each parameter of a lookup that feeds no column, and has no `type`, the one that Postgres infers.
pub async fn type_lookups(
    db: Db<'_>,
    handler: &Handler,
    known: &mut [Option<PgType>],
) -> Result<(), PlanError> {
    for value in handler.values.iter().filter(|value| value.lookup.is_some()) {
        let Some(sql) = value.field.sql() else {
            continue;
        };
        let line = value.field.line;
        let used = sql.names_used();
        let parameter = |input: usize| {
            let number = 1 + used
                .iter()
                .position(|&other| other == input)
                .unwrap_or_default();
            match &known[input] {
                Some(of_type) => format!("${number}::{}", of_type.cast),
                None => format!("${number}"),
            }
        };
        let prepared = vetting::prepare(db, line, &sql.render(parameter)).await?;
        let columns = prepared.columns().len();
        if columns != 1 {
            let cause = format!("the lookup of `{}` returns {columns} columns", value.name);
            return Err(Problem::new(line, cause, "make it a SELECT of one column").into());
        }
        let wanted: Vec<_> = prepared
            .params()
            .iter()
            .map(|of_type| (of_type.oid(), -1))
            .collect();
        for (&input, of_type) in used.iter().zip(types::resolve(db, &wanted).await?) {
            let is_column = handler.values[input].store && handler.action.table().is_some();
            if !is_column {
                known[input].get_or_insert(of_type);
            }
        }
    }
    Ok(())
}
