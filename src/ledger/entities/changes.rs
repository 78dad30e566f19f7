//! What people do to an entity's line. Each returns the entities whose held events it has released.

use foldhash::HashSet;

use super::line::Wait;
use super::locked::Locked;
use crate::ledger::inbox::{self, Filter, Place};
use crate::ledger::locks::{self, Mode};
use crate::model::key::Key;
use crate::model::pause::Pause;
use crate::pg::Db;

/// Their rows are there, so they need no scope.
async fn lock(db: Db<'_>, entities: impl Iterator<Item = Key>) -> Result<Locked, Pause> {
    Locked::take(db, entities.map(|key| (key, "")).collect()).await
}

/// Discards a page of the chosen rows, and also returns how many. Each uses up its number, unless
/// another event with that number is still to be applied.
pub async fn discard(db: Db<'_>, filter: &Filter) -> Result<(usize, Vec<Key>), Pause> {
    locks::pipeline(db, Mode::Shared).await?;
    let discarded = inbox::discard(db, filter).await?;
    let places = || discarded.iter().filter_map(|row| row.place);
    if places().next().is_none() {
        return Ok((discarded.len(), Vec::new()));
    }
    let mut locked = lock(db, places().map(|place| place.entity)).await?;
    let turns: Vec<_> = places().map(|place| (place.entity, place.turn)).collect();
    let taken: HashSet<_> = inbox::taken_turns(db, &turns).await?.into_iter().collect();
    for row in &discarded {
        let Some(Place { entity, turn }) = row.place else {
            continue;
        };
        let line = locked.line(entity);
        line.held -= i64::from(row.was_held);
        if !taken.contains(&(entity, turn)) {
            line.use_up(turn);
        }
    }
    Ok((discarded.len(), locked.store(db, db.now().await?).await?))
}

/// Gives up each entity's numbers from `first` to `last`. Also returns those for which it did: an
/// entity whose `first` has come meanwhile is left alone.
pub async fn skip(db: Db<'_>, gaps: &[(Key, i64, i64)]) -> Result<(HashSet<Key>, Vec<Key>), Pause> {
    locks::pipeline(db, Mode::Shared).await?;
    let mut locked = lock(db, gaps.iter().map(|(entity, ..)| *entity)).await?;
    let mut skipped = HashSet::default();
    for &(entity, first, last) in gaps {
        let line = locked.line(entity);
        let is_as_seen = line.next == Some(first) && line.front > Some(last);
        if is_as_seen && line.waits_for == Some(Wait::Number) {
            line.numbers.skipped.add(first, last);
            line.move_to(last + 1);
            skipped.insert(entity);
        }
    }
    Ok((skipped, locked.store(db, db.now().await?).await?))
}

/// Takes the last number that another consumer has applied for each entity. Also returns how many were news.
pub async fn import(
    db: Db<'_>,
    scope: &str,
    positions: &[(Key, i64)],
) -> Result<(usize, Vec<Key>), Pause> {
    let mut locked =
        Locked::take(db, positions.iter().map(|&(key, _)| (key, scope)).collect()).await?;
    let mut imported = 0;
    for &(entity, last) in positions {
        let line = locked.line(entity);
        if line.numbers.imported < Some(last) {
            line.numbers.imported = Some(last);
            line.move_to(last + 1);
            imported += 1;
        }
    }
    Ok((imported, locked.store(db, db.now().await?).await?))
}

/// After a source's order has changed: see `inbox::dismiss`. The entities keep their numbers.
pub async fn dismiss(db: Db<'_>, source: &str) -> Result<(), Pause> {
    let dismissed = inbox::dismiss(db, source).await?;
    let mut locked = lock(db, dismissed.iter().map(|(entity, _)| *entity)).await?;
    for (entity, held) in dismissed {
        locked.line(entity).held -= held;
    }
    locked.store(db, db.now().await?).await.map(drop)
}
