//! What the commands that work on an existing ledger share.

use std::io::{IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;

use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;

use super::Error;
use crate::config::{Pipeline, suggest};
use crate::engine::{Engine, Role};
use crate::ledger::migrate;
use crate::pg::Store;
use crate::plan::PlanError;
use crate::telemetry::Metrics;

pub struct Ledger {
    pub pipeline: Pipeline,
    pub store: Store,
}

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Ledger {
    /// Does not look whether the database has one yet.
    pub fn new(pipeline: Pipeline) -> Result<Self, Error> {
        Ok(Self {
            store: Store::new(&pipeline)?,
            pipeline,
        })
    }

    /// `Err` in the middle if the database has no ledger yet.
    pub async fn find(file: &Path) -> Result<Result<Self, Error>, Error> {
        let Self { pipeline, store } = Self::new(super::load(file)?)?;
        if store
            .transact(async |db| migrate::current_version(db).await)
            .await?
            == 0
        {
            let schema = &pipeline.database.schema;
            return Ok(Err(Error::failed(
                format!("the database has no ledger in schema {schema}"),
                "run the pipeline first, or check database.url",
            )));
        }
        Ok(Ok(Self { pipeline, store }))
    }

    pub async fn open(file: &Path) -> Result<Self, Error> {
        Self::find(file).await?
    }

    /// Checks the file against the database, as `run` does.
    pub async fn engine(&self, role: Role) -> Result<Arc<Engine>, Error> {
        let metrics = Metrics::new().map_err(|error| Error::Failed(error.to_string()))?;
        Engine::open(&self.pipeline, metrics.for_pipeline(&self.pipeline), role)
            .await
            .map_err(|error| self.unfit(error))
    }

    pub fn unfit(&self, error: PlanError) -> Error {
        match error {
            PlanError::Problems(problems) => self.pipeline.problems(problems).into(),
            PlanError::Pause(pause) => pause.into(),
        }
    }

    /// The index of the source that an option names.
    pub fn source(&self, name: &str) -> Result<usize, Error> {
        position(
            "source",
            name,
            self.pipeline
                .sources
                .iter()
                .map(|source| source.name.as_str()),
        )
    }

    pub fn handler(&self, name: &str) -> Result<usize, Error> {
        position(
            "handler",
            name,
            self.pipeline
                .handlers
                .iter()
                .map(|handler| handler.name.as_str()),
        )
    }
}

pub fn position<'a>(
    what: &str,
    name: &str,
    known: impl Iterator<Item = &'a str> + Clone,
) -> Result<usize, Error> {
    let unknown = || {
        Error::usage(
            format!("the pipeline has no {what} `{name}`"),
            suggest(name, known.clone()),
        )
    };
    known
        .clone()
        .position(|known| known == name)
        .ok_or_else(unknown)
}

impl Consent {
    /// `deed` completes "This will …".
    pub fn ask(&self, deed: &str) -> Result<(), Error> {
        if self.yes {
            return Ok(());
        }
        if !std::io::stdin().is_terminal() {
            return Err(Error::usage(
                format!("this would {deed}"),
                "add --yes to do so",
            ));
        }
        write!(
            std::io::stderr(),
            "This will {}. Go on? [y/N] ",
            super::output::printable(deed)
        )?;
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer)?;
        if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
            Ok(())
        } else {
            Err(Error::Failed("nothing was changed".into()))
        }
    }
}

/// Shows only on a terminal, and clears itself.
pub fn progress(total: i64) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len}, {eta} left")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total.max(0) as u64)
        .with_style(style)
        .with_finish(indicatif::ProgressFinish::AndClear)
}

/// A time with its offset, or an age such as `2h`.
pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    let ago = || {
        Timestamp::now()
            .checked_sub(
                humantime::parse_duration(text)
                    .ok()
                    .filter(|_| text != "0")?,
            )
            .ok()
    };
    text.parse().ok().or_else(ago).ok_or_else(|| {
        "write a time with its offset, such as 2030-01-02T03:04:05Z, or an age, such as 2h"
            .to_owned()
    })
}
