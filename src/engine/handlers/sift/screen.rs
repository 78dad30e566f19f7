//! Asks what the tables hold, picks the suspects from that, and tries only those.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::suspects::{self, Facts, key_text};
use super::{Sifted, casts, trial};
use crate::engine::handlers::compare::{cells, classes};
use crate::engine::handlers::{Context, Fault, Task, due, schedule};
use crate::model::outcome::Effect;
use crate::model::value::Row;
use crate::pg::Db;
use crate::plan::actions::write::Write;
use crate::plan::actions::write::rules::{Lookup, RowCheck};
use crate::plan::footprint::Order;
use crate::plan::operand::Question;
use crate::plan::waves::Job;

pub async fn run(
    context: Context<'_>,
    tasks: &[Task<'_>],
    time: Duration,
) -> Result<Sifted, Fault> {
    context.db.begin_probing().await?;
    let mut facts = Vec::new();
    for (handler, planned) in context.plan.handlers.iter().enumerate() {
        let is_keyed = context.plan.conflicts.handlers[handler].order == Order::ByKey;
        facts.push(
            match planned
                .work
                .write()
                .filter(|_| is_keyed && planned.work.merged().is_none())
            {
                Some(write) => gather(context, tasks, handler, write, time).await?,
                None => Facts::default(),
            },
        );
    }
    let lineup = suspects::pick(context, tasks, facts);

    let is_tried = |(index, task): &(usize, &Task)| {
        let is_suspect = lineup
            .suspects
            .get(&task.event)
            .is_some_and(|own| own.task == *index);
        task.effect == Effect::Applied && (is_suspect || lineup.witnesses.contains(&task.event))
    };
    let tried = tasks.iter().enumerate().filter(is_tried);
    let tried: Vec<Task> = tried.map(|(_, task)| task.clone()).collect();
    let mut sifted = trial::run(context, &tried, time).await?;
    // Any other error may be for lack of the events that were left out.
    sifted.refused.retain(|(event, failure)| {
        let suspect = lineup.suspects.get(event);
        suspect.is_some_and(|suspect| suspect.charge.is_proved_by(failure))
    });
    Ok(sifted)
}

async fn gather(
    context: Context<'_>,
    tasks: &[Task<'_>],
    handler: usize,
    write: &Write,
    time: Duration,
) -> Result<Facts, Fault> {
    let mut rows = schedule::rows(context, tasks, handler);
    rows.retain(|row| !row.step.deletes);
    let mut facts = Facts {
        broken: broken(context, write, &rows, time).await?,
        ..Facts::default()
    };
    for reference in &write.rules.references {
        let missing = look_up(context.db, &reference.lookup, &rows).await?;
        facts.missing.push(missing.into_keys().collect());
    }
    for index in &write.rules.indexes {
        facts.holders.push(look_up(context.db, index, &rows).await?);
    }
    if write.ranks_in_row {
        let own = due(tasks, |step| step.handler == handler && !step.deletes);
        let rank = &write.keys.rank;
        let texts = cells(tasks, &own, rank);
        let ranks = classes(context.db, handler, rank, &texts, Question::Order).await?;
        facts.ranks = own.into_iter().zip(ranks).collect();
    }
    Ok(facts)
}

/// The tasks with a row that seems to break a rule by itself.
async fn broken(
    context: Context<'_>,
    write: &Write,
    rows: &[Job<'_>],
    time: Duration,
) -> Result<HashSet<usize>, Fault> {
    let rules = &write.rules;
    let is_kept = |row: &Job, value: usize| row.cell(Row::kept_flag(value)).is_some();
    let is_unfit = |row: &&Job| {
        let lacks = |&value: &usize| row.cell(value).is_none() && !is_kept(row, value);
        rules.not_null.iter().any(lacks) || !rules.are_within_limits(row.step, row.item)
    };
    let mut broken: HashSet<usize> = rows.iter().filter(is_unfit).map(|row| row.task).collect();
    let Some(check) = &rules.row_check else {
        return Ok(broken);
    };
    let mut rows = rows.to_vec();
    rows.retain(|row| !check.inputs.iter().any(|&value| is_kept(row, value)));
    if !add_breaking(context.db, check, &rows, &mut broken).await? {
        for cast in &rules.casts {
            let failing = casts::failing(context, cast, &rows, time).await?;
            broken.extend(
                failing
                    .iter()
                    .flat_map(|(_, rows)| rows)
                    .map(|row| row.task),
            );
        }
        add_breaking(context.db, check, &rows, &mut broken).await?;
    }
    Ok(broken)
}

/// Checks the rows that are not yet known to be `broken`. False if a value has made the query fail.
async fn add_breaking(
    db: Db<'_>,
    check: &RowCheck,
    rows: &[Job<'_>],
    broken: &mut HashSet<usize>,
) -> Result<bool, Fault> {
    let rows: Vec<&Job> = rows
        .iter()
        .filter(|row| !broken.contains(&row.task))
        .collect();
    let Some(found) = ask(db, &check.sql(true), &check.inputs, &rows).await? else {
        return Ok(false);
    };
    broken.extend(found.iter().map(|(row, _)| row.task));
    Ok(true)
}

/// Asks once for each distinct key. Returns those that it finds, with the key of the row found, if any.
async fn look_up(
    db: Db<'_>,
    lookup: &Lookup,
    rows: &[Job<'_>],
) -> Result<HashMap<String, String>, Fault> {
    let key = |row: &Job| key_text(row, &lookup.values);
    let mut seen = HashSet::default();
    let is_new = |row: &&Job| key(row).is_some_and(|key| seen.insert(key));
    let distinct: Vec<&Job> = rows.iter().filter(is_new).collect();
    let found = ask(db, &lookup.sql, &lookup.values, &distinct).await?;
    let entry = |(row, answer): (&Job, tokio_postgres::Row)| {
        let holder: Vec<&str> = answer.try_get(1).unwrap_or_default();
        Some((key(row)?, holder.join("\0")))
    };
    Ok(found.into_iter().flatten().filter_map(entry).collect())
}

/// Each row of the answer, with the row that it is about. `None` if the query fails, as it does for a
/// bad value or a table that the role may not read.
async fn ask<'r, 'a>(
    db: Db<'_>,
    sql: &str,
    values: &[usize],
    rows: &[&'r Job<'a>],
) -> Result<Option<Vec<(&'r Job<'a>, tokio_postgres::Row)>>, Fault> {
    let column = |&value: &usize| rows.iter().map(|row| row.cell(value)).collect();
    let columns: Vec<_> = values.iter().map(column).collect();
    let Ok(answer) = db.query_columns(sql, &columns).await else {
        db.undo_probes().await?;
        return Ok(None);
    };
    let about = |found: tokio_postgres::Row| {
        let place = usize::try_from(found.try_get::<_, i64>(0).ok()? - 1).ok()?;
        Some((*rows.get(place)?, found))
    };
    Ok(Some(answer.into_iter().filter_map(about).collect()))
}
