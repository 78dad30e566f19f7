//! Enters a pipeline file in the ledger, and decides whether it is the current one.
//!
//! The file of the replica that started last is current. Only that file retires destinations and
//! definitions, and a replica of another writes nothing.

use uuid::Uuid;

use super::{definitions, load_plan};
use crate::config::{Pipeline, Problem};
use crate::ledger::locks::{self, Mode};
use crate::ledger::pipelines::{self, Standing};
use crate::ledger::{self, batches, decisions, guards, migrate, outbox, pruning};
use crate::model::pause::{Pause, PauseReason};
use crate::model::planted::Planted;
use crate::pg::{Db, Store};
use crate::plan::{Plan, PlanError};

/// What a process is to the pipeline.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// `run`. Its start makes its file the current one.
    Replica,
    /// A command that applies events. It does not displace the file of the replicas.
    Command,
    /// A command that only looks, or tries and rolls back. It changes nothing.
    Observer,
}

impl Role {
    pub fn of_command(is_dry_run: bool) -> Self {
        if is_dry_run {
            Self::Observer
        } else {
            Self::Command
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Starting,
    Running,
}

/// How a file stands in the ledger.
#[derive(Default, PartialEq)]
pub struct Registration {
    /// Of the pipeline, when the file was entered. Each transaction checks that it still is.
    pub revision: Option<Uuid>,
    pub is_current: bool,
    pub layout: i64,
    pub salt: Option<Uuid>,
}

/// Fails with `Problems` if the file's identities, keys or ranks are not those of the ledger.
pub async fn register(
    store: &Store,
    pipeline: &Pipeline,
    plan: &Plan,
    role: Role,
    occasion: Occasion,
) -> Result<Registration, PlanError> {
    if role == Role::Observer {
        return store
            .transact_or(async |db| observe(db, pipeline, plan).await)
            .await;
    }
    migrate::migrate(store).await?;
    store
        .transact_or(async |db| enter(db, pipeline, plan, role, occasion).await)
        .await
}

/// Reads a ledger of any format, or none.
pub async fn observe(
    db: Db<'_>,
    pipeline: &Pipeline,
    plan: &Plan,
) -> Result<Registration, PlanError> {
    let version = migrate::current_version(db).await?;
    if version > 0 {
        require_same_definitions(db, pipeline, plan).await?;
    }
    let standing = if version > 1 {
        pipelines::standing(db, pipeline).await?
    } else {
        Standing::default()
    };
    Ok(Registration {
        is_current: standing.is_current || !standing.has_run,
        salt: pipelines::salt(db).await?,
        ..Registration::default()
    })
}

async fn enter(
    db: Db<'_>,
    pipeline: &Pipeline,
    plan: &Plan,
    role: Role,
    occasion: Occasion,
) -> Result<Registration, PlanError> {
    let is_starting = occasion == Occasion::Starting;
    let takes_over = |standing: &Standing| match role {
        Role::Replica => is_starting || !standing.is_superseded(),
        _ => is_starting && !standing.has_run,
    };

    let marked = guards::marked_tables(db).await?;
    if plan
        .marked_tables()
        .any(|(space, _)| !marked.contains(&space))
    {
        locks::markers(db, Mode::Exclusive).await?;
    }
    let glimpse = pipelines::standing(db, pipeline).await?;
    locks::pipeline(
        db,
        Mode::exclusive_if(takes_over(&glimpse) && !glimpse.is_current),
    )
    .await?;
    let found = pipelines::standing(db, pipeline).await?;
    require_same_definitions(db, pipeline, plan).await?;

    let is_current = found.is_current || takes_over(&found);
    if role == Role::Replica && !is_current && !Planted::NoFileCheck.is_on() {
        return Err(superseded().into());
    }
    match is_current && !found.is_current {
        true => pipelines::make_current(db, pipeline).await?,
        false => pipelines::add(db).await?,
    }
    if role == Role::Replica {
        pipelines::note_run(db).await?;
    }
    // A command's keys go into the ledger too, and its messages need their destinations. Later it
    // must not bring back what a replica has retired meanwhile.
    if is_current || is_starting {
        define(db, pipeline, plan, is_starting && takes_over(&found)).await?;
    }
    heed_markers(db, plan).await?;
    Ok(Registration {
        revision: pipelines::standing(db, pipeline).await?.revision,
        is_current,
        layout: batches::register_layout(db, pipeline).await?,
        salt: pipelines::salt(db).await?,
    })
}

fn superseded() -> Pause {
    Pause::new(
        PauseReason::Superseded,
        "another file has become the pipeline's current one, and this replica stands by",
    )
}

async fn require_same_definitions(
    db: Db<'_>,
    pipeline: &Pipeline,
    plan: &Plan,
) -> Result<(), PlanError> {
    let changes = definitions::changes(
        &definitions::of(pipeline, plan),
        &ledger::definitions::all(db).await?,
    );
    if changes.is_empty() {
        Ok(())
    } else {
        Err(PlanError::Problems(changes))
    }
}

/// Stores the file's definitions and destinations.
async fn define(
    db: Db<'_>,
    pipeline: &Pipeline,
    plan: &Plan,
    retire_others: bool,
) -> Result<(), Pause> {
    let defined = definitions::of(pipeline, plan);
    if retire_others {
        ledger::definitions::retire_all_but(db, defined.iter().map(|kept| &*kept.part).collect())
            .await?;
    }
    ledger::definitions::add(
        db,
        defined
            .iter()
            .map(|new| (&*new.part, &*new.meaning))
            .collect(),
    )
    .await?;
    outbox::register(db, pipeline, retire_others).await
}

async fn heed_markers(db: Db<'_>, plan: &Plan) -> Result<(), Pause> {
    for (space, table) in plan.marked_tables() {
        guards::mark_table(db, space, table).await?;
    }
    // Markers that another pipeline has pruned no longer stop this one's old events either.
    let horizons = pruning::sharing_markers(db)
        .await?
        .into_iter()
        .filter_map(|(_, horizon)| horizon);
    match horizons.max() {
        Some(horizon) => pruning::raise_horizon(db, pruning::MARKERS, horizon).await,
        None => Ok(()),
    }
}

/// The changes of identity, key or rank that keep the pipeline from starting. With `accept`, they
/// become what the ledger means from now on, and the file becomes the current one.
pub async fn changed_definitions(
    store: &Store,
    pipeline: &Pipeline,
    accept: bool,
) -> Result<Vec<Problem>, PlanError> {
    if accept {
        migrate::migrate(store).await?;
    }
    let work = async |db: Db<'_>| {
        let defined = definitions::of(pipeline, &load_plan(db, pipeline).await?);
        if accept {
            locks::pipeline(db, Mode::Exclusive).await?;
        }
        let changes = definitions::changes(&defined, &ledger::definitions::all(db).await?);
        if !accept || changes.is_empty() {
            return Ok(changes);
        }
        pipelines::make_current(db, pipeline).await?;
        ledger::definitions::retire_all_but(db, Vec::new()).await?;
        ledger::definitions::add(
            db,
            defined
                .iter()
                .map(|new| (&*new.part, &*new.meaning))
                .collect(),
        )
        .await?;
        // It would go on under the old meanings: for ten seconds, or after a rename for good.
        pipelines::shut_out_first_release(db).await?;
        for change in &changes {
            decisions::record(db, &format!("accepted that {}", change.cause)).await?;
        }
        Ok(changes)
    };
    store.transact_or(work).await
}
