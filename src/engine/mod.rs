//! Applies batches of records exactly once. It knows nothing of where they come from.

mod accounting;
mod admission;
mod backoff;
mod batch;
mod breaker;
mod candidate;
mod decode;
mod definitions;
mod driver;
mod entry;
pub mod handlers;
mod known;
mod lines;
mod ordering;
mod queues;
mod records;
mod recovery;
mod registration;
mod rehearse;
mod results;
mod sifting;
mod stops;
mod tables;
#[cfg(test)]
mod tests;
mod transaction;
mod verdicts;
mod waking;
mod writer;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use tokio_postgres::error::SqlState;
use uuid::Uuid;

pub use batch::Batch;
pub use decode::Decoder;
pub use definitions::{filters, filters_of};
pub use entry::{Entry, Replay};
pub use registration::{Role, accept_definitions, adopt, changed_definitions, changes_of};
pub use rehearse::{Rehearsal, RehearsedStep, rehearse};
pub use results::{Retried, Stop};
pub use writer::Writer;

use self::registration::{Occasion, Registration};
use crate::config::{Pipeline, Problem};
use crate::decode::event::identity::Identifier;
use crate::decode::file::Fed;
use crate::decode::wire::Translator;
use crate::ledger::{guards, locks, migrate};
use crate::model::pause::{Pause, PauseReason};
use crate::model::value::Kind;
use crate::pg::{Db, Store};
use crate::plan::{Plan, PlanError, WhenLocked, Withheld, with_grant};
use crate::telemetry::PipelineMetrics;

/// How long a look at the tables that can be done without waits for one that is locked.
const GLANCE: Duration = Duration::from_millis(200);

/// What a pipeline's lanes share.
pub struct Engine {
    pipeline: Pipeline,
    store: Store,
    metrics: Arc<PipelineMetrics>,
    role: Role,
    translators: Vec<Translator>,
    compiled: RwLock<Arc<Compiled>>,
    /// Set while the ledger means something else than this process's file says.
    outdated: RwLock<Option<Pause>>,
    /// See [`Engine::shelter`].
    is_sheltered: AtomicBool,
}

/// The pipeline as it fits the database. Replaced when a table, or the pipeline's current file, changes.
#[derive(PartialEq)]
pub struct Compiled {
    plan: Arc<Plan>,
    registration: Registration,
    /// One for each source.
    identifiers: Vec<Identifier>,
    /// Stored with the offsets, so that `audit` knows which records this file's filters judged.
    filters: i64,
}

impl Compiled {
    fn new(pipeline: &Pipeline, plan: Arc<Plan>, registration: Registration) -> Self {
        let identifier = |source| Identifier::new(&pipeline.name, source, registration.salt);
        let identifiers = pipeline.sources.iter().map(identifier).collect();
        Self {
            plan,
            registration,
            identifiers,
            filters: filters(pipeline),
        }
    }

    fn paused(&self, source: usize) -> Option<&Pause> {
        self.registration.pauses.get(source)?.as_ref()
    }

    fn withheld_from<'a>(&'a self, entry: &'a Entry) -> &'a Withheld {
        let replayed = entry.replay().map(|replay| &replay.withheld);
        replayed.unwrap_or(&self.registration.withheld)
    }
}

impl Engine {
    /// Checks the pipeline against the database. Any role but an observer then migrates the ledger.
    pub async fn open(
        pipeline: &Pipeline,
        metrics: Arc<PipelineMetrics>,
        role: Role,
    ) -> Result<Arc<Self>, PlanError> {
        Self::open_on(Store::new(pipeline)?, pipeline, metrics, role).await
    }

