//! Runs an upsert's tasks with one statement for all of them.

use tokio_postgres::Row;

use super::fold::{Version, fold};
use super::{Context, Fault, Task, columns, due, task_of, winners};
use crate::model::outcome::Effect;
use crate::plan::compare::{Question, cells, classes};
use crate::plan::{Work, Write};

/// The driver copies a statement's values twice, and keeps the room for them.
const STATEMENT_BYTES: usize = 1 << 20;

/// Returns the tasks that it leaves to run one at a time.
pub async fn run(
    context: Context<'_>,
    handler: usize,
    tasks: &mut [Task<'_>],
) -> Result<Vec<usize>, Fault> {
    let planned = &context.plan.handlers[handler];
    let chosen = due(tasks, |step| step.handler == handler);
    let Work::Write(upsert) = &planned.work else {
        return Ok(chosen);
    };

    let keys = classes(
        context.db,
        handler,
        &planned.key,
        &cells(tasks, &chosen, &planned.key),
        Question::Equality,
    )
    .await?;
    let has_repeats = keys
        .iter()
        .max()
        .is_some_and(|&distinct| (distinct as usize) < keys.len());
    let ranks = match upsert.ranks_in_row && has_repeats {
        true => {
            classes(
                context.db,
                handler,
                &planned.rank,
                &cells(tasks, &chosen, &planned.rank),
                Question::Order,
            )
            .await?
        }
        false => Vec::new(),
    };
    let version = |(place, &task): (usize, &usize)| Version {
        key: keys[place],
        rank: ranks.get(place).copied(),
        deletes: tasks[task].step.deletes,
    };
    let versions: Vec<Version> = chosen.iter().enumerate().map(version).collect();
    let cell = |version: usize, value| tasks[chosen[version]].step.row.cell(value);
    let is_whole = |version: usize| {
        !context.pipeline.handlers[handler].reads_changes
            || !tasks[chosen[version]].step.row.has_kept()
    };
    let mut folded = fold(&versions, |a, b| {
        is_whole(b)
            && upsert
                .folding
                .must_agree
                .iter()
                .all(|&value| cell(a, value) == cell(b, value))
    });
    folded
        .one_at_a_time
        .extend(folded.writes.extract_if(.., |version| !is_whole(*version)));
    let tasks_of = |versions: &[usize]| {
        versions
            .iter()
            .map(|&version| chosen[version])
            .collect::<Vec<_>>()
    };

    let writer = SetWriter {
        context,
        handler,
        upsert,
    };
    writer.delete(tasks, &tasks_of(&folded.deletes)).await?;
    let mut writes = tasks_of(&folded.writes);
    // Disorder within a batch foretells rows that are newer already.
    if folded
        .losers
        .iter()
        .filter(|loser| loser.effect == Effect::Stale)
        .count()
        * 20
        > chosen.len()
    {
        writer.drop_stale(tasks, &mut writes).await?;
    }
    writer.write(tasks, &writes).await?;
    writer
        .probe(
            tasks,
            folded
                .losers
                .iter()
                .map(|loser| chosen[loser.version])
                .collect(),
        )
        .await?;
    for loser in &folded.losers {
        let row_is_newer = tasks[chosen[loser.winner]].effect == Effect::Stale;
        let winner = chosen[loser.winner];
        let effect = if row_is_newer {
            Effect::Stale
        } else {
            loser.effect
        };
        let own_rank = || winners::shown(&cells(tasks, &[winner], &planned.rank));
        let beaten_by = (effect == Effect::Stale)
            .then(|| tasks[winner].beaten_by.clone().unwrap_or_else(own_rank));
        (
            tasks[chosen[loser.version]].effect,
            tasks[chosen[loser.version]].beaten_by,
        ) = (effect, beaten_by);
    }
    for task in tasks_of(&folded.tied) {
        tasks[task].tied |= tasks[task].effect != Effect::Stale;
    }
    Ok(tasks_of(&folded.one_at_a_time))
}

struct SetWriter<'a> {
    context: Context<'a>,
    handler: usize,
    upsert: &'a Write,
}

