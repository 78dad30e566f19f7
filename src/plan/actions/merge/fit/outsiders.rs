//! Refuses the other handlers of a family's table, if they would undo what it merges.

use super::Writer;
use crate::config::{Handler, Merge, Pipeline, Problem, WriteMode};
use crate::plan::actions::merge::family::{Family, Merging};

/// The handlers of the table that are not of the family.
pub(super) fn check_outsiders(
    pipeline: &Pipeline,
    family: &Family,
    own: &Writer,
    all: &[Writer],
) -> Result<(), Problem> {
    let table = &own.write.table;
    let name = &own.handler.name;
    let irreversible = family
        .columns
        .iter()
        .find(|column| column.merge != Merge::Newest);
    for other in all
        .iter()
        .filter(|other| other.write.table.root == table.root)
    {
        let handler = other.handler;
        let refuse = |cause: String, fix: &str| Err(Problem::new(handler.line, cause, fix));
        let removes = handler.deletes_rows() || handler.action.mode() == Some(WriteMode::Replace);
        if let Some(merging) = irreversible.filter(|_| removes) {
            let cause = format!(
                "`{}` deletes rows of {}, and the `merge: {}` of `{}` cannot be undone in any order",
                handler.name,
                table.name,
                merging.merge.name(),
                merging.column.name
            );
            return refuse(cause, "use `soft_delete`");
        }
        if family.has_member(other.index) {
            continue;
        }
        let clashes = |column: &&Merging| {
            let mut theirs = handler.columns();
            theirs.any(|(_, value)| {
                value.name == column.column.name
                    && (value.merge != column.merge || !value.merge.accumulates())
            })
        };
        let has_same_key = handler.action.mode() != Some(WriteMode::Replace)
            && other.key_names() == own.key_names();
        let is_skewed = |column: &&Merging| {
            let is_fed = handler
                .columns()
                .any(|(_, value)| value.name == column.column.name);
            handler.action.mode() == Some(WriteMode::Upsert) && !is_fed && column.default_counts()
        };
        if let Some(column) = family.columns.iter().find(is_skewed) {
            let cause = format!(
                "the default of `{}` would count in its `merge: {}` only where `{}` makes the row",
                column.column.name,
                column.merge.name(),
                handler.name
            );
            return refuse(cause, "drop that column's default");
        }
        if !family.rank.is_empty() && has_same_key {
            let cause = format!(
                "`{}` and `{name}` write the same rows, under two names for their table",
                handler.name
            );
            return refuse(cause, "spell the table's name alike in both");
        }
        if let Some(column) = family.columns.iter().find(clashes) {
            let cause = format!(
                "`{}` overwrites `{}`, which `{name}` merges",
                handler.name, column.column.name
            );
            return refuse(
                cause,
                "give it the same `key` and `merge` in both, or write it with one handler",
            );
        }
        if family.keeps_state && removes {
            let cause = format!(
                "`{}` deletes rows by another key than `{name}` ranks their columns by",
                handler.name
            );
            return refuse(cause, "delete each row by its whole key");
        }
    }
    let shares_guard = |(index, other): &(usize, &Handler)| {
        let mut members = family
            .members
            .iter()
            .map(|member| &pipeline.handlers[member.handler]);
        other.guard.is_some()
            && !other.merges
            && !family.has_member(*index)
            && members.any(|member| member.guard == other.guard)
    };
    match pipeline.handlers.iter().enumerate().find(shares_guard) {
        Some((_, other)) => Err(Problem::new(
            other.line,
            format!(
                "`{}` shares its `guard` with `{name}`, which ranks each column by itself",
                other.name
            ),
            "give it another `guard`, or none",
        )),
        None => Ok(()),
    }
}

impl Writer<'_> {
    fn key_names(&self) -> Vec<&String> {
        let key = self.write.keys.of_row.iter();
        key.map(|part| &self.handler.values[part.value].name)
            .collect()
    }
}
