//! What every action works on: a pipeline file, and the database that holds its ledger.

use std::sync::Arc;

use super::Error;
use crate::config::{Pipeline, suggest};
use crate::engine::{Engine, Role};
use crate::ledger::{migrate, pipelines};
use crate::pg::{Db, Store};
use crate::plan::PlanError;
use crate::telemetry::Metrics;

pub struct Ledger {
    pub pipeline: Pipeline,
    pub(super) store: Store,
}

impl Ledger {
    /// For the actions that need no ledger yet: `check`, `migrate`, `import` and `ingest`. Does not connect.
    pub fn new(pipeline: Pipeline) -> Result<Self, Error> {
        Ok(Self {
            store: Store::new(&pipeline)?,
            pipeline,
        })
    }

    /// Fails if the database has no ledger. Never creates or upgrades one.
    pub async fn open(pipeline: Pipeline) -> Result<Self, Error> {
        let ledger = Self::new(pipeline)?;
        if !ledger.exists().await? {
            let schema = &ledger.pipeline.database.schema;
            return Err(Error::failed(
                format!("the database has no ledger in schema {schema}"),
                "run the pipeline first, or check database.url",
            ));
        }
        Ok(ledger)
    }

    pub async fn exists(&self) -> Result<bool, Error> {
        Ok(self.version().await? > 0)
    }

    /// Whether it has this release's format.
    pub(super) async fn is_upgraded(&self) -> Result<bool, Error> {
        Ok(self.version().await? >= migrate::FORMAT)
    }

    /// For what only this release's ledger has room for.
    pub async fn require_upgraded(&self) -> Result<(), Error> {
        if self.is_upgraded().await? {
            return Ok(());
        }
        Err(Error::failed(
            "the database has no ledger of this release yet",
            "run the pipeline, or `counterfoil migrate FILE`",
        ))
    }

    /// Whether the replicas apply events as this file would. True before any has run.
    pub async fn is_file_current(&self) -> Result<bool, Error> {
        let read = async |db: Db<'_>| pipelines::standing(db, &self.pipeline).await;
        let standing = self.store.transact(read).await?;
        Ok(standing.is_current || !standing.has_run)
    }

    async fn version(&self) -> Result<usize, Error> {
        Ok(self
            .store
            .transact(async |db| migrate::current_version(db).await)
            .await?)
    }

    /// Checks the file against the database, as `run` does.
    pub(super) async fn engine(&self, role: Role) -> Result<Arc<Engine>, Error> {
        self.engine_of(&self.pipeline, role).await
    }

    /// The same for a pipeline that a job has made from the file.
    pub(super) async fn engine_of(
        &self,
        pipeline: &Pipeline,
        role: Role,
    ) -> Result<Arc<Engine>, Error> {
        let metrics = Metrics::new().map_err(|error| Error::Internal(error.to_string()))?;
        Engine::open(pipeline, metrics.for_pipeline(pipeline), role)
            .await
            .map_err(|error| self.plan_error(error))
    }

    pub(super) fn plan_error(&self, error: PlanError) -> Error {
        match error {
            PlanError::Problems(problems) => self.pipeline.problems(problems).into(),
            PlanError::Pause(pause) => pause.into(),
        }
    }

    pub(super) fn source_index(&self, name: &str) -> Result<usize, Error> {
        let sources = &self.pipeline.sources;
        let names: Vec<&str> = sources.iter().map(|source| &*source.name).collect();
        index_of("source", name, &names)
    }

    pub(super) fn handler_index(&self, name: &str) -> Result<usize, Error> {
        let handlers = &self.pipeline.handlers;
        let names: Vec<&str> = handlers.iter().map(|handler| &*handler.name).collect();
        index_of("handler", name, &names)
    }

    pub(super) fn require_topic(&self, name: &str) -> Result<(), Error> {
        if self.pipeline.source_of(name).is_none() {
            index_of("topic", name, &self.pipeline.topics().collect::<Vec<_>>())?;
        }
        Ok(())
    }
}

fn index_of(what: &str, name: &str, known: &[&str]) -> Result<usize, Error> {
    let found = known.iter().position(|known| *known == name);
    found.ok_or_else(|| {
        Error::bad_request(
            format!("the pipeline has no {what} `{name}`"),
            suggest(name, known.iter().copied()),
        )
    })
}
