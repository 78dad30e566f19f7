//! What the handlers of one history must have in common.

use super::actions::history::History;
use super::handler::HandlerPlan;
use crate::config::{Handler, Pipeline, Problem};

/// The handlers of one history must cut the same timelines, and no other may write its table.
pub fn check_together(pipeline: &Pipeline, plans: &[HandlerPlan]) -> Result<(), Problem> {
    let all = || pipeline.handlers.iter().zip(plans);
    for (first, planned) in all() {
        let Some(history) = planned.work.history() else {
            continue;
        };
        let table = &history.target.table;
        let is_of_table = |(_, other): &(&Handler, &HandlerPlan)| {
            other.work.table().is_some_and(|own| own.root == table.root)
        };
        let differs = |(_, other): &(&Handler, &HandlerPlan)| {
            other.work.history().map(History::shape) != Some(history.shape())
        };
        if let Some((other, _)) = all().filter(is_of_table).find(differs) {
            let cause = format!(
                "`{}` keeps a history in {}, and `{}` writes that in another way",
                first.name, table.name, other.name
            );
            return Err(Problem::new(
                other.line,
                cause,
                "give both `history`, with the same `key`, `newest_by` and `until`",
            ));
        }
    }
    Ok(())
}
