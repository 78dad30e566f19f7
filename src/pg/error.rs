//! Sorts Postgres's errors into an event's own faults and pauses, by SQLSTATE alone: messages
//! change with the server's language.

use std::error::Error as _;

use tokio_postgres::Error;
use tokio_postgres::error::{DbError, SqlState};

use crate::model::outcome::{Failure, FailureReason, Hold};
use crate::model::pause::{Pause, PauseReason};

/// The classes of SQLSTATE that Postgres defines. A user's `RAISE` can make up any other.
const KNOWN_CLASSES: &[&str] = &[
    "00", "01", "02", "03", "08", "09", "0A", "0B", "0F", "0L", "0P", "0Z", "10", "20", "21", "22",
    "23", "24", "25", "26", "27", "28", "2B", "2D", "2F", "34", "38", "39", "3B", "3D", "3F", "40",
    "42", "44", "53", "54", "55", "57", "58", "72", "F0", "HV", "P0", "XX",
];

/// What the code says of an event whose own statement raised it; `None` if it is not to blame.
pub fn failure_reason(code: &str) -> Option<FailureReason> {
    Some(match (code.get(..2)?, code) {
        // A sequence has run out.
        (_, "2200H") => return None,
        (_, "23503") => FailureReason::MissingParent,
        ("23" | "44", _) => FailureReason::Constraint,
        ("22", _) => FailureReason::BadValue,
        (_, "54000") => FailureReason::TooLarge,
        (_, "54001") => FailureReason::TooDeep,
        ("20" | "21" | "27" | "2F" | "38" | "P0", _) => FailureReason::Rejected,
        (class, _) if !KNOWN_CLASSES.contains(&class) => FailureReason::Rejected,
        _ => return None,
    })
}

pub fn pause_reason(code: &str) -> PauseReason {
    match (code.get(..2).unwrap_or_default(), code) {
        (_, "25006") => PauseReason::DatabaseReadOnly,
        (_, "40001" | "40P01" | "55P03" | "55006" | "57014") => PauseReason::DatabaseBusy,
        ("08" | "57" | "58", _)
        | (_, "25P03" | "25P04" | "40003" | "55000" | "26000" | "42P05") => {
            PauseReason::DatabaseUnavailable
        }
        ("53", _) | (_, "2200H") => PauseReason::DatabaseResources,
        ("28", _) | (_, "42501" | "3D000") => PauseReason::DatabaseAccess,
        ("42" | "0A", _) | (_, "3F000") => PauseReason::SchemaMismatch,
        _ => PauseReason::DatabaseError,
    }
}

/// The event's fault, if the error is one.
pub fn failure(error: &Error, curable: &[String]) -> Option<Failure> {
    let error = error.as_db_error()?;
    // The statement has prepared, so outside a function's body a syntax error is about a value.
    let is_bad_text = *error.code() == SqlState::SYNTAX_ERROR && error.where_().is_none();
    let is_curable = curable.iter().any(|code| code == error.code().code());
    // Postgres gives this the code of a CHECK, so only the routine tells them apart.
    if *error.code() == SqlState::CHECK_VIOLATION && error.routine() == Some("ExecFindPartition") {
        let failure = missing_partition(error);
        return Some(if is_curable {
            failure
        } else {
            failure.holding(Hold::MissingPartition)
        });
    }
    let reason =
        failure_reason(error.code().code()).or(is_bad_text.then_some(FailureReason::BadValue));
    Some(describe(
        error,
        reason.or(is_curable.then_some(FailureReason::Rejected))?,
    ))
}

/// Leaves out the detail, which quotes the row: this message is logged.
fn missing_partition(error: &DbError) -> Failure {
    let message = format!("{}; create the partition", error.message());
    Failure {
        message,
        subject: error.table().map(str::to_owned),
        ..describe(error, FailureReason::MissingPartition)
    }
}

/// The pause for a statement that carried events' values, which its message could quote.
pub fn pause_without_values(error: Error) -> Pause {
    let may_quote = error.as_db_error().is_some_and(|reported| {
        let names_only =
            [SqlState::UNDEFINED_COLUMN, SqlState::UNDEFINED_FUNCTION].contains(reported.code());
        reported.routine() == Some("exec_stmt_raise") || is_about_statement(&error) && !names_only
    });
    match Pause::from(error) {
        pause if may_quote => Pause {
            cause: format!(
                "Postgres refused a handler's statement (SQLSTATE {})",
                pause.sqlstate.as_deref().unwrap_or_default()
            ),
            ..pause
        },
        pause => pause,
    }
}

pub fn describe(error: &DbError, reason: FailureReason) -> Failure {
    let reported = Reported {
        code: error.code().code(),
        message: error.message(),
        detail: error.detail(),
        subject: error.constraint().or(error.column()),
    };
    reported.as_failure(reason)
}

