//! Runs deletes from a change feed that lack their handler's key or rank. The guard table orders
//! them against the other changes of their source row, by their positions in the log.

use std::cmp::Ordering;

use foldhash::{HashMap, HashSet};
use tokio_postgres::Row;

use super::{Context, Fault, Task, as_of, columns, due, judge_and_act, task_of};
use crate::ledger::guards;
use crate::model::key::Key;
use crate::model::outcome::{Effect, Failure};
use crate::pg::quote;
use crate::plan::changes;
use crate::plan::compare::{cells, digests};
use crate::plan::doubts::{Matching, not_logged};
use crate::plan::statements::{Loss, list, relation};

/// A source row's positions. Each is empty until there is one.
#[derive(Clone, Copy, Default)]
struct Latest<'a> {
    change: &'a str,
    delete: &'a str,
}

/// As `judge_and_act`, which gets all but those deletes.
pub async fn run(
    context: Context<'_>,
    tasks: &mut [Task<'_>],
    one_at_a_time: bool,
) -> Result<(), Fault> {
    let chosen = due(tasks, |step| step.source_row().is_some());
    if chosen.is_empty() {
        return judge_and_act(context, tasks, one_at_a_time).await;
    }
    let created_again = judge(context, tasks, &chosen).await?;
    let mut start = 0;
    while start < tasks.len() {
        let first = kind_of_delete(&tasks[start]);
        let goes_on = |&next: &usize| {
            kind_of_delete(&tasks[next]) == first
                && !created_again.contains(&next)
                && !(one_at_a_time && first.is_some())
        };
        let end = start + 1 + (start + 1..tasks.len()).take_while(goes_on).count();
        if created_again.contains(&start) {
            forget_ranks(context, tasks, start).await?;
        }
        match first {
            Some((handler, matching)) => {
                let ends_event = tasks
                    .get(end)
                    .is_none_or(|next| next.event != tasks[end - 1].event);
                let deleter = Deleter {
                    context,
                    handler,
                    tasks: &tasks[start..end],
                };
                deleter.delete(matching).await?;
                if ends_event {
                    deleter.check_deferred().await?;
                }
            }
            None => judge_and_act(context, &mut tasks[start..end], one_at_a_time).await?,
        }
        start = end;
    }
    Ok(())
}

/// Neighbours of one kind share their statements.
fn kind_of_delete<'a>(task: &Task<'a>) -> Option<(usize, &'a Matching)> {
    Some((
        task.step.handler,
        task.step
            .matching()
            .filter(|_| task.effect == Effect::Applied && task.step.source_row().is_some())?,
    ))
}

/// Skips a delete that is older than any change of its source row, and a write that is older than
/// its delete. Returns the tasks that bring a deleted row back.
async fn judge(
    context: Context<'_>,
    tasks: &mut [Task<'_>],
    chosen: &[usize],
) -> Result<HashSet<usize>, Fault> {
    let rows: Vec<_> = chosen
        .iter()
        .filter_map(|&task| Some((task, tasks[task].step.source_row()?)))
        .collect();
    let stored = guards::lock(
        context.db,
        rows.iter()
            .map(|(_, row)| row.key)
            .collect::<Vec<_>>()
            .into_iter(),
    )
    .await?;
    let held = |key: &Key| match stored.get(key).map(Vec::as_slice) {
        Some([change, delete]) => Latest { change, delete },
        _ => Latest::default(),
    };
    let mut raised: HashMap<Key, Latest> = HashMap::default();
    let mut created_again = HashSet::default();
    for (index, row) in rows {
        let task = &mut tasks[index];
        let mut latest = raised
            .get(&row.key)
            .copied()
            .unwrap_or_else(|| held(&row.key));
        let is_after = |held: &str| match held.is_empty() {
            true => Ok(true),
            false => changes::standing(context, task.event, task.step, &row.position, held)
                .map(|order| order != Some(Ordering::Less)),
        };
        let is_newest = is_after(latest.change)?;
        let rival = match task.step.matching() {
            Some(_) => (!is_newest).then_some(latest.change),
            None => (!is_after(latest.delete)?).then_some(latest.delete),
        };
        if row.is_deleted && is_after(latest.delete)? {
            latest.delete = &row.position;
        }
        if is_newest
            && !row.is_deleted
            && !latest.delete.is_empty()
            && latest.change == latest.delete
        {
            created_again.insert(index);
        }
        if is_newest {
            latest.change = &row.position;
        }
        raised.insert(row.key, latest);
        if let Some(rival) = rival {
            (task.effect, task.beaten_by) = (Effect::Stale, Some(rival.into()));
        }
    }
    let pairs: Vec<(Key, [&str; 2])> = raised
        .into_iter()
        .map(|(key, at)| (key, [at.change, at.delete]))
        .collect();
    let ranks = pairs.iter().map(|(key, pair)| (*key, &pair[..])).collect();
    guards::raise(context.db, as_of(context, tasks, chosen), 2, ranks).await?;
    Ok(created_again)
}

/// A row that is created again may count its versions from the start.
async fn forget_ranks(context: Context<'_>, tasks: &[Task<'_>], task: usize) -> Result<(), Fault> {
    let step = tasks[task].step;
    let group = context
        .plan
        .guards
        .iter()
        .find(|group| group.member(step.handler).is_some());
    let Some(group) = group.filter(|_| !context.pipeline.handlers[step.handler].is_positioned())
    else {
        return Ok(());
    };
    let operands = &context.plan.handlers[step.handler].key;
    let rows = digests(
        context.db,
        step.handler,
        operands,
        &cells(tasks, &[task], operands),
    )
    .await?;
    let of_writers = group
        .writers_with(step.handler)
        .filter_map(|member| member.space);
    let spaces: Vec<Key> = of_writers.chain(group.spaces_heeded(step)).collect();
    let keys = rows
        .iter()
        .flat_map(|row| spaces.iter().map(|&space| row.within(space)));
    Ok(guards::forget(context.db, keys.collect()).await?)
}

