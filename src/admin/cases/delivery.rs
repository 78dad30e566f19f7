//! Gives the engine a case's batches, and retries what waits, as a running pipeline would.

use std::sync::Arc;

use super::records::Prepared;
use super::schedule::Schedule;
use crate::engine::{Decoder, Engine, Stop, Writer};
use crate::ledger::inbox::Filter;
use crate::model::outcome::{Failure, FailureReason, InboxState, Outcome};
use crate::model::pause::{Pause, PauseReason};
use crate::pg::Db;
use crate::source::inbox::Retrier;

/// What the batches came to, before any retry.
pub struct Delivered {
    /// Whether the inbox may have rows.
    pub has_parked: bool,
    pub has_conflicts: bool,
}

/// Returns once no retry would change anything. The error is what would pause the pipeline.
pub async fn deliver(
    engine: &Arc<Engine>,
    records: &[Prepared],
    schedule: &Schedule,
) -> Result<Delivered, Pause> {
    let started = std::time::Instant::now();
    let mut writer = Writer::patient(engine);
    let mut retrier = Retrier::patient(engine);
    let mut decoder = Decoder::new(engine);
    let has_failed = |writer: &Writer| {
        writer.tally().events(Outcome::Failed) + writer.released().events(Outcome::Failed) > 0
    };
    for batch in &schedule.0 {
        apply(
            &mut writer,
            &mut decoder,
            batch.iter().map(|&event| &records[event]),
        )
        .await?;
        if has_failed(&writer) {
            wake(engine, &mut retrier).await?;
        }
    }
    // Time would try the others. These tries spend no attempts, so that no chain of events is too long.
    while has_failed(&writer) && is_any_waiting(engine).await? {
        if !retrier.work_parked_since(started, true).await? {
            // Only a try that counts records why an event fails now.
            if !retrier.work_parked_since(started, false).await? {
                break;
            }
        }
    }
    let has_conflicts = writer.tally().events(Outcome::Conflict) > 0;
    Ok(Delivered {
        has_parked: has_failed(&writer)
            || has_conflicts
            || writer.tally().events(Outcome::Held) > 0,
        has_conflicts,
    })
}

async fn apply(
    writer: &mut Writer,
    decoder: &mut Decoder,
    batch: impl Iterator<Item = &Prepared>,
) -> Result<(), Pause> {
    let decode = |Prepared { record, fault, .. }: &Prepared| match fault {
        Some(message) => {
            let failure = Failure::new(FailureReason::Undecodable, message).about("record");
            decoder.failed(record.clone(), failure)
        }
        None => decoder.decode(record.clone()),
    };
    let entries = batch.map(decode).collect();
    match Box::pin(writer.apply(&mut decoder.unfenced(entries, false))).await {
        Ok(()) => Ok(()),
        Err(Stop::Paused(pause)) => Err(pause),
        // No one else can reach a sandbox's ledger, and its entries keep their bytes.
        Err(Stop::Moved | Stop::Recompiled | Stop::BytesDropped) => Err(Pause::new(
            PauseReason::DatabaseError,
            "the ledger has changed under a batch",
        )),
    }
}

/// Retries the events whose missing row has come, and then those that waited for theirs.
async fn wake(engine: &Arc<Engine>, retrier: &mut Retrier) -> Result<(), Pause> {
    while Box::pin(retrier.work_woken(engine.woken().await?)).await? {}
    Ok(())
}

async fn is_any_waiting(engine: &Engine) -> Result<bool, Pause> {
    let waiting = Filter {
        state: Some(InboxState::Waiting.name()),
        ..Filter::default()
    };
    let count = async |db: Db<'_>| waiting.as_of_now(db).await;
    Ok(engine.store().transact(count).await?.1 > 0)
}
