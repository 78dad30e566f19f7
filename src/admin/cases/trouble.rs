//! Why a run did not reach its end.

use crate::config::Problem;
use crate::model::pause::Pause;

pub enum Trouble {
    /// It fails this case, and the next may run.
    Case(Problem),
    Database(Pause),
}

impl Trouble {
    /// For a statement of the case's own, which is `what` on that line.
    pub fn of_statement(error: tokio_postgres::Error, line: usize, what: &str) -> Self {
        let Some(refusal) = error.as_db_error() else {
            return Self::Database(error.into());
        };
        let detail = refusal.detail().map(|detail| format!(": {detail}"));
        let cause = format!(
            "Postgres refused {what}: {}{} (SQLSTATE {})",
            refusal.message(),
            detail.unwrap_or_default(),
            refusal.code().code()
        );
        let fix = refusal.hint().unwrap_or("correct its SQL");
        Self::Case(Problem::new(line, cause, fix))
    }
}

impl From<Pause> for Trouble {
    fn from(pause: Pause) -> Self {
        Self::Database(pause)
    }
}
