//! Tells the ledger what a handler would have stored, for events that another consumer applied.

use super::compare::{cells, digests};
use super::{Context, Fault, Step, Task, due, gates, ranks};
use crate::config::{Action, Handler};
use crate::outcome::{Effect, Failure, FailureReason};
use crate::store::{guards, quote};
use crate::value::{Datum, Reading, Row, convert};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Seed {
    BusinessKeys,
    Ranks,
    Deletes,
}

impl Context<'_> {
    /// The handler's values that each row must give. The error is the cause and the fix.
    pub fn values_to_seed(self, handler: usize, seed: Seed) -> Result<Vec<usize>, (&'static str, &'static str)> {
        let (config, planned) = (&self.pipeline.handlers[handler], &self.plan.handlers[handler]);
        let member = self.plan.guards.iter().find_map(|group| group.member(handler));
        match seed {
            Seed::BusinessKeys if planned.once_per.is_empty() => Err((
                "has no business key",
                "give it `once_per`, or add --ranks, or leave out --handler to import event ids",
            )),
            Seed::BusinessKeys => Ok(config.once_per.values.clone()),
            _ if planned.rank.is_empty() || matches!(config.action, Action::Mirror(_)) => {
                Err(("has no rank of its own", "give it `key` and `newest_by`"))
            }
            Seed::Ranks if member.is_none_or(|member| member.space.is_none()) => {
                Err(("compares ranks in its rows", "leave it out: rows that are there are protected already"))
            }
            Seed::Deletes if config.delete_when.is_none() => {
                Err(("deletes nothing", "name a handler with `delete_when`"))
            }
            _ => Ok(planned.key.iter().chain(&planned.rank).map(|operand| operand.value).collect()),
        }
    }

    /// Each row has the text of each of `values`, as Postgres writes it. Returns how many were news.
    pub async fn seed(self, handler: usize, seed: Seed, values: &[usize], rows: &[Vec<&str>]) -> Result<usize, Fault> {
        let step = |row: &Vec<&str>| Ok(Step { deletes: seed == Seed::Deletes, ..self.step(handler, values, row)? });
        let steps = rows.iter().map(step).collect::<Result<Vec<_>, Fault>>()?;
        let mut tasks: Vec<Task> = steps.iter().enumerate().map(|(event, step)| Task::new(event, step, None)).collect();
        match seed {
            Seed::BusinessKeys => gates::claim_business_keys(self, &mut tasks).await?,
            Seed::Ranks | Seed::Deletes => ranks::judge(self, &mut tasks).await?,
        }
        Ok(tasks.iter().filter(|task| task.effect == Effect::Applied && !task.tied).count())
    }

    /// Whether the handler keeps its ranks in the ledger, which has none for the first row of its table.
    pub(super) async fn lacks_seeds(self, handler: usize) -> Result<bool, Fault> {
        let (config, planned): (&Handler, _) = (&self.pipeline.handlers[handler], &self.plan.handlers[handler]);
        let space = self.plan.guards.iter().find_map(|group| group.member(handler)?.space);
        let Some((space, write)) = space.zip(planned.work.write().filter(|write| !write.ranks_in_row)) else {
            return Ok(false);
        };
        let key: Vec<usize> = planned.key.iter().map(|operand| operand.value).collect();
        let text = |&value: &usize| format!("to_json({}) #>> '{{}}'", quote(&config.values[value].name));
        let columns = key.iter().map(text).collect::<Vec<_>>().join(", ");
        let first =
            self.db.query(&format!("SELECT ARRAY[{columns}]::text[] FROM {} LIMIT 1", write.table.name), &[]).await?;
        let texts = first.first().and_then(|row| row.try_get::<_, Vec<&str>>(0).ok()).filter(|texts| !texts.is_empty());
        let Some(Ok(step)) = texts.map(|texts| self.step(handler, &key, &texts)) else { return Ok(false) };
        let tasks = [Task::new(0, &step, None)];
        let keys =
            digests(self.db, handler, &planned.key, &cells(&tasks, &due(&tasks, |_| true), &planned.key)).await?;
        Ok(guards::ranks(self.db, keys.into_iter().map(|key| key.within(space))).await?.is_empty())
    }

    fn step(self, handler: usize, values: &[usize], texts: &[&str]) -> Result<Step, Fault> {
        let mut row = Row::default();
        for (value, of_type) in self.plan.handlers[handler].types.iter().enumerate() {
            let given = values.iter().zip(texts).find(|(given, _)| **given == value);
            let Some(((_, text), of_type)) = given.zip(of_type.as_ref()) else {
                row.push_null();
                continue;
            };
            row.push_with(|out| convert(Datum::Text(text), of_type, &Reading::default(), out)).map_err(|why| {
                let name = &self.pipeline.handlers[handler].values[value].name;
                let message = format!("a value of `{name}` cannot be {}: it {why}", of_type.shown);
                Fault::Event { culprit: None, failure: Box::new(Failure::new(FailureReason::BadValue, message)) }
            })?;
        }
        Ok(Step { handler, deletes: false, row, items: Box::default() })
    }
}
