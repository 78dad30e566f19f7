//! The handlers of a pipeline file, fitted to the database as it is now.

pub mod bind;
pub mod changes;
pub mod compare;
mod computed;
pub mod doubts;
mod emit;
pub mod feed_warnings;
mod folding;
mod grants;
mod guards;
pub mod hazards;
mod mirror;
pub mod mirror_rows;
mod sql;
pub mod statements;
mod write;

pub use bind::{Step, Steps, bind, stamp, wanted_by};
pub use computed::Computed;
pub use grants::with_grant;
pub use guards::GuardGroup;
pub use mirror::{Mirror, primary_key};
pub use write::{Write, only_deletes};

use foldhash::HashSet;
use tokio_postgres::error::DbError;

use self::compare::Operand;
use self::statements::{Statement, relation};
use crate::config::{Action, Handler, Names, Pipeline, Problem, Sql, WriteMode, suggest};
use crate::model::key::Key;
use crate::model::pause::Pause;
use crate::model::value::{Kind, PgType};
use crate::pg::{self, Db, catalog};

/// Two plans are equal when nothing that the handlers depend on has changed.
#[derive(Debug, PartialEq)]
pub struct Plan {
    pub handlers: Vec<HandlerPlan>,
    pub guards: Vec<GuardGroup>,
    unmarked: Vec<Key>,
    /// The `replace` handlers whose rank does not already lock a key against all its writers.
    pub unguarded_replaces: Vec<usize>,
    pub check_deferred: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct HandlerPlan {
    /// What each value is converted to; `None` for one that nothing uses.
    pub types: Vec<Option<PgType>>,
    /// The parts of the key that are the same for all of an event's items.
    pub key: Vec<Operand>,
    pub rank: Vec<Operand>,
    pub once_per: Vec<Operand>,
    pub computed: Option<Computed>,
    pub work: Work,
}

#[derive(Debug, PartialEq)]
pub enum Work {
    Write(Box<Write>),
    Sql(Vec<Statement>),
    /// `many` takes an array for each of the values of `one`.
    BatchSql {
        many: String,
        one: Statement,
        /// Whether it only adds messages, which nothing reads or waits for.
        only_appends: bool,
    },
    Mirror(Mirror),
    Rust,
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

/// What to do if Postgres cannot try a handler's statements, because their table is locked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhenLocked {
    Fail,
    /// Go by the catalog alone, so that the other tables need not wait.
    Trust,
}

#[derive(Debug)]
pub enum PlanError {
    /// The file does not fit the database.
    Problems(Vec<Problem>),
    Pause(Pause),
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
                HandlerPlan::load(db, pipeline, handler).await,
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
            if let Some(planned) = &mut handlers[index] {
                gather(
                    write::write_statements(db, handler, planned, &ranks_of_row, when_locked).await,
                    &mut problems,
                )?;
            }
        }
        match (handlers.into_iter().collect::<Option<Vec<_>>>(), guards) {
            (Some(handlers), Some(guards)) if problems.is_empty() => Ok(Self {
                unguarded_replaces: unguarded_replaces(pipeline, &handlers),
                handlers,
                guards: guards.groups,
                unmarked: guards.unmarked,
                check_deferred: catalog::deferred_check(db).await?,
            }),
            _ => Err(PlanError::Problems(problems)),
        }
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
        self.handlers[handler].work.write().is_some() && self.handlers[handler].rank.is_empty()
    }

    pub fn has_unranked_writes(&self) -> bool {
        (0..self.handlers.len()).any(|handler| self.writes_unranked(handler))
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
            table: planned.work.write().map(|write| write.table.name.clone()),
            has_own_guard,
        }
    }

    pub fn kind_of(&self, handler: usize, value: usize) -> Option<Kind> {
        Some(self.handlers[handler].types[value].as_ref()?.kind.clone())
    }

    pub fn has_business_key(&self, handler: usize) -> bool {
        !self.handlers[handler].once_per.is_empty()
    }

    pub fn uses_guard_table(&self, handler: usize) -> bool {
        self.guards
            .iter()
            .any(|group| group.member(handler).is_some())
    }

    pub fn heeds_markers(&self, handler: usize) -> bool {
        self.guards
            .iter()
            .filter_map(|group| group.member(handler))
            .any(|member| member.marker.is_some())
    }

    /// Whether every batch can run set-based, which locks rows in an order that cannot deadlock.
    pub fn is_set_based(&self) -> bool {
        let writes = |&handler: &usize| {
            !matches!(
                self.handlers[handler].work,
                Work::BatchSql {
                    only_appends: true,
                    ..
                }
            )
        };
        self.can_run_set_based(&(0..self.handlers.len()).filter(writes).collect::<Vec<_>>())
    }

    /// Whether running these handlers one after another, each for all its events and in the order
    /// of their keys, ends as arrival order would. Nothing is known of what an `sql` touches.
    pub fn can_run_set_based(&self, handlers: &[usize]) -> bool {
        let upsert = |&handler: &usize| {
            self.handlers[handler]
                .work
                .write()
                .filter(|write| write.can_fold)
        };
        handlers
            .iter()
            .map(upsert)
            .collect::<Option<Vec<_>>>()
            .is_some_and(|upserts| {
                upserts.iter().enumerate().all(|(place, upsert)| {
                    !upsert.folding.keys_interact
                        && upserts[..place]
                            .iter()
                            .all(|earlier| folding::are_independent(&upsert.table, &earlier.table))
                })
            })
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

impl HandlerPlan {
    async fn load(db: Db<'_>, pipeline: &Pipeline, handler: &Handler) -> Result<Self, PlanError> {
        let mut types = declared_types(db, handler).await?;
        let mut work = match &handler.action {
            Action::Write { table, .. } => {
                Work::Write(Box::new(write::load(db, handler, table, &mut types).await?))
            }
            Action::Sql(statements) => sql::load(db, handler, statements, &mut types).await?,
            Action::BatchSql(statement) => {
                sql::load_batch(db, handler, statement, &mut types).await?
            }
            Action::Mirror(name) => Work::Mirror(Mirror::load(db, handler, name).await?),
            Action::Emit(emit) => emit::load(db, handler, emit, &mut types).await?,
            Action::Rust(call) if pipeline.functions.get(&call.name).is_some() => {
                emit::type_added(handler, [call.kind, call.causation], &mut types);
                Work::Rust
            }
            Action::Rust(call) => {
                let fix = match pipeline.functions.names().next() {
                    Some(_) => suggest(&call.name, pipeline.functions.names()),
                    None => "run this file with your own program, which registers it with `App::handler`".into(),
                };
                let cause = format!("this program has no Rust handler named `{}`", call.name);
                return Err(Problem::new(handler.action_line, cause, fix).into());
            }
        };
        type_remaining_guards(db, handler, &mut types).await?;
        let computed = Computed::load(db, handler, &mut types).await?;

        let operands = |names: &Names, is_key: bool| -> Vec<Operand> {
            let operand = |&value: &usize| {
                let column = work
                    .write()
                    .and_then(|write| write.column(&handler.values[value]));
                Some(write::operand(
                    value,
                    types[value].as_ref()?,
                    column,
                    is_key,
                ))
            };
            names.values.iter().filter_map(operand).collect()
        };
        let mut key = operands(&handler.key, true);
        let rank = operands(&handler.newest_by, false);
        let mut once_per = operands(&handler.once_per, true);
        // The order in which a file lists a key's parts must not change the key.
        for parts in [&mut key, &mut once_per] {
            parts.sort_by_key(|operand| &handler.values[operand.value].name);
        }
        if let Work::Write(write) = &mut work {
            let is_stored = |operand: &Operand| {
                write.stores_whole(&handler.values[operand.value], &types[operand.value])
            };
            // An event with items is judged once, and no one row can speak for it. Positions have
            // rules of their own.
            write.ranks_in_row = !rank.is_empty()
                && handler.for_each.is_none()
                && !handler.is_positioned()
                && rank.iter().all(is_stored);
            write.row_key = key.clone();
        }
        key.retain(|operand| !handler.reads_item(operand.value));
        guards::require_one_spelling(handler, &once_per, handler.once_per.line)?;
        for operand in &rank {
            let name = &handler.values[operand.value].name;
            let sql = format!(
                "SELECT {} AS v FROM {} ORDER BY v",
                operand.expression(),
                relation(&[operand.value], false)
            );
            db.tolerate(db.execute(&sql, &[&None::<&str>]).await)
                .await?
                .map_err(|refusal| {
                    refused(
                        &refusal,
                        handler.newest_by.line,
                        &format!("`{name}` has no order"),
                        "rank by a number or a time",
                    )
                })?;
        }
        Ok(Self {
            types,
            key,
            rank,
            once_per,
            computed,
            work,
        })
    }
}

impl Work {
    pub fn write(&self) -> Option<&Write> {
        match self {
            Self::Write(write) => Some(write),
            _ => None,
        }
    }

    /// The statements for one event.
    pub fn for_one(&self, deletes: bool, loses_ties: bool) -> &[Statement] {
        match self {
            Self::Write(write) => &write.sql.one[usize::from(deletes)][usize::from(loses_ties)],
            Self::Sql(statements) => statements,
            Self::BatchSql { one, .. } => std::slice::from_ref(one),
            Self::Rust | Self::Mirror(_) => &[],
        }
    }
}

/// The value in SQL, given how to write the text of each of its inputs.
fn expression(
    handler: &Handler,
    types: &[Option<PgType>],
    value: usize,
    text: &dyn Fn(usize) -> String,
) -> String {
    let computed = |sql: &Sql| {
        format!(
            "({})",
            sql.render(|input| expression(handler, types, input, text))
        )
    };
    let inner = handler
        .inline_sql(value)
        .map_or_else(|| text(value), computed);
    match &types[value] {
        Some(of_type) => format!("({inner}::{})", of_type.cast),
        None => inner,
    }
}

/// Gives each of the values that has no type the one of what it selects, or else text.
async fn type_as_text(
    db: Db<'_>,
    handler: &Handler,
    values: &[usize],
    types: &mut [Option<PgType>],
) -> Result<(), Pause> {
    for &value in values {
        if types[value].is_none() {
            types[value] =
                named_type(db, handler.values[value].field.own_type().unwrap_or("text")).await?;
        }
    }
    Ok(())
}

/// The values that are read from the event to make these, each once.
fn inputs(handler: &Handler, values: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut inputs: Vec<usize> = values
        .into_iter()
        .flat_map(|value| handler.inputs(value))
        .collect();
    inputs.sort_unstable();
    inputs.dedup();
    inputs
}

async fn named_type(db: Db<'_>, name: &str) -> Result<Option<PgType>, Pause> {
    match pg::types::named(db, name).await? {
        Some(found) => Ok(pg::types::resolve(db, &[found]).await?.pop()),
        None => Ok(None),
    }
}

/// The types that values name with `type`.
async fn declared_types(db: Db<'_>, handler: &Handler) -> Result<Vec<Option<PgType>>, PlanError> {
    let mut types = Vec::new();
    let mut problems = Vec::new();
    for value in &handler.values {
        let Some(name) = &value.type_name else {
            types.push(None);
            continue;
        };
        let found = named_type(db, name).await?;
        if found.is_none() {
            let fix = "name a Postgres type, such as bigint, numeric, text or timestamptz";
            problems.push(Problem::new(
                value.field.line,
                format!("there is no type `{name}`"),
                fix,
            ));
        }
        types.push(found);
    }
    PlanError::unless_empty(problems).map(|()| types)
}

/// Finds a type for each key and rank that feeds no column or parameter.
async fn type_remaining_guards(
    db: Db<'_>,
    handler: &Handler,
    types: &mut [Option<PgType>],
) -> Result<(), PlanError> {
    let mut problems = Vec::new();
    for (index, value) in handler.values.iter().enumerate() {
        if types[index].is_some() || !handler.is_guarding(index) {
            continue;
        }
        types[index] = match value.field.own_type() {
            Some(name) => named_type(db, name).await?,
            _ if handler.newest_by.values.contains(&index) => {
                let cause = format!(
                    "`{}` is a rank, and no column or parameter gives it a type",
                    value.name
                );
                problems.push(Problem::new(
                    value.field.line,
                    cause,
                    "add `type: bigint`, `type: timestamptz`, or whichever it is",
                ));
                None
            }
            _ => Some(PgType::identifier()),
        };
    }
    PlanError::unless_empty(problems)
}

/// Postgres's refusal of a statement, as a problem on `line`.
fn refused(refusal: &DbError, line: usize, what: &str, fix: &str) -> Problem {
    Problem::new(
        line,
        format!(
            "{what}: {} (SQLSTATE {})",
            refusal.message(),
            refusal.code().code()
        ),
        fix,
    )
}

impl PlanError {
    fn unless_empty(problems: Vec<Problem>) -> Result<(), Self> {
        if problems.is_empty() {
            Ok(())
        } else {
            Err(Self::Problems(problems))
        }
    }
}

impl From<Problem> for PlanError {
    fn from(problem: Problem) -> Self {
        Self::Problems(vec![problem])
    }
}

impl From<tokio_postgres::Error> for PlanError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Pause(error.into())
    }
}

impl From<Pause> for PlanError {
    fn from(pause: Pause) -> Self {
        Self::Pause(pause)
    }
}
