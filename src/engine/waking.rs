//! Looks for waiting events whose missing row has come.

use super::{Engine, GLANCE};
use crate::ledger::inbox::{self, Target, Wait};
use crate::ledger::locks;
use crate::model::pause::Pause;
use crate::pg::{Db, quote};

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
        let targets = match wait.updating_handler() {
            Some(handler) => self.table_of(handler).into_iter().collect(),
            None => wait.parents(db).await?,
        };
        let mut ids = Vec::new();
        for target in &targets {
            ids.extend(wait.ended_by(db, target).await?);
        }
        Ok(ids)
    }

    fn table_of(&self, name: &str) -> Option<Target> {
        let compiled = self.compiled();
        let mut handlers = self.pipeline.handlers.iter().zip(&compiled.plan.handlers);
        let (handler, planned) = handlers.find(|(handler, _)| handler.name == name)?;
        let write = planned.work.write()?;
        let key = write.keys.of_row.iter();
        Some(Target {
            table: write.table.name.clone(),
            columns: key
                .map(|part| (quote(&handler.values[part.value].name), part.cast.clone()))
                .collect(),
        })
    }
}
