//! Applies batches of records exactly once. It knows nothing of where they come from.

mod admit;
mod decode;
mod search;
#[cfg(test)]
mod tests;
mod transaction;
mod writer;

use std::sync::{Arc, PoisonError, RwLock};

pub use decode::{Decoder, Entry};
pub use writer::{Batch, Stop, Writer};

use crate::config::Pipeline;
use crate::handler::{Plan, PlanError};
use crate::pause::{Pause, PauseReason};
use crate::store::{Store, guards, migrate, receipts, with_deadline};
use crate::telemetry::PipelineMetrics;

/// What a pipeline's lanes share.
pub struct Engine {
    pub pipeline: Pipeline,
    pub store: Store,
    pub metrics: Arc<PipelineMetrics>,
    fitted: RwLock<Arc<Fitted>>,
}

/// The pipeline as it fits the database. Replaced when a table changes.
#[derive(PartialEq)]
pub struct Fitted {
    plan: Plan,
    layout: i64,
}

impl Engine {
    /// Checks the pipeline against the database, then migrates the ledger.
    pub async fn open(pipeline: &Pipeline, metrics: Arc<PipelineMetrics>) -> Result<Arc<Self>, PlanError> {
        let store = Store::new(pipeline)?;
        let fitted = RwLock::new(Arc::new(fit(&store, pipeline).await?));
        Ok(Arc::new(Self { pipeline: pipeline.clone(), store, metrics, fitted }))
    }

    /// Reads the catalog again, and brings back a ledger that a restore took away.
    pub async fn refit(&self) -> Result<(), Pause> {
        let fitted = fit(&self.store, &self.pipeline).await.map_err(|error| match error {
            PlanError::Pause(pause) => pause,
            PlanError::Problems(problems) => {
                let causes = problems
                    .iter()
                    .map(|problem| format!("{}:{}: {}", self.pipeline.file, problem.line, problem.cause));
                Pause::new(PauseReason::SchemaMismatch, causes.collect::<Vec<_>>().join("; "))
            }
        })?;
        let mut current = self.fitted.write().unwrap_or_else(PoisonError::into_inner);
        if !current.plan.ranks_like(&fitted.plan) {
            let cause = "a rank has changed its type, so the stored ranks and delete markers no longer apply; restart to go on without them";
            return Err(Pause::new(PauseReason::SchemaMismatch, cause));
        }
        if **current != fitted {
            tracing::info!("the tables have changed; the handlers now follow them");
            *current = Arc::new(fitted);
        }
        Ok(())
    }

    /// The number of lanes. Statements that run in arrival order deadlock across lanes, so `auto`
    /// gives them one.
    pub fn lanes(&self) -> usize {
        self.pipeline.lanes.unwrap_or(if self.fitted().plan.is_set_based() { 2 } else { 1 })
    }

    fn fitted(&self) -> Arc<Fitted> {
        self.fitted.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

async fn fit(store: &Store, pipeline: &Pipeline) -> Result<Fitted, PlanError> {
    with_deadline(async {
        let mut connection = store.connect().await?;
        let reading = connection.begin().await?;
        let has_ledger = migrate::current_version(reading.db()).await? > 0;
        let marked = if has_ledger { guards::marked_tables(reading.db()).await? } else { Default::default() };
        let plan = Plan::load(reading.db(), pipeline, &marked).await?;
        reading.commit().await?;

        migrate::migrate(&mut connection).await?;
        let writing = connection.begin().await?;
        let layout = receipts::register_layout(writing.db(), pipeline).await?;
        for (space, table) in plan.marked_tables().filter(|(space, _)| !marked.contains(space)) {
            guards::mark_table(writing.db(), space, table).await?;
        }
        writing.commit().await?;
        connection.release();
        Ok(Fitted { plan, layout })
    })
    .await
}
