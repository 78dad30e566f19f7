//! Shares the answer to a slow question among all who look, and asks it again only after a rest.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::watch;

use super::problem::Problem;

/// A question rests this many times as long as it took, so an open console costs a pipeline little.
const REST_FACTOR: u32 = 50;
const SHORTEST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(120);

pub struct Paced<T>(watch::Sender<State<T>>);

pub struct Measured<T> {
    pub value: T,
    pub at: Timestamp,
}

struct State<T> {
    last: Option<Result<Arc<Measured<T>>, Problem>>,
    /// `None` if it is due.
    fresh_until: Option<Instant>,
    is_running: bool,
    /// Whether a change has come since the running one began.
    is_overtaken: bool,
}

impl<T> Default for Paced<T> {
    fn default() -> Self {
        Self(watch::Sender::new(State {
            last: None,
            fresh_until: None,
            is_running: false,
            is_overtaken: false,
        }))
    }
}

impl<T: Send + Sync + 'static> Paced<T> {
    /// Waits up to `patience` for an answer that is due, and then gives the last one, if there is any.
    pub async fn get<F>(
        &self,
        patience: Duration,
        measure: impl Fn() -> F,
    ) -> Result<Option<Arc<Measured<T>>>, Problem>
    where
        F: Future<Output = Result<T, Problem>> + Send + 'static,
    {
        let mut changes = self.0.subscribe();
        let until_fresh = async {
            loop {
                if self.0.send_if_modified(State::start_if_due) {
                    tokio::spawn(store(self.0.clone(), measure()));
                }
                let ended = changes.wait_for(|state| !state.is_running).await;
                if ended.map_or(true, |state| state.fresh_until.is_some()) {
                    return;
                }
            }
        };
        let _ = tokio::time::timeout(patience, until_fresh).await;
        self.0.borrow().last.clone().transpose()
    }

    pub fn expire(&self) {
        self.0.send_modify(|state| {
            state.fresh_until = None;
            state.is_overtaken = true;
        });
    }
}

impl<T> State<T> {
    fn start_if_due(&mut self) -> bool {
        if self.is_running || self.fresh_until > Some(Instant::now()) {
            return false;
        }
        self.is_running = true;
        self.is_overtaken = false;
        true
    }
}

async fn store<T>(
    state: watch::Sender<State<T>>,
    measure: impl Future<Output = Result<T, Problem>>,
) {
    let started = Instant::now();
    let result = measure.await;
    // An outage must not outlast its cause here.
    let rest = match result {
        Ok(_) => (started.elapsed() * REST_FACTOR).clamp(SHORTEST_REST, LONGEST_REST),
        Err(_) => Duration::ZERO,
    };
    let at = Timestamp::now();
    state.send_modify(|state| {
        state.last = Some(result.map(|value| Arc::new(Measured { value, at })));
        state.fresh_until = (!state.is_overtaken).then(|| Instant::now() + rest);
        state.is_running = false;
    });
}
