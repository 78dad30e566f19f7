//! Finds, with one query, all the events of a batch that an upsert's CHECK and NOT NULL constraints
//! would refuse. Writing them would name one in each transaction.

use crate::config::{Handler, Pipeline, WhenAbsent, WriteMode};
use crate::model::outcome::{Failure, FailureReason};
use crate::pg::catalog::Column;
use crate::pg::{Db, quote};
use crate::plan::statement::{list, relation};
use crate::plan::{Plan, Step};

/// A condition over the table's columns under which a row is refused.
struct Rule {
    broken_if: String,
    /// Indexes into the handler's values.
    values: Vec<usize>,
    failure: Failure,
}

/// Whether screening can find others like it.
pub fn could_find(failure: &Failure) -> bool {
    matches!(failure.sqlstate.as_deref(), Some("23502" | "23514"))
}

/// Each step comes with a number for its event. Returns those numbers, with why they would fail.
pub async fn refused(
    db: Db<'_>,
    pipeline: &Pipeline,
    plan: &Plan,
    steps: &[(usize, &Step)],
) -> Result<Vec<(usize, Failure)>, tokio_postgres::Error> {
    let mut refused = Vec::new();
    for (index, handler) in pipeline.handlers.iter().enumerate() {
        let fed = fed_columns(handler, plan, index);
        let rules = rules(plan, index, &fed);
        let steps: Vec<_> = steps
            .iter()
            .filter(|(_, step)| step.handler == index && !step.deletes)
            .collect();
        let is_read =
            |(value, _): &&(usize, &Column)| rules.iter().any(|rule| rule.values.contains(value));
        let read: Vec<_> = fed.iter().filter(is_read).collect();
        if read.is_empty() || steps.is_empty() {
            continue;
        }
        let values: Vec<usize> = read.iter().map(|(value, _)| *value).collect();
        let row = list(
            read,
            |(
                value,
                Column {
                    name,
                    of_type,
                    collation,
                    ..
                },
            )| {
                let collate = collation
                    .as_ref()
                    .map(|collation| format!(" COLLATE {}", collation.name));
                format!(
                    "e.v{value}::{}{} AS {}",
                    of_type.cast,
                    collate.unwrap_or_default(),
                    quote(name)
                )
            },
        );
        let cases: String = (0..)
            .zip(&rules)
            .map(|(place, rule)| format!(" WHEN {} THEN {place}", rule.broken_if))
            .collect();
        // No column can be called `ctid`.
        let sql = format!(
            "SELECT * FROM (SELECT ctid, CASE{cases} END AS rule FROM (SELECT e.n AS ctid, {row} FROM {}) AS t) AS judged
             WHERE rule IS NOT NULL",
            relation(&values, true)
        );
        let columns: Vec<_> = values
            .iter()
            .map(|&value| steps.iter().map(|(_, step)| step.row.cell(value)).collect())
            .collect();
        for row in db.query_columns(&sql, &columns).await? {
            let place = row.try_get::<_, i64>(0)? as usize - 1;
            let rule = row.try_get::<_, i32>(1)? as usize;
            refused.push((
                steps[place].0,
                rules[rule].failure.clone().in_handler(index),
            ));
        }
    }
    Ok(refused)
}

/// The columns that get their value exactly as it is cast. There are none unless every event
/// reaches the table: Postgres checks a proposed row even when the stored one is newer.
fn fed_columns<'a>(handler: &Handler, plan: &'a Plan, index: usize) -> Vec<(usize, &'a Column)> {
    let planned = &plan.handlers[index];
    let may_skip = handler.reads_changes
        || handler.max_age.is_some()
        || plan.has_business_key(index)
        || plan.uses_guard_table(index);
    let write = planned
        .work
        .write()
        .filter(|write| is_whole_row(handler) && !write.table.has_triggers);
    let Some(write) = write.filter(|_| !may_skip && planned.computed.is_none()) else {
        return Vec::new();
    };
    let fed = |(value, of_type): (usize, &Option<_>)| {
        let column = write.column(&handler.values[value])?;
        let is_exact = !column.of_type.constrained || column.of_type.cast == column.of_type.shown;
        (of_type.as_ref() == Some(&column.of_type) && is_exact).then_some((value, column))
    };
    planned.types.iter().enumerate().filter_map(fed).collect()
}

/// Whether each event proposes one row, all of whose values are known here.
fn is_whole_row(handler: &Handler) -> bool {
    let is_plain = |value: usize| {
        handler.inline_sql(value).is_none()
            && !matches!(handler.values[value].field.when_absent, WhenAbsent::Keep)
    };
    handler.action.mode() == Some(WriteMode::Upsert)
        && handler.for_each.is_none()
        && (0..handler.values.len()).all(is_plain)
}

/// In the order in which Postgres checks them.
fn rules(plan: &Plan, index: usize, fed: &[(usize, &Column)]) -> Vec<Rule> {
    let Some(table) = plan.handlers[index].work.write().map(|write| &write.table) else {
        return Vec::new();
    };
    let failure = |code: &str, subject: &str, message: String| Failure {
        sqlstate: Some(code.to_owned()),
        ..Failure::new(FailureReason::Constraint, message).about(subject)
    };
    let not_null =
        fed.iter()
            .filter(|(_, column)| column.not_null)
            .map(|(value, Column { name, .. })| Rule {
                broken_if: format!("num_nulls({}) > 0", quote(name)),
                values: vec![*value],
                failure: failure(
                    "23502",
                    name,
                    format!(
                        "null value in column \"{name}\" of {} violates not-null constraint",
                        table.name
                    ),
                ),
            });
    let value_of = |name: &String| {
        fed.iter()
            .find(|(_, column)| column.name == *name)
            .map(|(value, _)| *value)
    };
    let checks = table.constraints.iter().filter_map(|constraint| {
        let (name, expression) = constraint.check.as_ref()?;
        Some(Rule {
            broken_if: format!("({expression}) IS FALSE"),
            values: constraint
                .columns
                .iter()
                .map(value_of)
                .collect::<Option<_>>()?,
            failure: failure(
                "23514",
                name,
                format!(
                    "new row for {} violates check constraint \"{name}\"",
                    table.name
                ),
            ),
        })
    });
    not_null.chain(checks).collect()
}
