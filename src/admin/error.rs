//! Why an action did not succeed.

use crate::config::Problems;
use crate::model::pause::Pause;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request is wrong, and would be wrong again.
    #[error("{cause}\n  fix: {fix}")]
    BadRequest { cause: String, fix: String },
    /// The pipeline file is wrong, or does not fit the database.
    #[error("{0}")]
    BadPipeline(Problems),
    /// Postgres, Kafka or a destination stands in the way.
    #[error("{0}")]
    Paused(Pause),
    /// The request is sound, but cannot be met as things are.
    #[error("{cause}\n  fix: {fix}")]
    Failed { cause: String, fix: String },
    /// The same, with a failure's message, which may quote a payload.
    #[error("{cause}: {quote}\n  fix: {fix}")]
    Quoting {
        cause: String,
        quote: String,
        fix: String,
    },
    /// A file could not be loaded, or not all of it.
    #[error("{file}: {cause}\n  fix: {fix}\n  {consequence}")]
    Ingest {
        file: String,
        cause: String,
        fix: String,
        /// What that leaves behind.
        consequence: &'static str,
    },
    /// Nothing that an operator could mend.
    #[error("{0}")]
    Internal(String),
}

impl Error {
    pub(super) fn bad_request(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::BadRequest {
            cause: cause.into(),
            fix: fix.into(),
        }
    }

    pub(super) fn failed(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::Failed {
            cause: cause.into(),
            fix: fix.into(),
        }
    }

    /// Neither quotes a payload.
    pub fn cause_and_fix(&self) -> (String, String) {
        match self {
            Self::BadRequest { cause, fix }
            | Self::Failed { cause, fix }
            | Self::Quoting { cause, fix, .. }
            | Self::Ingest { cause, fix, .. } => (cause.clone(), fix.clone()),
            Self::BadPipeline(problems) => (
                problems.to_string(),
                "correct the file or the tables".to_owned(),
            ),
            Self::Paused(pause) => (pause.cause.clone(), pause.advice().to_owned()),
            Self::Internal(cause) => (cause.clone(), "report this".to_owned()),
        }
    }

    /// A partition's offset changed between a preview and its carrying out.
    pub(super) fn moved_meanwhile(topic: &str, partition: i32) -> Self {
        Self::failed(
            format!("{topic}/{partition} was moved meanwhile, and nothing was changed"),
            "run this again",
        )
    }
}

impl From<Problems> for Error {
    fn from(problems: Problems) -> Self {
        Self::BadPipeline(problems)
    }
}

impl From<Pause> for Error {
    fn from(pause: Pause) -> Self {
        Self::Paused(pause)
    }
}
