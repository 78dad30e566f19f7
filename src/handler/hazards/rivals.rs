//! Ranked handlers of one table whose result still depends on the order of arrival.

use crate::config::{Handler, Pipeline, Problem, WriteMode};
use crate::handler::Plan;
use crate::handler::plan::{HandlerPlan, Write, only_deletes};

struct Writer<'a> {
    index: usize,
    handler: &'a Handler,
    planned: &'a HandlerPlan,
    write: &'a Write,
}

pub fn hazards(pipeline: &Pipeline, plan: &Plan) -> Vec<Problem> {
    let planned = pipeline.handlers.iter().zip(&plan.handlers).enumerate();
    let writers: Vec<Writer> = planned
        .filter(|(_, (_, planned))| !planned.rank.is_empty())
        .filter_map(|(index, (handler, planned))| {
            Some(Writer { index, handler, planned, write: planned.work.write()? })
        })
        .collect();
    let mut hazards = Vec::new();
    for writer in &writers {
        let rivals = || writers.iter().filter(|other| writer.competes_with(other));
        hazards.extend(rivals().find_map(|rival| writer.loses_columns_to(rival)));
        hazards.extend(rivals().find_map(|rival| writer.deletes_unseen_by(rival, plan)));
    }
    hazards
}

impl Writer<'_> {
    /// Handlers that take the very same events stand and fall together.
    fn competes_with(&self, other: &Self) -> bool {
        let filters = |writer: &Self| {
            let Handler { types, sources, when, .. } = writer.handler;
            (types.clone(), sources.clone(), when.as_ref().map(ToString::to_string))
        };
        self.write.table.root == other.write.table.root && filters(self) != filters(other)
    }

    fn name_of(&self, value: usize) -> &str {
        &self.handler.values[value].name
    }

    fn columns(&self) -> Vec<&str> {
        let stored = self.handler.values.iter().filter(|value| value.store && !only_deletes(self.handler));
        stored.map(|value| value.name.as_str()).collect()
    }

    fn event_key(&self) -> Vec<&str> {
        self.planned.key.iter().map(|operand| self.name_of(operand.value)).collect()
    }

    fn rank_column(&self) -> Option<&str> {
        self.planned.rank.first().filter(|_| self.write.ranks_in_row).map(|operand| self.name_of(operand.value))
    }

    /// An event that is stale for one version column is dropped whole, with what only it carries.
    fn loses_columns_to(&self, rival: &Self) -> Option<Problem> {
        let shared = match (self.rank_column(), &self.handler.guard) {
            (Some(column), _) if rival.columns().contains(&column) => format!("the version column `{column}`"),
            (_, Some(guard)) if rival.handler.guard.as_ref() == Some(guard) => format!("the guard `{guard}`"),
            _ => return None,
        };
        let theirs = Some(rival.columns()).filter(|columns| !columns.is_empty())?;
        let lost = self.columns().into_iter().find(|column| !theirs.contains(column))?;
        let (name, rival) = (&self.handler.name, &rival.handler.name);
        let cause = format!(
            "`{name}` and `{rival}` share {shared}, so an event of `{name}` that comes after a newer one of `{rival}` is stale, and its `{lost}` is lost"
        );
        let fix = "give each handler a rank of its own: a version column each, or `store: false` and no `guard`";
        Some(Problem::new(self.handler.newest_by.line, cause, fix))
    }

    /// Ranks are compared key by key, so a delete by one key does not meet a write by another.
    fn deletes_unseen_by(&self, rival: &Self, plan: &Plan) -> Option<Problem> {
        let deletes = self.handler.delete_when.is_some() || self.handler.action.mode() == Some(WriteMode::Replace);
        let meet = plan.guards.iter().any(|group| {
            group.member(rival.index).is_some() && group.member(self.index).is_some_and(|own| own.item_key.is_none())
        });
        if !deletes || meet || only_deletes(rival.handler) {
            return None;
        }
        let (name, key) = (&self.handler.name, self.event_key().join(", "));
        let cause = format!(
            "`{name}` deletes rows of {} by [{key}] without comparing ranks with `{}`, so their order of arrival decides",
            self.write.table.name, rival.handler.name
        );
        let fix = "give both the same `key` and rank types, and for `replace` one `guard`; or write these rows with one handler";
        Some(Problem::new(self.handler.line, cause, fix))
    }
}
