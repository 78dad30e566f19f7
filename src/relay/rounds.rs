//! Leases a destination's messages, sends them, and records what became of them. No transaction is
//! open while it waits for the destination.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::Sender;
use super::fates::{Judged, dead, judge};
use crate::config::{Delivery, Destination, Retry};
use crate::engine::Engine;
use crate::ledger::inbox::{self, Filter};
use crate::ledger::outbox::{self, Fate, Leased};
use crate::model::backoff::Backoff;
use crate::model::outcome::{Failure, FailureReason};
use crate::model::pause::Pause;
use crate::pg::Db;
use crate::telemetry::Pauses;

/// A poll, since LISTEN does not work behind a pooler and NOTIFY makes the application's commits queue.
const POLL_EVERY: Duration = Duration::from_millis(50);
/// How much longer than the destination's timeout a lease lasts.
const LEASE_MARGIN: Duration = Duration::from_secs(5);
const BACKOFF: Backoff = Backoff {
    first: Duration::from_millis(200),
    max: Duration::from_secs(5),
};

/// A retry's rows stay locked while it sends, and a destination's timeout is at most five minutes.
const PATIENT: &str = "SET LOCAL idle_in_transaction_session_timeout = '6min'";

pub struct Relay {
    engine: Arc<Engine>,
    destination: Destination,
    id: i64,
    sender: Sender,
    /// False until the destination has taken a message, and after it has failed.
    is_working: AtomicBool,
    has_backlog: Notify,
}

