//! The work of each kind of queued job.

use std::time::{Duration, Instant};

use super::run::Run;
use super::{Bulk, State, Task};
use crate::admin::failures::{Choice, discard, retry};
use crate::admin::{Error, Progress, backfill, rebuild};
use crate::model::outcome::Outcome;

pub(super) async fn carry_out(run: &Run<'_>, task: &Task) -> Result<State, Error> {
    match task {
        Task::Retry(bulk) | Task::Discard(bulk) => return by_pages(run, task, bulk).await,
        Task::Backfill(request) => backfill(run, request.clone()).await?,
        Task::Rebuild(request) => rebuild(run, request.clone()).await?,
    }
    let Progress { total, .. } = run.progress.get();
    run.progress.set(Progress { done: total, total });
    Ok(State::Done)
}

/// It rests for as long as each page has taken, so that the live pipeline keeps half of the database at least.
async fn by_pages(run: &Run<'_>, task: &Task, bulk: &Bulk) -> Result<State, Error> {
    let Some(mut left) = task.failures(run.ledger).await? else {
        return Ok(State::Done);
    };
    loop {
        left.after_id = run.report.borrow().after_id;
        let mut page = run
            .ledger
            .store
            .transact(async |db| left.first_ids(db).await)
            .await?;
        page.truncate(bulk.rate.unwrap_or(usize::MAX));
        if page.is_empty() {
            return Ok(State::Done);
        }
        if run.save().await? != Some(State::Running) {
            return Ok(State::Cancelled);
        }
        let choice = Choice {
            after_id: left.after_id,
            last_id: page.last().copied(),
            ..bulk.choice.clone()
        };
        let started = Instant::now();
        match task {
            Task::Retry(_) => retry_page(run, choice).await?,
            _ => discard_page(run, &choice).await?,
        }
        let Progress { done, total } = run.progress.get();
        let done = total.min(done + page.len() as u64);
        run.progress.set(Progress { done, total });
        run.report.borrow_mut().after_id = page.last().copied();
        run.save().await?;

        let took = started.elapsed();
        let due = bulk
            .rate
            .map(|rate| Duration::from_secs_f64(page.len() as f64 / rate as f64));
        tokio::time::sleep(took.max(due.unwrap_or_default().saturating_sub(took))).await;
    }
}

async fn retry_page(run: &Run<'_>, choice: Choice) -> Result<(), Error> {
    let request = retry::Request {
        choice,
        dry_run: false,
        payload: None,
    };
    let report = retry::retry(run.ledger, request, |_| {}).await?;
    // After an interruption the page is tried again, and what still fails is counted then.
    let is_final =
        |outcome: &&Outcome| report.interrupted_by.is_none() || **outcome != Outcome::Failed;
    for &outcome in Outcome::ALL.iter().filter(is_final) {
        run.count(outcome.name(), report.count(outcome));
    }
    run.count("sent", report.sent);
    run.count("released", report.released.events);
    if let Some(pause) = report.interrupted_by {
        return Err(pause.into());
    }
    run.count("skipped", report.skipped());
    Ok(())
}

async fn discard_page(run: &Run<'_>, choice: &Choice) -> Result<(), Error> {
    let preview = discard::preview(run.ledger, choice).await?;
    let (discarded, released) = discard::carry_out(run.ledger, preview, |_| {}).await?;
    run.count("discarded", discarded);
    run.count("released", released.events);
    Ok(())
}

async fn backfill(run: &Run<'_>, request: backfill::Request) -> Result<(), Error> {
    let Some(preview) = backfill::preview(run.ledger, request).await? else {
        return Ok(());
    };
    let outcome = backfill::carry_out(run.ledger, preview, |now| run.progress.set(now)).await?;
    run.count("applied", outcome.applied);
    run.count("failed", outcome.failed);
    run.count("gone", outcome.lost);
    Ok(())
}

async fn rebuild(run: &Run<'_>, request: rebuild::Request) -> Result<(), Error> {
    let preview = rebuild::preview(run.ledger, request).await?;
    let progress = |now| run.progress.set(now);
    let mut built = rebuild::carry_out(run.ledger, &preview, &progress, None).await?;
    let mut differences = std::mem::take(&mut built.differences);
    let examples = differences
        .iter_mut()
        .flat_map(|own| own.examples.drain(..));
    run.quotes.borrow_mut().examples = examples.collect();
    run.report.borrow_mut().differences = differences;
    built.close().await
}
