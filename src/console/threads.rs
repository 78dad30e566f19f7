//! Runs `admin`'s futures, which cannot move between threads, each on a thread of its own.
//!
//! That also lets a change finish when its browser has gone.

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::problem::Problem;

/// That of a main thread, on which the commands run the same futures.
const STACK_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct Threads {
    running: TaskTracker,
    closed: CancellationToken,
}

impl Threads {
    pub fn new() -> Self {
        Self {
            running: TaskTracker::new(),
            closed: CancellationToken::new(),
        }
    }

    pub async fn run<T, F>(&self, work: impl FnOnce() -> F + Send + 'static) -> Result<T, Problem>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Problem>>,
    {
        let (answer, answered) = oneshot::channel();
        let runtime = Handle::current();
        let closed = self.closed.clone();
        let running = self.running.token();
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        // If it cannot start, the channel closes.
        let _ = thread.spawn(move || {
            if let Some(result) = runtime.block_on(closed.run_until_cancelled(Box::pin(work()))) {
                let _ = answer.send(result);
            }
            drop(running);
        });
        answered
            .await
            .map_err(|_| Problem::unavailable("the console has stopped this work", "try again"))?
    }

    /// Drops the work that is under way, which rolls its transactions back.
    pub async fn close(&self) {
        self.closed.cancel();
        self.running.close();
        self.running.wait().await;
    }
}
