//! `tables: evolve` and `create`: changes the tables that a batch's events have failed for.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::{Engine, Entry};
use crate::config::{Pipeline, Tables};
use crate::ledger::decisions::{self, Decision};
use crate::ledger::locks;
use crate::model::needed::NeededTable;
use crate::model::outcome::Failure;
use crate::model::pause::Pause;
use crate::pg::{Db, catalog};
use crate::plan::ddl;

/// While a change waits for its lock, all other use of the table waits behind it.
const LOCK_WAIT: Duration = Duration::from_secs(1);

/// Returns whether it has tried to change any. A failure that stays says why.
pub async fn provide(engine: &Engine, entries: &mut [Entry]) -> Result<bool, Pause> {
    let pipeline = &engine.pipeline;
    let mut objections: HashMap<Arc<NeededTable>, Option<String>> = HashMap::default();
    for failure in entries
        .iter_mut()
        .filter_map(|entry| entry.steps.as_mut().err())
    {
        let Some(needed) = allowed(pipeline, failure) else {
            continue;
        };
        if !objections.contains_key(&needed) {
            let change = async |db: Db<'_>| change(db, pipeline, &needed).await;
            objections.insert(
                needed.clone(),
                engine.store.transact_at_length(change).await?,
            );
        }
        if let Some(objection) = &objections[&needed] {
            failure.message += &format!(". That was not done, since {objection}");
            failure.needs = None;
        }
    }
    Ok(!objections.is_empty())
}

fn allowed(pipeline: &Pipeline, failure: &Failure) -> Option<Arc<NeededTable>> {
    let tables = pipeline.handlers[failure.handler?].all_columns.tables;
    failure.needs.clone().filter(|needed| match tables {
        Tables::Manual => false,
        Tables::Evolve => needed.exists,
        Tables::Create => true,
    })
}

/// Returns why it has not.
async fn change(
    db: Db<'_>,
    pipeline: &Pipeline,
    needed: &NeededTable,
) -> Result<Option<String>, Pause> {
    // The table is read again under the lock, since another replica may have changed it.
    locks::tables(db, &needed.schema).await?;
    locks::give_way_after(db, LOCK_WAIT).await?;
    db.begin_probing().await?;
    let table = catalog::table(db, &needed.name).await?;
    let statement = match &table {
        Some(table) if !table.is_plain => {
            return Ok(Some("that name is taken, and not by a table".into()));
        }
        Some(table) => ddl::alter(needed, table),
        None => (!needed.exists).then(|| ddl::create(needed)),
    };
    let Some(statement) = statement else {
        return Ok(None);
    };
    let tables = catalog::count_tables(db, &needed.schema).await? as usize;
    if let Some(objection) = ddl::objection(needed, table.as_ref(), tables, pipeline.limits) {
        return Ok(Some(objection));
    }
    if let Err(refusal) = db
        .tolerate(db.client.batch_execute(&statement).await)
        .await?
    {
        return Ok(Some(format!("Postgres refuses: {}", refusal.message())));
    }
    decisions::record(
        db,
        Decision::ChangeTable {
            statement: &statement,
        },
    )
    .await?;
    tracing::info!("changed a table; the view `decisions` has the statement");
    Ok(None)
}
