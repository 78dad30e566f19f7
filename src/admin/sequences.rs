//! Skips numbers that are missing, on the record.

use uuid::Uuid;

use super::entity::{self, Entity, Released};
use super::{Error, Ledger};
use crate::ledger::decisions::{self, Decision};
use crate::ledger::entities::{self, Fullness, HeldEntity, Wait, Which};
use crate::model::key::Key;
use crate::model::pause::Pause;
use crate::pg::Db;

const SKIPPED_AT_ONCE: usize = 1000;

pub struct Gaps {
    entities: Vec<HeldEntity>,
    /// How many events are held, if a partition has met the limit on those.
    at_limit: Option<i64>,
}

/// The first gap of that entity; or, with none, of each that is overdue.
pub async fn find(ledger: &Ledger, entity: Option<&Entity>) -> Result<Gaps, Error> {
    let Ledger { pipeline, store } = ledger;
    let keys = match entity {
        Some(entity) => Some(entity::keys(&entity.find_surely(ledger).await?)),
        None => None,
    };
    let which = keys.as_deref().map_or(Which::Overdue, Which::Named);
    let held = store
        .transact(async |db| entities::held(db, pipeline, which).await)
        .await?;
    let fullness = match pipeline.is_ordered() && ledger.is_upgraded().await? {
        true => store.transact(async |db| Fullness::read(db).await).await?,
        false => Fullness::default(),
    };
    let is_at_limit = fullness.held >= pipeline.limits.held_events && !fullness.searches.is_empty();
    let (gaps, others): (Vec<_>, Vec<_>) = held
        .into_iter()
        .partition(|own| own.waits_for == Wait::Number);
    if let Some(other) = others.first().filter(|_| gaps.is_empty() && !is_at_limit) {
        return Err(Error::failed(
            format!(
                "{} lacks no number: it waits for {}",
                other.name(),
                other.cause()
            ),
            "run `counterfoil failures retry` or `discard` with this --entity",
        ));
    }
    Ok(Gaps {
        entities: gaps,
        at_limit: is_at_limit.then_some(fullness.held),
    })
}

impl Gaps {
    pub fn findings(&self) -> Vec<String> {
        self.entities
            .iter()
            .map(describe)
            .chain(self.at_limit.map(describe_limit))
            .collect()
    }

    /// Returns what was accepted, which leaves out a number that has come meanwhile.
    pub async fn skip(&self, ledger: &Ledger) -> Result<(Vec<String>, Released), Error> {
        let store = &ledger.store;
        let mut accepted = Vec::new();
        let mut released = Vec::new();
        for some in self.entities.chunks(SKIPPED_AT_ONCE) {
            let (skipped, more) = store.transact(async |db| skip_some(db, some).await).await?;
            accepted.extend(skipped);
            released.extend(more);
        }
        if let Some(held) = self.at_limit {
            let read_on = async |db: Db<'_>| {
                entities::end_searches(db).await?;
                decisions::record(db, Decision::AcceptHeld { held }).await
            };
            store.transact(read_on).await?;
            accepted.push(describe_limit(held));
        }
        Ok((accepted, entity::release(ledger, &released).await?))
    }
}

async fn skip_some(db: Db<'_>, held: &[HeldEntity]) -> Result<(Vec<String>, Vec<Key>), Pause> {
    let gap = |own: &HeldEntity| Some((own.key, own.sequence?, own.missing_to?));
    let (skipped, released) =
        entities::skip(db, &held.iter().filter_map(gap).collect::<Vec<_>>()).await?;
    let mut accepted = Vec::new();
    for own in held {
        let Some((key, from, to)) = gap(own).filter(|(key, ..)| skipped.contains(key)) else {
            continue;
        };
        let decision = Decision::AcceptSequence {
            entity_key: Uuid::from(key).to_string(),
            entity: &own.entity,
            tenant: own.tenant.as_deref(),
            from,
            to,
        };
        decisions::record(db, decision).await?;
        accepted.push(describe(own));
    }
    Ok((accepted, released))
}

fn describe(held: &HeldEntity) -> String {
    format!("{} goes on without {}", held.name(), held.cause())
}

fn describe_limit(held: i64) -> String {
    format!("the partitions read on, although {held} events are held")
}
