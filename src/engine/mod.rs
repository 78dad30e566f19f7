//! Applies batches of records exactly once. It knows nothing of where they come from.

mod admit;
mod backoff;
mod batch;
mod breaker;
mod decode;
mod definitions;
mod queues;
mod rehearse;
mod search;
#[cfg(test)]
mod tests;
mod transaction;
mod verdicts;
mod writer;

use std::sync::{Arc, PoisonError, RwLock};

pub use batch::Batch;
pub use decode::{Decoder, Entry};
pub use definitions::filters;
pub use rehearse::{Rehearsal, rehearse};
pub use transaction::Retried;
pub use writer::{Stop, Writer};

use crate::config::{Pipeline, Problem};
use crate::handler::{Plan, PlanError, warnings, with_grant};
use crate::pause::{Pause, PauseReason};
use crate::store::{self, Db, Store, batches, decisions, guards, migrate, pruning};
use crate::telemetry::PipelineMetrics;
use crate::value::Kind;
use crate::wire::Translator;

/// What a pipeline's lanes share.
pub struct Engine {
    pub pipeline: Pipeline,
    pub store: Store,
    pub metrics: Arc<PipelineMetrics>,
    translators: Vec<Translator>,
    fitted: RwLock<Arc<Fitted>>,
    /// Set while the ledger means something else than this process's file says.
    outdated: RwLock<Option<Pause>>,
}

/// The pipeline as it fits the database. Replaced when a table changes.
#[derive(PartialEq)]
pub struct Fitted {
    plan: Plan,
    layout: i64,
    /// Stored with the offsets, so that `audit` knows which records this file's filters judged.
    filters: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    Starting,
    Running,
}

impl Engine {
    /// Checks the pipeline against the database, then migrates the ledger.
    pub async fn open(pipeline: &Pipeline, metrics: Arc<PipelineMetrics>) -> Result<Arc<Self>, PlanError> {
        let (store, translators) = (Store::new(pipeline)?, Translator::all(pipeline)?);
        let fitted = RwLock::new(Arc::new(fit(&store, pipeline, Occasion::Starting).await?));
        Ok(Arc::new(Self {
            pipeline: pipeline.clone(),
            store,
            metrics,
            translators,
            fitted,
            outdated: RwLock::default(),
        }))
    }

    /// Reads the catalog again, and brings back a ledger that a restore took away.
    pub async fn refit(&self) -> Result<(), Pause> {
        let fitted = fit(&self.store, &self.pipeline, Occasion::Running).await.map_err(|error| match error {
            PlanError::Pause(pause) => pause,
            PlanError::Problems(problems) => {
                let causes = problems
                    .iter()
                    .map(|problem| format!("{}:{}: {}", self.pipeline.file, problem.line, problem.cause));
                Pause::new(PauseReason::SchemaMismatch, causes.collect::<Vec<_>>().join("; "))
            }
        });
        let change = fitted.as_ref().err().filter(|pause| pause.reason.outdates_process());
        if fitted.is_ok() || change.is_some() {
            *self.outdated.write().unwrap_or_else(PoisonError::into_inner) = change.cloned();
        }
        let fitted = fitted?;
        let mut current = self.fitted.write().unwrap_or_else(PoisonError::into_inner);
        if **current != fitted {
            tracing::info!("the tables have changed; the handlers now follow them");
            *current = Arc::new(fitted);
        }
        Ok(())
    }

    /// The number of lanes. Statements that run in arrival order deadlock across lanes, so `auto`
    /// gives them one.
    pub fn lanes(&self) -> usize {
        self.pipeline.lanes.unwrap_or(if self.folds() { 2 } else { 1 })
    }

    /// Whether a batch writes only the newest version of each key.
    pub fn folds(&self) -> bool {
        self.fitted().plan.is_set_based()
    }

    /// The kind of type that a handler's value is converted to, if anything uses it.
    pub fn kind_of(&self, handler: usize, value: usize) -> Option<Kind> {
        self.fitted().plan.kind_of(handler, value)
    }

