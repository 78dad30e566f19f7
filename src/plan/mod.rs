//! Compiles handlers into descriptions of writes, and cuts a batch's writes into waves.
//!
//! Compiling asks Postgres about tables and statements, and changes nothing. All that follows for a
//! batch (`bind`, `waves`) does no I/O.

pub mod action;
pub mod actions;
pub mod bind;
pub mod computed;
pub mod conflicts;
pub mod doubts;
mod error;
pub mod explain;
pub mod feed_warnings;
pub mod footprint;
mod grants;
mod guards;
mod handler;
pub mod hazards;
mod histories;
pub mod merges;
pub mod operand;
pub mod order;
pub mod rank_list;
mod scheduler;
pub mod stages;
mod stamp;
pub mod statement;
mod step;
mod value_reader;
pub mod values;
mod vetting;
pub mod waves;

pub use self::actions::mirror::ddl;
pub use actions::Work;
pub use bind::{Withheld, bad_values, bind, wanted_by};
pub use error::{PlanError, WhenLocked};
pub use grants::with_grant;
pub use guards::{GuardGroup, Member as GuardMember};
pub use handler::HandlerPlan;
pub use stamp::stamp;
pub use step::{Step, Steps};

use foldhash::HashSet;

use self::conflicts::Conflicts;
use self::operand::Operand;
use self::stages::Stages;
use crate::config::{Pipeline, Problem, WriteMode};
use crate::decode::file::Fed;
use crate::model::key::Key;
use crate::model::value::Kind;
use crate::pg::{Db, catalog};

/// Two plans are equal when nothing that the handlers depend on has changed.
#[derive(Debug, PartialEq)]
pub struct Plan {
    pub handlers: Vec<HandlerPlan>,
    pub guards: Vec<GuardGroup>,
    pub conflicts: Conflicts,
    pub stages: Stages,
    unmarked: Vec<Key>,
    /// The `replace` handlers whose rank does not already lock a key against all its writers.
    pub unguarded_replaces: Vec<usize>,
    /// Checks deferred constraints now, if the database has any.
    pub check_deferred: Option<String>,
}

/// What a handler's guards compare, in words that change only when stored keys or ranks would no
/// longer apply.
pub struct Meaning {
    /// Each value's family of types, and its place among the handler's values.
    pub key: Vec<(String, usize)>,
    pub rank: Vec<(String, usize)>,
    pub once_per: Vec<(String, usize)>,
    pub table: Option<String>,
    pub has_own_guard: bool,
}

impl Plan {
    /// Reads the catalog, in a transaction that has written nothing. `marked` are the spaces of
    /// delete markers that any pipeline has announced.
    pub async fn load(
        db: Db<'_>,
        pipeline: &Pipeline,
        marked: &HashSet<Key>,
        when_locked: WhenLocked,
    ) -> Result<Self, PlanError> {
        db.begin_probing().await?;
        let mut handlers = Vec::new();
        let mut problems = Vec::new();
        for handler in &pipeline.handlers {
            handlers.push(gather(
                HandlerPlan::compile(db, pipeline, handler).await,
                &mut problems,
            )?);
        }
        let guards = gather(guards::groups(pipeline, &handlers, marked), &mut problems)?;
        for (index, handler) in pipeline.handlers.iter().enumerate() {
            let writers = guards
                .iter()
                .flat_map(|guards| &guards.groups)
                .flat_map(|group| group.writers_with(index));
            let ranks_of_row: Vec<_> = writers
                .filter_map(|member| member.rank_columns.clone())
                .collect();
            let work = handlers[index].as_mut().map(|planned| &mut planned.work);
            if let Some(Work::Write(write)) = work {
                write.keys.ranks_of_row = ranks_of_row;
                if !handler.merges {
                    gather(write.vet(db, handler, when_locked).await, &mut problems)?;
                }
            }
        }
        let handlers: Option<Vec<_>> = handlers.into_iter().collect();
        let Some((handlers, guards)) = handlers.zip(guards).filter(|_| problems.is_empty()) else {
            return Err(PlanError::Problems(problems));
        };
        histories::check_together(pipeline, &handlers)?;
        let handlers = actions::merge::join_families(pipeline, handlers, &guards.groups)?;
        for (handler, planned) in pipeline.handlers.iter().zip(&handlers) {
            gather(planned.vet(db, handler, when_locked).await, &mut problems)?;
        }
        PlanError::unless_empty(problems)?;
        let conflicts = Conflicts::among(pipeline, &handlers);
        Ok(Self {
            stages: Stages::of(pipeline, &handlers, &conflicts),
            conflicts,
            unguarded_replaces: unguarded_replaces(pipeline, &handlers),
            handlers,
            guards: guards.groups,
            unmarked: guards.unmarked,
            check_deferred: catalog::deferred_check(db).await?,
        })
    }

