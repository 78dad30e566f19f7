//! A program with handlers of its own, and a way to test them.

mod trial;

use std::path::Path;
use std::process::ExitCode;

use serde::de::DeserializeOwned;

use crate::config::Pipeline;
use crate::model::custom::{Error, Functions, Handler};

pub use trial::{Outcome, Trial};

/// Counterfoil's commands, with handlers that a pipeline file names with `rust: NAME`.
#[derive(Clone, Default)]
pub struct App(Functions);

impl App {
    /// With no handlers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Registers an `async fn(Event<T>, Transaction<'_>) -> Result<(), Error>`.
    ///
    /// It may run several times before one run commits, so it must cause nothing outside its
    /// transaction: emit a message instead. If it panics, its event is parked.
    pub fn handler<T: DeserializeOwned>(
        mut self,
        name: &str,
        handler: impl for<'a> Handler<'a, T>,
    ) -> Self {
        self.0.add(name, handler);
        self
    }

    /// Runs the command that the process's arguments name.
    pub fn main(self) -> ExitCode {
        crate::cli::main(self.0)
    }

    /// Checks the pipeline against its database, and migrates. `variables` come before the environment's.
    pub async fn trial(
        &self,
        file: impl AsRef<Path>,
        variables: &[(&str, &str)],
    ) -> Result<Trial, Error> {
        let given = |name: &str| {
            variables
                .iter()
                .find(|(known, _)| *known == name)
                .map(|(_, value)| (*value).to_owned())
        };
        let pipeline = Pipeline::load_with(file.as_ref(), &|name| {
            given(name).or_else(|| std::env::var(name).ok())
        });
        let pipeline = Pipeline {
            functions: self.0.clone(),
            ..pipeline.map_err(Error::reject)?
        };
        Trial::open(&pipeline).await
    }
}
