//! Enters a pipeline file in the ledger, and decides whether it is the current one.
//!
//! The file of the replica that started last is current. Only that file retires destinations and
//! definitions, and a replica of another writes nothing.

use uuid::Uuid;

use super::definitions::{self, Change, Definition};
use super::load_plan;
use crate::config::{Handler, Pipeline, Problem};
use crate::ledger::decisions::Decision;
use crate::ledger::locks::{self, Mode};
use crate::ledger::meaning::PartKind;
use crate::ledger::pipelines::{self, Standing};
use crate::ledger::{
    self, batches, decisions, entities, guards, handlers, migrate, outbox, pauses, pruning,
    timeline,
};
use crate::model::pause::{Pause, PauseReason};
use crate::model::planted::Planted;
use crate::pg::{Db, Store};
use crate::plan::{Plan, PlanError, Withheld};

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
    /// Whether the first release can no longer run the pipeline, and so need not understand its rows.
    pub is_past_first_release: bool,
    /// The handlers that await their backfill.
    pub withheld: Withheld,
    /// For a replica, one for each source.
    pub pauses: Vec<Option<Pause>>,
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
        require_same_definitions(db, pipeline, plan, Occasion::Starting).await?;
    }
    let standing = if version > 1 {
        pipelines::standing(db, pipeline).await?
    } else {
        Standing::default()
    };
    let salt = pipelines::salt(db).await?;
    Ok(Registration {
        is_current: standing.is_current || !standing.has_run,
        salt,
        is_past_first_release: version == 0
            || salt.is_some()
            || standing.shuts_out_first_release
            || needs_later_release(pipeline),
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
    // A first look, without the lock, only tells which kind of lock is needed.
    let unlocked = pipelines::standing(db, pipeline).await?;
    let salt = pipelines::salt(db).await?;
    let shuts_out = is_starting
        && needs_later_release(pipeline)
        && salt.is_none()
        && !unlocked.shuts_out_first_release;
    let changes_file = takes_over(&unlocked) && !unlocked.is_current;
    locks::pipeline(db, Mode::exclusive_if(changes_file || shuts_out)).await?;
    let found = pipelines::standing(db, pipeline).await?;
    require_same_definitions(db, pipeline, plan, occasion).await?;

    let is_current = found.is_current || takes_over(&found);
    if role == Role::Replica && !is_current && !Planted::NoFileCheck.is_on() {
        return Err(superseded().into());
    }
    if is_current && !found.is_current {
        pipelines::make_current(db, pipeline).await?;
    } else {
        pipelines::add(db).await?;
    }
    if role == Role::Replica {
        pipelines::note_run(db, pipeline).await?;
    }
    if is_current && (is_starting || !found.is_current) {
        handlers::note_current(db, pipeline).await?;
    }
    // A command's keys go into the ledger too, and its messages need their destinations. Later it
    // must not bring back what a replica has retired meanwhile.
    if is_current || is_starting {
        define(
            db,
            pipeline,
            plan,
            is_current,
            is_starting && takes_over(&found),
        )
        .await?;
    }
    // It would write past the ranks of columns and past held events, and prune the values of partial rows.
    if shuts_out {
        pipelines::shut_out_first_release(db).await?;
    }
    heed_markers(db, plan).await?;
    let standing = pipelines::standing(db, pipeline).await?;
    let complete = handlers::complete(db).await?;
    let is_withheld = |own: &Handler| own.awaits_backfill && !complete.contains(&own.name);
    Ok(Registration {
        withheld: Withheld::from(pipeline, is_withheld),
        pauses: match role {
            Role::Replica => pauses::of_sources(db, pipeline).await?,
            _ => Vec::new(),
        },
        revision: standing.revision,
        is_current,
        layout: batches::register_layout(db, pipeline).await?,
        salt,
        is_past_first_release: salt.is_some() || standing.shuts_out_first_release,
    })
}

fn needs_later_release(pipeline: &Pipeline) -> bool {
    pipeline.has_entities()
        || pipeline.dead_letters.is_some()
        || pipeline.sources.iter().any(|source| source.split.is_some())
        || pipeline.handlers.iter().any(Handler::needs_later_release)
}

fn superseded() -> Pause {
    Pause::new(
        PauseReason::Superseded,
        "another file has become the pipeline's current one, and this replica stands by",
    )
}

/// A replica that is running when a file with an order takes over is superseded, and needs no person.
async fn changes(
    db: Db<'_>,
    pipeline: &Pipeline,
    defined: &[Definition],
    occasion: Occasion,
) -> Result<Vec<Change>, Pause> {
    let stored = ledger::definitions::all(db).await?;
    let mut changes = definitions::changes(defined, &stored);
    if occasion == Occasion::Starting {
        changes.extend(definitions::dropped_orders(pipeline, &stored));
    }
    Ok(changes)
}

async fn require_same_definitions(
    db: Db<'_>,
    pipeline: &Pipeline,
    plan: &Plan,
    occasion: Occasion,
) -> Result<(), PlanError> {
    let changes = changes(db, pipeline, &definitions::of(pipeline, plan), occasion).await?;
    if changes.is_empty() {
        Ok(())
    } else {
        Err(PlanError::Problems(problems(changes)))
    }
}

fn problems(changes: Vec<Change>) -> Vec<Problem> {
    changes.into_iter().map(|change| change.problem).collect()
}

/// Stores the file's definitions and destinations.
async fn define(
    db: Db<'_>,
    pipeline: &Pipeline,
    plan: &Plan,
    is_current: bool,
    retire_others: bool,
) -> Result<(), Pause> {
    let mut defined = definitions::of(pipeline, plan);
    if is_current {
        timeline::note_starts(db, pipeline, retire_others).await?;
    } else {
        // A command's order must not keep the replicas' own file from starting.
        defined.retain(|definition| definition.part.kind != PartKind::Order);
    }
    if retire_others {
        let kept: Vec<_> = defined.iter().map(|definition| &definition.part).collect();
        ledger::definitions::retire_all_but(db, &kept).await?;
    }
    add_definitions(db, &defined).await?;
    outbox::register(db, pipeline, retire_others).await
}

async fn add_definitions(db: Db<'_>, definitions: &[Definition]) -> Result<(), Pause> {
    let pairs: Vec<_> = definitions
        .iter()
        .map(|definition| (&definition.part, &definition.meaning))
        .collect();
    ledger::definitions::add(db, &pairs).await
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

/// The changes of identity, key or rank that keep the pipeline from starting. Writes nothing.
pub async fn changed_definitions(
    store: &Store,
    pipeline: &Pipeline,
) -> Result<Vec<Problem>, PlanError> {
    let look = async |db: Db<'_>| {
        let defined = definitions::of(pipeline, &load_plan(db, pipeline).await?);
        Ok(problems(
            changes(db, pipeline, &defined, Occasion::Starting).await?,
        ))
    };
    store.transact_or(look).await
}

/// The same, each with the part that has changed.
pub async fn changes_of(
    db: Db<'_>,
    pipeline: &Pipeline,
    plan: &Plan,
) -> Result<Vec<Change>, Pause> {
    let defined = definitions::of(pipeline, plan);
    changes(db, pipeline, &defined, Occasion::Starting).await
}

/// Makes the file's definitions those of the ledger, and the file the current one. Returns the changes.
pub async fn accept_definitions(
    store: &Store,
    pipeline: &Pipeline,
) -> Result<Vec<Problem>, PlanError> {
    migrate::migrate(store).await?;
    let accept = async |db: Db<'_>| {
        let plan = load_plan(db, pipeline).await?;
        locks::pipeline(db, Mode::Exclusive).await?;
        let changes = changes_of(db, pipeline, &plan).await?;
        if !changes.is_empty() {
            take_changes(db, pipeline, &plan, &changes).await?;
        }
        Ok(problems(changes))
    };
    store.transact_or(accept).await
}

