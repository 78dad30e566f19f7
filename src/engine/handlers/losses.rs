//! Says what it means when a write has come to nothing, although no newer row stood in its way.

use super::{Context, Fault};
use crate::model::outcome::{Failure, FailureReason};
use crate::model::pause::{Pause, PauseReason};
use crate::plan::statement::Loss;

/// A missing policy is like a missing grant, and pauses. A trigger has judged the event itself.
pub fn fault(
    context: Context,
    loss: Loss,
    handler: usize,
    table: &str,
    culprit: Option<usize>,
) -> Fault {
    let Loss {
        operation,
        is_to_policy,
    } = loss;
    if is_to_policy {
        let name = &context.pipeline.handlers[handler].name;
        let cause = format!(
            "row security on {table} keeps the handler {name} from a row that it must {operation}"
        );
        let fix = format!(
            "give the role a policy FOR {operation} on {table} that covers its rows, or BYPASSRLS"
        );
        return Pause {
            fix: Some(fix),
            ..Pause::new(PauseReason::DatabaseAccess, cause)
        }
        .into();
    }
    let message = format!(
        "a trigger on {table} has skipped the {operation}, and written nothing in its place; \
             make it return the row, or keep such events from the handler with `when`"
    );
    let failure = Failure::new(FailureReason::Rejected, message)
        .about(table)
        .in_handler(handler);
    Fault::Event {
        culprit,
        failure: Box::new(failure),
    }
}
