//! Tells whether the files may call the ledger's function `emit`, which must then be diverted.

use crate::config::cases::{Case, Subject};
use crate::config::{Action, Handler, Pipeline, Sql};

/// Errs on the side of yes.
pub fn may_call_emit<'a>(pipeline: &Pipeline, mut cases: impl Iterator<Item = &'a Case>) -> bool {
    pipeline.handlers.iter().any(handler_may_emit) || cases.any(case_may_emit)
}

fn handler_may_emit(handler: &Handler) -> bool {
    let names_emit = |sql: &Sql| sql.words().iter().any(|word| word.contains("emit"));
    let mut computed = handler.values.iter().filter_map(|value| value.field.sql());
    computed.any(names_emit)
        || match &handler.action {
            Action::Sql(statements) => statements.iter().any(|own| names_emit(&own.sql)),
            Action::BatchSql(sql) => names_emit(sql),
            // It can run any SQL.
            Action::Rust(_) => true,
            _ => false,
        }
}

fn case_may_emit(case: &Case) -> bool {
    let queries = case
        .expectations
        .iter()
        .filter_map(|own| match &own.subject {
            Subject::Query(query) => Some(query),
            _ => None,
        });
    let mut statements = case.given.iter().chain(queries);
    statements.any(|statement| statement.text.to_lowercase().contains("emit"))
}
