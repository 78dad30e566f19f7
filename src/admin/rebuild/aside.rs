//! Makes the copies of the tables, and an engine that writes them and nothing else.

use std::sync::Arc;

use super::Preview;
use super::targets::Targets;
use crate::admin::job::Held;
use crate::admin::job::replay::at_rate;
use crate::admin::{Error, Ledger, Progress};
use crate::config::{Action, EntityOrder, Handler, Pipeline, Redirect, Sql, Tables};
use crate::engine::{Engine, Role};
use crate::ledger::workshop::{self, Workshop};
use crate::ledger::{decisions, journal, pruning};
use crate::model::pause::Pause;
use crate::pg::privileges::require_create;
use crate::pg::{Db, copies, quote};
use crate::plan::{Plan, Work};

pub struct Aside {
    pub job: i64,
    pub workshop: Workshop,
    /// Has only the rebuilt handlers.
    pub engine: Arc<Engine>,
    /// One for each target.
    pub copies: Vec<Copy>,
}

pub struct Copy {
    schema: String,
    /// With its schema, and quoted.
    pub name: String,
}

impl Aside {
    /// Takes up what the job has built, unless a crash of Postgres has emptied that.
    pub async fn open(ledger: &Ledger, preview: &Preview, job: &Held<'_>) -> Result<Self, Error> {
        let store = &ledger.store;
        let copies = name_copies(&preview.targets, job.id());
        let found = store
            .transact(async |db| Workshop::find(db, job.id()).await)
            .await?;
        let workshop = match found {
            Some(workshop) => workshop,
            None => {
                job.save(None, Progress { done: 0, total: 0 }).await?;
                let create = async |db: Db<'_>| create(db, preview, &copies, job.id()).await;
                store.transact_at_length(create).await?
            }
        };
        let horizons = store
            .transact(async |db| pruning::horizons(db).await)
            .await?;
        let mut pipeline = at_rate(&ledger.pipeline, preview.request.rate);
        pipeline.database.schema = workshop.schema.clone();
        pipeline.destinations.clear();
        // The journal has the events in their order already.
        for source in &mut pipeline.sources {
            source.order = EntityOrder::Any;
        }
        pipeline.handlers.clear();
        for &index in &preview.handlers {
            let mut handler = ledger.pipeline.handlers[index].clone();
            redirect(
                &mut handler,
                &preview.plan.handlers[index].work,
                &preview.targets,
                &copies,
            )?;
            handler.awaits_backfill = false;
            handler.all_columns.tables = Tables::Manual;
            // What was recorded decides. So it does for a key that was acted on again once it was pruned.
            // Nothing is recorded of single items.
            handler.max_age = None;
            if horizons.business_keys.is_some()
                && !handler.acts_once_per_item()
                && !preview.new_business_keys.contains(&handler.name)
            {
                handler.once_per.values.clear();
            }
            pipeline.handlers.push(handler);
        }
        let engine = ledger.engine_of(&pipeline, Role::Command).await?;
        require_contained(&pipeline, &engine.plan(), &preview.targets)?;
        Ok(Self {
            job: job.id(),
            workshop,
            engine,
            copies,
        })
    }
}

/// Each keeps its bare name, by which the user's SQL may qualify its columns.
fn name_copies(targets: &Targets, job: i64) -> Vec<Copy> {
    let names = || targets.tables.iter().map(|target| &target.name);
    let copy = |name: &copies::Name| {
        let first = names().position(|other| other.schema == name.schema);
        let schema = workshop::schema_of_copies(job, first.unwrap_or_default());
        Copy {
            name: format!("{schema}.{}", quote(&name.table)),
            schema,
        }
    };
    names().map(copy).collect()
}

