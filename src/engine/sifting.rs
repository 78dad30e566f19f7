//! A transaction that only finds out which of its events would fail, and rolls back.

use foldhash::HashMap;

use super::handlers::Yield;
use super::handlers::sift::{self, Sieve, Sifted};
use super::results::Refusal;
use super::transaction::{Admitted, Attempt};
use super::verdicts::Judged;
use crate::ledger::locks;
use crate::model::outcome::Outcome;

impl Attempt<'_> {
    /// Finds nothing if anything is in its way. That then shows when the events are written.
    pub async fn sift(&self, sieve: Sieve) -> Sifted {
        self.try_to_sift(sieve).await.unwrap_or_default()
    }

    async fn try_to_sift(&self, sieve: Sieve) -> Result<Sifted, Refusal> {
        let mut connection = self.engine.store.connect().await?;
        let watchdog = connection.watchdog;
        let work = async {
            let transaction = connection.begin().await?;
            let db = transaction.db();
            let Admitted {
                opened,
                judged,
                mut tasks,
                ..
            } = self.admit(db).await?;
            locks::give_way_after(db, self.how.lock_wait).await?;
            let time = self.engine.pipeline.batch.max_time / 2;
            let mut sifted = sift::run(self.context(db, opened), &mut tasks, sieve, time).await?;
            add_repeats(&mut sifted, &judged);
            Ok::<_, Refusal>(sifted)
        };
        let sifted = watchdog.guard(work).await?;
        connection.release();
        Ok(sifted)
    }
}

/// A repeat of a refused event shares its fate. Another event under the same id gets its own chance.
fn add_repeats(sifted: &mut Sifted, judged: &[Judged]) {
    let mut refused = HashMap::default();
    let mut repeats = Vec::new();
    let mut yields = Vec::new();
    for (candidate, verdict) in judged {
        let Some(receipt) = candidate.entry.receipt else {
            continue;
        };
        let event = candidate.index;
        if let Some(failure) = sifted.failure_of(event) {
            refused.entry(receipt.key).or_insert((candidate, failure));
        } else if let Some((first, failure)) = refused.get(&receipt.key) {
            if verdict.outcome == Outcome::Duplicate && first.entry.receipt == Some(receipt) {
                repeats.push((event, (*failure).clone()));
            } else {
                let to = first.index;
                yields.push(Yield { event, to });
            }
        }
    }
    sifted.refused.extend(repeats);
    sifted.refused.sort_by_key(|(event, _)| *event);
    sifted.stop_at_first_revived(&yields);
}
