//! The inbox as a source: parked events go through the engine again, and meet the same receipts
//! and guards.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_postgres::error::SqlState;

use crate::engine::{Decoder, Engine, Retried, Stop, Writer};
use crate::ledger::entities;
use crate::ledger::inbox::{Filter, PAGE_ROWS, Retained};
use crate::model::outcome::InboxState;
use crate::model::pause::Pause;
use crate::telemetry::Tally;

/// Why events are tried now. See the fields of `Claim`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Manner {
    Due,
    Extra,
    Woken,
}

pub struct Retrier {
    engine: Arc<Engine>,
    decoder: Decoder,
    writer: Writer,
}

impl Retrier {
    pub fn new(engine: &Arc<Engine>) -> Self {
        Self {
            engine: engine.clone(),
            decoder: Decoder::new(engine),
            writer: Writer::new(engine),
        }
    }

    /// For a command, which would not try again.
    pub fn patient(engine: &Arc<Engine>) -> Self {
        Self {
            writer: Writer::patient(engine),
            ..Self::new(engine)
        }
    }

    /// Retries the rows that `due` chooses now, and returns whether any no longer fails.
    pub async fn work(&mut self, due: &Filter) -> Result<bool, Pause> {
        self.work_with(due, Manner::Due).await
    }

    /// The same for the oldest page of those rows. Also returns how many it has tried.
    pub async fn work_one_page(&mut self, due: &Filter) -> Result<(bool, usize), Pause> {
        let store = self.engine.store();
        let ids = store.transact(async |db| due.first_ids(db).await).await?;
        let Some(&last) = ids.last() else {
            return Ok((false, 0));
        };
        let page = Filter {
            last_id: Some(last),
            ..due.clone()
        };
        Ok((self.work(&page).await?, ids.len()))
    }

    /// Applies held events that were released at least that long `ago`. Returns whether there were any.
    pub async fn work_released(&mut self, ago: Duration) -> Result<bool, Pause> {
        if !self.engine.pipeline().is_ordered() {
            return Ok(false);
        }
        let released = self
            .engine
            .store()
            .transact(async |db| entities::released(db, ago).await)
            .await?;
        self.writer.release(&released).await
    }

    /// What became of the held events that its retries have released.
    pub fn released(&self) -> &Tally {
        self.writer.released()
    }

    /// Retries the events whose missing row has come.
    pub async fn work_woken(&mut self, mut ids: Vec<i64>) -> Result<bool, Pause> {
        ids.sort_unstable();
        let mut has_cured = false;
        for page in ids.chunks(PAGE_ROWS as usize) {
            let woken = Filter {
                ids: page.to_vec(),
                state: Some(InboxState::Waiting.name()),
                ..Filter::default()
            };
            has_cured |= self.work_with(&woken, Manner::Woken).await?;
        }
        Ok(has_cured)
    }

    /// Retries the waiting rows that were parked since `start`, due or not. An extra try spends no attempt.
    pub async fn work_parked_since(
        &mut self,
        start: Instant,
        is_extra: bool,
    ) -> Result<bool, Pause> {
        // Rows are stamped by the database's clock, which may differ from ours.
        let now = self
            .engine
            .store()
            .transact(async |db| Ok(db.now().await?))
            .await?;
        let since = now.checked_sub(start.elapsed()).ok();
        self.work_with(
            &Filter {
                state: Some(InboxState::Waiting.name()),
                since,
                ..Filter::default()
            },
            if is_extra { Manner::Extra } else { Manner::Due },
        )
        .await
    }

    async fn work_with(&mut self, due: &Filter, manner: Manner) -> Result<bool, Pause> {
        let is_locked = |pause: &Pause| pause.has_code(&SqlState::LOCK_NOT_AVAILABLE);
        let engine = self.engine.clone();
        let pause = match self.work_once(due, manner).await {
            Err(pause) if is_locked(&pause) && engine.pipeline().sources.len() > 1 => pause,
            other => return other,
        };
        // A locked table must not hold up the sources that do not write it.
        for source in &engine.pipeline().sources {
            match self
                .work_once(
                    &Filter {
                        source: Some(source.name.clone()),
                        ..due.clone()
                    },
                    manner,
                )
                .await
            {
                Err(pause) if !is_locked(&pause) => return Err(pause),
                _ => {}
            }
        }
        Err(pause)
    }

    async fn work_once(&mut self, due: &Filter, manner: Manner) -> Result<bool, Pause> {
        let sources = self.engine.pipeline().sources.iter().enumerate();
        let paused = sources.filter(|(index, _)| self.engine.paused(*index).is_some());
        let due = Filter {
            except_sources: paused.map(|(_, source)| source.name.clone()).collect(),
            ..due.clone()
        };
        let (due, count) = self
            .engine
            .store()
            .transact(async |db| due.as_of_now(db).await)
            .await?;
        let mut has_cured = false;
        if count > 0 {
            let report = |page: Vec<Retried>| {
                has_cured |= page.iter().any(|retried| retried.cured().is_some())
            };
            let adjust = |row: &mut Retained| {
                row.claim.is_extra = manner == Manner::Extra;
                row.claim.is_woken = manner == Manner::Woken;
            };
            self.pass(&due, false, adjust, report).await?;
        }
        Ok(has_cured)
    }

    /// Tries each chosen row once, oldest first, a page at a time. Rows that another process is
    /// working on are left to it. `adjust` may change a record first; `report` gets each page's results.
    ///
    /// `filter` comes from `Filter::as_of_now`, or rows parked meanwhile could keep this from ending.
    pub async fn pass(
        &mut self,
        filter: &Filter,
        dry_run: bool,
        adjust: impl Fn(&mut Retained),
        mut report: impl FnMut(Vec<Retried>),
    ) -> Result<(), Pause> {
        let mut after = 0;
        loop {
            let page = self
                .engine
                .store()
                .transact(async |db| filter.load(db, self.engine.pipeline(), after).await)
                .await?;
            let Some(&(last, _)) = page.last() else {
                return Ok(());
            };
            let mut rows: Vec<Retained> = page.into_iter().filter_map(|(_, row)| row).collect();
            // An event that was overtaken loses its ties, and one that has kept its place wins them.
            // A transaction can do only one of the two.
            let mut last = last;
            let is_in_line = rows.first().is_some_and(|row| row.claim.is_in_line);
            if let Some(other) = rows
                .iter()
                .position(|row| row.claim.is_in_line != is_in_line)
            {
                last = rows[other].claim.id - 1;
                rows.truncate(other);
            }
            rows.iter_mut().for_each(&adjust);
            let result = self
                .writer
                .apply(&mut self.decoder.retries(rows, dry_run))
                .await;
            let retried = self.writer.take_retried();
            after = if result.is_ok() {
                last
            } else {
                retried
                    .iter()
                    .map(|retried| retried.id)
                    .fold(after, i64::max)
            };
            report(retried);
            if result.is_ok() && Some(last) == filter.last_id {
                return Ok(());
            }
            if let Err(Stop::Paused(pause)) = result {
                return Err(pause);
            }
        }
    }
}
