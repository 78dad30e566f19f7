//! Tries a pipeline against the database in a transaction that is rolled back, ledger and all.

use serde::Serialize;
use serde_json::{Map, Value};

use super::decode::{Entry, Workspace};
use super::handlers::{self, Context, Fault, Task};
use super::{load_plan, registration};
use crate::config::{Carried, Input, Pipeline, Problem};
use crate::decode::event::identity::Identifier;
use crate::decode::event::keep::Keeper;
use crate::decode::wire::Translator;
use crate::ledger::migrate;
use crate::model::outcome::{Effect, Failure, Outcome};
use crate::model::record::Record;
use crate::model::value::Row;
use crate::pg::{Store, with_deadline};
use crate::plan::{PlanError, Step};

/// What a sample would do, if it were new.
#[derive(Serialize)]
pub struct Rehearsal {
    pub outcome: &'static str,
    pub failure: Option<String>,
    /// Of one that is ignored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unwanted_type: Option<String>,
    pub steps: Vec<Rehearsed>,
}

#[derive(Serialize)]
pub struct Rehearsed {
    pub handler: String,
    pub effect: &'static str,
    pub deletes: bool,
    /// One for the event, or one for each of its items.
    pub rows: Vec<Map<String, Value>>,
}

/// Each sample sees what those before it wrote. Also returns the warnings.
pub async fn rehearse(
    store: &Store,
    pipeline: &Pipeline,
    samples: Vec<Record>,
) -> Result<(Vec<Rehearsal>, Vec<Problem>), PlanError> {
    with_deadline(async {
        let mut connection = store.connect().await?;
        let transaction = connection.begin().await?;
        let db = transaction.db();
        let plan = load_plan(db, pipeline).await?;
        let salt = registration::observe(db, pipeline, &plan).await?.salt;
        migrate::upgrade_if_behind(db).await?;

        crate::ledger::outbox::register(db, pipeline, false).await?;
        let context = Context {
            db,
            pipeline,
            plan: &plan,
            now: db.now().await?,
            is_retry: false,
        };

        let mut rehearsals = Vec::new();
        let warnings = handlers::warnings(db, pipeline, &plan).await?;
        for mut record in samples {
            let stripped = Keeper::new(pipeline, record.source).strip(&mut record);
            let translator = Translator::new(pipeline, record.source);
            let identifier =
                Identifier::new(&pipeline.name, &pipeline.sources[record.source], salt);
            let mut workspace = Workspace::default();
            let mut entry = Entry::decode(
                &record,
                pipeline,
                &plan,
                (&identifier, &translator),
                &mut workspace,
            );
            if let Err(failure) = stripped {
                entry.steps = Err(Box::new(failure));
            }
            let task = |step| Task::new(0, step, entry.time_micros);
            let mut tasks: Vec<Task> = entry.steps.iter().flatten().map(task).collect();
            db.client.batch_execute("SAVEPOINT sample").await?;
            let failure: Option<Box<Failure>> = match handlers::run(context, &mut tasks, true).await
            {
                Ok(()) => entry.steps.as_ref().err().cloned(),
                Err(Fault::Event { failure, .. }) => db
                    .client
                    .batch_execute("ROLLBACK TO sample")
                    .await
                    .map(|()| Some(failure))?,
                Err(Fault::Pause(pause)) => return Err(pause.into()),
            };
            let outcome = if failure.is_some() {
                Outcome::Failed
            } else if tasks.is_empty() {
                Outcome::Ignored
            } else {
                Outcome::Applied
            };
            let steps = tasks
                .iter()
                .filter(|_| failure.is_none())
                .map(|task| rehearsed(pipeline, task.step, task.effect))
                .collect();
            rehearsals.push(Rehearsal {
                outcome: outcome.name(),
                failure: failure.map(|failure| failure.message),
                unwanted_type: Some(workspace.unwanted_type)
                    .filter(|kind| !kind.is_empty() && outcome == Outcome::Ignored),
                steps,
            });
        }
        Ok((rehearsals, warnings))
    })
    .await
}

fn rehearsed(pipeline: &Pipeline, step: &Step, effect: Effect) -> Rehearsed {
    let handler = &pipeline.handlers[step.handler];
    let row = |item: Option<&Row>| {
        let is_shown = |&value: &usize| {
            let is_known = !matches!(handler.values[value].field.input, Input::Computed(_))
                && step.cell(item, Row::kept_flag(value)).is_none();
            // Of `emit` and `rust`, what goes into the message or the call.
            let is_used =
                handler.carried(Carried::MessageId).is_none() || step.cell(item, value).is_some();
            is_known && is_used && (!step.deletes || handler.is_key_or_rank(value))
        };
        (0..handler.values.len())
            .filter(is_shown)
            .map(|value| {
                (
                    handler.values[value].name.clone(),
                    step.cell(item, value).into(),
                )
            })
            .collect()
    };
    let rows = if handler.for_each.is_some() && !step.deletes {
        step.items.iter().map(Some).map(row).collect()
    } else {
        vec![row(None)]
    };
    Rehearsed {
        handler: handler.name.clone(),
        effect: effect.name(),
        deletes: step.deletes,
        rows,
    }
}
