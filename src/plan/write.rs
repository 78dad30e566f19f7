//! Fits an `upsert`, `update` or `replace` handler to its table.

use tokio_postgres::error::SqlState;

use super::compare::Operand;
use super::folding::Folding;
use super::statements::{Mapping, Stored, WriteSql, list};
use super::{HandlerPlan, PlanError, WhenLocked, Work, expression, inputs, refused, type_as_text};
use crate::config::{Handler, Problem, Value, WhenAbsent, WriteMode, nearest, suggest};
use crate::model::value::{Kind, PgType};
use crate::pg::catalog::{self, Column, Table};
use crate::pg::{Db, Param, error, privileges, quote};

#[derive(Debug, PartialEq)]
pub struct Write {
    pub table: Table,
    /// The whole key, with the parts that differ by item.
    pub row_key: Vec<Operand>,
    /// Whether each event is one whole row, which the next version of its key simply overwrites.
    pub can_fold: bool,
    /// Whether the row holds the rank without loss, so that the statement itself can compare it.
    pub ranks_in_row: bool,
    pub folding: Folding,
    pub sql: WriteSql,
}

impl Write {
    /// The column that the value feeds.
    pub fn column(&self, value: &Value) -> Option<&Column> {
        self.table.column(&value.name).filter(|_| value.store)
    }

    pub fn stores_whole(&self, value: &Value, of_type: &Option<PgType>) -> bool {
        self.column(value)
            .zip(of_type.as_ref())
            .is_some_and(|(column, of_type)| column.of_type.cast == of_type.cast)
    }
}