    /// The marker spaces that its handlers use, each with its table's name.
    pub fn marked_tables(&self) -> impl Iterator<Item = (Key, &str)> {
        self.guards
            .iter()
            .flat_map(|group| &group.members)
            .filter_map(|member| {
                member
                    .marker
                    .as_ref()
                    .map(|(space, table)| (*space, table.as_str()))
            })
    }

    /// The marker spaces that its handlers would have to heed, if any pipeline announced them.
    pub fn unmarked(&self) -> &[Key] {
        &self.unmarked
    }

    /// Whether the handler writes rows by their key, and arrival alone decides which event wins.
    pub fn writes_unranked(&self, handler: usize) -> bool {
        let planned = &self.handlers[handler];
        let has_key = match &planned.work {
            Work::Mirror(mirror) => !mirror.appends,
            work => matches!(work, Work::Write(_)),
        };
        has_key && planned.rank.is_empty()
    }

    pub fn has_unranked_writes(&self) -> bool {
        (0..self.handlers.len()).any(|handler| self.writes_unranked(handler))
    }

    /// Whether some handler must know when each event first arrived.
    pub fn needs_arrivals(&self) -> bool {
        let mut merged = self
            .handlers
            .iter()
            .filter_map(|planned| planned.work.merged());
        self.has_unranked_writes() || merged.any(|own| own.family.ranks_by_arrival())
    }

    /// Whether the changes of many events to one merged row may be written as one.
    pub fn merges_in_memory(&self, handler: usize) -> bool {
        let Some(merged) = self.handlers[handler].work.merged() else {
            return false;
        };
        let is_free = |member: &actions::merge::family::Member| {
            let conduct = &self.conflicts.handlers[member.handler];
            conduct.order == footprint::Order::ByKey && conduct.rivals.is_empty()
        };
        merged.family.unfolded_because.is_none() && merged.family.members.iter().all(is_free)
    }

    pub fn meaning(&self, handler: usize) -> Meaning {
        let planned = &self.handlers[handler];
        let terms = |operands: &[Operand]| {
            let term = |operand: &Operand| (operand.family().to_string(), operand.value);
            operands.iter().map(term).collect()
        };
        let has_own_guard = self
            .guards
            .iter()
            .flat_map(|group| &group.members)
            .any(|member| member.handler == handler && member.space.is_some() && !member.is_backup);
        Meaning {
            key: terms(&planned.key),
            rank: terms(&planned.rank),
            once_per: terms(&planned.once_per),
            table: match &planned.work {
                Work::Insert(_) => None,
                work => work.table().map(|table| table.name.clone()),
            },
            has_own_guard,
        }
    }

    pub fn kind_of(&self, pipeline: &Pipeline, handler: usize, fed: Fed) -> Option<Kind> {
        let planned = &self.handlers[handler];
        match (fed, &planned.work) {
            (Fed::Value(value), _) => Some(planned.types[value].as_ref()?.kind.clone()),
            (Fed::Field(name), Work::Mirror(mirror)) => {
                mirror.kind_of_field(&pipeline.handlers[handler], name)
            }
            (Fed::Field(_), _) => None,
        }
    }

    pub fn has_business_key(&self, handler: usize) -> bool {
        !self.handlers[handler].once_per.is_empty()
    }

    pub fn uses_guard_table(&self, handler: usize) -> bool {
        let keeps_own_ranks = match &self.handlers[handler].work {
            Work::Merge(merged) => merged.family.keeps_state,
            Work::History(history) => !history.stores_rank,
            _ => false,
        };
        keeps_own_ranks
            || self
                .guards
                .iter()
                .any(|group| group.member(handler).is_some())
    }

    pub fn heeds_markers(&self, handler: usize) -> bool {
        self.guards
            .iter()
            .filter_map(|group| group.member(handler))
            .any(|member| member.marker.is_some())
    }
}

fn unguarded_replaces(pipeline: &Pipeline, handlers: &[HandlerPlan]) -> Vec<usize> {
    let table = |handler: usize| handlers[handler].work.write().map(|write| write.table.root);
    let is_only_writer = |handler: usize| {
        (0..handlers.len()).all(|other| other == handler || table(other) != table(handler))
    };
    let replaces = (0..handlers.len())
        .filter(|&handler| pipeline.handlers[handler].action.mode() == Some(WriteMode::Replace));
    replaces
        .filter(|&handler| handlers[handler].rank.is_empty() || !is_only_writer(handler))
        .collect()
}

/// Adds the result's problems to the rest, so that all are reported at once.
fn gather<T>(
    result: Result<T, PlanError>,
    problems: &mut Vec<Problem>,
) -> Result<Option<T>, PlanError> {
    match result {
        Err(PlanError::Problems(found)) => {
            problems.extend(found);
            Ok(None)
        }
        other => other.map(Some),
    }
}
