//! Applies one page after another, and reads the next meanwhile.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Held;
use super::logs::{Cut, Logs, Scope};
use super::pages::{Page, Pages};
use crate::admin::{Error, Ledger, Progress};
use crate::config::{BatchLimits, Pipeline};
use crate::engine::{Batch, Decoder, Engine, Entry, Stop, Writer};
use crate::ledger::journal::{Applied, Cursor};
use crate::model::pause::{Pause, PauseReason};
use crate::pg::Db;
use crate::source::kafka::Inspector;
use crate::telemetry::Tally;

/// After a round as short as this, the pipeline can be made to wait for the next.
const SHORT_ROUND: Duration = Duration::from_millis(300);
/// The same for one that is no shorter than the one before it.
const LONGEST_LAST_ROUND: Duration = Duration::from_secs(3);

/// What is particular to a kind of job.
pub trait Work {
    /// Whether it needs the entry's record.
    fn wants(&self, applied: &Applied) -> bool;

    /// The entries to apply for a page.
    async fn select(
        &self,
        decoder: &mut Decoder,
        logs: &Logs,
        page: Page,
    ) -> Result<Vec<Entry>, Error>;

    /// After each batch, whether or not all of it has committed.
    async fn applied(&self, tally: &Tally) -> Result<(), Error>;
}

pub struct Replayer<'a> {
    ledger: &'a Ledger,
    scope: &'a Scope,
    job: &'a Held<'a>,
    pages: Pages<'a>,
    decoder: Decoder,
    writer: Writer,
    /// Events a second, and when the next may be applied.
    rate: Option<(usize, Instant)>,
}

/// A page that is ready to be applied.
struct Ready {
    batches: Vec<Batch>,
    events: usize,
    cursor: Cursor,
    progress: Progress,
}

/// The pipeline as a job runs it: at the job's `rate`, and not at that of the replicas.
pub fn at_rate(pipeline: &Pipeline, rate: Option<usize>) -> Pipeline {
    let mut pipeline = pipeline.clone();
    if pipeline.limits.events_per_second.take().is_some() {
        pipeline.batch.max_events = BatchLimits::DEFAULT.max_events;
    }
    pipeline.batch = pipeline.batch.for_rate(rate);
    pipeline
}

/// Looks at the scope's streams, and returns them with what reads their topics.
pub async fn open_logs<'a>(
    ledger: &'a Ledger,
    scope: &Scope,
) -> Result<(Logs, Option<Inspector<'a>>), Error> {
    let pipeline = &ledger.pipeline;
    let has_topics = |&source: &usize| !pipeline.sources[source].topics.is_empty();
    let needs_kafka = scope.sources.iter().any(has_topics);
    let inspector = needs_kafka.then(|| Inspector::new(pipeline)).transpose()?;
    Ok((
        Logs::survey(ledger, inspector.as_ref(), scope).await?,
        inspector,
    ))
}

impl<'a> Replayer<'a> {
    /// `engine` applies the events. It may write to another ledger than the one that is read.
    pub async fn open(
        ledger: &'a Ledger,
        scope: &'a Scope,
        job: &'a Held<'a>,
        engine: &Arc<Engine>,
        cursor: Cursor,
        rate: Option<usize>,
    ) -> Result<Self, Error> {
        let logs = open_logs(ledger, scope).await?;
        Ok(Self {
            ledger,
            scope,
            job,
            pages: Pages::new(logs, scope, &ledger.store, engine, cursor),
            decoder: Decoder::new(engine),
            writer: Writer::patient(engine),
            rate: rate.map(|rate| (rate, Instant::now())),
        })
    }

    pub fn cursor(&self) -> &Cursor {
        &self.pages.cursor
    }

    /// Replays all that the pipeline has read by now.
    pub async fn round(&mut self, work: &impl Work) -> Result<Cut, Error> {
        let Ledger { pipeline, store } = self.ledger;
        let logs = &mut self.pages.logs;
        let cut = store
            .transact(async |db| logs.cut(db, pipeline, self.scope).await)
            .await?;
        self.replay(work, cut.end).await?;
        Ok(cut)
    }

    /// Repeats rounds until little is left for the last.
    pub async fn catch_up(&mut self, work: &impl Work) -> Result<(), Error> {
        let mut previous = Duration::MAX;
        loop {
            let started = Instant::now();
            self.round(work).await?;
            let took = started.elapsed();
            if took < SHORT_ROUND || took >= previous && took < LONGEST_LAST_ROUND {
                return Ok(());
            }
            previous = took;
        }
    }

    /// The last round. The pipeline stands still until `db` ends, so there is no rate to keep.
    pub async fn last_round(&mut self, db: Db<'_>, work: &impl Work) -> Result<Cut, Error> {
        let logs = &mut self.pages.logs;
        let cut = logs.cut(db, &self.ledger.pipeline, self.scope).await?;
        let rate = self.rate.take();
        let replayed = self.replay(work, cut.end).await;
        self.rate = rate;
        replayed.map(|()| cut)
    }

    async fn replay(&mut self, work: &impl Work, end: i64) -> Result<(), Error> {
        let Self {
            job,
            pages,
            decoder,
            writer,
            rate,
            ..
        } = self;
        let mut next = prepare(pages, decoder, work, end).await?;
        while let Some(mut ready) = next {
            let apply = async {
                if let Some((per_second, due)) = rate {
                    tokio::time::sleep_until((*due).into()).await;
                    let time = Duration::from_secs_f64(ready.events as f64 / *per_second as f64);
                    *due = Instant::now() + time;
                }
                for batch in &mut ready.batches {
                    let applied = writer.apply(batch).await;
                    work.applied(writer.tally()).await?;
                    applied.map_err(stopped)?;
                }
                job.save(Some(&ready.cursor), ready.progress).await
            };
            // Neither is dropped halfway, which would leave a transaction's fate unknown.
            let (applied, following) = tokio::join!(apply, prepare(pages, decoder, work, end));
            applied?;
            next = following?;
        }
        Ok(())
    }
}

async fn prepare(
    pages: &mut Pages<'_>,
    decoder: &mut Decoder,
    work: &impl Work,
    end: i64,
) -> Result<Option<Ready>, Error> {
    let Some(page) = pages.next(end, |applied| work.wants(applied)).await? else {
        return Ok(None);
    };
    let cursor = page.cursor.clone();
    let entries = work.select(decoder, &pages.logs, page).await?;
    Ok(Some(Ready {
        events: entries.len(),
        batches: runs(entries)
            .into_iter()
            .map(|run| decoder.unfenced(run, false))
            .collect(),
        progress: pages.logs.progress(&cursor),
        cursor,
    }))
}

/// Parts the late entries from the others, and keeps their order. Never empty.
fn runs(mut entries: Vec<Entry>) -> Vec<Vec<Entry>> {
    let mut runs = Vec::new();
    while let Some(last) = entries
        .windows(2)
        .rposition(|pair| pair[0].is_late() != pair[1].is_late())
    {
        runs.push(entries.split_off(last + 1));
    }
    runs.push(entries);
    runs.reverse();
    runs
}

/// The job goes on from its cursor, and receipts stop what has been applied since.
fn stopped(stop: Stop) -> Pause {
    match stop {
        Stop::Paused(pause) => pause,
        Stop::Moved | Stop::Recompiled | Stop::BytesDropped => Pause::new(
            PauseReason::DatabaseBusy,
            "a table, or the pipeline's current file, has changed",
        ),
    }
}
