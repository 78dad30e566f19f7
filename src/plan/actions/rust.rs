//! `rust`: calls a function of the user's own program.

use super::emit;
use crate::config::{Call, Handler, Pipeline, Problem, suggest};
use crate::model::value::PgType;
use crate::plan::action::{Action, Form};
use crate::plan::footprint::{Brake, Footprint, Order};
use crate::plan::statement::Statement;

#[derive(Debug, PartialEq)]
pub struct Rust;

impl Rust {
    pub fn compile(
        pipeline: &Pipeline,
        handler: &Handler,
        call: &Call,
        types: &mut [Option<PgType>],
    ) -> Result<Self, Problem> {
        if pipeline.functions.get(&call.name).is_some() {
            emit::type_added(handler, [call.kind, call.causation], types);
            return Ok(Self);
        }
        let fix = match pipeline.functions.names().next() {
            Some(_) => suggest(&call.name, pipeline.functions.names()),
            None => {
                "run this file with your own program, which registers it with `App::handler`".into()
            }
        };
        let cause = format!("this program has no Rust handler named `{}`", call.name);
        Err(Problem::new(handler.action_line, cause, fix))
    }
}

impl Action for Rust {
    fn footprint(&self, _: &Handler) -> Footprint<'_> {
        Footprint {
            beyond: Some("Rust code may touch any table".into()),
            brakes: vec![Brake::new("it is called for each event", None)],
            ..Footprint::new(Order::Arrival)
        }
    }

    /// The function sends its own.
    fn statements(&self, _: &Form) -> Vec<Statement> {
        Vec::new()
    }
}
