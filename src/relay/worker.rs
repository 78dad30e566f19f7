//! Leases a destination's messages, sends them, and records what became of them. No transaction is
//! open while it waits for the destination.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::Sender;
use super::fates::{dead, judge};
use crate::config::{Delivery, Destination, Retry};
use crate::engine::Engine;
use crate::ledger::outbox::{self, Fate, Leased};
use crate::model::backoff::Backoff;
use crate::model::outcome::FailureReason;
use crate::model::pause::Pause;
use crate::pg::{Db, Store};
use crate::telemetry::{Pauses, PipelineMetrics};

/// A poll, since LISTEN does not work behind a pooler and NOTIFY makes the application's commits queue.
const POLL_EVERY: Duration = Duration::from_millis(50);
/// How much longer than the destination's timeout a lease lasts.
const LEASE_MARGIN: Duration = Duration::from_secs(5);
const BACKOFF: Backoff = Backoff {
    first: Duration::from_millis(200),
    max: Duration::from_secs(5),
};

/// Sends the messages of one destination.
pub struct Relay {
    pub(super) store: Store,
    pub(super) destination: Destination,
    pub(super) sender: Sender,
    id: i64,
    has_dead_letters: bool,
    retry: Retry,
    metrics: Arc<PipelineMetrics>,
    /// False until the destination has taken a message, and after it has failed.
    is_working: AtomicBool,
    has_backlog: Notify,
}

enum Round {
    /// No message is due.
    Idle,
    /// Nothing was sent, though messages are due, so nothing is known of the destination.
    Waiting,
    Sent {
        was_full: bool,
    },
}

impl Relay {
    pub fn new(engine: &Arc<Engine>, destination: &Destination, sender: Sender) -> Self {
        Self {
            store: engine.store().clone(),
            retry: engine.pipeline().retry.clone(),
            metrics: engine.metrics().clone(),
            id: outbox::destination_id(&engine.pipeline().name, &destination.name),
            has_dead_letters: engine.pipeline().dead_letters.as_ref() == Some(&destination.name),
            destination: destination.clone(),
            sender,
            is_working: AtomicBool::new(false),
            has_backlog: Notify::new(),
        }
    }

    pub fn id(&self) -> i64 {
        self.id
    }

    /// Runs until `stop`, and then finishes what it is sending.
    pub async fn run(&self, pauses: &Pauses, stop: &CancellationToken) {
        tokio::join!(
            self.keep_sending(pauses, stop),
            self.help_with_backlog(stop)
        );
    }

    async fn keep_sending(&self, pauses: &Pauses, stop: &CancellationToken) {
        let part = format!("the destination {}", self.destination.name);
        let mut failures = 0;
        while !stop.is_cancelled() {
            let wait = match self.round().await {
                Ok(Round::Waiting) => POLL_EVERY,
                Ok(Round::Idle) => {
                    pauses.clear(&part);
                    failures = 0;
                    POLL_EVERY
                }
                Ok(Round::Sent { was_full }) => {
                    pauses.clear(&part);
                    failures = 0;
                    if was_full {
                        self.has_backlog.notify_waiters();
                    }
                    continue;
                }
                Err(pause) => {
                    let cause = format!("{part}: {}", pause.cause);
                    pauses.set(&part, Pause { cause, ..pause });
                    let wait = BACKOFF.wait(failures);
                    failures = failures.saturating_add(1);
                    wait
                }
            };
            stop.run_until_cancelled(tokio::time::sleep(wait)).await;
        }
    }

    /// Under a backlog, leases a second batch while the first is on its way. It leaves faults for
    /// `keep_sending` to meet and report.
    async fn help_with_backlog(&self, stop: &CancellationToken) {
        while let Some(()) = stop.run_until_cancelled(self.has_backlog.notified()).await {
            while !stop.is_cancelled() {
                let Ok(Round::Sent { was_full: true }) = self.round().await else {
                    break;
                };
            }
        }
    }