/// A key is compared as its column's type, which decides the row. A rank keeps its own `type`.
pub fn operand(value: usize, of_type: &PgType, column: Option<&Column>, is_key: bool) -> Operand {
    let own = Operand::new(value, of_type);
    match column {
        Some(column) if column.of_type.cast == of_type.cast => Operand {
            collation: column.collation.clone(),
            ..own
        },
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
) -> Result<Write, PlanError> {
    let line = handler.action_line;
    let Some(table) = catalog::table(db, name).await? else {
        let names = catalog::table_names(db).await?;
        let fix = nearest(name, names.iter().map(String::as_str))
            .map_or("create it, or name it with its schema".to_owned(), |near| {
                format!("did you mean `{near}`?")
            });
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

    for (value, of_type) in handler
        .values
        .iter()
        .zip(types.iter_mut())
        .filter(|(value, _)| value.store)
    {
        let Some(column) = table.column(&value.name) else {
            continue;
        };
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
    type_as_text(db, handler, &inputs(handler, stored(handler)), types).await?;
    let is_plain = |value: usize| {
        handler.inline_sql(value).is_none()
            && !matches!(handler.values[value].field.when_absent, WhenAbsent::Keep)
    };
    let can_fold = handler.action.mode() == Some(WriteMode::Upsert)
        && handler.for_each.is_none()
        // Each delete is then checked for a row that a policy has kept from it.
        && !(table.interference.has_policies && handler.delete_when.is_some())
        && (0..handler.values.len()).all(is_plain);
    Ok(Write {
        table,
        row_key: Vec::new(),
        can_fold,
        ranks_in_row: false,
        folding,
        sql: WriteSql::default(),
    })
}

fn stored(handler: &Handler) -> impl Iterator<Item = usize> {
    (0..handler.values.len()).filter(|&value| handler.values[value].store)
}

fn column_problems(handler: &Handler, table: &Table) -> Vec<Problem> {
    let problem = |value: &Value| {
        let name = &value.name;
        let line = value.field.line;
        match table.column(name) {
            None => {
                let names = || table.columns.iter().map(|column| column.name.as_str());
                let others = if nearest(name, names()).is_some() {
                    ""
                } else {
                    "add the column, set `store: false`, or "
                };
                let fix = format!("{others}{}", suggest(name, names()));
                Some(Problem::new(
                    line,
                    format!("{} has no column `{name}`", table.name),
                    fix,
                ))
            }
            Some(column) if column.is_generated => Some(Problem::new(
                line,
                format!("the column `{name}` of {} is generated", table.name),
                "remove the value",
            )),
            Some(_) => None,
        }
    };
    handler
        .values
        .iter()
        .filter(|value| value.store)
        .filter_map(problem)
        .collect()
}

fn unfed_columns<'a>(handler: &'a Handler, table: &'a Table) -> impl Iterator<Item = Problem> + 'a {
    let is_fed = |column: &Column| {
        handler
            .values
            .iter()
            .any(|value| value.store && value.name == column.name)
    };
    table
        .required_columns()
        .filter(move |column| {
            !is_fed(column)
                && !only_deletes(handler)
                && handler.action.mode() != Some(WriteMode::Update)
        })
        .map(|Column { name, .. }| {
            let cause = format!(
                "the column `{name}` of {} is NOT NULL, and no value feeds it",
                table.name
            );
            Problem::new(
                handler.action_line,
                cause,
                format!("add `{name}: $.field` to the values, or give the column a default"),
            )
        })
}

/// Whether `delete_when` names every type that the handler takes.
pub fn only_deletes(handler: &Handler) -> bool {
    let deletes_all =
        |deleting: Vec<String>| handler.types.iter().all(|kind| deleting.contains(kind));
    !handler.types.is_empty() && handler.deleting_types().is_some_and(deletes_all)
}

fn key_problem(handler: &Handler, table: &Table) -> Option<Problem> {
    // The key of `replace` is the parent's, which many rows share.
    if handler.action.mode() == Some(WriteMode::Replace) {
        return None;
    }
    let key: Vec<&String> = handler
        .key
        .values
        .iter()
        .map(|&value| &handler.values[value].name)
        .collect();
    let mut usable = table
        .indexes
        .iter()
        .filter(|index| index.can_arbitrate)
        .map(|index| &index.columns);
    if usable
        .clone()
        .any(|columns| columns.len() == key.len() && key.iter().all(|name| columns.contains(name)))
    {
        return None;
    }
    let columns = list(&key, |name| quote(name));
    let alternative = usable
        .next()
        .map(|columns| format!("use `key: [{}]`, or ", columns.join(", ")))
        .unwrap_or_default();
    let cause = format!(
        "{} has no unique index on exactly ({columns}); a partial or deferrable one does not count",
        table.name
    );
    Some(Problem::new(
        handler.key.line,
        cause,
        format!(
            "{alternative}run CREATE UNIQUE INDEX ON {} ({columns})",
            table.name
        ),
    ))
}

/// Writes the statements, and has Postgres plan them without running them.
pub async fn write_statements(
    db: Db<'_>,
    handler: &Handler,
    planned: &mut HandlerPlan,
    ranks_of_row: &[Vec<String>],
    when_locked: WhenLocked,
) -> Result<(), PlanError> {
    let (Work::Write(write), Some(mode)) = (&mut planned.work, handler.action.mode()) else {
        return Ok(());
    };
    let column = |value: usize, keeps_unavailable: bool| {
        let default = write
            .column(&handler.values[value])
            .and_then(|column| column.default.as_deref())
            .unwrap_or("NULL");
        let is_kept = matches!(handler.values[value].field.when_absent, WhenAbsent::Keep)
            || keeps_unavailable && handler.can_keep(value);
        Stored {
            value,
            expression: expression(handler, &planned.types, value, &|input| {
                format!("e.v{input}")
            }),
            kept_default: is_kept.then_some(default),
            is_fixed_identity: write
                .column(&handler.values[value])
                .is_some_and(|column| column.is_fixed_identity),
        }
    };
    let mapping = |keeps_unavailable| Mapping {
        mode,
        table: &write.table.name,
        interference: &write.table.interference,
        stored: stored(handler)
            .map(|value| column(value, keeps_unavailable))
            .collect(),
        inputs: inputs(handler, stored(handler)),
        names: handler
            .values
            .iter()
            .map(|value| value.name.as_str())
            .collect(),
        row_key: &write.row_key,
        event_key: &planned.key,
        rank: &planned.rank,
        ranks_in_row: write.ranks_in_row,
        ranks_of_row: ranks_of_row
            .iter()
            .map(|columns| columns.iter().map(String::as_str).collect())
            .collect(),
        per_item: handler.for_each.is_some(),
    };
    // A change that lacks a value runs on its own, so only those statements need to keep one.
    write.sql = WriteSql {
        one: mapping(handler.reads_changes).statements().one,
        ..mapping(false).statements()
    };

    let [[writes, _], [deletes, _]] = &write.sql.one;
    let used = writes
        .iter()
        .filter(|_| !only_deletes(handler))
        .chain(deletes.iter().filter(|_| handler.delete_when.is_some()));
    for statement in used {
        let explained = db
            .query(
                &format!("EXPLAIN {}", statement.sql),
                &vec![&None::<&str> as &dyn Param; statement.values.len()],
            )
            .await;
        let is_locked = explained
            .as_ref()
            .is_err_and(|error| error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE));
        if is_locked && when_locked == WhenLocked::Trust {
            return Ok(db.undo_probes().await?);
        }
        // The NULLs may upset what real values would not, so only what is wrong with any counts.
        if let Some(refusal) = db
            .tolerate(explained)
            .await?
            .err()
            .filter(|refusal| error::failure_reason(refusal.code().code()).is_none())
        {
            let what = format!("{} cannot take these values", write.table.name);
            let fix = "correct the value's `type` or `sql`, or write to the table with `sql`";
            return Err(refused(&refusal, handler.action_line, &what, fix).into());
        }
    }
    if mode != WriteMode::Update && !only_deletes(handler) {
        let fed = stored(handler).map(|value| handler.values[value].name.as_str());
        privileges::require_sequences(db, &write.table, fed.collect()).await?;
    }
    Ok(())
}
