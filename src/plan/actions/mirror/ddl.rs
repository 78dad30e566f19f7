//! The statements that give a table what it needs. None drops or narrows anything.

use super::place::{LONGEST_NAME, is_fit_name};
use crate::config::Limits;
use crate::decode::schema::Type;
use crate::model::needed::{NeededColumn, NeededTable};
use crate::model::value::{Kind, PgType};
use crate::pg::catalog::Table;
use crate::pg::quote;
use crate::plan::statement::list;

/// Each holds all the values of those before it.
const WHOLE_NUMBERS: [&str; 4] = ["smallint", "integer", "bigint", "numeric"];

pub fn create(needed: &NeededTable) -> String {
    let key = match &needed.key[..] {
        [] => String::new(),
        key => format!(", PRIMARY KEY ({})", list(key, |name| quote(name))),
    };
    format!(
        "CREATE TABLE {} ({}{key})",
        needed.name,
        list(&needed.columns, definition)
    )
}

/// `None` if the table has all that is needed by now.
pub fn alter(needed: &NeededTable, table: &Table) -> Option<String> {
    let clause = |own: &NeededColumn| match table.column(&own.name) {
        None => Some(format!("ADD COLUMN {}", definition(own))),
        // A table that another replica has just made stays as it is, until an event says otherwise.
        Some(column) => {
            let wider = own
                .of_type
                .as_ref()
                .filter(|name| needed.exists && is_wider(name, &column.of_type))?;
            Some(format!("ALTER COLUMN {} TYPE {wider}", quote(&own.name)))
        }
    };
    let clauses: Vec<String> = needed.columns.iter().filter_map(clause).collect();
    (!clauses.is_empty()).then(|| format!("ALTER TABLE {} {}", table.name, clauses.join(", ")))
}

/// Why the change must be left to a person. `tables` counts those in the schema.
pub fn objection(
    needed: &NeededTable,
    table: Option<&Table>,
    tables: usize,
    limits: Limits,
) -> Option<String> {
    let is_new = |own: &&NeededColumn| table.is_none_or(|table| table.column(&own.name).is_none());
    let columns =
        table.map_or(0, |table| table.columns.len()) + needed.columns.iter().filter(is_new).count();
    Some(if !needed.has_types() {
        "the record has no type for a column; send schemas, or give that value a `type`".into()
    } else if !needed.columns.iter().all(|own| is_fit_name(&own.name)) {
        format!(
            "a field's name is empty, has a control character, or is over {LONGEST_NAME} bytes; rename it in `values`"
        )
    } else if columns > limits.columns {
        format!("the table would have {columns} columns; raise limits.columns")
    } else if table.is_none() && tables >= limits.tables {
        format!("the schema has {tables} tables already; raise limits.tables")
    } else {
        return None;
    })
}

/// The type that the column would need to hold every value of the field, if that is another.
#[inline]
pub fn wider_type(column: &PgType, field: &Type) -> Option<&'static str> {
    let name = match (field, &column.kind) {
        (Type::Plain(name), Kind::Integer { .. } | Kind::Float { .. }) => name,
        (_, Kind::Integer { .. }) if field.decimal_places().is_some() => "numeric",
        (_, Kind::Numeric) if field.decimal_places()? > places(column)? => "numeric",
        _ => return None,
    };
    is_wider(name, column).then_some(name)
}

/// A domain's type is its owner's choice.
fn is_wider(name: &str, column: &PgType) -> bool {
    let rank = |name: &str| WHOLE_NUMBERS.iter().position(|own| *own == name);
    !column.is_domain
        && match column.kind {
            Kind::Integer { .. } => rank(name) > rank(&column.shown),
            Kind::Float { bits } => bits == 32 && name == "double precision",
            Kind::Numeric => name == "numeric" && places(column).is_some(),
            _ => false,
        }
}

/// The scale of `numeric(precision, scale)`.
fn places(column: &PgType) -> Option<i64> {
    column
        .shown
        .strip_suffix(')')?
        .rsplit_once(',')?
        .1
        .parse()
        .ok()
}

fn definition(column: &NeededColumn) -> String {
    let of_type = column
        .of_type
        .as_deref()
        .unwrap_or("/* its type in the source */");
    format!("{} {of_type}", quote(&column.name))
}