enum Round {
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
            engine: engine.clone(),
            id: outbox::destination_id(&engine.pipeline.name, &destination.name),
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
        let part = format!("the destination {}", self.destination.name);
        let lead = async {
            let mut failures = 0;
            while !stop.is_cancelled() {
                let wait = match self.round().await {
                    Ok(Round::Waiting) => POLL_EVERY,
                    Ok(round) => {
                        pauses.clear(&part);
                        failures = 0;
                        if let Round::Sent { was_full } = round {
                            if was_full {
                                self.has_backlog.notify_waiters();
                            }
                            continue;
                        }
                        POLL_EVERY
                    }
                    Err(pause) => {
                        pauses.set(
                            &part,
                            Pause {
                                cause: format!("{part}: {}", pause.cause),
                                ..pause
                            },
                        );
                        let wait = BACKOFF.wait(failures);
                        failures = failures.saturating_add(1);
                        wait
                    }
                };
                stop.run_until_cancelled(tokio::time::sleep(wait)).await;
            }
        };
        // Under a backlog, a second batch is leased while the first is on its way.
        let help = async {
            while stop
                .run_until_cancelled(self.has_backlog.notified())
                .await
                .is_some()
            {
                while !stop.is_cancelled()
                    && matches!(self.round().await, Ok(Round::Sent { was_full: true }))
                {
                }
            }
        };
        tokio::join!(lead, help);
    }

    async fn round(&self) -> Result<Round, Pause> {
        let store = &self.engine.store;
        let Destination {
            name,
            delivery,
            timeout,
            ..
        } = &self.destination;
        let is_working = self.is_working.load(Ordering::Relaxed);
        let may_repeat = *delivery == Delivery::AtLeastOnce;
        if !is_working || !may_repeat {
            if !store
                .transact(async |db| outbox::has_due(db, vec![self.id], i64::MAX).await)
                .await?
            {
                return Ok(Round::Idle);
            }
            self.sender.probe().await?;
        }
        // Each message that is sent at most once to a destination that is down may be lost.
        let most = if is_working || may_repeat {
            self.sender.batch(*delivery)
        } else {
            1
        };
        let leased = store
            .transact(async |db| outbox::lease(db, self.id, most, *timeout + LEASE_MARGIN).await)
            .await?;
        let Some(lease) = leased.first().map(|leased| leased.until) else {
            return Ok(if is_working {
                Round::Idle
            } else {
                Round::Waiting
            });
        };

        let fate_unsent = |leased: &Leased| match () {
            () if leased.was_abandoned && !may_repeat => Some(dead(
                FailureReason::Unknown,
                "the relay stopped while sending it; retry it by its id only if it was not taken",
            )),
            () => leased.has_expired.then_some(Fate::Expired),
        };
        let mut fates: Vec<_> = leased
            .iter()
            .filter_map(|leased| Some((leased.message.number, fate_unsent(leased)?)))
            .collect();
        let due: Vec<&Leased> = leased
            .iter()
            .filter(|leased| fate_unsent(leased).is_none())
            .collect();
        let messages: Vec<_> = due.iter().map(|leased| &leased.message).collect();
        let answers = self.sender.send(&messages).await;
        let answers = answers
            .into_iter()
            .zip(&due)
            .map(|(answer, leased)| (answer, leased.attempts as usize));
        let Judged {
            fates: judged,
            pause,
            rest,
        } = judge(answers.collect(), *delivery, &self.engine.pipeline.retry);
        fates.extend(due.iter().map(|leased| leased.message.number).zip(judged));
        let is_untested = due.is_empty() && !is_working;
        self.is_working
            .store(pause.is_none() && !is_untested, Ordering::Relaxed);

        // A connection that broke meanwhile must not cost a repeat.
        if self.settle(lease, &fates, rest).await.is_err() {
            self.settle(lease, &fates, rest).await?;
        }
        self.engine
            .metrics
            .count_deliveries(name, fates.iter().map(|(_, fate)| fate));
        match fates
            .iter()
            .filter(|(_, fate)| matches!(fate, Fate::Dead(_)))
            .count()
        {
            0 => {}
            messages => tracing::warn!(
                messages,
                destination = name,
                "not sent; see `counterfoil failures list`"
            ),
        }
        pause.map_or(
            Ok(if is_untested {
                Round::Waiting
            } else {
                Round::Sent {
                    was_full: leased.len() * 2 > most,
                }
            }),
            Err,
        )
    }

    async fn settle(
        &self,
        lease: jiff::Timestamp,
        fates: &[(i64, Fate)],
        rest: Option<Duration>,
    ) -> Result<(), Pause> {
        let settle = async |db: Db<'_>| {
            outbox::settle(db, lease, fates).await?;
            if let Some(wait) = rest {
                outbox::rest(db, self.id, wait).await
            } else {
                Ok(())
            }
        };
        self.engine.store.transact(settle).await
    }

    /// Sends each chosen failure of this destination once more, now. `report` gets its id, and
    /// why it still fails.
    pub async fn retry(
        &self,
        filter: &Filter,
        dry_run: bool,
        mut report: impl FnMut(i64, Option<Failure>),
    ) -> Result<(), Pause> {
        let mut after = 0;
        let most = self.sender.batch(self.destination.delivery).min(100);
        let once = Retry {
            attempts: 1,
            ..Retry::DEFAULT
        };
        loop {
            // The rows stay locked, so that two people who retry a message send it once.
            let mut connection = self.engine.store.connect().await?;
            let mut transaction = connection.begin().await?;
            let db = transaction.db();
            db.client.batch_execute(PATIENT).await?;
            let page = outbox::failed(db, filter, self.id, after, most).await?;
            let Some(&(last, _)) = page.last() else {
                return Ok(());
            };
            after = last;
            self.sender.probe().await?;
            if dry_run {
                page.iter().for_each(|(id, _)| report(*id, None));
                continue;
            }
            if self.destination.delivery == Delivery::AtMostOnce {
                let sending = Failure::new(
                    FailureReason::Unknown,
                    "a retry was begun; retry it by its id only if it was not taken",
                );
                for (id, message) in &page {
                    outbox::retried(db, *id, message.number, Some(&sending)).await?;
                }
                transaction.commit().await?;
                transaction = connection.begin().await?;
                transaction.db().client.batch_execute(PATIENT).await?;
            }
            let db = transaction.db();
            let answers = self
                .sender
                .send(&page.iter().map(|(_, message)| message).collect::<Vec<_>>())
                .await;
            let judged = judge(
                answers.into_iter().map(|answer| (answer, 0)).collect(),
                self.destination.delivery,
                &once,
            );
            let mut results = Vec::new();
            for ((id, message), fate) in page
                .iter()
                .zip(judged.fates)
                .filter(|(_, fate)| matches!(fate, Fate::Sent | Fate::Dead(_)))
            {
                let failure = if let Fate::Dead(failure) = fate {
                    Some(*failure)
                } else {
                    None
                };
                outbox::retried(db, *id, message.number, failure.as_ref()).await?;
                results.push((*id, failure));
            }
            inbox::resolve(
                db,
                results
                    .iter()
                    .filter(|(_, failure)| failure.is_none())
                    .map(|(id, _)| *id)
                    .collect(),
            )
            .await?;
            transaction.commit().await?;
            connection.release();
            results
                .into_iter()
                .for_each(|(id, failure)| report(id, failure));
            judged.pause.map_or(Ok(()), Err)?;
        }
    }
}
