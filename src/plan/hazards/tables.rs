//! Tables that can lose a write which counts as applied.

use crate::config::{Handler, Pipeline, Problem, WriteMode};
use crate::pg::catalog::Table;
use crate::pg::reach::Reached;
use crate::plan::{Plan, Work};

pub fn hazards(pipeline: &Pipeline, plan: &Plan) -> Vec<Problem> {
    let mut hazards = Vec::new();
    for (handler, planned) in pipeline.handlers.iter().zip(&plan.handlers) {
        let reached: &[Reached] = match &planned.work {
            Work::Sql(script) => &script.reach.tables,
            Work::BatchSql(statement) => &statement.reach.tables,
            _ => &[],
        };
        hazards.extend(
            reached
                .iter()
                .filter_map(|target| of_own_statement(handler, target)),
        );
        let seeks_rows = reached.is_empty()
            && !matches!(planned.work, Work::Insert(_))
            && (handler.delete_when.is_some() || handler.action.mode() != Some(WriteMode::Upsert));
        for touch in planned
            .work
            .action()
            .footprint(handler)
            .tables
            .iter()
            .filter(|touch| touch.writes)
        {
            hazards.extend(of_table(handler, touch.table, seeks_rows));
        }
    }
    hazards.sort();
    hazards.dedup();
    hazards
}

/// `seeks_rows` is whether the handler updates or deletes rows that it must find first.
fn of_table(handler: &Handler, table: &Table, seeks_rows: bool) -> Vec<Problem> {
    let name = &table.name;
    let interference = &table.interference;
    let mut hazards = Vec::new();
    let mut warn =
        |cause: String, fix: String| hazards.push(Problem::new(handler.action_line, cause, fix));
    if interference.is_unlogged {
        warn(
            format!(
                "{name} is UNLOGGED, or a partition of it is, so a crash or a failover empties it while its events stay applied"
            ),
            format!("run ALTER TABLE {name} SET LOGGED, and the same on each partition"),
        );
    }
    if interference.hides_rows && seeks_rows {
        warn(
            format!(
                "row security may hide rows of {name} from this role, and `{}` takes a hidden row for one that is not there",
                handler.name
            ),
            format!("give the role a policy on {name} with USING (true), or BYPASSRLS"),
        );
    }
    if let Some(meddler) = &interference.meddler {
        warn(
            format!(
                "the {meddler} of {name} can drop a write or make another in its place, and what becomes of the row cannot always be checked"
            ),
            "make it pass every row on; to route rows, use PARTITION BY".to_owned(),
        );
    }
    hazards
}

/// Only its author knows how many rows a statement should touch.
fn of_own_statement(handler: &Handler, target: &Reached) -> Option<Problem> {
    let name = &target.table.name;
    (target.is_searched && target.table.interference.has_policies).then(|| {
        let cause = format!(
            "row security on {name} can keep rows from a statement of `{}`, with no error",
            handler.name
        );
        Problem::new(
            handler.action_line,
            cause,
            "give the role BYPASSRLS, or policies that cover every row; `expect_rows` shows a miss",
        )
    })
}