struct Deleter<'a> {
    context: Context<'a>,
    handler: usize,
    tasks: &'a [Task<'a>],
}

impl Deleter<'_> {
    async fn delete(&self, matching: &Matching) -> Result<(), Fault> {
        let planned = &self.context.plan.handlers[self.handler];
        let Some(table) = planned.work.write().map(|write| &write.table) else {
            return Ok(());
        };
        let name = &table.name;
        let key = list(&planned.key, |operand| self.column(operand.value));
        let mut left: Vec<usize> = (0..self.tasks.len()).collect();
        for values in &matching.tries {
            let events = relation(values, true);
            let is_match = self.is_match(values);
            let delete = format!(
                "WITH deleted AS (DELETE FROM {name} AS t USING {events} WHERE {is_match}
                                  RETURNING e.n, ROW({key})::text AS key)
                 SELECT n, count(DISTINCT key) FROM deleted GROUP BY n"
            );
            let mut found = HashSet::default();
            for row in self.query(&delete, &left, values).await? {
                // The source's key is in several rows, and nothing says which is meant.
                if row.try_get::<_, i64>(1)? > 1 {
                    let handler = &self.context.pipeline.handlers[self.handler];
                    let names = list(&handler.key.values, |&value| {
                        handler.values[value].name.clone()
                    });
                    return Err(self.failed(not_logged(&names)));
                }
                found.extend(task_of(&row, &left)?);
            }
            left.retain(|task| !found.contains(task));
            if let Some(loss) = Loss::possible(
                "DELETE",
                table.interference.on_delete,
                table.interference.has_policies,
            ) {
                let survivors =
                    format!("SELECT FROM {events} JOIN {name} AS t ON {is_match} LIMIT 1");
                if !self.query(&survivors, &left, values).await?.is_empty() {
                    return Err(loss.fault(self.context, self.handler, name, self.culprit()));
                }
            }
        }
        match matching.must_prove.as_ref().filter(|_| !left.is_empty()) {
            Some(column) => Err(self.failed(not_logged(column))),
            None => Ok(()),
        }
    }

    async fn query(
        &self,
        sql: &str,
        chosen: &[usize],
        values: &[usize],
    ) -> Result<Vec<Row>, Fault> {
        if chosen.is_empty() {
            return Ok(Vec::new());
        }
        let rows = self
            .context
            .db
            .query_columns(sql, &columns(self.tasks, chosen, values))
            .await;
        rows.map_err(|error| {
            self.context
                .fault(error, Some(self.handler), self.culprit())
        })
    }

    fn column(&self, value: usize) -> String {
        format!(
            "t.{}",
            quote(&self.context.pipeline.handlers[self.handler].values[value].name)
        )
    }

    /// Whether the row `t` has the event's values.
    fn is_match(&self, values: &[usize]) -> String {
        let planned = &self.context.plan.handlers[self.handler];
        let given = |&value: &usize| match planned.key.iter().find(|operand| operand.value == value)
        {
            Some(operand) => operand.expression(),
            None => format!(
                "e.v{value}::{}",
                planned.types[value]
                    .as_ref()
                    .map_or("text", |of_type| &of_type.cast)
            ),
        };
        format!(
            "({}) = ({})",
            list(values, |&value| self.column(value)),
            list(values, given)
        )
    }

    /// Otherwise the next event would be blamed for what these have broken.
    async fn check_deferred(&self) -> Result<(), Fault> {
        let Some(sql) = &self.context.plan.check_deferred else {
            return Ok(());
        };
        self.context
            .db
            .client
            .batch_execute(sql)
            .await
            .map_err(|error| self.context.fault(error, None, self.culprit()))
    }

    fn culprit(&self) -> Option<usize> {
        if let [only] = self.tasks {
            Some(only.event)
        } else {
            None
        }
    }

    fn failed(&self, failure: Failure) -> Fault {
        Fault::Event {
            culprit: self.culprit(),
            failure: Box::new(failure.in_handler(self.handler)),
        }
    }
}
