//! Waiting for other tasks and threads.

use tokio::task::JoinError;

/// Runs a call of librdkafka that blocks.
pub async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    let span = tracing::Span::current();
    joined(tokio::task::spawn_blocking(move || span.in_scope(call)).await).await
}

/// A task's output. Its panic is passed on; it is only cancelled when the process is ending.
pub async fn joined<T>(result: Result<T, JoinError>) -> T {
    match result.map_err(JoinError::try_into_panic) {
        Ok(output) => output,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_cancelled)) => std::future::pending().await,
    }
}