    /// What `check` would warn of.
    pub async fn warnings(&self) -> Result<Vec<Problem>, Pause> {
        let fitted = self.fitted();
        self.store.transact(async |db| warnings(db, &self.pipeline, &fitted.plan).await).await
    }

    fn outdated(&self) -> Option<Pause> {
        self.outdated.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn fitted(&self) -> Arc<Fitted> {
        self.fitted.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

/// The changes of identity, key or rank that keep the pipeline from starting. With `accept`, they
/// become what the ledger means from now on.
pub async fn changed_definitions(store: &Store, pipeline: &Pipeline, accept: bool) -> Result<Vec<Problem>, PlanError> {
    store
        .transact_or(async |db| {
            let defined = definitions::of(pipeline, &load_plan(db, pipeline).await?);
            let changes = definitions::changes(&defined, &store::definitions::all(db).await?, true);
            if accept && !changes.is_empty() {
                store::definitions::retire_all_but(db, Vec::new()).await?;
                store::definitions::add(db, defined.iter().map(|new| (&*new.part, &*new.meaning)).collect()).await?;
                for change in &changes {
                    decisions::record(db, &format!("accepted that {}", change.cause)).await?;
                }
            }
            Ok(changes)
        })
        .await
}

/// Fits the handlers to the database, and changes nothing.
pub async fn plan(store: &Store, pipeline: &Pipeline) -> Result<Plan, PlanError> {
    store.transact_or(async |db| load_plan(db, pipeline).await).await
}

async fn load_plan(db: Db<'_>, pipeline: &Pipeline) -> Result<Plan, PlanError> {
    let has_ledger = migrate::current_version(db).await? > 0;
    let marked = if has_ledger { guards::marked_tables(db).await? } else { Default::default() };
    Plan::load(db, pipeline, &marked).await
}

async fn fit(store: &Store, pipeline: &Pipeline, occasion: Occasion) -> Result<Fitted, PlanError> {
    match plan_and_register(store, pipeline, occasion).await {
        Err(PlanError::Pause(pause)) => Err(with_grant(store, pipeline, pause).await.into()),
        fitted => fitted,
    }
}

async fn plan_and_register(store: &Store, pipeline: &Pipeline, occasion: Occasion) -> Result<Fitted, PlanError> {
    let plan = plan(store, pipeline).await?;
    migrate::migrate(store).await?;
    let defined = definitions::of(pipeline, &plan);
    let layout = store.transact_or(async |db| {
        let changes =
            definitions::changes(&defined, &store::definitions::all(db).await?, occasion == Occasion::Starting);
        match (changes.first(), occasion) {
            (Some(_), Occasion::Starting) => return Err(PlanError::Problems(changes)),
            (Some(change), Occasion::Running) => {
                return Err(Pause::new(PauseReason::DefinitionChanged, &change.cause).into());
            }
            (None, Occasion::Starting) => {
                store::definitions::retire_all_but(db, defined.iter().map(|kept| &*kept.part).collect()).await?
            }
            (None, Occasion::Running) => {}
        }
        store::definitions::add(db, defined.iter().map(|new| (&*new.part, &*new.meaning)).collect()).await?;
        store::outbox::register(db, pipeline, occasion == Occasion::Starting).await?;
        for (space, table) in plan.marked_tables() {
            guards::mark_table(db, space, table).await?;
        }
        // Markers that another pipeline has pruned no longer stop this one's old events either.
        if let Some(horizon) = pruning::sharing_markers(db).await?.into_iter().filter_map(|(_, horizon)| horizon).max()
        {
            pruning::raise_horizon(db, pruning::MARKERS, horizon).await?;
        }
        Ok(batches::register_layout(db, pipeline).await?)
    });
    Ok(Fitted { layout: layout.await?, plan, filters: filters(pipeline) })
}