    /// The same on a given store, such as a sandbox.
    pub async fn open_on(
        store: Store,
        pipeline: &Pipeline,
        metrics: Arc<PipelineMetrics>,
        role: Role,
    ) -> Result<Arc<Self>, PlanError> {
        let translators = Translator::all(pipeline)?;
        let fit = async {
            let look = async |db: Db<'_>| glance_at_plan(db, pipeline).await;
            let plan = match store.transact_or(look).await {
                Err(PlanError::Pause(pause)) if pause.has_code(&SqlState::LOCK_NOT_AVAILABLE) => {
                    plan(&store, pipeline).await?
                }
                glanced => glanced?,
            };
            let registration =
                registration::register(&store, pipeline, &plan, role, Occasion::Starting).await?;
            Ok(Compiled::new(pipeline, Arc::new(plan), registration))
        };
        let compiled = match fit.await {
            Err(PlanError::Pause(pause)) => {
                return Err(with_grant(&store, pipeline, pause).await.into());
            }
            compiled => RwLock::new(Arc::new(compiled?)),
        };
        let pipeline = pipeline.clone();
        let outdated = RwLock::default();
        Ok(Arc::new(Self {
            pipeline,
            store,
            metrics,
            role,
            translators,
            compiled,
            outdated,
            is_sheltered: AtomicBool::new(false),
        }))
    }

