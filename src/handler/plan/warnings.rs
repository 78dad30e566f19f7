//! Finds what fits the database, and is yet unlikely to be meant.

use super::Plan;
use crate::config::{Handler, Pipeline, Problem};
use crate::store::catalog::Table;

impl Plan {
    /// A child that outlives its parent's delete: an older event that comes after the delete is stale
    /// for the parent, but not for the child, which then waits for the parent in vain.
    pub fn warnings(&self, pipeline: &Pipeline) -> Vec<Problem> {
        let planned = pipeline.handlers.iter().zip(&self.handlers);
        let writers: Vec<_> =
            planned.filter_map(|(handler, planned)| Some((handler, &planned.work.write()?.table))).collect();
        let is_deleted_from =
            |root: u32| writers.iter().any(|(handler, table)| table.root == root && handler.delete_when.is_some());
        let ranked = writers.iter().filter(|(handler, _)| !handler.newest_by.values.is_empty());
        let warning = |(child, table): &(&Handler, &Table)| {
            let shares_events = |parent: &Handler| {
                parent.types.is_empty()
                    || child.types.is_empty()
                    || parent.types.iter().any(|kind| child.types.contains(kind))
            };
            let (parent, parent_table) = writers.iter().find(|(parent, parent_table)| {
                table.referenced.contains(&parent_table.root) && parent.delete_when.is_some() && shares_events(parent)
            })?;
            let cause = format!(
                "`{}` deletes from {}, and `{}` never deletes its children, so an older event that follows a delete waits for its parent in vain",
                parent.name, parent_table.name, child.name
            );
            Some(Problem::new(
                child.line,
                cause,
                "give this handler the same `delete_when`, and the types that it names",
            ))
        };
        ranked.filter(|(_, table)| !is_deleted_from(table.root)).filter_map(warning).collect()
    }
}
