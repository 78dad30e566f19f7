//! Looks for waiting events whose missing row has come.

use super::{Engine, GLANCE};
use crate::ledger::inbox::{self, Target, Wait};
use crate::ledger::locks;
use crate::model::pause::Pause;
use crate::pg::{Db, quote};
use crate::plan::computed;

impl Engine {
    /// The ids of their rows in the inbox.
    pub async fn woken(&self) -> Result<Vec<i64>, Pause> {
        let mut ids = Vec::new();
        for wait in self
            .store
            .transact(async |db| inbox::waits(db).await)
            .await?
        {
            let look = async |db: Db<'_>| self.ended(db, &wait).await;
            // A table that is locked, or that the role may not read, leaves its events to their backoff.
            ids.extend(self.store.transact(look).await.unwrap_or_default());
        }
        Ok(ids)
    }

    async fn ended(&self, db: Db<'_>, wait: &Wait) -> Result<Vec<i64>, Pause> {
        locks::give_way_after(db, GLANCE).await?;
        let targets = match self.own_target(wait) {
            Some(target) => vec![target],
            None => wait.parents(db).await?,
        };
        let mut ids = Vec::new();
        for target in &targets {
            ids.extend(wait.ended_by(db, target).await?);
        }
        Ok(ids)
    }

    /// `None` unless the wait is for a lookup's row, or for that of an `update`.
    fn own_target(&self, wait: &Wait) -> Option<Target> {
        let compiled = self.compiled();
        let mut handlers = self.pipeline.handlers.iter().zip(&compiled.plan.handlers);
        let (handler, planned) =
            handlers.find(|(handler, _)| Some(&handler.name) == wait.handler.as_ref())?;
        let name = |value: usize| &handler.values[value].name;
        if let Some(subject) = &wait.subject {
            let lookup = planned
                .computed
                .iter()
                .find(|own| name(own.value) == subject)?;
            return Some(Target {
                width: lookup.parameters().count(),
                condition: lookup.is_found.clone(),
                name: computed::EVENT,
            });
        }
        let write = planned.work.write()?;
        let key = write.keys.of_row.iter();
        let columns = key.map(|part| (quote(name(part.value)), part.cast.clone()));
        Some(Target::row(&write.table.name, columns))
    }
}
