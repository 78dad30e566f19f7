//! Why a file could not be compiled against the database.

use tokio_postgres::error::DbError;

use crate::config::Problem;
use crate::model::pause::Pause;

/// What to do if Postgres cannot try a handler's statements, because their table is locked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhenLocked {
    Fail,
    /// Go by the catalog alone, so that the other tables need not wait.
    Trust,
}

#[derive(Debug)]
pub enum PlanError {
    /// The file does not fit the database.
    Problems(Vec<Problem>),
    Pause(Pause),
}

/// Postgres's refusal of a statement, as a problem on `line`.
pub fn refused(refusal: &DbError, line: usize, what: &str, fix: &str) -> Problem {
    Problem::new(
        line,
        format!(
            "{what}: {} (SQLSTATE {})",
            refusal.message(),
            refusal.code().code()
        ),
        fix,
    )
}

impl PlanError {
    pub fn unless_empty(problems: Vec<Problem>) -> Result<(), Self> {
        if problems.is_empty() {
            Ok(())
        } else {
            Err(Self::Problems(problems))
        }
    }
}

impl From<Problem> for PlanError {
    fn from(problem: Problem) -> Self {
        Self::Problems(vec![problem])
    }
}

impl From<tokio_postgres::Error> for PlanError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Pause(error.into())
    }
}

impl From<Pause> for PlanError {
    fn from(pause: Pause) -> Self {
        Self::Pause(pause)
    }
}