    pub fn pipeline(&self) -> &Pipeline {
        &self.pipeline
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn metrics(&self) -> &Arc<PipelineMetrics> {
        &self.metrics
    }

    /// Reads the catalog and the current file again, and brings back a ledger that a restore took away.
    pub async fn recompile(&self) -> Result<(), Pause> {
        if self.is_sheltered() {
            return Ok(());
        }
        self.recompile_on(Occasion::Running).await
    }

    /// Makes this replica's file the current one again, as a restart would.
    pub async fn take_over(&self) -> Result<(), Pause> {
        self.recompile_on(Occasion::Starting).await
    }

    async fn recompile_on(&self, occasion: Occasion) -> Result<(), Pause> {
        // Planning tells what a statement touches by the locks held, and a sandbox keeps those of earlier batches.
        if self.store.is_sandbox() {
            return Ok(());
        }
        let compiled = match self.fit(occasion).await {
            Ok(compiled) => compiled,
            Err(pause) => {
                if pause.reason.outdates_process() {
                    self.set_outdated(Some(pause.clone()));
                }
                return Err(with_grant(&self.store, &self.pipeline, pause).await);
            }
        };
        self.set_outdated(None);
        let mut current = self
            .compiled
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        if current.plan != compiled.plan {
            tracing::info!("the tables have changed; the handlers now follow them");
        }
        if **current != compiled {
            *current = Arc::new(compiled);
        }
        Ok(())
    }

    async fn fit(&self, occasion: Occasion) -> Result<Compiled, Pause> {
        let store = &self.store;
        let pipeline = &self.pipeline;
        let plan = match store
            .transact_or(async |db| glance_at_plan(db, pipeline).await)
            .await
        {
            Ok(plan) => Arc::new(plan),
            // Whoever has locked a table has not changed it yet, and its other tables must not wait.
            Err(PlanError::Pause(pause)) if pause.has_code(&SqlState::LOCK_NOT_AVAILABLE) => {
                self.compiled().plan.clone()
            }
            Err(PlanError::Pause(pause)) => return Err(pause),
            Err(PlanError::Problems(problems)) => return Err(self.mismatch(&problems)),
        };
        match registration::register(store, pipeline, &plan, self.role, occasion).await {
            Ok(registration) => Ok(Compiled::new(pipeline, plan, registration)),
            Err(PlanError::Pause(pause)) => Err(pause),
            Err(PlanError::Problems(changes)) => {
                let cause = changes
                    .into_iter()
                    .next()
                    .map(|change| change.cause)
                    .unwrap_or_default();
                Err(Pause::new(PauseReason::DefinitionChanged, cause))
            }
        }
    }

    fn mismatch(&self, problems: &[Problem]) -> Pause {
        let cause = |problem: &Problem| {
            format!("{}:{}: {}", self.pipeline.file, problem.line, problem.cause)
        };
        Pause::new(
            PauseReason::SchemaMismatch,
            problems.iter().map(cause).collect::<Vec<_>>().join("; "),
        )
    }

    /// Whether this file was the pipeline's current one at the last recompile.
    pub fn is_current(&self) -> bool {
        self.outdated().is_none() && self.compiled().registration.is_current
    }

    /// Set if a person has paused the source. Only replicas heed that.
    pub fn paused(&self, source: usize) -> Option<Pause> {
        self.compiled().paused(source).cloned()
    }

    /// Lets it write without the pipeline's lock, while another transaction of the caller holds that alone.
    pub fn shelter(&self, is_sheltered: bool) {
        self.is_sheltered.store(is_sheltered, Ordering::Relaxed);
    }

    fn is_sheltered(&self) -> bool {
        self.is_sheltered.load(Ordering::Relaxed)
    }

    pub fn plan(&self) -> Arc<Plan> {
        self.compiled().plan.clone()
    }

    /// The pipeline's revision at the last recompile that succeeded.
    pub fn revision(&self) -> Option<Uuid> {
        self.compiled().registration.revision
    }

    /// The number of lanes. Statements that run in arrival order deadlock across lanes, so `auto`
    /// gives them one.
    pub fn lanes(&self) -> usize {
        self.pipeline
            .lanes
            .unwrap_or(if self.folds() { 2 } else { 1 })
    }

    /// Whether every handler writes many events with one statement.
    pub fn folds(&self) -> bool {
        self.compiled()
            .plan
            .conflicts
            .suit_two_lanes(&self.pipeline)
    }

    /// The kind of type that a handler's value is converted to, if anything uses it.
    pub fn kind_of(&self, handler: usize, fed: Fed) -> Option<Kind> {
        self.compiled().plan.kind_of(&self.pipeline, handler, fed)
    }

    /// What `check` would warn of.
    pub async fn warnings(&self) -> Result<Vec<Problem>, Pause> {
        let compiled = self.compiled();
        self.store
            .transact(async |db| handlers::warnings(db, &self.pipeline, &compiled.plan).await)
            .await
    }

    /// Why this process may write nothing.
    pub fn outdated(&self) -> Option<Pause> {
        self.outdated
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    fn set_outdated(&self, pause: Option<Pause>) {
        *self
            .outdated
            .write()
            .unwrap_or_else(PoisonError::into_inner) = pause;
    }

    fn compiled(&self) -> Arc<Compiled> {
        self.compiled
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}

/// What `check` would warn of, without writing or waiting. The ledger must be there.
pub async fn warnings(store: &Store, pipeline: &Pipeline) -> Result<Vec<Problem>, PlanError> {
    let look = async |db: Db<'_>| {
        Ok(handlers::warnings(db, pipeline, &glance_at_plan(db, pipeline).await?).await?)
    };
    store.transact_or(look).await
}

/// Fits the handlers to the database, and changes nothing.
pub async fn plan(store: &Store, pipeline: &Pipeline) -> Result<Plan, PlanError> {
    store
        .transact_or(async |db| load_plan(db, pipeline).await)
        .await
}

async fn load_plan(db: Db<'_>, pipeline: &Pipeline) -> Result<Plan, PlanError> {
    load_plan_with(db, pipeline, WhenLocked::Fail).await
}

async fn load_plan_with(
    db: Db<'_>,
    pipeline: &Pipeline,
    when_locked: WhenLocked,
) -> Result<Plan, PlanError> {
    let has_ledger = migrate::current_version(db).await? > 0;
    let marked = if has_ledger {
        guards::marked_tables(db).await?
    } else {
        Default::default()
    };
    Plan::load(db, pipeline, &marked, when_locked).await
}

async fn glance_at_plan(db: Db<'_>, pipeline: &Pipeline) -> Result<Plan, PlanError> {
    locks::give_way_after(db, GLANCE).await?;
    load_plan_with(db, pipeline, WhenLocked::Trust).await
}
