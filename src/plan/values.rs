//! The Postgres type of each of a handler's values, and how a statement spells the value.

use super::error::PlanError;
use crate::config::{Handler, Problem, Sql};
use crate::model::pause::Pause;
use crate::model::value::{Kind, PgType};
use crate::pg::catalog::Column;
use crate::pg::{self, Db};

/// The value in SQL, given how to write the text of each of its inputs.
pub fn expression(
    handler: &Handler,
    types: &[Option<PgType>],
    value: usize,
    text: &dyn Fn(usize) -> String,
) -> String {
    let computed = |sql: &Sql| {
        format!(
            "({})",
            sql.render(|input| expression(handler, types, input, text))
        )
    };
    let inner = handler
        .inline_sql(value)
        .map_or_else(|| text(value), computed);
    match &types[value] {
        Some(of_type) => format!("({inner}::{})", of_type.cast),
        None => inner,
    }
}

/// The value as a text that `convert_stored` reads, whatever the session's settings.
pub fn as_text(value: &str, of_type: &PgType) -> String {
    let cast = &of_type.cast;
    match of_type.kind {
        // JSON spells a time the same under any DateStyle.
        Kind::Date | Kind::Timestamp { .. } => format!("(to_json({value}::{cast}) #>> '{{}}')"),
        _ => format!("({value}::{cast}::text COLLATE \"C\")"),
    }
}

/// What orders values of the column: themselves, or their text if their type has no order.
pub fn sortable(value: &str, column: &Column) -> String {
    fn has_order(of_type: &PgType) -> bool {
        match &of_type.kind {
            Kind::Array { element, .. } => has_order(element),
            kind => !matches!(kind, Kind::Json { binary: false } | Kind::Other),
        }
    }
    if has_order(&column.of_type) {
        collated(value, column)
    } else {
        format!("({value}::text COLLATE \"C\")")
    }
}

/// The value, compared as the column's are.
pub fn collated(value: &str, column: &Column) -> String {
    match &column.collation {
        Some(collation) => format!("({value} COLLATE {})", collation.name),
        None => value.to_owned(),
    }
}

/// Gives each of the values that has no type the one of what it selects, or else text.
pub async fn type_as_text(
    db: Db<'_>,
    handler: &Handler,
    values: &[usize],
    types: &mut [Option<PgType>],
) -> Result<(), Pause> {
    for &value in values {
        if types[value].is_none() {
            types[value] =
                named_type(db, handler.values[value].field.own_type().unwrap_or("text")).await?;
        }
    }
    Ok(())
}

/// The values that are read from the event to make these, each once.
pub fn inputs(handler: &Handler, values: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut inputs: Vec<usize> = values
        .into_iter()
        .flat_map(|value| handler.inputs(value))
        .collect();
    inputs.sort_unstable();
    inputs.dedup();
    inputs
}

async fn named_type(db: Db<'_>, name: &str) -> Result<Option<PgType>, Pause> {
    match pg::types::named(db, name).await? {
        Some(found) => Ok(pg::types::resolve(db, &[found]).await?.pop()),
        None => Ok(None),
    }
}

/// The types that values name with `type`.
pub async fn declared_types(
    db: Db<'_>,
    handler: &Handler,
) -> Result<Vec<Option<PgType>>, PlanError> {
    let mut types = Vec::new();
    let mut problems = Vec::new();
    for value in &handler.values {
        let Some(name) = &value.type_name else {
            types.push(None);
            continue;
        };
        let found = named_type(db, name).await?;
        if found.is_none() {
            let fix = "name a Postgres type, such as bigint, numeric, text or timestamptz";
            problems.push(Problem::new(
                value.field.line,
                format!("there is no type `{name}`"),
                fix,
            ));
        }
        types.push(found);
    }
    PlanError::unless_empty(problems).map(|()| types)
}

/// Finds a type for each key and rank that feeds no column or parameter.
pub async fn type_remaining_guards(
    db: Db<'_>,
    handler: &Handler,
    types: &mut [Option<PgType>],
) -> Result<(), PlanError> {
    let mut problems = Vec::new();
    for (index, value) in handler.values.iter().enumerate() {
        if types[index].is_some() || !handler.is_guarding(index) {
            continue;
        }
        types[index] = match value.field.own_type() {
            Some(name) => named_type(db, name).await?,
            _ if handler.newest_by.values.contains(&index) => {
                let cause = format!(
                    "`{}` is a rank, and no column or parameter gives it a type",
                    value.name
                );
                problems.push(Problem::new(
                    value.field.line,
                    cause,
                    "add `type: bigint`, `type: timestamptz`, or whichever it is",
                ));
                None
            }
            _ => Some(PgType::identifier()),
        };
    }
    PlanError::unless_empty(problems)
}
