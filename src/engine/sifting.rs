//! A transaction that only finds out which of its events would fail, and rolls back.

use foldhash::HashMap;

use super::admission::{Admitted, Attempt};
use super::candidate::Judged;
use super::handlers::Yield;
use super::handlers::sift::{self, Sieve, Sifted};
use super::results::Refusal;
use crate::ledger::entities::Locked;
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
                entities,
                ..
            } = self.admit(db).await?;
            locks::give_way_after(db, self.how.lock_wait).await?;
            let time = self.engine.pipeline.batch.max_time / 2;
            let mut sifted = sift::run(self.context(db, opened), &mut tasks, sieve, time).await?;
            add_repeats(&mut sifted, &judged);
            stop_at_first_held(&mut sifted, &judged, &entities);
            Ok::<_, Refusal>(in_range(sifted, &judged))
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
    for (event, (candidate, verdict)) in judged.iter().enumerate() {
        let Some(receipt) = candidate.entry.receipt else {
            continue;
        };
        if let Some(failure) = sifted.failure_of(event) {
            refused
                .entry(receipt.key)
                .or_insert((event, receipt, failure));
        } else if let Some(&(to, first, failure)) = refused.get(&receipt.key) {
            if verdict.outcome == Outcome::Duplicate && first == receipt {
                repeats.push((event, failure.clone()));
            } else {
                yields.push(Yield { event, to });
            }
        }
    }
    sifted.refused.extend(repeats);
    sifted.refused.sort_by_key(|(event, _)| *event);
    sifted.stop_at_first_revived(&yields);
}

/// An event behind a refused one will be held after all. What it wrote in a trial may have misled the later ones.
fn stop_at_first_held(sifted: &mut Sifted, judged: &[Judged], entities: &Locked) {
    let mut refused = HashMap::default();
    let mut yields = Vec::new();
    for (event, (candidate, verdict)) in judged.iter().enumerate() {
        let Some(place) = candidate
            .place
            .filter(|_| verdict.outcome == Outcome::Applied)
        else {
            continue;
        };
        let is_numbered = entities
            .lines
            .get(&place.entity)
            .is_some_and(|line| line.next.is_some());
        if let Some(&to) = refused.get(&place.entity) {
            yields.push(Yield { event, to });
        } else if sifted
            .failure_of(event)
            .is_some_and(|failure| is_numbered || failure.reason.holds_others())
        {
            refused.insert(place.entity, event);
        }
    }
    sifted.stop_at_first_revived(&yields);
}

/// Names events by their places in the transaction's range, and no longer by the order in which they ran.
fn in_range(sifted: Sifted, judged: &[Judged]) -> Sifted {
    let index = |(candidate, _): &Judged| candidate.index;
    let refused = sifted.refused.into_iter();
    // An early event has run when its predecessor came, so only the range before that one is cleared.
    let reached = |event: usize| judged.iter().take(event + 1).map(index).max();
    Sifted {
        refused: refused
            .map(|(event, failure)| (index(&judged[event]), failure))
            .collect(),
        stopped_at: sifted.stopped_at.and_then(reached),
    }
}
