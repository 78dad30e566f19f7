//! What a transaction asks of the ledger to keep its entities' events in order.

use foldhash::{HashMap, HashSet};

use super::Entry;
use super::batch::Fence;
use super::candidate::{Candidate, Judged};
use super::lines::{Lines, place_of};
use super::results::Refusal;
use crate::config::{EntityOrder, Pipeline};
use crate::ledger::entities::{self, Fullness, Locked};
use crate::ledger::inbox::{self, Claim, Place};
use crate::ledger::locks;
use crate::ledger::receipts::{self, Opened};
use crate::ledger::streams::Advance;
use crate::model::key::Key;
use crate::model::outcome::Outcome;
use crate::model::pause::Pause;
use crate::pg::Db;

/// What was found once the entities were locked.
#[derive(Default)]
pub struct Found {
    pub locked: Locked,
    pub fullness: Fullness,
    /// Arrivals must rise in the order in which transactions get an entity's lock.
    pub renumbered: Option<Opened>,
}

/// Stored webhooks have no partition that would keep two replicas from applying them side by side.
pub async fn take_turn_at_webhooks(
    db: Db<'_>,
    pipeline: &Pipeline,
    entries: &[Entry],
    fence: &Fence,
) -> Result<(), Pause> {
    let is_new_webhook = |(entry, claim): (&Entry, &Claim)| {
        pipeline.sources[entry.source].order == EntityOrder::Arrival
            && !claim.has_failed()
            && !claim.is_held
    };
    if entries.iter().zip(fence.claims()).any(is_new_webhook) {
        locks::webhooks(db).await?;
    }
    Ok(())
}

pub async fn lock(
    db: Db<'_>,
    pipeline: &Pipeline,
    entries: &[Entry],
    fence: &Fence,
) -> Result<Found, Pause> {
    if !pipeline.is_ordered() {
        return Ok(Found::default());
    }
    let entities = entities_of(pipeline, entries, fence);
    let renumber = async {
        match fence.is_dry_run() {
            true => Ok(None),
            false => receipts::renumber(db).await.map(Some),
        }
    };
    let (locked, fullness, renumbered) =
        tokio::try_join!(biased; Locked::take(db, entities), Fullness::read(db), renumber)?;
    Ok(Found {
        locked,
        fullness,
        renumbered,
    })
}

/// Each with its scope.
fn entities_of<'a>(
    pipeline: &'a Pipeline,
    entries: &[Entry],
    fence: &Fence,
) -> Vec<(Key, &'a str)> {
    let source = |entry: &Entry| &pipeline.sources[entry.source];
    let ordered = entries
        .iter()
        .filter(|entry| source(entry).is_ordered() && entry.replay().is_none());
    let own = ordered.filter_map(|entry| Some((entry.about.as_ref()?.entity, entry)));
    // A correction can take an event out of one entity's line, and into another's.
    let claimed = entries.iter().zip(fence.claims());
    let former = claimed.filter_map(|(entry, claim)| Some((claim.place?.entity, entry)));
    own.chain(former)
        .map(|(key, entry)| (key, &*source(entry).event.scope))
        .collect()
}

/// Gives each candidate its place, and finds what stands in front of them.
pub async fn line_up<'a>(
    db: Db<'_>,
    pipeline: &Pipeline,
    opened: Opened,
    locked: Locked,
    candidates: &mut [Candidate<'a>],
) -> Result<Lines<'a>, Pause> {
    let mut lines = Lines::new(locked);
    if !pipeline.is_ordered() {
        return Ok(lines);
    }
    let mut claimed = Vec::new();
    for candidate in candidates {
        let source = &pipeline.sources[candidate.entry.source];
        candidate.place = place_of(candidate, source, opened.arrival(candidate.index));
        if let Some(place) = candidate.place {
            lines.open(place.entity, source);
        }
        if let Some(claim) = candidate
            .claim
            .filter(|claim| claim.is_in_line && !source.is_numbered())
        {
            claimed.push(claim.id);
            if let Some(place) = claim.place.filter(|_| claim.place == candidate.place) {
                lines.block(place);
            }
        }
    }
    let search = |(&entity, line): (&_, &entities::Line)| {
        let from = line.front.filter(|_| line.next.is_none())?;
        Some(inbox::Search {
            entity,
            from,
            next: None,
        })
    };
    let searches: Vec<_> = lines.locked.lines.iter().filter_map(search).collect();
    for (entity, front) in inbox::fronts(db, &searches, claimed).await? {
        lines.block(Place {
            entity,
            turn: front.turn,
        });
    }
    Ok(lines)
}

/// Refuses the transaction at the record where its source must pause for the limit on held events.
pub async fn heed_limit(
    db: Db<'_>,
    pipeline: &Pipeline,
    fence: &Fence,
    mut fullness: Fullness,
    judged: &[Judged<'_>],
) -> Result<(), Refusal> {
    let limits = pipeline.limits;
    let is_held = |(_, verdict): &&Judged| verdict.outcome == Outcome::Held;
    if fullness.held < limits.held_events && !fullness.searches.is_empty() {
        entities::end_searches(db).await?;
        fullness.searches.clear();
    }
    if fullness.held + (judged.iter().filter(is_held).count() as i64) < limits.held_events {
        return Ok(());
    }
    let mut arrived: Vec<&Judged> = judged.iter().collect();
    arrived.sort_unstable_by_key(|(candidate, _)| candidate.index);
    match fence {
        Fence::Offsets(advances) => search_on(db, pipeline, advances, fullness, &arrived).await,
        Fence::Unfenced { .. } => {
            let room = (limits.held_ceiling() - fullness.held).max(0) as usize;
            match arrived.into_iter().filter(is_held).nth(room) {
                Some((candidate, _)) => Err(Refusal::Tripped {
                    good: candidate.index,
                    pause: entities::limit_pause(limits, &candidate.entry.origin.stream.topic),
                }),
                None => Ok(()),
            }
        }
        // These are stored already. It is the listener that refuses further webhooks.
        Fence::Rows { .. } => Ok(()),
    }
}

/// A partition that holds an event past the limit reads on for `held_search` records.
async fn search_on(
    db: Db<'_>,
    pipeline: &Pipeline,
    advances: &[Advance],
    mut fullness: Fullness,
    arrived: &[&Judged<'_>],
) -> Result<(), Refusal> {
    let limits = pipeline.limits;
    let mut read_to: HashMap<i64, i64> = advances
        .iter()
        .map(|advance| (advance.stream, advance.from))
        .collect();
    let mut begun = HashSet::default();
    for (candidate, verdict) in arrived {
        let origin = &candidate.entry.origin;
        let stream = &origin.stream;
        let next_offset = read_to
            .insert(stream.id, origin.offset + 1)
            .unwrap_or(origin.offset);
        if fullness.stops(limits, stream.id, next_offset) {
            return Err(Refusal::Tripped {
                good: candidate.index,
                pause: entities::limit_pause(
                    limits,
                    format_args!("{}/{}", stream.topic, stream.partition),
                ),
            });
        }
        if verdict.outcome == Outcome::Held {
            if fullness.held >= limits.held_events && !fullness.searches.contains_key(&stream.id) {
                fullness
                    .searches
                    .insert(stream.id, origin.offset + limits.held_search);
                begun.insert(stream.id);
            }
            fullness.held += 1;
        }
    }
    for (&stream, &until) in fullness
        .searches
        .iter()
        .filter(|(stream, _)| begun.contains(stream))
    {
        entities::begin_search(db, stream, until).await?;
    }
    Ok(())
}
