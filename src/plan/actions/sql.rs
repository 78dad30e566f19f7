//! `sql`: a user's statements, run for each event.

use crate::config::{Handler, SqlStatement};
use crate::model::value::PgType;
use crate::pg::reach::Reach;
use crate::pg::{Db, Param, types};
use crate::plan::action::{Action, Form};
use crate::plan::error::PlanError;
use crate::plan::footprint::{Brake, Footprint, Order};
use crate::plan::statement::{Answer, Statement, joined, list, literal, relation};
use crate::plan::values::{expression, inputs};
use crate::plan::vetting;

const CURSOR: &str = "counterfoil_events";

#[derive(Debug, PartialEq)]
pub struct Script {
    for_one: Vec<Statement>,
    /// Empty if the statements cannot run in a loop.
    looped: Vec<Statement>,
    pub reach: Reach,
}

impl Script {
    /// Gives each parameter that has no `type` the one that Postgres infers where it is first used.
    pub async fn compile(
        db: Db<'_>,
        handler: &Handler,
        statements: &[SqlStatement],
        value_types: &mut [Option<PgType>],
    ) -> Result<Self, PlanError> {
        let mut script = Self {
            for_one: Vec::new(),
            looped: Vec::new(),
            reach: Reach::default(),
        };
        let mut has_answers = false;
        for SqlStatement {
            sql,
            expect_rows,
            error,
            line,
        } in statements
        {
            let values = inputs(handler, sql.names_used());
            let render = |value_types: &[Option<PgType>]| {
                let parameter = |value: usize| {
                    let number = 1 + values
                        .iter()
                        .position(|&known| known == value)
                        .unwrap_or_default();
                    let cast = if value_types[value].is_some() {
                        "::text"
                    } else {
                        ""
                    };
                    format!("${number}{cast}")
                };
                sql.render(|value| expression(handler, value_types, value, &parameter))
            };
            let inferred = vetting::prepare(db, *line, &render(value_types)).await?;
            let wanted: Vec<_> = inferred
                .params()
                .iter()
                .map(|of_type| (of_type.oid(), -1))
                .collect();
            for (&value, of_type) in values.iter().zip(types::resolve(db, &wanted).await?) {
                value_types[value].get_or_insert(of_type);
            }
            let answer = match expect_rows {
                Some(rows) => Answer::Count {
                    expected: *rows as u64,
                    error: error.clone(),
                },
                None => Answer::Nothing,
            };
            let statement = Statement {
                is_query: !inferred.columns().is_empty(),
                ..Statement::new(render(value_types), values, answer)
            };
            has_answers |= expect_rows.is_some() || statement.is_query;
            vetting::check(db, *line, sql, &statement).await?;
            script
                .reach
                .add(db, &statement.sql, statement.values.len())
                .await?;
            script.for_one.push(statement);
        }
        if !has_answers {
            script.looped = in_loop(db, handler, statements, value_types).await?;
        }
        Ok(script)
    }
}

/// A cursor over many events, and a block that runs the statements for each. That spares a message
/// for each statement, which costs more than a small write does. Empty if Postgres refuses it.
async fn in_loop(
    db: Db<'_>,
    handler: &Handler,
    statements: &[SqlStatement],
    types: &[Option<PgType>],
) -> Result<Vec<Statement>, PlanError> {
    let values = inputs(
        handler,
        statements
            .iter()
            .flat_map(|statement| statement.sql.names_used()),
    );
    if values.is_empty() {
        return Ok(Vec::new());
    }
    // No column has such a name.
    let variable = |value: usize| format!("\"counterfoil value {value}\"");
    let run = |statement: &SqlStatement| {
        statement
            .sql
            .render(|value| expression(handler, types, value, &variable))
    };
    let block = format!(
        "DECLARE \"counterfoil cursor\" refcursor := '{CURSOR}'; {} text;
         BEGIN LOOP
             FETCH \"counterfoil cursor\" INTO {}; EXIT WHEN NOT FOUND;
             {}\n;
         END LOOP; CLOSE \"counterfoil cursor\"; END",
        joined(&values, " text; ", |&value| variable(value)),
        list(&values, |&value| variable(value)),
        joined(statements, "\n; ", run),
    );
    let block = format!(
        "DO {}",
        literal(&format!("#variable_conflict use_column\n{block}"))
    );
    let columns = list(&values, |value| format!("e.v{value}"));
    let cursor = format!(
        "DECLARE {CURSOR} NO SCROLL CURSOR FOR SELECT {columns} FROM {}",
        relation(&values, true)
    );

    let no_events = Vec::<&str>::new();
    db.execute(&cursor, &vec![&no_events as &dyn Param; values.len()])
        .await?;
    // Any refusal will do to fall back on single statements, also that of the language itself.
    let runs = db.execute(&block, &[]).await.is_ok();
    db.undo_probes().await?;
    let looped = vec![
        Statement::new(cursor, values, Answer::Nothing),
        Statement::new(block, Vec::new(), Answer::Loop),
    ];
    Ok(if runs { looped } else { Vec::new() })
}

impl Action for Script {
    fn footprint(&self, _: &Handler) -> Footprint<'_> {
        let mut footprint = Footprint::new(Order::Arrival);
        footprint.reach(&self.reach);
        footprint.brakes.push(Brake::new(
            "`sql` runs for each event",
            Some("use `batch_sql`, if the order of events does not matter"),
        ));
        if !self.can_loop() {
            let cause = "a statement returns rows, has `expect_rows` or takes no value, so each is sent on its own";
            footprint.brakes.push(Brake::new(cause, None));
        }
        footprint
    }

    fn statements(&self, form: &Form) -> Vec<Statement> {
        if form.size.is_many() {
            self.looped.clone()
        } else {
            self.for_one.clone()
        }
    }

    fn can_loop(&self) -> bool {
        !self.looped.is_empty()
    }
}
