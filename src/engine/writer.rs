//! Applies one batch after another, and the held events that each transaction releases.

use std::sync::Arc;

use super::batch::Batch;
use super::driver::Driver;
use super::results::{Retried, Stop};
use super::{Decoder, Engine};
use crate::ledger::{inbox, streams};
use crate::model::key::Key;
use crate::model::pause::Pause;
use crate::pg::Db;
use crate::telemetry::Tally;

/// A page of released events is for this many entities, so that each has several in it to fold.
const ENTITIES_AT_ONCE: usize = 1000;
const RELEASED_AT_ONCE: usize = 10_000;

pub struct Writer {
    engine: Arc<Engine>,
    batches: Driver,
    /// Releases come between the transactions of a batch, so they recover by themselves.
    releases: Driver,
}

impl Writer {
    pub fn new(engine: &Arc<Engine>) -> Self {
        Self {
            engine: engine.clone(),
            batches: Driver::new(engine),
            releases: Driver::new(engine),
        }
    }

    /// For a caller that has nothing else to do, and would not try again. It still lets go of its
    /// locks between tries.
    pub fn patient(engine: &Arc<Engine>) -> Self {
        let mut writer = Self::new(engine);
        writer.batches.be_patient();
        writer.releases.be_patient();
        writer
    }

    /// For a writer that takes over a batch on which another has given way, and so has had its turn.
    pub fn expect_outsider(&mut self) {
        self.batches.expect_outsider();
    }

    pub async fn apply(&mut self, batch: &mut Batch) -> Result<(), Stop> {
        let mut next = self.batches.begin(batch).await?;
        while let Some(following) = self.batches.step(batch, next).await? {
            next = following;
            let released = self.batches.take_released();
            self.release(&released).await?;
        }
        Ok(())
    }

    /// Applies the released events of these entities, a page at a time. Returns whether there were any.
    ///
    /// The transaction that released them has noted that in the ledger, so if this is cut short,
    /// any replica finishes it.
    pub async fn release(&mut self, entities: &[Key]) -> Result<bool, Pause> {
        let mut has_any = false;
        for some in entities.chunks(ENTITIES_AT_ONCE) {
            while self.release_page(some).await? {
                has_any = true;
            }
        }
        Ok(has_any)
    }

    /// False if there are none, or another process has taken them.
    async fn release_page(&mut self, entities: &[Key]) -> Result<bool, Pause> {
        let engine = &self.engine;
        let most = engine.pipeline.batch.max_events.min(RELEASED_AT_ONCE);
        let load =
            async |db: Db<'_>| inbox::load_released(db, &engine.pipeline, entities, most).await;
        let mut rows = engine.store.transact(load).await?;
        rows.retain(|row| engine.paused(row.record.source).is_none());
        if rows.is_empty() {
            return Ok(false);
        }
        // A file that is not the current one may be an old checkout, which lacks a handler.
        let is_current = engine.is_current();
        for row in &mut rows {
            row.claim.may_lack_handlers = is_current;
        }
        let mut batch = Decoder::new(engine).retries(rows, false);
        let driver = &mut self.releases;
        let apply = async {
            let mut next = driver.begin(&mut batch).await?;
            while let Some(following) = driver.step(&mut batch, next).await? {
                next = following;
            }
            Ok(())
        };
        let result = apply.await;
        driver.take_released();
        let has_moved_any = !driver.take_retried().is_empty();
        match result {
            Ok(()) => Ok(has_moved_any),
            Err(Stop::Paused(pause)) => Err(pause),
            Err(Stop::Moved | Stop::Recompiled | Stop::BytesDropped) => Ok(true),
        }
    }

    /// What became of the records of its batches.
    pub fn tally(&self) -> &Tally {
        self.batches.tally()
    }

    /// What became of the held events that it has released.
    pub fn released(&self) -> &Tally {
        self.releases.tally()
    }

    /// What became of the inbox rows of its batches since the last call.
    pub fn take_retried(&mut self) -> Vec<Retried> {
        self.batches.take_retried()
    }

    /// Checks that streams which are not moving are still where this process left them.
    pub async fn verify(&mut self, offsets: &[(i64, i64)]) -> Result<(), Stop> {
        self.settle().await?;
        let stored = self
            .engine
            .store
            .transact(async |db| streams::all(db).await)
            .await?;
        let is_stored = |&(id, offset): &(i64, i64)| {
            stored
                .iter()
                .any(|stream| stream.id == id && stream.next_offset == offset)
        };
        if offsets.iter().all(is_stored) {
            Ok(())
        } else {
            Err(Stop::Moved)
        }
    }

    /// Counts the commits whose answers were lost, if they happened.
    pub async fn settle(&mut self) -> Result<(), Pause> {
        self.batches.settle().await?;
        self.releases.settle().await
    }
}