async fn create(
    db: Db<'_>,
    preview: &Preview,
    copies: &[Copy],
    job: i64,
) -> Result<Workshop, Pause> {
    require_create(db, "the schemas that hold a rebuild's copies").await?;
    let erasures = decisions::erasures(db).await? as i64;
    let mut workshop = Workshop::create(db, job, journal::end(db).await?, erasures).await?;
    let Targets { tables, cascades } = &preview.targets;
    for (target, copy) in tables.iter().zip(copies) {
        // A mirror's events may have any column.
        let all = || {
            target
                .table
                .columns
                .iter()
                .map(|column| column.name.clone())
                .collect()
        };
        let is_mirror = preview
            .handlers
            .iter()
            .any(|&index| matches!(preview.plan.handlers[index].work, Work::Mirror(_)));
        let written: Vec<String> = if is_mirror {
            all()
        } else {
            target.columns.clone()
        };
        copies::create(db, &target.table, (&copy.schema, &copy.name), &written).await?;
    }
    // Other foreign keys change no row.
    for cascade in cascades {
        let place = |root| preview.targets.with_root(root);
        if let Some((child, parent)) = place(cascade.child).zip(place(cascade.parent))
            && cascade
                .parent_columns
                .iter()
                .all(|name| tables[parent].columns.contains(name))
        {
            copies::link(db, &copies[child].name, &copies[parent].name, cascade).await?;
        }
    }
    if preview.request.partial {
        let fill = |(target, copy): (&super::targets::Target, &Copy)| {
            copies::fill(&target.table, &copy.name)
        };
        workshop
            .fill(db, &tables.iter().zip(copies).map(fill).collect::<Vec<_>>())
            .await?;
    }
    Ok(workshop)
}

/// `work` is the handler's for the real tables.
fn redirect(
    handler: &mut Handler,
    work: &Work,
    targets: &Targets,
    copies: &[Copy],
) -> Result<(), Error> {
    let copy_of = |name: &str| targets.named(name).map(|place| &copies[place]);
    let redirects: Vec<Redirect> = (targets.tables.iter().zip(copies))
        .map(|(target, copy)| Redirect {
            schema: &target.name.schema,
            table: &target.name.table,
            is_visible: target.name.is_visible,
            new_schema: &copy.schema,
        })
        .collect();
    let name = &handler.name;
    let redirected = |sql: &Sql, names: &[&str]| {
        sql.redirected(names, &redirects).ok_or_else(|| {
            not_redirected(
                name,
                "a WITH query has the name of its table",
                "rename that query",
            )
        })
    };
    let values: Vec<&str> = handler.values.iter().map(|value| &*value.name).collect();
    match (&mut handler.action, work) {
        (
            Action::Write { table, .. } | Action::Insert(table) | Action::History { table, .. },
            _,
        ) => {
            let copy = work.table().and_then(|own| copy_of(&own.name));
            *table = copy.map(|copy| copy.name.clone()).unwrap_or_default();
        }
        (Action::Mirror(table), Work::Mirror(mirror)) => {
            let copy = mirror.tables.values().find_map(|own| copy_of(&own.name));
            let name = |copy: &Copy| match mirror.spans_schema() {
                true => format!("{}.*", copy.schema),
                false => copy.name.clone(),
            };
            *table = copy.map(name).unwrap_or_default();
        }
        (Action::Sql(statements), _) => {
            for statement in statements {
                statement.sql = redirected(&statement.sql, &values)?;
            }
        }
        (Action::BatchSql(sql), _) => *sql = redirected(sql, &[])?,
        _ => {}
    }
    Ok(())
}

fn not_redirected(handler: &str, cause: &str, fix: &str) -> Error {
    Error::bad_request(
        format!("the effects of `{handler}` cannot be redirected to a copy: {cause}"),
        fix,
    )
}

/// Has Postgres's word that the handlers write only copies, and read no table that is being rebuilt.
fn require_contained(pipeline: &Pipeline, plan: &Plan, targets: &Targets) -> Result<(), Error> {
    for (handler, planned) in pipeline.handlers.iter().zip(&plan.handlers) {
        let mut footprint = planned.work.action().footprint(handler);
        planned
            .computed
            .iter()
            .for_each(|computed| footprint.reach(&computed.reach));
        if let Some(cause) = &footprint.beyond {
            let fix = "name the tables in the handler's own SQL, and declare a function IMMUTABLE if it is";
            return Err(not_redirected(&handler.name, cause, fix));
        }
        for touch in &footprint.tables {
            let table = touch.table;
            let is_copy = table.name != table.ledger_name;
            if !is_copy && (touch.writes || targets.with_root(table.root).is_some()) {
                let cause = format!("it would still use the real {}", table.name);
                let fix = "name that table with its schema; or, if a value reads it, rebuild it by itself first";
                return Err(not_redirected(&handler.name, &cause, fix));
            }
        }
    }
    Ok(())
}
