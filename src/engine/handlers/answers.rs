//! Reads what a statement has returned, as its [`Answer`] says to.

use std::sync::Arc;

use tokio_postgres::{Error, Row};

use crate::model::outcome::{Failure, FailureReason};
use crate::plan::statement::{Answer, Loss};

/// What a statement that ran has found.
#[derive(Default)]
pub struct Report {
    pub obstacles: Vec<Obstacle>,
    /// Whether it left the row of some job as it was.
    pub left_unwritten: bool,
    /// Set by a check that finds the table other than the statement before it meant.
    pub unmet: Option<Loss>,
}

/// A row whose rank is not older than a job's.
pub struct Obstacle {
    /// The job's place in the statement, from 0.
    pub place: usize,
    pub is_tied: bool,
    pub is_stale: bool,
    pub rank: Option<Arc<str>>,
}

pub enum Refusal {
    ByPostgres(Error),
    /// The same, from within a loop over many events.
    InLoop(Error),
    ByAnswer(Box<Failure>),
    Lost(Loss),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::ByPostgres(error)
    }
}

/// `affected` is how many rows the statement touched, and `sent` how many it was given.
pub fn read(answer: &Answer, rows: &[Row], affected: u64, sent: usize) -> Result<Report, Refusal> {
    let is_short = affected < sent as u64;
    let mut report = Report::default();
    match answer {
        Answer::Nothing => report.left_unwritten = is_short,
        Answer::Obstacles { wins_ties } => return obstacles(rows, *wins_ties, false),
        Answer::ObstaclesOrGaps { wins_ties } => return obstacles(rows, *wins_ties, true),
        Answer::Count { expected, error } if affected != *expected => {
            return Err(Refusal::ByAnswer(Box::new(unexpected_count(
                affected,
                *expected,
                error.as_deref(),
            ))));
        }
        Answer::EveryRow(failure) if is_short => return Err(Refusal::ByAnswer(failure.clone())),
        Answer::Matches {
            if_several,
            if_none,
        } => {
            for row in rows {
                let failure = if row.try_get::<_, i64>(0)? > 1 {
                    Some(if_several)
                } else {
                    if_none.as_ref()
                };
                if let Some(failure) = failure {
                    return Err(Refusal::ByAnswer(failure.clone()));
                }
            }
            report.left_unwritten = !rows.is_empty();
        }
        Answer::Broken if !rows.is_empty() => {
            let failure = Failure::new(FailureReason::Constraint, "a version breaks a constraint");
            return Err(Refusal::ByAnswer(Box::new(failure)));
        }
        Answer::Inserted(loss) if is_short => return Err(Refusal::Lost(*loss)),
        Answer::Survivor(loss) if !rows.is_empty() => return Err(Refusal::Lost(*loss)),
        Answer::Unmet(loss) if !rows.is_empty() => report.unmet = Some(*loss),
        _ => {}
    }
    Ok(report)
}

fn obstacles(rows: &[Row], wins_ties: bool, needs_row: bool) -> Result<Report, Refusal> {
    let mut report = Report::default();
    for row in rows {
        let Some(place) = (row.try_get::<_, i64>(0)? as usize).checked_sub(1) else {
            report.left_unwritten = true;
            continue;
        };
        let rank: Option<&str> = row.try_get(2)?;
        if needs_row && rank.is_none() {
            return Err(Refusal::ByAnswer(Box::new(missing_row())));
        }
        let is_tied: bool = row.try_get(1)?;
        report.obstacles.push(Obstacle {
            place,
            is_tied,
            is_stale: !(is_tied && wins_ties),
            rank: rank.map(Arc::from),
        });
    }
    // A newer row that was committed while the statement ran stops it, and is not seen.
    if report.left_unwritten && report.obstacles.is_empty() {
        report.obstacles.push(Obstacle {
            place: 0,
            is_tied: false,
            is_stale: true,
            rank: None,
        });
    }
    Ok(report)
}

pub fn missing_row() -> Failure {
    Failure::new(
        FailureReason::MissingParent,
        "the row to update is not there",
    )
}

/// Has the SQLSTATE that PL/pgSQL raises for too few or too many rows, so `retry.errors` can name it.
pub fn unexpected_count(found: u64, expected: u64, error: Option<&str>) -> Failure {
    let counts = format!("a statement touched {found} rows, and `expect_rows` is {expected}");
    let message = error.map_or_else(|| counts.clone(), |error| format!("{error}: {counts}"));
    let sqlstate = if found < expected { "P0002" } else { "P0003" };
    Failure {
        sqlstate: Some(sqlstate.to_owned()),
        ..Failure::new(FailureReason::Rejected, message).about(error.unwrap_or("expect_rows"))
    }
}
