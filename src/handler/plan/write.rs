//! Fits an `upsert` handler to its table.

use super::folding::Folding;
use super::{HandlerPlan, PlanError, Work, refused};
use crate::config::{Clause, DeleteWhen, EventPart, Handler, Problem, Selector, Test, Value, suggest};
use crate::handler::compare::Operand;
use crate::handler::statements::{Mapping, UpsertSql, list};
use crate::store::catalog::{self, Column, Table};
use crate::store::{Db, quote};
use crate::value::{Kind, PgType};

#[derive(Debug, PartialEq)]
pub struct Upsert {
    pub table: Table,
    /// Whether the row holds the rank without loss, so that the statement itself can compare it.
    pub ranks_in_row: bool,
    pub folding: Folding,
    pub sql: UpsertSql,
}

impl Upsert {
    /// The column that the value feeds.
    pub fn column(&self, value: &Value) -> Option<&Column> {
        self.table.column(&value.name).filter(|_| value.store)
    }

    pub fn stores_whole(&self, value: &Value, of_type: &Option<PgType>) -> bool {
        self.column(value).zip(of_type.as_ref()).is_some_and(|(column, of_type)| column.of_type.cast == of_type.cast)
    }
}

/// A key is compared as its column's type, which decides the row. A rank keeps its own `type`.
pub fn operand(value: usize, of_type: &PgType, column: Option<&Column>, is_key: bool) -> Operand {
    let own = Operand::new(value, of_type);
    match column {
        Some(column) if column.of_type.cast == of_type.cast => Operand { collation: column.collation.clone(), ..own },
        Some(column) if is_key => Operand {
            kind: column.of_type.kind.clone(),
            cast: format!("{}::{}", own.cast, column.of_type.cast),
            collation: column.collation.clone(),
            is_own_text: false,
            value,
        },
        _ => own,
    }
}

/// Gives each stored value that has no `type` its column's. The statements come later, once the
/// table's other handlers are known.
pub async fn load(
    db: Db<'_>,
    handler: &Handler,
    name: &str,
    types: &mut [Option<PgType>],
) -> Result<Upsert, PlanError> {
    let line = handler.action_line;
    let Some(table) = catalog::table(db, name).await? else {
        let nearest = suggest(name, catalog::table_names(db).await?.iter().map(String::as_str));
        let fix = if nearest.ends_with('?') { &nearest } else { "create it, or name it with its schema" };
        return Err(Problem::new(line, format!("there is no table `{name}`"), fix).into());
    };
    if !table.is_plain {
        return Err(Problem::new(
            line,
            format!("{} is not a table", table.name),
            "name the table beneath it, or write to it with `sql`",
        )
        .into());
    }
    let mut problems = column_problems(handler, &table);
    // A misspelt column would also be reported as unfed, and as a key with no index.
    if problems.is_empty() {
        problems.extend(unfed_columns(handler, &table).chain(key_problem(handler, &table)));
    }
    PlanError::unless_empty(problems)?;

    for (value, of_type) in handler.values.iter().zip(types.iter_mut()).filter(|(value, _)| value.store) {
        let Some(column) = table.column(&value.name) else { continue };
        // A `type` of the column's own kind adds nothing, and would hide that a rank is stored.
        let adds_nothing = |declared: &PgType| match (&declared.kind, &column.of_type.kind) {
            (Kind::Integer { .. }, Kind::Integer { .. }) | (Kind::Text, Kind::Text) => true,
            _ => declared.cast == column.of_type.cast,
        };
        if of_type.as_ref().is_none_or(adds_nothing) {
            *of_type = Some(column.of_type.clone());
        }
    }
    let folding = Folding::of(handler, &table, types);
    Ok(Upsert { table, ranks_in_row: false, folding, sql: UpsertSql::default() })
}

fn column_problems(handler: &Handler, table: &Table) -> Vec<Problem> {
    let problem = |value: &Value| {
        let (name, line) = (&value.name, value.field.line);
        match table.column(name) {
            None => {
                let fix = suggest(name, table.columns.iter().map(|column| column.name.as_str()));
                let fix =
                    if fix.ends_with('?') { fix } else { format!("add the column, set `store: false`, or {fix}") };
                Some(Problem::new(line, format!("{} has no column `{name}`", table.name), fix))
            }
            Some(column) if column.is_generated => Some(Problem::new(
                line,
                format!("the column `{name}` of {} is generated", table.name),
                "remove the value",
            )),
            Some(_) => None,
        }
    };
    handler.values.iter().filter(|value| value.store).filter_map(problem).collect()
}

