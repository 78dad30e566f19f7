//! Applies failed events, and sends failed messages, now.

use super::Choice;
use crate::admin::{Error, Ledger, Progress, Released};
use crate::config::Source;
use crate::decode::event::keep::Keeper;
use crate::decode::split;
use crate::engine::{RehearsedStep, Retried, Role, rehearse};
use crate::ledger::inbox::{self, Filter, Retained};
use crate::model::outcome::{Failure, Outcome};
use crate::model::pause::Pause;
use crate::pg::Db;
use crate::relay::{Relay, Sender};
use crate::source::inbox::Retrier;

/// How many of the events that still fail are named.
const EXAMPLES: usize = 20;

pub struct Request {
    pub choice: Choice,
    pub dry_run: bool,
    /// A corrected body, for exactly one event. The original is kept.
    pub payload: Option<Vec<u8>>,
}

#[derive(Default)]
pub struct Report {
    chosen: u64,
    outcomes: [u64; Outcome::ALL.len()],
    /// Messages.
    pub sent: u64,
    pub still_failing: u64,
    /// The events that were held behind those that are now applied.
    pub released: Released,
    /// The first of those that still fail, by their ids.
    pub examples: Vec<(i64, Failure)>,
    /// What ended the retry early. What was counted before it stands.
    pub interrupted_by: Option<Pause>,
}

impl Report {
    pub fn count(&self, outcome: Outcome) -> u64 {
        self.outcomes[outcome as usize]
    }

    /// Another process had taken them, or the pipeline no longer reads their topic.
    pub fn skipped(&self) -> u64 {
        self.chosen.saturating_sub(self.progress().done)
    }

    fn progress(&self) -> Progress {
        Progress {
            done: self.sent + self.outcomes.iter().sum::<u64>(),
            total: self.chosen,
        }
    }

    fn add(&mut self, id: i64, outcome: Outcome, failure: Option<Failure>) {
        self.outcomes[outcome as usize] += 1;
        if let Some(failure) = failure {
            self.still_failing += 1;
            if self.examples.len() < EXAMPLES {
                self.examples.push((id, failure));
            }
        }
    }
}

pub async fn retry(
    ledger: &Ledger,
    request: Request,
    progress: impl Fn(Progress),
) -> Result<Report, Error> {
    let Ledger { pipeline, store } = ledger;
    let dry_run = request.dry_run;
    let filter = request.choice.for_retrying(ledger).await?;
    // Before the engine opens, so that a bad destination ends the action before anything has changed.
    let senders = Sender::all(pipeline)?;
    let engine = ledger.engine(Role::of_command(dry_run)).await?;
    let choose = async |filter: &Filter| {
        let as_of_now = async |db: Db<'_>| filter.as_of_now(db).await;
        store.transact(as_of_now).await
    };
    let mut unbounded = filter;
    let (mut filter, mut chosen) = choose(&unbounded).await?;
    let mut correction = match request.payload {
        Some(body) => Some(correct(ledger, &filter, body, !dry_run && chosen > 0).await?),
        None => None,
    };
    if !dry_run && let Some(parts) = take_apart(ledger, &filter).await? {
        if !unbounded.ids.is_empty() {
            unbounded.ids.extend(parts);
        }
        (filter, chosen) = choose(&unbounded).await?;
        correction = None;
    }

    let mut report = Report {
        chosen: chosen as u64,
        ..Report::default()
    };
    // A file that is not the current one may be an old checkout, which lacks a handler that an
    // event waits for. Only events that are named by id may be finished without it.
    let may_lack_handlers = engine.is_current() || !filter.ids.is_empty();
    let prepare = |row: &mut Retained| {
        row.claim.may_lack_handlers = may_lack_handlers;
        if let Some(body) = &correction {
            row.record.body = Some(body.clone());
            // A corrected number must be a free one.
            row.claim.may_be_out_of_turn = false;
        }
    };
    let count_events = |page: Vec<Retried>| {
        for retried in page {
            let failure = retried.failure.map(|failure| *failure);
            report.add(retried.id, retried.outcome, failure);
        }
        progress(report.progress());
    };
    let mut retrier = Retrier::patient(&engine);
    let mut result = retrier.pass(&filter, dry_run, prepare, count_events).await;
    report.released = retrier.released().into();

    for (destination, sender) in pipeline.destinations.iter().zip(senders) {
        let count_message = |id, failure: Option<Failure>| {
            if failure.is_some() {
                report.add(id, Outcome::Failed, failure);
            } else {
                report.sent += 1;
            }
            progress(report.progress());
        };
        let relay = Relay::new(&engine, destination, sender);
        result = result.and(relay.retry(&filter, dry_run, count_message).await);
    }
    report.interrupted_by = result.err();
    Ok(report)
}

