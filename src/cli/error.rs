//! Why a command did not succeed, which decides its exit status.

use std::fmt::Display;

use crate::admin;
use crate::config::Problems;
use crate::model::pause::Pause;

pub enum Error {
    /// A bad call or pipeline file. Exit status 2.
    Usage(String),
    /// A failure or a finding. Exit status 1.
    Failed(String),
    Output(std::io::Error),
}

impl Error {
    pub fn usage(cause: impl Display, fix: impl Display) -> Self {
        Self::Usage(format!("{cause}\n  fix: {fix}"))
    }

    pub fn failed(cause: impl Display, fix: impl Display) -> Self {
        Self::Failed(format!("{cause}\n  fix: {fix}"))
    }
}

impl From<admin::Error> for Error {
    fn from(error: admin::Error) -> Self {
        match error {
            admin::Error::BadRequest { .. } | admin::Error::BadPipeline(_) => {
                Self::Usage(error.to_string())
            }
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<Problems> for Error {
    fn from(problems: Problems) -> Self {
        Self::Usage(problems.to_string())
    }
}

impl From<Pause> for Error {
    fn from(pause: Pause) -> Self {
        Self::Failed(pause.to_string())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Output(error)
    }
}
