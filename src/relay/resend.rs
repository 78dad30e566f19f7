//! Sends dead messages again, when a person asks for it.

use super::Relay;
use super::fates::judge;
use crate::config::{Delivery, Retry};
use crate::ledger::inbox::{self, Filter};
use crate::ledger::outbox::{self, Fate, Message};
use crate::model::outcome::{Failure, FailureReason};
use crate::model::pause::Pause;
use crate::pg::{Connection, Db, Transaction};

const MAX_PAGE: usize = 100;

impl Relay {
    /// Sends each chosen failure of this destination once more, now. `report` gets its id, and
    /// why it still fails.
    pub async fn retry(
        &self,
        filter: &Filter,
        dry_run: bool,
        mut report: impl FnMut(i64, Option<Failure>),
    ) -> Result<(), Pause> {
        let delivery = self.destination.delivery;
        let page_size = self.sender.batch_size(delivery).min(MAX_PAGE);
        let once = Retry {
            attempts: 1,
            ..Retry::DEFAULT
        };
        let mut after = 0;
        loop {
            // The rows stay locked, so that two people who retry a message send it once.
            let mut connection = self.store.connect().await?;
            let mut transaction = begin_for_sending(&mut connection).await?;
            let page =
                outbox::failed(transaction.db(), filter, self.id(), after, page_size).await?;
            let Some(&(last, _)) = page.last() else {
                return Ok(());
            };
            after = last;
            self.sender.probe().await?;
            if dry_run {
                for (id, _) in &page {
                    report(*id, None);
                }
                continue;
            }
            if delivery == Delivery::AtMostOnce {
                // If we crash while sending, the ledger must already say that they may have arrived.
                mark_unknown(transaction.db(), &page).await?;
                transaction.commit().await?;
                transaction = begin_for_sending(&mut connection).await?;
            }

            let messages: Vec<_> = page.iter().map(|(_, message)| message).collect();
            let answers = self.sender.send(&messages).await;
            let first_attempts = answers.into_iter().map(|answer| (answer, 0)).collect();
            let judged = judge(first_attempts, delivery, &once);
            let results = record(transaction.db(), &page, judged.fates).await?;
            transaction.commit().await?;
            connection.release();
            for (id, failure) in results {
                report(id, failure);
            }
            if let Some(pause) = judged.pause {
                return Err(pause);
            }
        }
    }
}

/// The transaction is idle while we send, and a destination's timeout is at most five minutes.
async fn begin_for_sending<'a>(
    connection: &'a mut Connection<'_>,
) -> Result<Transaction<'a>, Pause> {
    let transaction = connection.begin().await?;
    let sql = "SET LOCAL idle_in_transaction_session_timeout = '6min'";
    transaction.db().client.batch_execute(sql).await?;
    Ok(transaction)
}

async fn mark_unknown(db: Db<'_>, page: &[(i64, Message)]) -> Result<(), Pause> {
    let sending = Failure::new(
        FailureReason::Unknown,
        "a retry was begun; retry it by its id only if it was not taken",
    );
    for (id, message) in page {
        outbox::retried(db, *id, message.number, Some(&sending)).await?;
    }
    Ok(())
}

/// Returns the id of each message that was sent or is dead again, with its failure.
async fn record(
    db: Db<'_>,
    page: &[(i64, Message)],
    fates: Vec<Fate>,
) -> Result<Vec<(i64, Option<Failure>)>, Pause> {
    let mut results = Vec::new();
    let mut sent = Vec::new();
    for ((id, message), fate) in page.iter().zip(fates) {
        let failure = match fate {
            Fate::Sent => None,
            Fate::Dead(failure) => Some(*failure),
            _ => continue,
        };
        outbox::retried(db, *id, message.number, failure.as_ref()).await?;
        if failure.is_none() {
            sent.push(*id);
        }
        results.push((*id, failure));
    }
    inbox::resolve(db, sent).await?;
    Ok(results)
}