/// Gives each event of a record that can now be split a row of its own. Returns their ids, if there was such a record.
async fn take_apart(
    Ledger { pipeline, store }: &Ledger,
    filter: &Filter,
) -> Result<Option<Vec<i64>>, Pause> {
    let splits = |source: &Source| source.split.is_some() && source.webhook.is_none();
    if !pipeline.sources.iter().any(splits) {
        return Ok(None);
    }
    let mut ids = None::<Vec<i64>>;
    let mut after = 0;
    loop {
        let page = store
            .transact(async |db| filter.load(db, pipeline, after).await)
            .await?;
        let Some(&(last, _)) = page.last() else {
            return Ok(ids);
        };
        after = last;
        let rows = page.into_iter().filter_map(|(_, row)| row);
        for row in rows.filter(|row| splits(&pipeline.sources[row.record.source])) {
            let Some(mut parts) = split::parts(pipeline, &row.record) else {
                continue;
            };
            let keeper = Keeper::new(pipeline, row.record.source);
            // What cannot be stripped is emptied, and fails when it is tried.
            parts.iter_mut().for_each(|part| _ = keeper.strip(part));
            let replace = async |db: Db<'_>| inbox::split_row(db, &row.claim, &parts).await;
            ids.get_or_insert_default()
                .extend(store.transact(replace).await?);
        }
    }
}

/// Returns the part of a corrected body that the source's `keep` allows, and stores it if asked to.
async fn correct(
    Ledger { pipeline, store }: &Ledger,
    filter: &Filter,
    mut body: Vec<u8>,
    should_store: bool,
) -> Result<Vec<u8>, Error> {
    let id = id_to_correct(&filter.ids)?;
    let limit = pipeline.limits.event_bytes;
    if body.len() > limit {
        return Err(Error::bad_request(
            format!("the payload is larger than limits.event_bytes, which is {limit}"),
            "correct the payload",
        ));
    }
    let mut page = store
        .transact(async |db| filter.load(db, pipeline, 0).await)
        .await?;
    if let Some((_, Some(Retained { mut record, .. }))) = page.pop() {
        record.body = Some(body);
        Keeper::new(pipeline, record.source)
            .strip(&mut record)
            .map_err(|failure| Error::bad_request(failure.message, "correct the payload"))?;
        body = record.body.unwrap_or_default();
    }
    if should_store {
        store
            .transact(async |db| inbox::correct(db, id, &body).await)
            .await?;
    }
    Ok(body)
}

/// Fails unless exactly one event was chosen.
pub fn id_to_correct(ids: &[i64]) -> Result<i64, Error> {
    match ids {
        [id] => Ok(*id),
        _ => Err(Error::bad_request(
            "--payload corrects one event",
            "give exactly one id",
        )),
    }
}

/// What the handlers would write for a failed event, with this body or else its own. Nothing if it would fail.
pub async fn would_write(
    ledger: &Ledger,
    id: i64,
    body: Option<Vec<u8>>,
) -> Result<Vec<RehearsedStep>, Error> {
    let Ledger { pipeline, store } = ledger;
    let filter = Filter {
        ids: vec![id],
        ..Filter::default()
    };
    let mut page = store
        .transact(async |db| filter.load(db, pipeline, 0).await)
        .await?;
    let Some((
        _,
        Some(Retained {
            mut record, part, ..
        }),
    )) = page.pop()
    else {
        return Ok(Vec::new());
    };
    record.body = body.or(record.body);
    let findings = rehearse(store, pipeline, vec![record]).await;
    let samples = findings.map_err(|error| ledger.plan_error(error))?.samples;
    let runs = |step: &RehearsedStep| {
        part.as_ref()
            .is_none_or(|part| part.handlers.contains(&step.handler))
    };
    Ok(samples
        .into_iter()
        .flat_map(|sample| sample.steps)
        .filter(runs)
        .collect())
}
