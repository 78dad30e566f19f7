//! Finds what fits the database, and is yet unlikely to be meant.

use super::Context;
use crate::config::{Action, Handler, Kept, Pipeline, Problem};
use crate::ledger::{handlers, partial_rows, pipelines};
use crate::model::pause::Pause;
use crate::pg::Db;
use crate::pg::catalog::Table;
use crate::plan::{HandlerPlan, Plan, hazards};

/// Needs the ledger to be there.
pub async fn warnings(db: Db<'_>, pipeline: &Pipeline, plan: &Plan) -> Result<Vec<Problem>, Pause> {
    let mut warnings = unknown_ranks(Context {
        db,
        pipeline,
        plan,
        now: db.now().await?,
        is_retry: false,
        is_past_first_release: false,
    })
    .await?;
    warnings.extend(stranded_values(db, pipeline, plan).await?);
    warnings.extend(unseen_events(db, pipeline).await?);
    warnings.extend(awaited_file(db, pipeline).await?);
    warnings.extend(outliving_children(pipeline, plan));
    warnings.extend(
        pipeline
            .handlers
            .iter()
            .flat_map(|handler| near_misses(handler, pipeline)),
    );
    warnings.extend(pipeline.handlers.iter().filter_map(unwritten_value));
    warnings.extend(hazards::all(db, pipeline, plan).await?);
    warnings.extend(crate::plan::feed_warnings::unsent_arrays(pipeline, plan));
    warnings.sort();
    Ok(warnings)
}

/// No one expects a new `emit` to announce the past, so that is no cause for a warning.
async fn unseen_events(db: Db<'_>, pipeline: &Pipeline) -> Result<Vec<Problem>, Pause> {
    let warning = |handler: &Handler| {
        let name = &handler.name;
        let consequence = match handler.awaits_backfill {
            true => ", and stays off until it has",
            false => "",
        };
        Problem::new(
            handler.line,
            format!(
                "`{name}` has not seen the events that were read before it was added{consequence}"
            ),
            format!(
                "run `counterfoil backfill FILE --handler {name}`; with `--from now` it goes without them"
            ),
        )
    };
    let lacking = handlers::lacking_events(db, pipeline).await?.into_iter();
    Ok(lacking
        .filter(|own| own.awaits_backfill || !matches!(own.action, Action::Emit(_)))
        .map(warning)
        .collect())
}

/// A soft delete leaves its row, so one may think that it writes its values there.
fn unwritten_value(handler: &Handler) -> Option<Problem> {
    let column = handler.soft_delete.as_ref()?;
    let is_read =
        |index| handler.key.values.contains(&index) || handler.newest_by.values.contains(&index);
    let values = handler.values.iter().enumerate();
    let unwritten: Vec<_> = values
        .filter(|(index, value)| value.store && !is_read(*index))
        .map(|(_, value)| value)
        .collect();
    let line = unwritten.first()?.field.line;
    let names: Vec<&str> = unwritten.iter().map(|value| value.name.as_str()).collect();
    let cause = format!(
        "`{}` never writes `{}`: each of its events is a delete, which sets only `{column}`, and a newer write clears that",
        handler.name,
        names.join("` or `")
    );
    let fix = format!("remove `delete_when` and `soft_delete`, and give `{column}` a value");
    handler
        .only_deletes()
        .then(|| Problem::new(line, cause, fix))
}

async fn awaited_file(db: Db<'_>, pipeline: &Pipeline) -> Result<Option<Problem>, Pause> {
    let cause = "a rebuild has made its file the current one, and no replica has that file yet";
    let warning = || Problem::new(pipeline.name_line, cause, "deploy it");
    Ok(pipelines::awaits_replicas(db).await?.then(warning))
}

/// An earlier file has merged these rows, and this one would write them without their values.
async fn stranded_values(
    db: Db<'_>,
    pipeline: &Pipeline,
    plan: &Plan,
) -> Result<Vec<Problem>, Pause> {
    let warning = |depth: partial_rows::Depth| {
        let writes = |planned: &&HandlerPlan| {
            planned
                .work
                .table()
                .is_some_and(|table| table.name == depth.table)
        };
        let keeps_state = |planned: &HandlerPlan| {
            planned
                .work
                .merged()
                .is_some_and(|merged| merged.family.keeps_state)
        };
        if plan.handlers.iter().filter(writes).any(keeps_state) {
            return None;
        }
        let (handler, _) = pipeline
            .handlers
            .iter()
            .zip(&plan.handlers)
            .find(|(_, planned)| writes(planned))?;
        let cause = format!(
            "{} partial rows of {} have values or deletes in the ledger, which `{}` does not heed",
            depth.rows, depth.table, handler.name
        );
        Some(Problem::new(
            handler.line,
            cause,
            "put its `ranks`, `merge` and `soft_delete` back, until `status` shows no partial rows",
        ))
    };
    Ok(partial_rows::depths(db)
        .await?
        .into_iter()
        .filter_map(warning)
        .collect())
}

