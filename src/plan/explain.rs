//! Says how each handler will run, for `check --plan`.

use serde::Serialize;
use utoipa::ToSchema;

use super::conflicts::{Conduct, Deferred};
use super::footprint::{Brake, Order};
use super::{Plan, Work};
use crate::config::Pipeline;

#[derive(Debug, Serialize, Clone, ToSchema)]
#[schema(as = HandlerPlan)]
pub struct Explanation {
    pub handler: String,
    /// `folded`, `waves`, `append`, `neighbours`, `loop`, `one_at_a_time` or `once_per_batch`.
    pub runs: &'static str,
    pub description: &'static str,
    /// The handlers that it waits for only where both have the same key.
    pub ordered_by_key_with: Vec<String>,
    /// What keeps it from being faster.
    pub because: Vec<Brake>,
}

pub fn handlers(pipeline: &Pipeline, plan: &Plan) -> Vec<Explanation> {
    let conducts = &plan.conflicts.handlers;
    let checks_each_event = plan.check_deferred.is_some()
        && conducts
            .iter()
            .any(|conduct| conduct.deferred == Deferred::AfterEachEvent);
    let explain = |(index, conduct): (usize, &Conduct)| {
        let mut because = conduct.brakes.clone();
        let mut order = conduct.order;
        let mut can_loop = plan.handlers[index].work.action().can_loop();
        if checks_each_event && order != Order::Last {
            order = Order::Arrival;
            can_loop = false;
            because.push(Brake::new(
                "deferred constraints are checked after each event",
                Some("declare them INITIALLY IMMEDIATE"),
            ));
        }
        if let Some(brake) = &plan.conflicts.by_event {
            order = Order::Arrival;
            can_loop = false;
            because.push(brake.clone());
        }
        because.extend(staging(pipeline, plan, index));
        let work = &plan.handlers[index].work;
        let (runs, description) = match order {
            Order::ByKey if plan.merges_in_memory(index) => {
                ("folded", "one statement for the merge of each key's events")
            }
            Order::ByKey if matches!(work, Work::History(_)) => (
                "waves",
                "one statement for the versions that start at different times",
            ),
            Order::Appended => ("append", "one statement for all its rows, in arrival order"),
            Order::ByKey if conduct.folds => {
                ("folded", "one statement for the newest version of each key")
            }
            Order::ByKey => (
                "waves",
                "one statement for each wave, which has one version of each key",
            ),
            Order::Neighbours => (
                "neighbours",
                "in arrival order, with one statement for neighbours of one kind",
            ),
            Order::Arrival if can_loop => ("loop", "in arrival order, in a loop inside Postgres"),
            Order::Arrival => (
                "one_at_a_time",
                "in arrival order, with a statement for each event",
            ),
            Order::Last => (
                "once_per_batch",
                "one statement for the batch, after the other handlers",
            ),
        };
        let shares_keys =
            |&other: &usize| other != index && shares_space(conduct, &conducts[other]);
        let name = |handler: usize| pipeline.handlers[handler].name.clone();
        Explanation {
            handler: name(index),
            runs,
            description,
            ordered_by_key_with: (0..conducts.len()).filter(shares_keys).map(name).collect(),
            because,
        }
    };
    conducts.iter().enumerate().map(explain).collect()
}

fn staging(pipeline: &Pipeline, plan: &Plan, handler: usize) -> Option<Brake> {
    let feeder = plan.stages.feeders[handler]
        .iter()
        .find(|feeder| !feeder.by_deletes)?;
    let name = &pipeline.handlers[feeder.handler].name;
    let cause = match plan.stages.leaders {
        Some(_) => format!(
            "it reads what `{name}` writes, so a batch in which that changes such a row runs in stages"
        ),
        None => format!("it reads what `{name}` writes, so a batch runs in stages"),
    };
    Some(Brake::new(cause, None))
}

fn shares_space(one: &Conduct, other: &Conduct) -> bool {
    one.keys
        .iter()
        .any(|own| other.keys.iter().any(|theirs| theirs.space == own.space))
}
