//! Why a transaction's work stopped, and whose fault that is.

use tokio_postgres::error::SqlState;

use super::Context;
use crate::model::outcome::{Failure, FailureReason};
use crate::model::pause::Pause;
use crate::model::value::Kind;
use crate::pg::error;
use crate::plan::waves::Job;

#[derive(Debug)]
pub enum Fault {
    Pause(Pause),
    /// Some event is at fault: `culprit`, if the statement that failed was its alone.
    Event {
        culprit: Option<usize>,
        failure: Box<Failure>,
    },
}

impl Fault {
    pub(super) fn blaming(self, culprit: Option<usize>) -> Self {
        match self {
            Self::Event { failure, .. } => Self::Event { culprit, failure },
            pause => pause,
        }
    }

    /// Sorts the error of a statement that carried events' values. The `curable` SQLSTATEs are
    /// always an event's own.
    pub fn from_statement(
        error: tokio_postgres::Error,
        curable: &[String],
        handler: Option<usize>,
        culprit: Option<usize>,
    ) -> Self {
        match error::failure(&error, curable) {
            Some(failure) => Self::Event {
                culprit,
                failure: Box::new(Failure { handler, ..failure }),
            },
            None => Self::Pause(error::pause_without_values(error)),
        }
    }
}

impl From<Pause> for Fault {
    fn from(pause: Pause) -> Self {
        Self::Pause(pause)
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Pause(error.into())
    }
}

impl Context<'_> {
    /// Sorts the error of a handler's statement. A pause withholds Postgres's message, so it names the handler.
    pub fn fault(
        self,
        error: tokio_postgres::Error,
        handler: Option<usize>,
        culprit: Option<usize>,
    ) -> Fault {
        let is_its_own = error::is_about_statement(&error);
        match (
            Fault::from_statement(error, &self.pipeline.retry.errors, handler, culprit),
            handler,
        ) {
            (Fault::Pause(pause), Some(handler)) if is_its_own => {
                let cause = format!(
                    "{}, in the handler {}",
                    pause.cause, self.pipeline.handlers[handler].name
                );
                Pause { cause, ..pause }.into()
            }
            (Fault::Event { culprit, failure }, Some(handler)) => Fault::Event {
                culprit,
                failure: Box::new(self.in_handler(*failure, handler)),
            },
            (fault, _) => fault,
        }
    }

    /// Gives the failure of an `update` that has found no row that row's key.
    pub(super) fn awaiting_row(self, failure: Failure, job: Job) -> Failure {
        let write = self.plan.handlers[job.step.handler].work.write();
        let Some(write) = write.filter(|_| failure.reason == FailureReason::MissingParent) else {
            return failure;
        };
        let key = write
            .keys
            .of_row
            .iter()
            .map(|part| job.cell(part.value).map(str::to_owned));
        Failure {
            awaited: key.collect::<Option<_>>().unwrap_or_default(),
            ..failure
        }
    }

    /// Of a label that an enum lacks, Postgres names the type and not the value that fed it.
    pub(super) fn in_handler(self, failure: Failure, handler: usize) -> Failure {
        let failure = failure.in_handler(handler);
        let types = self.pipeline.handlers[handler]
            .values
            .iter()
            .zip(&self.plan.handlers[handler].types);
        let mut enums = types.filter_map(|(value, of_type)| {
            Some((
                value,
                of_type
                    .as_ref()
                    .filter(|of_type| of_type.kind == Kind::Enum)?,
            ))
        });
        let is_bad_text =
            failure.sqlstate.as_deref() == Some(SqlState::INVALID_TEXT_REPRESENTATION.code());
        match enums.find(|(_, of_type)| {
            is_bad_text && failure.message.contains(&format!(" {}: ", of_type.shown))
        }) {
            Some((value, of_type)) => {
                let message = format!(
                    "{}: {}; correct the producer, or run ALTER TYPE {} ADD VALUE",
                    value.name, failure.message, of_type.shown
                );
                Failure { message, ..failure }.about(&value.name)
            }
            None => failure,
        }
    }
}