    /// Leases one batch, sends it, and records what became of each message.
    async fn round(&self) -> Result<Round, Pause> {
        let delivery = self.destination.delivery;
        let may_repeat = delivery == Delivery::AtLeastOnce;
        let is_working = self.is_working.load(Ordering::Relaxed);
        if !is_working || !may_repeat {
            if !self.has_due_messages().await? {
                return Ok(Round::Idle);
            }
            self.sender.probe().await?;
        }
        // Each message that is sent at most once to a destination that is down may be lost.
        let batch_size = if is_working || may_repeat {
            self.sender.batch_size(delivery)
        } else {
            1
        };
        let batch = self.lease(batch_size).await?;
        let Some(lease) = batch.first().map(|leased| leased.until) else {
            return Ok(if is_working {
                Round::Idle
            } else {
                Round::Waiting
            });
        };

        let mut fates = Vec::new();
        let mut due = Vec::new();
        for leased in &batch {
            match fate_without_sending(leased, may_repeat) {
                Some(fate) => fates.push((leased.message.number, fate)),
                None => due.push(leased),
            }
        }
        let messages: Vec<_> = due.iter().map(|leased| &leased.message).collect();
        let answers = self.sender.send(&messages).await;
        let attempts = due.iter().map(|leased| leased.attempts as usize);
        let judged = judge(
            answers.into_iter().zip(attempts).collect(),
            delivery,
            &self.retry,
        );
        let numbers = messages.iter().map(|message| message.number);
        fates.extend(numbers.zip(judged.fates));
        let is_untested = due.is_empty() && !is_working;
        self.is_working
            .store(judged.pause.is_none() && !is_untested, Ordering::Relaxed);

        // The connection may have broken while we sent. Giving up here would send the batch again.
        if self.settle(lease, &fates, judged.rest).await.is_err() {
            self.settle(lease, &fates, judged.rest).await?;
        }
        self.report(&fates);
        if let Some(pause) = judged.pause {
            return Err(pause);
        }
        if is_untested {
            return Ok(Round::Waiting);
        }
        Ok(Round::Sent {
            was_full: batch.len() * 2 > batch_size,
        })
    }

    async fn has_due_messages(&self) -> Result<bool, Pause> {
        let ask = async |db: Db<'_>| outbox::has_due(db, vec![self.id], i64::MAX).await;
        self.store.transact(ask).await
    }

    async fn lease(&self, batch_size: usize) -> Result<Vec<Leased>, Pause> {
        let span = self.destination.timeout + LEASE_MARGIN;
        let lease = async |db: Db<'_>| outbox::lease(db, self.id, batch_size, span).await;
        self.store.transact(lease).await
    }

    /// `rest` is how long the destination has asked to be left alone.
    async fn settle(
        &self,
        lease: jiff::Timestamp,
        fates: &[(i64, Fate)],
        rest: Option<Duration>,
    ) -> Result<(), Pause> {
        let settle = async |db: Db<'_>| {
            outbox::settle(db, lease, fates, self.has_dead_letters).await?;
            if let Some(wait) = rest {
                outbox::rest(db, self.id, wait).await?;
            }
            Ok(())
        };
        self.store.transact(settle).await
    }

    fn report(&self, fates: &[(i64, Fate)]) {
        let destination = &self.destination.name;
        let fates = fates.iter().map(|(_, fate)| fate);
        self.metrics.count_deliveries(destination, fates.clone());
        let messages = fates.filter(|fate| matches!(fate, Fate::Dead(_))).count();
        if messages > 0 {
            tracing::warn!(
                messages,
                destination,
                "not sent; see `counterfoil failures list`"
            );
        }
    }
}

/// The fate of a message that must not be sent any more.
fn fate_without_sending(leased: &Leased, may_repeat: bool) -> Option<Fate> {
    if leased.was_abandoned && !may_repeat {
        let cause =
            "the relay stopped while sending it; retry it by its id only if it was not taken";
        return Some(dead(FailureReason::Unknown, cause));
    }
    leased.has_expired.then_some(Fate::Expired)
}