async fn unknown_ranks(context: Context<'_>) -> Result<Vec<Problem>, Pause> {
    // Then old rows have lost their ranks by design, and old events are parked.
    let is_pruned = context
        .pipeline
        .retention
        .0
        .iter()
        .any(|&(kept, _)| kept == Kept::Guards);
    let mut warnings = Vec::new();
    for (index, Handler { name, line, .. }) in context
        .pipeline
        .handlers
        .iter()
        .enumerate()
        .filter(|_| !is_pruned)
    {
        // Rows that cannot be judged are no reason to fail, or to wait.
        context
            .db
            .client
            .batch_execute("SAVEPOINT seeds; SET LOCAL statement_timeout = '2s'")
            .await?;
        let lacks_seeds = context.lacks_seeds(index).await.unwrap_or(false);
        context
            .db
            .client
            .batch_execute("ROLLBACK TO seeds; RELEASE seeds")
            .await?;
        warnings.extend(lacks_seeds.then(|| {
            Problem::new(
                *line,
                format!("`{name}` keeps its ranks in the ledger, which has none for rows that are in its table, so an older event would overwrite them"),
                format!("load them with `counterfoil import FILE --handler {name} --ranks --sql QUERY`"),
            )
        }));
    }
    Ok(warnings)
}

/// An older event that comes after a parent's delete is stale for the parent, but not for a child
/// that never deletes, which then waits for the parent in vain.
fn outliving_children(pipeline: &Pipeline, plan: &Plan) -> Vec<Problem> {
    let planned = pipeline.handlers.iter().zip(&plan.handlers);
    let writers: Vec<_> = planned
        .filter_map(|(handler, planned)| Some((handler, &planned.work.write()?.table)))
        .collect();
    let deleters = || {
        writers
            .iter()
            .filter(|(handler, _)| handler.delete_when.is_some())
    };
    let warning = |(child, table): &(&Handler, &Table)| {
        let (parent, parent_table) = deleters().find(|(parent, parent_table)| {
            table.referenced.contains(&parent_table.root) && share_events(parent, child)
        })?;
        let cause = format!(
            "`{}` deletes from {}, and `{}` never deletes its children, so an older event that follows a delete waits for its parent in vain",
            parent.name, parent_table.name, child.name
        );
        Some(Problem::new(
            child.line,
            cause,
            "give this handler the same `delete_when`, and the types that it names",
        ))
    };
    let ranked = writers
        .iter()
        .filter(|(handler, _)| !handler.newest_by.values.is_empty());
    ranked
        .filter(|(_, table)| deleters().all(|(_, other)| other.root != table.root))
        .filter_map(warning)
        .collect()
}

fn share_events(one: &Handler, other: &Handler) -> bool {
    one.sources
        .iter()
        .any(|source| other.sources.contains(source))
        && (one.types.is_empty()
            || other.types.is_empty()
            || one.types.iter().any(|kind| other.types.contains(kind)))
}

/// An event that another handler applies gets its receipt, so no rewind could make up for this slip.
fn near_misses<'a>(
    handler: &'a Handler,
    pipeline: &'a Pipeline,
) -> impl Iterator<Item = Problem> + 'a {
    let listed = || pipeline.handlers.iter().flat_map(|handler| &handler.types);
    // Versions of a type differ by a digit, and short codes by a letter.
    let letters = |kind: &str| {
        kind.to_lowercase()
            .replace(|letter: char| letter.is_ascii_digit(), "")
    };
    let is_near = move |own: &str, other: &str| {
        own.eq_ignore_ascii_case(other)
            || own.len() > 4 && strsim::osa_distance(&letters(own), &letters(other)) == 1
    };
    handler
        .types
        .iter()
        .filter(move |own| listed().filter(|kind| kind == own).count() == 1)
        .filter_map(move |own| {
            let other =
                listed().find(|other| !handler.types.contains(other) && is_near(own, other))?;
            let cause = format!(
                "only `{}` lists the type `{own}`, and another handler lists `{other}`",
                handler.name
            );
            Some(Problem::new(
                handler.line,
                cause,
                "correct the one that is misspelt",
            ))
        })
}
