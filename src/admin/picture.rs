//! A pipeline as its parts, and what flows between them.

use serde::Serialize;
use utoipa::ToSchema;

use super::{Error, Ledger};
use crate::config::{Action, Destination, Source, Target};
use crate::engine;
use crate::ledger::activity::part;
use crate::ledger::handlers;
use crate::plan::explain::{self, Explanation};
use crate::plan::order::{self, Verdict};

#[derive(Clone, Serialize, ToSchema)]
pub struct Picture {
    pub sources: Vec<Part>,
    pub handlers: Vec<HandlerPart>,
    /// Tables, and then destinations.
    pub targets: Vec<Part>,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct Part {
    /// Such as `source/orders` or `table/public.orders`.
    pub id: String,
    pub name: String,
    pub about: String,
    /// Events a second; for a destination, messages. A table has those of its handlers.
    pub per_second: f64,
    /// The ids of the parts that feed it.
    pub fed_by: Vec<String>,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct HandlerPart {
    #[serde(flatten)]
    pub part: Part,
    /// Empty if it takes events of any type.
    pub types: Vec<String>,
    pub plan: Explanation,
    pub order: Verdict,
    /// Whether events were applied without it, and no backfill has made up for that.
    pub lacks_events: bool,
}

impl Part {
    fn new(kind: &str, name: &str, about: String) -> Self {
        Self {
            id: part(kind, name),
            name: name.to_owned(),
            about,
            per_second: 0.0,
            fed_by: Vec::new(),
        }
    }
}

impl Picture {
    pub fn with_rates(mut self, rate_of: impl Fn(&String) -> f64) -> Self {
        let handlers = self.handlers.iter_mut().map(|handler| &mut handler.part);
        for own in self
            .sources
            .iter_mut()
            .chain(handlers)
            .chain(&mut self.targets)
        {
            own.per_second = match own.id == part("table", &own.name) {
                true => own.fed_by.iter().map(&rate_of).sum(),
                false => rate_of(&own.id),
            };
        }
        self
    }
}

/// Without rates.
pub async fn picture(ledger: &Ledger) -> Result<Picture, Error> {
    let Ledger { pipeline, store } = ledger;
    let plan = engine::plan(store, pipeline)
        .await
        .map_err(|error| ledger.plan_error(error))?;
    let lacking = store
        .transact(async |db| handlers::lacking_events(db, pipeline).await)
        .await?;
    let sources: Vec<Part> = pipeline.sources.iter().map(of_source).collect();
    let mut destinations: Vec<Part> = pipeline.destinations.iter().map(of_destination).collect();
    let mut tables: Vec<Part> = Vec::new();
    let mut parts = Vec::new();

    let judgements = explain::handlers(pipeline, &plan)
        .into_iter()
        .zip(order::verdicts(pipeline, &plan));
    for ((handler, compiled), (how, order)) in
        pipeline.handlers.iter().zip(&plan.handlers).zip(judgements)
    {
        let own = Part {
            fed_by: handler
                .sources
                .iter()
                .map(|&index| sources[index].id.clone())
                .collect(),
            ..Part::new("handler", &handler.name, verb(&handler.action).to_owned())
        };
        if let Action::Emit(emit) = &handler.action {
            feed(
                &mut destinations,
                Part::new("destination", &emit.destination, String::new()),
                &own,
            );
        } else {
            let footprint = compiled.work.action().footprint(handler);
            for touch in footprint.tables.iter().filter(|touch| touch.writes) {
                feed(
                    &mut tables,
                    Part::new("table", &touch.table.name, "table".to_owned()),
                    &own,
                );
            }
        }
        parts.push(HandlerPart {
            part: own,
            types: handler.types.clone(),
            plan: how,
            order,
            lacks_events: lacking.iter().any(|other| other.name == handler.name),
        });
    }
    Ok(Picture {
        sources,
        handlers: parts,
        targets: [tables, destinations].concat(),
    })
}

/// Adds `target`, unless it is there.
fn feed(targets: &mut Vec<Part>, mut target: Part, handler: &Part) {
    match targets.iter_mut().find(|known| known.id == target.id) {
        Some(known) if known.fed_by.contains(&handler.id) => {}
        Some(known) => known.fed_by.push(handler.id.clone()),
        None => {
            target.fed_by.push(handler.id.clone());
            targets.push(target);
        }
    }
}

fn of_source(source: &Source) -> Part {
    let about = match &source.webhook {
        Some(webhook) => format!("webhooks at {}", webhook.path),
        None if source.files.is_some() => "files".to_owned(),
        None => source.topics.join(", "),
    };
    Part::new("source", &source.name, about)
}

fn of_destination(destination: &Destination) -> Part {
    // A URL may hold a secret.
    let about = match &destination.target {
        Target::Kafka { topic } => format!("topic {topic}"),
        Target::Http(_) => "HTTP".to_owned(),
    };
    Part::new("destination", &destination.name, about)
}

fn verb(action: &Action) -> &'static str {
    match action {
        Action::Write { mode, .. } => mode.name(),
        Action::Insert(_) => "insert",
        Action::History { .. } => "history",
        Action::Sql(_) => "sql",
        Action::BatchSql(_) => "batch_sql",
        Action::Mirror(_) => "mirror",
        Action::Emit(_) => "emit",
        Action::Rust(_) => "rust",
    }
}
