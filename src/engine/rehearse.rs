//! Tries a pipeline against the database in a transaction that is rolled back, ledger and all.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;
use uuid::Uuid;

use super::entry::{Entry, Workspace};
use super::handlers::{self, Context, Fault, Task};
use super::{Decoder, Engine, load_plan, registration};
use crate::config::{Carried, Handler, Input, Pipeline, Problem};
use crate::decode::event::identity::Identifier;
use crate::decode::event::keep::Keeper;
use crate::decode::wire::Translator;
use crate::ledger::{migrate, outbox};
use crate::model::outcome::{Failure, Outcome};
use crate::model::record::Record;
use crate::model::value::Row;
use crate::pg::{Store, with_deadline};
use crate::plan::order::{self, Verdict};
use crate::plan::{Plan, PlanError, Step};

/// What `rehearse` found out.
pub struct Findings {
    pub plan: Plan,
    pub samples: Vec<Rehearsal>,
    pub warnings: Vec<Problem>,
}

/// What a sample would do, if it were new.
#[derive(Serialize)]
pub struct Rehearsal {
    pub outcome: &'static str,
    pub failure: Option<String>,
    /// The sample's type, if it is ignored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unwanted_type: Option<String>,
    pub steps: Vec<RehearsedStep>,
}

/// What one handler would do with a sample.
#[derive(Serialize, ToSchema)]
#[schema(as = Step)]
pub struct RehearsedStep {
    pub handler: String,
    pub effect: &'static str,
    pub deletes: bool,
    /// One for the event, or one for each of its items.
    #[schema(value_type = Vec<Object>)]
    pub rows: Vec<Map<String, Value>>,
}

impl Engine {
    /// What the handlers that want the record read from it. Asks nothing of the database.
    pub fn steps_of(self: &Arc<Self>, record: Record) -> Vec<RehearsedStep> {
        let entry = Decoder::new(self).decode(record);
        let describe = |step| describe_step(&self.pipeline, &Task::new(0, step, entry.time_micros));
        entry.steps.iter().flatten().map(describe).collect()
    }

    /// For each handler, whether the order of arrival can change what it leaves.
    pub fn order_verdicts(&self) -> Vec<Verdict> {
        order::verdicts(&self.pipeline, &self.compiled().plan)
    }
}

/// Each sample sees what those before it wrote.
pub async fn rehearse(
    store: &Store,
    pipeline: &Pipeline,
    samples: Vec<Record>,
) -> Result<Findings, PlanError> {
    with_deadline(rehearse_and_roll_back(store, pipeline, samples)).await
}

async fn rehearse_and_roll_back(
    store: &Store,
    pipeline: &Pipeline,
    samples: Vec<Record>,
) -> Result<Findings, PlanError> {
    let mut connection = store.connect().await?;
    // It is never committed.
    let transaction = connection.begin().await?;
    let db = transaction.db();
    let plan = load_plan(db, pipeline).await?;
    let registration = registration::observe(db, pipeline, &plan).await?;
    migrate::upgrade_if_behind(db).await?;
    outbox::register(db, pipeline, false).await?;

    let context = Context {
        db,
        pipeline,
        plan: &plan,
        now: db.now().await?,
        is_retry: false,
        is_past_first_release: registration.is_past_first_release,
    };
    let warnings = handlers::warnings(db, pipeline, &plan).await?;
    let mut rehearsals = Vec::new();
    for record in samples {
        rehearsals.push(rehearse_sample(context, registration.salt, record).await?);
    }
    Ok(Findings {
        plan,
        samples: rehearsals,
        warnings,
    })
}

async fn rehearse_sample(
    context: Context<'_>,
    salt: Option<Uuid>,
    record: Record,
) -> Result<Rehearsal, PlanError> {
    let mut workspace = Workspace::default();
    let entry = decode_sample(context, salt, record, &mut workspace);
    let steps = entry.steps.iter().flatten();
    let mut tasks: Vec<Task> = steps
        .map(|step| Task::new(0, step, entry.time_micros))
        .collect();

    let refusal = run_in_savepoint(context, &mut tasks).await?;
    if let Some(failure) = refusal.as_ref().or(entry.steps.as_ref().err()) {
        return Ok(Rehearsal {
            outcome: Outcome::Failed.name(),
            failure: Some(failure.message.clone()),
            unwanted_type: None,
            steps: Vec::new(),
        });
    }
    if tasks.is_empty() {
        return Ok(Rehearsal {
            outcome: Outcome::Ignored.name(),
            failure: None,
            unwanted_type: Some(workspace.unwanted_type).filter(|name| !name.is_empty()),
            steps: Vec::new(),
        });
    }
    let describe = |task| describe_step(context.pipeline, task);
    Ok(Rehearsal {
        outcome: Outcome::Applied.name(),
        failure: None,
        unwanted_type: None,
        steps: tasks.iter().map(describe).collect(),
    })
}

/// Does what a `Decoder` would, which needs an open `Engine`.
fn decode_sample(
    context: Context<'_>,
    salt: Option<Uuid>,
    mut record: Record,
    workspace: &mut Workspace,
) -> Entry {
    let pipeline = context.pipeline;
    let plan = context.plan;
    let stripped = Keeper::new(pipeline, record.source).strip(&mut record);
    let translator = Translator::new(pipeline, record.source);
    let identifier = Identifier::new(&pipeline.name, &pipeline.sources[record.source], salt);
    let mut entry = Entry::decode(&record, pipeline, plan, &identifier, &translator, workspace);
    if let Err(failure) = stripped {
        entry.steps = Err(Box::new(failure));
    }
    entry
}

/// If the sample fails, undoes its writes so that the next can run, and returns the failure.
async fn run_in_savepoint(
    context: Context<'_>,
    tasks: &mut [Task<'_>],
) -> Result<Option<Box<Failure>>, PlanError> {
    let client = context.db.client;
    client.batch_execute("SAVEPOINT sample").await?;
    match handlers::run(context, tasks, true).await {
        Ok(()) => Ok(None),
        Err(Fault::Event { failure, .. }) => {
            client.batch_execute("ROLLBACK TO sample").await?;
            Ok(Some(failure))
        }
        Err(Fault::Pause(pause)) => Err(pause.into()),
    }
}

fn describe_step(pipeline: &Pipeline, task: &Task) -> RehearsedStep {
    let step = task.step;
    let handler = &pipeline.handlers[step.handler];
    let rows = if handler.for_each.is_some() && !step.deletes {
        step.items
            .iter()
            .map(|item| shown_values(handler, step, Some(item)))
            .collect()
    } else {
        vec![shown_values(handler, step, None)]
    };
    RehearsedStep {
        handler: handler.name.clone(),
        effect: task.effect.name(),
        deletes: step.deletes,
        rows,
    }
}

fn shown_values(handler: &Handler, step: &Step, item: Option<&Row>) -> Map<String, Value> {
    let mut shown = Map::new();
    for (index, value) in handler.values.iter().enumerate() {
        let cell = step.cell(item, index);
        let is_computed = matches!(value.field.input, Input::Computed(_));
        let is_kept = step.cell(item, Row::kept_flag(index)).is_some();
        // `emit` and `rust` show only what goes into the message or the call.
        let is_unsent = handler.carried(Carried::MessageId).is_some() && cell.is_none();
        let is_unused_by_delete = step.deletes && !handler.is_key_or_rank(index);
        if !(is_computed || is_kept || is_unsent || is_unused_by_delete) {
            shown.insert(value.name.clone(), cell.into());
        }
    }
    shown
}
