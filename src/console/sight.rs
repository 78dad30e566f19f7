//! What one person may see of events: by their role, and by `console.mask`.

use serde_json::{Map, Value};

use crate::admin::failures::list::Listed;
use crate::admin::rebuild::Row;
use crate::config::{Action, Handler, Mask, Pipeline, Role};
use crate::engine::RehearsedStep;
use crate::model::outcome::FailureReason;

const MASKED: &str = "«masked»";

#[derive(Clone, Copy)]
pub struct Sight<'a> {
    role: Role,
    pipeline: &'a Pipeline,
}

/// A failure, without anything of its payload.
#[derive(Default)]
pub struct Fault<'a> {
    pub reason: &'a str,
    pub handler: Option<&'a str>,
    pub subject: Option<&'a str>,
    pub sqlstate: Option<&'a str>,
}

impl<'a> Sight<'a> {
    pub fn new(role: Role, pipeline: &'a Pipeline) -> Self {
        Self { role, pipeline }
    }

    pub fn mask(self) -> &'a Mask {
        &self.pipeline.console.mask
    }

    pub fn sees_payloads(self) -> bool {
        self.role >= Role::Operator
    }

    /// Whether they may see text that could quote any value of a payload.
    pub fn sees_everything(self) -> bool {
        self.sees_payloads() && self.mask().is_empty()
    }

    fn handler(self, name: &str) -> Option<&'a Handler> {
        self.pipeline
            .handlers
            .iter()
            .find(|handler| handler.name == name)
    }

    /// Postgres quotes whole rows, and converted, so no search could find a masked value in its message.
    pub fn message(self, fault: &Fault, message: &str) -> String {
        let is_shown =
            self.sees_everything() || self.sees_payloads() && self.is_about_open_value(fault);
        if is_shown && !message.is_empty() {
            return message.to_owned();
        }
        let subject = fault.subject.map(|subject| format!(": {subject}"));
        format!("{}{}", headline(fault.reason), subject.unwrap_or_default())
    }

    /// Our own message on a value could quote only that value.
    fn is_about_open_value(self, fault: &Fault) -> bool {
        let reason = FailureReason::named(fault.reason);
        let is_ours = fault.sqlstate.is_none()
            && matches!(
                reason,
                Some(FailureReason::BadValue | FailureReason::MissingValue)
            );
        let handler = fault.handler.and_then(|name| self.handler(name));
        let is_open = |subject: &str| match handler {
            Some(handler) => !self.mask().hides_value(handler, subject),
            None => subject.starts_with("event."),
        };
        is_ours && fault.subject.is_some_and(is_open)
    }

    pub fn failure(self, mut row: Listed) -> Listed {
        let fault = Fault {
            reason: &row.reason,
            handler: row.handler.as_deref(),
            subject: row.subject.as_deref(),
            sqlstate: row.sqlstate.as_deref(),
        };
        row.message = self.message(&fault, &row.message);
        row
    }

    pub fn step(self, mut step: RehearsedStep) -> RehearsedStep {
        let handler = self.handler(&step.handler);
        for row in &mut step.rows {
            self.mask_cells(row, |name| {
                handler.is_none_or(|own| self.mask().hides_value(own, name))
            });
        }
        step
    }

    /// A row of the table that these handlers write.
    pub fn row(self, mut row: Row, handlers: &[String]) -> Row {
        // SQL may put any value into any column.
        let feeds_masked = |name: &String, column: &str| match self.handler(name) {
            Some(own) if matches!(own.action, Action::Mirror(_)) => {
                self.mask().hides_value(own, column)
            }
            Some(own) if own.action.table().is_some() => {
                own.values.iter().any(|value| value.name == column)
                    && self.mask().hides_value(own, column)
            }
            _ => true,
        };
        for cells in [
            Some(&mut row.key),
            row.stored.as_mut(),
            row.rebuilt.as_mut(),
        ]
        .into_iter()
        .flatten()
        {
            self.mask_cells(cells, |column| {
                handlers.iter().any(|name| feeds_masked(name, column))
            });
        }
        row
    }

    /// An object or an array may hold a masked value.
    fn mask_cells(self, cells: &mut Map<String, Value>, is_masked: impl Fn(&str) -> bool) {
        if self.mask().is_empty() {
            return;
        }
        for (name, cell) in cells {
            let is_container = cell
                .as_str()
                .is_some_and(|text| text.trim_start().starts_with(['{', '[']));
            if is_container || is_masked(name) {
                *cell = MASKED.into();
            }
        }
    }
}

/// A failure's reason, in plain words.
pub fn headline(reason: &str) -> &str {
    let Some(known) = FailureReason::named(reason) else {
        return reason;
    };
    match known {
        FailureReason::Undecodable => "It cannot be read",
        FailureReason::TooLarge => "It is too large",
        FailureReason::TooDeep => "It nests too deeply",
        FailureReason::MissingValue => "A value is missing",
        FailureReason::BadValue => "A value does not fit",
        FailureReason::Constraint => "A constraint refuses it",
        FailureReason::MissingParent => "It waits for a missing row",
        FailureReason::Rejected => "A handler rejects it",
        FailureReason::Conflict => "Its id is known, with other content",
        FailureReason::Unwanted => "No handler wants it any more",
        FailureReason::TooOld => "It is older than the ledger remembers",
        FailureReason::UnknownSchema => "Its schema is unknown",
        FailureReason::NotYet => "A handler asks to try it later",
        FailureReason::Panicked => "A handler has panicked",
        FailureReason::Refused => "The destination refuses the message",
        FailureReason::Unknown => "The message may or may not have arrived",
        FailureReason::MissingPartition => "Its table lacks a partition",
        FailureReason::SequenceReused => "Its number has been used",
        FailureReason::SequenceSkipped => "Its number has been skipped",
        FailureReason::Held => "It waits for an earlier event",
    }
}
