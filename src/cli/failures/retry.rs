//! `failures retry`.

use std::path::Path;

use serde_json::json;

use crate::cli::ledger::{Ledger, progress};
use crate::cli::{Error, output};
use crate::config::read_saved;
use crate::decode::event::keep::Keeper;
use crate::engine::{Retried, Role};
use crate::ledger::inbox::{self, Filter, Retained};
use crate::model::outcome::{Failure, FailureReason, Outcome};
use crate::relay::{Relay, Sender};
use crate::source::inbox::Retrier;

/// How many of the events that still fail are named.
const EXAMPLES: usize = 20;

pub async fn retry(
    ledger: &Ledger,
    mut filter: Filter,
    dry_run: bool,
    payload: Option<&Path>,
    json: bool,
) -> Result<(), Error> {
    // First, so that a bad destination ends the command before it has changed anything.
    let senders = Sender::all(&ledger.pipeline)?;
    let engine = ledger.engine(Role::of_command(dry_run)).await?;
    // Applying what may be a repeat is a decision of its own, which a sweep must not make.
    if filter.ids.is_empty() && filter.reason.is_none() {
        filter.except_reasons = [
            FailureReason::Conflict,
            FailureReason::TooOld,
            FailureReason::Unknown,
        ]
        .map(FailureReason::name)
        .into();
    }
    let (filter, total) = ledger
        .store
        .transact(async |db| filter.as_of_now(db).await)
        .await?;
    let correction = match payload {
        Some(path) => {
            Some(kept_part(ledger, &filter, read_correction(ledger, &filter, path)?).await?)
        }
        None => None,
    };
    if let Some(body) = correction.as_ref().filter(|_| !dry_run && total > 0) {
        ledger
            .store
            .transact(async |db| inbox::correct(db, filter.ids[0], body).await)
            .await?;
    }

    let bar = progress(total);
    let mut counts = [0i64; Outcome::ALL.len()];
    let mut examples = Vec::new();
    let mut still_failing = 0;
    // A sweep with some other file than the current one may come from an old checkout.
    let may_lack_handlers = engine.is_current() || !filter.ids.is_empty();
    let correct = |row: &mut Retained| {
        row.claim.may_lack_handlers = may_lack_handlers;
        if let Some(body) = &correction {
            row.record.body = Some(body.clone());
        }
    };
    let report = |page: Vec<Retried>| {
        bar.inc(page.len() as u64);
        for retried in page {
            counts[retried.outcome as usize] += 1;
            still_failing += i64::from(retried.failure.is_some());
            examples.extend(
                retried
                    .failure
                    .filter(|_| examples.len() < EXAMPLES)
                    .map(|failure| (retried.id, failure)),
            );
        }
    };
    let mut result = Retrier::patient(&engine)
        .pass(&filter, dry_run, correct, report)
        .await;
    let mut sent = 0;
    for (destination, sender) in ledger.pipeline.destinations.iter().zip(senders) {
        let report = |id, failure: Option<Failure>| {
            bar.inc(1);
            *(if failure.is_some() {
                &mut counts[Outcome::Failed as usize]
            } else {
                &mut sent
            }) += 1;
            still_failing += i64::from(failure.is_some());
            examples.extend(
                failure
                    .filter(|_| examples.len() < EXAMPLES)
                    .map(|failure| (id, Box::new(failure))),
            );
        };
        result = result.and(
            Relay::new(&engine, destination, sender)
                .retry(&filter, dry_run, report)
                .await,
        );
    }
    drop(bar);

    // Another process had taken them, or the pipeline no longer reads their topic.
    let skipped = (total - sent - counts.iter().sum::<i64>()).max(0);
    let named = Outcome::NAMES
        .iter()
        .copied()
        .zip(counts)
        .chain(ledger.pipeline.destinations.first().map(|_| ("sent", sent)))
        .chain([("skipped", skipped)]);
    if json {
        let examples = examples
            .iter()
            .map(|(id, failure)| json!({ "id": id, "reason": failure.reason.name(), "message": failure.message }));
        let mut report =
            json!({ "dry_run": dry_run, "still_failing": examples.collect::<Vec<_>>() });
        named.for_each(|(name, count)| report[name] = count.into());
        output::json_line(&report)?;
    } else {
        let counts: Vec<String> = named
            .map(|(name, count)| format!("{count} {name}"))
            .collect();
        output::line(&format!(
            "{}{}",
            if dry_run { "Dry run: " } else { "" },
            counts.join(", ")
        ))?;
        examples
            .iter()
            .try_for_each(|(id, failure)| output::line(&format!("  {id}: {}", failure.message)))?;
    }
    result?;
    match still_failing {
        0 => Ok(()),
        _ => Err(Error::Failed(format!(
            "{still_failing} still fail; see `counterfoil failures list --summary`"
        ))),
    }
}

/// A correction is stored, so `keep` applies to it too.
async fn kept_part(ledger: &Ledger, filter: &Filter, body: Vec<u8>) -> Result<Vec<u8>, Error> {
    let mut page = ledger
        .store
        .transact(async |db| filter.load(db, &ledger.pipeline, 0).await)
        .await?;
    let Some((_, Some(Retained { mut record, .. }))) = page.pop() else {
        return Ok(body);
    };
    record.body = Some(body);
    Keeper::new(&ledger.pipeline, record.source)
        .strip(&mut record)
        .map_err(|failure| Error::usage(failure.message, "correct the payload"))?;
    Ok(record.body.unwrap_or_default())
}

fn read_correction(ledger: &Ledger, filter: &Filter, path: &Path) -> Result<Vec<u8>, Error> {
    if filter.ids.len() != 1 {
        return Err(Error::usage(
            "--payload corrects one event",
            "give exactly one id",
        ));
    }
    let limit = ledger.pipeline.limits.event_bytes;
    let refused = |why: String| {
        Error::usage(
            format!("{}: {why}", path.display()),
            "give --payload a file that holds the event's body",
        )
    };
    read_saved(path, limit)
        .map_err(|error| refused(error.to_string()))?
        .ok_or_else(|| {
            refused(format!(
                "it is larger than limits.event_bytes, which is {limit}"
            ))
        })
}