/// The parts of an error that a failure keeps.
#[derive(Clone, Copy)]
pub struct Reported<'a> {
    pub code: &'a str,
    pub message: &'a str,
    pub detail: Option<&'a str>,
    /// The constraint, or else the column.
    pub subject: Option<&'a str>,
}

impl Reported<'_> {
    pub fn as_failure(self, reason: FailureReason) -> Failure {
        let message = match self.detail {
            Some(detail) => format!("{}: {detail}", self.message),
            None => self.message.to_owned(),
        };
        let key = self
            .detail
            .filter(|_| reason == FailureReason::MissingParent);
        Failure {
            sqlstate: Some(self.code.to_owned()),
            subject: self.subject.map(str::to_owned),
            awaited: key.and_then(key_in).unwrap_or_default().into(),
            ..Failure::new(reason, message)
        }
    }
}

/// The values in `(a, b)=(1, 2)`, which a detail has in any language. They are not quoted, so this is
/// a hint: a wrong one leaves its event to the backoff.
fn key_in(detail: &str) -> Option<Vec<String>> {
    let (columns, rest) = detail.split_once(")=(")?;
    let (values, _) = rest.rsplit_once(')')?;
    let count = columns.matches(", ").count() + 1;
    Some(values.splitn(count, ", ").map(str::to_owned).collect())
}

/// Whether the error says that a statement is wrong, and not that the server is in trouble.
pub fn is_about_statement(error: &Error) -> bool {
    error.code().is_some_and(|code| {
        matches!(
            pause_reason(code.code()),
            PauseReason::SchemaMismatch | PauseReason::DatabaseError
        )
    })
}

/// Has the code of a statement that timed out, so that the next try is made with fewer events.
pub(super) fn unanswered() -> Pause {
    let cause = "Postgres has stopped answering in the middle of a transaction";
    Pause {
        sqlstate: Some(SqlState::QUERY_CANCELED.code().to_owned()),
        ..Pause::new(PauseReason::DatabaseUnavailable, cause)
    }
}

impl Pause {
    pub fn has_code(&self, code: &SqlState) -> bool {
        self.sqlstate.as_deref() == Some(code.code())
    }
}

impl From<Error> for Pause {
    fn from(error: Error) -> Self {
        let Some(reported) = error.as_db_error() else {
            let cause = match error.source() {
                Some(source) => format!("Postgres: {error}: {source}"),
                None => format!("Postgres: {error}"),
            };
            return Self::new(PauseReason::DatabaseUnavailable, cause);
        };
        let code = reported.code().code();
        // Messages about data quote it, and a pause is logged.
        let message = if failure_reason(code).is_some() {
            "a statement was refused"
        } else {
            reported.message()
        };
        Self {
            sqlstate: Some(code.to_owned()),
            ..Self::new(
                pause_reason(code),
                format!("Postgres: {message} (SQLSTATE {code})"),
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_key_of_a_missing_parent() {
        for (detail, key) in [
            (
                r#"Key (id)=(a, (b)) is not present in table "p"."#,
                &["a, (b)"][..],
            ),
            (
                "Schlüssel (a, b)=(1, x) ist nicht in Tabelle »p« vorhanden.",
                &["1", "x"],
            ),
            (r#"Key is not present in table "p"."#, &[]),
        ] {
            assert_eq!(key_in(detail).unwrap_or_default(), key, "{detail}");
        }
    }

    #[test]
    fn only_faults_of_data_are_an_events_own() {
        for (code, reason) in [
            ("23503", FailureReason::MissingParent),
            ("23505", FailureReason::Constraint),
            ("22003", FailureReason::BadValue),
            ("54000", FailureReason::TooLarge),
            ("P0001", FailureReason::Rejected),
            ("21000", FailureReason::Rejected),
            ("LV001", FailureReason::Rejected),
        ] {
            assert_eq!(failure_reason(code), Some(reason), "{code}");
        }
        for (code, reason) in [
            ("08006", PauseReason::DatabaseUnavailable),
            ("57P01", PauseReason::DatabaseUnavailable),
            ("25006", PauseReason::DatabaseReadOnly),
            ("40P01", PauseReason::DatabaseBusy),
            ("53100", PauseReason::DatabaseResources),
            ("2200H", PauseReason::DatabaseResources),
            ("42501", PauseReason::DatabaseAccess),
            ("42703", PauseReason::SchemaMismatch),
            ("XX001", PauseReason::DatabaseError),
        ] {
            assert_eq!(
                (failure_reason(code), pause_reason(code)),
                (None, reason),
                "{code}"
            );
        }
    }
}
