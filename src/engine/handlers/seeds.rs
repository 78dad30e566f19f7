//! Tells the ledger what a handler would have stored, for events that another consumer applied.

use super::compare::{cells, digests};
use super::{Context, Fault, Task, business_keys, due, ranks};
use crate::ledger::guards;
use crate::model::key::Key;
use crate::model::outcome::{Effect, Failure, FailureReason};
use crate::model::value::{Kind, NEEDS_ZONE, Reading, Row, convert_stored};
use crate::pg::quote;
use crate::plan::Step;
use crate::plan::operand::Operand;
use crate::plan::statement::list;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Seed {
    BusinessKeys,
    Ranks,
    Deletes,
}

impl Seed {
    /// Makes Postgres write values as `Context::seed` reads them.
    pub const SPELLING: &str = "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = iso_8601; SET LOCAL bytea_output = hex";
}

impl Context<'_> {
    /// The handler's values that each row must give. The error is the cause and the fix.
    pub fn values_to_seed(
        self,
        handler: usize,
        seed: Seed,
    ) -> Result<Vec<usize>, (&'static str, &'static str)> {
        let config = &self.pipeline.handlers[handler];
        let planned = &self.plan.handlers[handler];
        let member = self
            .plan
            .guards
            .iter()
            .find_map(|group| group.member(handler));
        match seed {
            Seed::BusinessKeys if planned.once_per.is_empty() => Err((
                "has no business key",
                "give it `once_per`, or add --ranks, or leave out --handler to import event ids",
            )),
            Seed::BusinessKeys => Ok(config.once_per.values.clone()),
            _ if planned.rank.is_empty() => Err(("has no rank", "give it `key` and `newest_by`")),
            _ if config.is_positioned() => Err((
                "ranks by a position in the source's log",
                "leave it out: the first change of each row sets its rank",
            )),
            Seed::Ranks if member.is_none_or(|member| member.space.is_none()) => Err((
                "compares ranks in its rows",
                "leave it out: rows that are there are protected already",
            )),
            Seed::Deletes
                if config.delete_when.is_some() && (!config.deletes_rows() || member.is_none()) =>
            {
                Err((
                    "writes its deletes into its rows",
                    "load them as events, with `counterfoil ingest`",
                ))
            }
            Seed::Deletes if config.delete_when.is_none() => {
                Err(("deletes nothing", "name a handler with `delete_when`"))
            }
            _ => Ok(planned
                .key
                .iter()
                .chain(&planned.rank)
                .map(|operand| operand.value)
                .collect()),
        }
    }

    /// Each row has the text of each of `values`, as Postgres writes it. Returns how many were news.
    pub async fn seed(
        self,
        handler: usize,
        seed: Seed,
        values: &[usize],
        rows: &[Vec<&str>],
    ) -> Result<usize, Fault> {
        let step = |row: &Vec<&str>| {
            Ok(Step {
                deletes: seed == Seed::Deletes,
                ..self.step(handler, values, row)?
            })
        };
        let steps = rows.iter().map(step).collect::<Result<Vec<_>, Fault>>()?;
        let mut tasks: Vec<Task> = steps
            .iter()
            .enumerate()
            .map(|(event, step)| Task::new(event, step, None))
            .collect();
        match seed {
            Seed::BusinessKeys => {
                business_keys::claim_for(self, handler, &mut tasks, &mut Vec::new()).await?
            }
            Seed::Ranks | Seed::Deletes => ranks::seed(self, &mut tasks).await?,
        }
        Ok(tasks
            .iter()
            .filter(|task| task.effect == Effect::Applied && !task.tied)
            .count())
    }

    /// Whether the handler keeps its ranks in the ledger, which has none for the first rows of its table.
    /// An error leaves the transaction aborted.
    pub async fn lacks_seeds(self, handler: usize) -> Result<bool, Fault> {
        let config = &self.pipeline.handlers[handler];
        let planned = &self.plan.handlers[handler];
        let write = planned.work.write();
        let Some(write) = write.filter(|write| !write.ranks_in_row && !config.is_positioned())
        else {
            return Ok(false);
        };
        let mut lacks_all = false;
        // A list's ranks may be its own, or its items'.
        for member in self
            .plan
            .guards
            .iter()
            .filter_map(|group| group.member(handler))
        {
            let key = member.item_key.as_ref().unwrap_or(&planned.key);
            if let Some(space) = member.space {
                if !self
                    .lacks_ranks(handler, &write.table.name, key, space)
                    .await?
                {
                    return Ok(false);
                }
                lacks_all = true;
            }
        }
        Ok(lacks_all)
    }

    async fn lacks_ranks(
        self,
        handler: usize,
        table: &str,
        operands: &[Operand],
        space: Key,
    ) -> Result<bool, Fault> {
        let config = &self.pipeline.handlers[handler];
        let key: Vec<usize> = operands.iter().map(|operand| operand.value).collect();
        let columns = list(&key, |&value| {
            format!("{}::text", quote(&config.values[value].name))
        });
        self.db.client.batch_execute(Seed::SPELLING).await?;
        let rows = self
            .db
            .query(
                &format!("SELECT ARRAY[{columns}] FROM {table} LIMIT 100"),
                &[],
            )
            .await?;
        let texts = rows
            .iter()
            .filter_map(|row| row.try_get::<_, Vec<&str>>(0).ok());
        let steps = texts
            .map(|texts| self.step(handler, &key, &texts))
            .collect::<Result<Vec<_>, _>>()?;
        let tasks: Vec<Task> = steps.iter().map(|step| Task::new(0, step, None)).collect();
        let keys = digests(
            self.db,
            handler,
            operands,
            &cells(&tasks, &due(&tasks, |_| true), operands),
        )
        .await?;
        Ok(!keys.is_empty()
            && guards::ranks(self.db, keys.iter().map(|key| key.within(space)))
                .await?
                .is_empty())
    }

    fn step(self, handler: usize, values: &[usize], texts: &[&str]) -> Result<Step, Fault> {
        let mut row = Row::default();
        for (value, of_type) in self.plan.handlers[handler].types.iter().enumerate() {
            let given = values.iter().zip(texts).find(|(given, _)| **given == value);
            let Some(((_, text), of_type)) = given.zip(of_type.as_ref()) else {
                row.push_null();
                continue;
            };
            let config = &self.pipeline.handlers[handler].values[value];
            // `zone` is the producer's, which says nothing of an instant that a table holds without one.
            let is_instant = matches!(of_type.kind, Kind::Timestamp { zoned: true, .. });
            let reading = Reading {
                zone: config.field.reading.zone.clone().filter(|_| !is_instant),
                ..Reading::default()
            };
            row.push_with(|out| convert_stored(text, of_type, &reading, out))
                .map_err(|why| {
                    let name = &config.name;
                    let why = if why == NEEDS_ZONE {
                        "needs AT TIME ZONE"
                    } else {
                        &why
                    };
                    let message =
                        format!("a value of `{name}` cannot be {}: it {why}", of_type.shown);
                    Fault::Event {
                        culprit: None,
                        failure: Box::new(Failure::new(FailureReason::BadValue, message)),
                    }
                })?;
        }
        Ok(Step {
            handler,
            deletes: false,
            row,
            items: Box::default(),
            feed: None,
        })
    }
}