fn unfed_columns<'a>(handler: &'a Handler, table: &'a Table) -> impl Iterator<Item = Problem> + 'a {
    let is_fed = |column: &Column| handler.values.iter().any(|value| value.store && value.name == column.name);
    table.required_columns().filter(move |column| !is_fed(column) && !only_deletes(handler)).map(
        |Column { name, .. }| {
            let cause = format!("the column `{name}` of {} is NOT NULL, and no value feeds it", table.name);
            Problem::new(
                handler.action_line,
                cause,
                format!("add `{name}: $.field` to the values, or give the column a default"),
            )
        },
    )
}

/// Whether `delete_when` names every type that the handler takes.
fn only_deletes(handler: &Handler) -> bool {
    let Some(DeleteWhen::Condition(condition)) = &handler.delete_when else { return false };
    let [Clause::Tests { selector: Selector::Event(EventPart::Type), tests, .. }] = &condition.0[..] else {
        return false;
    };
    let [Test::OneOf(deleting)] = &tests[..] else { return false };
    let deletes = |kind: &String| deleting.iter().any(|literal| literal.datum().text().is_ok_and(|text| text == *kind));
    !handler.types.is_empty() && handler.types.iter().all(deletes)
}

fn key_problem(handler: &Handler, table: &Table) -> Option<Problem> {
    let key: Vec<&String> = handler.key.values.iter().map(|&value| &handler.values[value].name).collect();
    let mut usable = table.indexes.iter().filter(|index| index.can_arbitrate).map(|index| &index.columns);
    if usable.clone().any(|columns| columns.len() == key.len() && key.iter().all(|name| columns.contains(name))) {
        return None;
    }
    let columns = list(&key, |name| quote(name));
    let alternative =
        usable.next().map(|columns| format!("use `key: [{}]`, or ", columns.join(", "))).unwrap_or_default();
    let cause = format!(
        "{} has no unique index on exactly ({columns}); a partial or deferrable one does not count",
        table.name
    );
    Some(Problem::new(
        handler.key.line,
        cause,
        format!("{alternative}run CREATE UNIQUE INDEX ON {} ({columns})", table.name),
    ))
}

/// Writes an upsert's statements, and has Postgres plan them without running them.
pub async fn write_statements(
    db: Db<'_>,
    handler: &Handler,
    planned: &mut HandlerPlan,
    ranks_of_row: &[Vec<String>],
) -> Result<(), PlanError> {
    let Work::Upsert(upsert) = &mut planned.work else { return Ok(()) };
    let stored = planned.types.iter().enumerate().filter(|&(value, _)| handler.values[value].store);
    let mapping = Mapping {
        table: &upsert.table.name,
        stored: stored.filter_map(|(value, of_type)| Some((value, of_type.as_ref()?.cast.as_str()))).collect(),
        names: handler.values.iter().map(|value| value.name.as_str()).collect(),
        key: &planned.key,
        rank: &planned.rank,
        ranks_in_row: upsert.ranks_in_row,
        ranks_of_row: ranks_of_row.iter().map(|columns| columns.iter().map(String::as_str).collect()).collect(),
    };
    upsert.sql = mapping.statements();

    let sql = &upsert.sql;
    let writes = (!only_deletes(handler)).then_some((&sql.write_newer, &sql.write_values));
    let deletes = handler.delete_when.as_ref().map(|_| (&sql.delete_many, &sql.delete_values));
    for (statement, values) in [writes, deletes].into_iter().flatten() {
        let explained = db.query_columns(&format!("EXPLAIN {statement}"), &vec![Vec::new(); values.len()]).await;
        let what = format!("{} cannot take these values", upsert.table.name);
        let fix = "correct the value's `type`, or write to the table with `sql`";
        db.tolerate(explained).await?.map_err(|refusal| refused(&refusal, handler.action_line, &what, fix))?;
    }
    Ok(())
}
