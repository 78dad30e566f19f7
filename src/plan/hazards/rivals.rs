//! Handlers of one table whose result still depends on the order of arrival.

use crate::config::{Handler, Pipeline, Problem, WriteMode};
use crate::plan::actions::write::{Write, only_deletes};
use crate::plan::{HandlerPlan, Plan};

struct Writer<'a> {
    index: usize,
    handler: &'a Handler,
    planned: &'a HandlerPlan,
    write: &'a Write,
}

/// Each comes with the index of its handler.
pub fn hazards(pipeline: &Pipeline, plan: &Plan) -> Vec<(usize, Problem)> {
    let planned = pipeline.handlers.iter().zip(&plan.handlers).enumerate();
    let writers: Vec<Writer> = planned
        .filter_map(|(index, (handler, planned))| {
            Some(Writer {
                index,
                handler,
                planned,
                write: planned.work.write().filter(|_| !handler.merges)?,
            })
        })
        .collect();
    let of_writer = |writer: &Writer| {
        let hazards = writer.hazards(&writers, plan).into_iter();
        hazards
            .flatten()
            .map(|hazard| (writer.index, hazard))
            .collect::<Vec<_>>()
    };
    writers.iter().flat_map(of_writer).collect()
}

impl Writer<'_> {
    fn hazards(&self, all: &[Self], plan: &Plan) -> Vec<Option<Problem>> {
        let rivals = || all.iter().filter(|other| self.competes_with(other));
        if !self.is_ranked() {
            return vec![rivals().find_map(|rival| self.retries_over(rival))];
        }
        let ranked = || rivals().filter(|rival| rival.is_ranked());
        let deleter = all
            .iter()
            .find(|other| other.deletes() && other.write.table.root == self.write.table.root);
        vec![
            ranked().find_map(|rival| self.loses_columns_to(rival)),
            ranked().find_map(|rival| {
                self.deletes_unseen_by(rival, plan)
                    .or_else(|| self.overwrites(rival))
            }),
            deleter.and_then(|deleter| ranked().find_map(|rival| self.outlives(deleter, rival))),
        ]
    }

    /// Handlers that take the very same events stand and fall together.
    fn competes_with(&self, other: &Self) -> bool {
        let filters = |writer: &Self| {
            let Handler {
                types,
                sources,
                when,
                ..
            } = writer.handler;
            (
                types.clone(),
                sources.clone(),
                when.as_ref().map(ToString::to_string),
            )
        };
        self.write.table.root == other.write.table.root && filters(self) != filters(other)
    }

    fn name_of(&self, value: usize) -> &str {
        &self.handler.values[value].name
    }

    fn columns(&self) -> Vec<&str> {
        let stored = self
            .handler
            .values
            .iter()
            .filter(|value| value.store && !only_deletes(self.handler));
        stored.map(|value| value.name.as_str()).collect()
    }

    fn event_key(&self) -> Vec<&str> {
        self.planned
            .key
            .iter()
            .map(|operand| self.name_of(operand.value))
            .collect()
    }

    fn rank_column(&self) -> Option<&str> {
        self.planned
            .rank
            .first()
            .filter(|_| self.write.ranks_in_row)
            .map(|operand| self.name_of(operand.value))
    }

    fn is_ranked(&self) -> bool {
        !self.planned.rank.is_empty()
    }

    fn replaces(&self) -> bool {
        self.handler.action.mode() == Some(WriteMode::Replace)
    }

    fn deletes(&self) -> bool {
        self.handler.delete_when.is_some() || self.replaces()
    }

    /// What its rank is compared with the rival's in, if anything.
    fn shared_rank(&self, rival: &Self) -> Option<String> {
        match (self.rank_column(), &self.handler.guard) {
            (Some(column), _) if rival.columns().contains(&column) => {
                Some(format!("the version column `{column}`"))
            }
            (_, Some(guard)) if rival.handler.guard.as_ref() == Some(guard) => {
                Some(format!("the guard `{guard}`"))
            }
            _ => None,
        }
    }

    /// A column that both write, and that is in neither's key.
    fn shared_column(&self, rival: &Self) -> Option<&str> {
        let is_key = |writer: &Self, column: &str| {
            writer
                .handler
                .key
                .values
                .iter()
                .any(|&value| writer.name_of(value) == column)
        };
        let theirs = rival.columns();
        self.columns().into_iter().find(|column| {
            theirs.contains(column) && !is_key(self, column) && !is_key(rival, column)
        })
    }

    /// With a rank each, both think that they are the newest.
    fn overwrites(&self, rival: &Self) -> Option<Problem> {
        let is_apart = self.shared_rank(rival).is_none() && !self.replaces() && !rival.replaces();
        let column = self
            .shared_column(rival)
            .filter(|_| is_apart && self.index > rival.index)?;
        let name = &self.handler.name;
        let rival = &rival.handler.name;
        let cause = format!(
            "`{name}` and `{rival}` both write `{column}`, each by a rank of its own, so their order of arrival decides it"
        );
        Some(Problem::new(
            self.handler.line,
            cause,
            "give both `ranks: per_column`, or write the column with one handler",
        ))
    }

    /// A delete is stale once any handler has written a newer rank, and then takes no column away.
    fn outlives(&self, deleter: &Self, rival: &Self) -> Option<Problem> {
        let theirs = Some(rival.columns())
            .filter(|columns| !columns.is_empty() && self.shared_rank(rival).is_none())?;
        let has_one_key = [rival, deleter]
            .iter()
            .all(|other| other.event_key() == self.event_key());
        let column = self
            .columns()
            .into_iter()
            .find(|column| has_one_key && !theirs.contains(column))?;
        let name = &self.handler.name;
        let rival = &rival.handler.name;
        let cause = format!(
            "if `{rival}` writes a row again before its delete has arrived, the delete is stale, and the row keeps the `{column}` that `{name}` wrote before"
        );
        Some(Problem::new(
            self.handler.line,
            cause,
            "give each handler `ranks: per_column`, or never use a deleted key again",
        ))
    }

    /// The ledger notes arrivals key by key, and only those of handlers that have no rank.
    fn retries_over(&self, rival: &Self) -> Option<Problem> {
        let is_noted = !rival.is_ranked()
            && self.handler.key.values.len() == rival.handler.key.values.len()
            && self.event_key() == rival.event_key();
        if is_noted || !self.deletes() && !rival.deletes() && self.shared_column(rival).is_none() {
            return None;
        }
        let name = &self.handler.name;
        let rival = &rival.handler.name;
        let cause = format!(
            "`{name}` has no rank, so its retry can undo what `{rival}` has done to the same rows meanwhile"
        );
        Some(Problem::new(
            self.handler.line,
            cause,
            "give both the same `key`, and either both a `newest_by` or neither",
        ))
    }

    /// An event that is stale for one version column is dropped whole, with what only it carries.
    fn loses_columns_to(&self, rival: &Self) -> Option<Problem> {
        let shared = self.shared_rank(rival)?;
        let theirs = Some(rival.columns()).filter(|columns| !columns.is_empty())?;
        let lost = self
            .columns()
            .into_iter()
            .find(|column| !theirs.contains(column))?;
        let name = &self.handler.name;
        let rival = &rival.handler.name;
        let cause = format!(
            "`{name}` and `{rival}` share {shared}, so an event of `{name}` that comes after a newer one of `{rival}` is stale, and its `{lost}` is lost"
        );
        let fix = "give both `ranks: per_column`, or each a rank of its own: a version column each, or `store: false` and no `guard`";
        Some(Problem::new(self.handler.newest_by.line, cause, fix))
    }

    /// Ranks are compared key by key, so a delete by one key does not meet a write by another.
    fn deletes_unseen_by(&self, rival: &Self, plan: &Plan) -> Option<Problem> {
        let meet = plan.guards.iter().any(|group| {
            group.member(rival.index).is_some()
                && group
                    .member(self.index)
                    .is_some_and(|own| own.item_key.is_none())
        });
        let shares_guard =
            self.handler.guard.is_some() && self.handler.guard == rival.handler.guard;
        if !self.deletes()
            || meet && (!self.replaces() || shares_guard)
            || only_deletes(rival.handler)
        {
            return None;
        }
        let name = &self.handler.name;
        let key = self.event_key().join(", ");
        let cause = format!(
            "`{name}` deletes rows of {} by [{key}] without comparing ranks with `{}`, so their order of arrival decides",
            self.write.table.name, rival.handler.name
        );
        let fix = "give both the same `key` and rank types, and for `replace` one `guard`; or write these rows with one handler";
        Some(Problem::new(self.handler.line, cause, fix))
    }
}
