//! Stops a command that goes on running.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::error::Error;

/// The first SIGTERM or SIGINT clears `ready` and cancels the token. A second one ends the process at once, which is safe too.
pub fn stop_on_signal(ready: Arc<AtomicBool>) -> Result<CancellationToken, Error> {
    let listen = |kind| {
        signal(kind).map_err(|error| Error::Failed(format!("cannot handle signals: {error}")))
    };
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    let token = CancellationToken::new();
    let stop = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if stop.is_cancelled() {
                std::process::exit(1);
            }
            ready.store(false, Ordering::Relaxed);
            tracing::info!("stopping: finishing the open transactions");
            stop.cancel();
        }
    });
    Ok(token)
}