async fn take_changes(
    db: Db<'_>,
    pipeline: &Pipeline,
    plan: &Plan,
    changes: &[Change],
) -> Result<(), Pause> {
    pipelines::make_current(db, pipeline).await?;
    ledger::definitions::retire_all_but(db, &[]).await?;
    add_definitions(db, &definitions::of(pipeline, plan)).await?;
    // It would go on under the old meanings: for ten seconds, or after a rename for good.
    pipelines::shut_out_first_release(db).await?;
    timeline::note_starts(db, pipeline, true).await?;
    for Change { part, problem } in changes {
        if part.kind == PartKind::Order {
            entities::dismiss(db, &part.name).await?;
        }
        let decision = Decision::AcceptChange {
            part: part.kind.name(),
            name: &part.name,
            shown: &problem.cause,
        };
        decisions::record(db, decision).await?;
    }
    Ok(())
}

/// Makes the file the current one for a job, with any changes of its definitions. The replicas of
/// another file stand by until it has its own. The caller holds both locks alone.
pub async fn adopt(db: Db<'_>, pipeline: &Pipeline, plan: &Plan) -> Result<(), Pause> {
    let was_current = pipelines::standing(db, pipeline).await?.is_current;
    let changes = changes_of(db, pipeline, plan).await?;
    take_changes(db, pipeline, plan, &changes).await?;
    if !was_current {
        pipelines::await_replicas(db, pipeline).await?;
    }
    outbox::register(db, pipeline, true).await?;
    handlers::note_current(db, pipeline).await?;
    heed_markers(db, plan).await
}