impl SetWriter<'_> {
    async fn delete(&self, tasks: &mut [Task<'_>], chosen: &[usize]) -> Result<(), Fault> {
        let sql = &self.upsert.sql;
        for (task, row) in self
            .query(&sql.delete_many, &sql.delete_values, tasks, chosen)
            .await?
        {
            tasks[task].meet_row(row.try_get(1)?);
        }
        Ok(())
    }

    /// Reading a newer row costs a third of failing to write it, and needs no lock: the event is as
    /// stale as if it had come at that moment. A version that Postgres may refuse must reach it.
    async fn drop_stale(
        &self,
        tasks: &mut [Task<'_>],
        writes: &mut Vec<usize>,
    ) -> Result<(), Fault> {
        let folding = &self.upsert.folding;
        if folding.can_refuse {
            return Ok(());
        }
        for met in winners::rows_of(self.context, self.handler, tasks, writes).await? {
            let task = &mut tasks[met.task];
            if met.is_newer
                && folding
                    .not_null
                    .iter()
                    .all(|&value| task.step.row.cell(value).is_some())
            {
                (task.effect, task.beaten_by) = (Effect::Stale, Some(met.rank));
            }
        }
        writes.retain(|&task| tasks[task].effect != Effect::Stale);
        Ok(())
    }

    /// Writes over older rows, then over equal ones, so that ties can be counted.
    async fn write(&self, tasks: &mut [Task<'_>], chosen: &[usize]) -> Result<(), Fault> {
        let sql = &self.upsert.sql;
        let not_newer = self.unwritten(&sql.write_newer, tasks, chosen).await?;
        not_newer
            .iter()
            .for_each(|&task| tasks[task].meet_row(false));
        // The first statement has locked these rows, although it did not write them.
        let mut tied = Vec::new();
        for met in winners::rows_of(self.context, self.handler, tasks, &not_newer).await? {
            let task = &mut tasks[met.task];
            if met.is_tied {
                (task.tied, task.effect) = (true, Effect::Applied);
                tied.push(met.task);
            } else {
                task.beaten_by = Some(met.rank);
            }
        }
        self.query(&sql.write_tied, &sql.write_values, tasks, &tied)
            .await
            .map(drop)
    }

    /// A version that is folded away must still fail where it would have failed alone, or its
    /// event's other handlers would take effect. Its key's row is there by now, so the insert
    /// checks the version and writes nothing.
    async fn probe(&self, tasks: &[Task<'_>], mut losers: Vec<usize>) -> Result<(), Fault> {
        let folding = &self.upsert.folding;
        if !folding.can_refuse {
            // Read in arrival order, which is that of memory.
            let lacks = |task: &Task| {
                folding
                    .not_null
                    .iter()
                    .any(|&value| task.step.row.is_null(value))
            };
            let lacking: Vec<bool> = tasks.iter().map(lacks).collect();
            losers.retain(|&task| lacking[task]);
        }
        self.query(
            &self.upsert.sql.probe,
            &self.upsert.sql.write_values,
            tasks,
            &losers,
        )
        .await
        .map(drop)
    }

    /// Runs a write, and returns the tasks whose rows it left alone, in rising order.
    async fn unwritten(
        &self,
        sql: &str,
        tasks: &[Task<'_>],
        chosen: &[usize],
    ) -> Result<Vec<usize>, Fault> {
        let rows = self
            .query(sql, &self.upsert.sql.write_values, tasks, chosen)
            .await?;
        let mut left: Vec<usize> = rows.into_iter().map(|(task, _)| task).collect();
        left.sort_unstable();
        Ok(left)
    }

    /// Returns each row of the answer with its task.
    async fn query(
        &self,
        sql: &str,
        values: &[usize],
        tasks: &[Task<'_>],
        chosen: &[usize],
    ) -> Result<Vec<(usize, Row)>, Fault> {
        let mut answers = Vec::new();
        let mut rest = chosen;
        while !rest.is_empty() {
            let mut bytes = 0;
            let fits = |&&task: &&usize| {
                let before = bytes;
                bytes += tasks[task].step.size();
                before < STATEMENT_BYTES
            };
            let part;
            (part, rest) = rest.split_at(rest.iter().take_while(fits).count());
            let rows = self
                .context
                .db
                .query_columns(sql, &columns(tasks, part, values))
                .await;
            for row in rows.map_err(|error| self.context.fault(error, Some(self.handler), None))? {
                answers.extend(task_of(&row, part)?.map(|task| (task, row)));
            }
        }
        Ok(answers)
    }
}

impl Task<'_> {
    /// Notes that the stored row was not older: it either tied or was newer.
    fn meet_row(&mut self, tied: bool) {
        self.tied = tied;
        if !tied {
            self.effect = Effect::Stale;
        }
    }
}
