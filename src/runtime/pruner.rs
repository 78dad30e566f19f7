//! Applies `retention` in the background. The replicas take turns.

use std::time::Duration;

use crate::config::Kept;
use crate::engine::Engine;
use crate::ledger::{pruning, retention};
use crate::model::pause::Pause;
use crate::model::record::Ends;
use crate::pg::Store;

const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// `ends` gives the ends of the topics as they were last seen.
pub async fn run<Never>(engine: &Engine, ends: impl Fn() -> Option<Ends>) -> Never {
    let parts = &engine.pipeline().retention.0;
    let sleep = parts
        .iter()
        .map(|&(_, span)| retention::sweep_period(span))
        .fold(LONGEST_SLEEP, Duration::min);
    loop {
        tokio::time::sleep(sleep).await;
        for &(part, span) in parts {
            // Only the current file's `retention` counts.
            if engine.outdated().is_some() {
                continue;
            }
            if let Err(pause) = prune(engine.store(), part, span, ends()).await {
                tracing::warn!(
                    part = part.name(),
                    cause = pause.cause,
                    "could not prune; the next sweep will"
                );
            }
        }
    }
}

async fn prune(store: &Store, part: Kept, span: Duration, ends: Option<Ends>) -> Result<(), Pause> {
    let Some(cutoff) = retention::cutoff(store, part, span, ends.as_ref()).await? else {
        return Ok(());
    };
    let period = retention::sweep_period(span);
    let is_our_turn = store
        .transact(async |db| pruning::take_turn(db, part, period).await)
        .await?;
    if !is_our_turn {
        return Ok(());
    }
    let rows = retention::sweep(store, part, cutoff, |_| {}).await?;
    if rows > 0 {
        tracing::info!(part = part.name(), rows, before = %cutoff, "pruned");
    }
    Ok(())
}
