//! What a `history` needs from the ledger: a lock on each key, the deletes, and the ranks that its rows
//! do not hold.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Bound;

use foldhash::HashMap;
use jiff::Timestamp;

use super::compare::{classes, digests};
use super::row_keys::{self, KeyedRow};
use super::{Context, Fault, Revision, Task, Yield, as_of, ranks};
use crate::ledger::guards;
use crate::model::key::Key;
use crate::model::outcome::Effect;
use crate::plan::actions::history::History;
use crate::plan::operand::Question;
use crate::plan::rank_list::{Rank, RankList};

/// A rank, with the event of this transaction that has left it, if one has.
#[derive(Clone, Copy)]
struct Point {
    rank: Rank,
    event: Option<usize>,
}

/// What the ledger knows of a batch's keys.
struct Timelines<'a> {
    ranks: RankList<'a>,
    /// For each rank, a number that is greater for a later start.
    starts: Vec<u32>,
    /// For each key, its deletes by their start.
    deletes: HashMap<Key, BTreeMap<u32, Point>>,
    /// For each key and start, the version that stands. Empty if the rows hold their ranks.
    versions: HashMap<Key, Point>,
}

/// A row to write or to end.
struct Claim<'a> {
    row: KeyedRow<'a>,
    rank: Rank,
    /// Its key and start together, unless the rows hold their ranks.
    version: Option<Key>,
    is_tied: bool,
}

pub async fn revise(
    context: Context<'_>,
    tasks: &mut [Task<'_>],
    revision: &mut Revision,
) -> Result<(), Fault> {
    let handlers = context.plan.handlers.iter().enumerate();
    let histories: Vec<(usize, &History)> = handlers
        .filter_map(|(index, own)| Some((index, own.work.history()?)))
        .collect();
    for (place, &(handler, history)) in histories.iter().enumerate() {
        let is_kin = |(_, other): &&(usize, &History)| other.space == history.space;
        if histories[..place].iter().any(|earlier| is_kin(&earlier)) {
            continue;
        }
        let keys: Vec<_> = histories
            .iter()
            .filter(is_kin)
            .map(|(index, own)| (*index, &own.key[..]))
            .collect();
        let rows =
            row_keys::of_rows(context, tasks, &keys, |task| task.effect == Effect::Applied).await?;
        if rows.is_empty() {
            continue;
        }
        let stores_rank = histories
            .iter()
            .filter(is_kin)
            .all(|(_, own)| own.stores_rank);
        let (mut timelines, mut claims) =
            Timelines::load(context, handler, history, stores_rank, rows).await?;
        for claim in &mut claims {
            timelines.judge(context, claim, &mut tasks[claim.row.job.task], revision);
        }
        timelines.add_steps(&claims, revision);
        let chosen: Vec<usize> = claims.iter().map(|claim| claim.row.job.task).collect();
        timelines
            .store(context, as_of(context, tasks, &chosen))
            .await?;
    }
    Ok(())
}

impl<'a> Timelines<'a> {
    async fn load(
        context: Context<'_>,
        handler: usize,
        history: &History,
        stores_rank: bool,
        mut rows: Vec<KeyedRow<'a>>,
    ) -> Result<(Self, Vec<Claim<'a>>), Fault> {
        let db = context.db;
        let start = history.rank.get(..1).unwrap_or_default();
        let mut ranks = RankList::new(history.rank.len());
        let mut claims = Vec::with_capacity(rows.len());
        for mut row in rows.drain(..) {
            row.key = row.key.within(history.space);
            let parts = context.plan.handlers[row.job.step.handler].rank.iter();
            let rank =
                ranks.add(parts.map(|part| row.job.cell(part.value).unwrap_or_default().into()));
            claims.extend(rank.map(|rank| Claim {
                row,
                rank,
                version: None,
                is_tied: false,
            }));
        }
        if !stores_rank {
            let starts = digests(db, handler, start, &ranks.first_parts()).await?;
            for (claim, start) in claims.iter_mut().zip(starts) {
                claim.version = Some(Key::digest(
                    "version",
                    &[&claim.row.key.to_bytes(), &start.to_bytes()],
                ));
            }
        }

        let mut point = |rank: Vec<String>| {
            let rank = ranks.add(rank.into_iter().map(Cow::Owned))?;
            Some(Point { rank, event: None })
        };
        let mut stored_deletes = Vec::new();
        let keys: Vec<Key> = claims.iter().map(|claim| claim.row.key).collect();
        for (key, stored) in guards::lock(db, keys.into_iter()).await? {
            let deletes: Vec<Vec<String>> = guards::decode(&stored)?;
            stored_deletes.extend(
                deletes
                    .into_iter()
                    .filter_map(&mut point)
                    .map(|point| (key, point)),
            );
        }
        let mut versions = HashMap::default();
        if !stores_rank {
            let keys: Vec<Key> = claims.iter().filter_map(|claim| claim.version).collect();
            let stored = guards::ranks(db, keys.into_iter()).await?;
            versions.extend(
                stored
                    .into_iter()
                    .filter_map(|(key, rank)| Some((key, point(rank)?))),
            );
        }

        ranks.classes =
            classes(db, handler, &history.rank, &ranks.parts(), Question::Order).await?;
        let starts = match history.rank.len() {
            1 => ranks.classes.clone(),
            _ => classes(db, handler, start, &ranks.first_parts(), Question::Order).await?,
        };
        let mut deletes: HashMap<Key, BTreeMap<u32, Point>> = HashMap::default();
        for (key, point) in stored_deletes {
            deletes
                .entry(key)
                .or_default()
                .insert(starts[point.rank.place()], point);
        }
        let timelines = Self {
            ranks,
            starts,
            deletes,
            versions,
        };
        Ok((timelines, claims))
    }

    /// Of the points with one start, the highest rank stands, and a delete wins a tie.
    fn judge(
        &mut self,
        context: Context,
        claim: &mut Claim,
        task: &mut Task,
        revision: &mut Revision,
    ) {
        let start = self.starts[claim.rank.place()];
        let event = task.event;
        let own = Point {
            rank: claim.rank,
            event: Some(event),
        };
        let standing = |other: &Point| self.ranks.compare(Some(own.rank), Some(other.rank));
        let delete = self
            .deletes
            .get(&claim.row.key)
            .and_then(|deletes| deletes.get(&start));
        let version = claim.version.and_then(|key| self.versions.get(&key));
        claim.is_tied = version.is_some_and(|version| standing(version).is_eq());
        let by_delete = delete.filter(|delete| standing(delete).is_le());
        let by_version = version.filter(|version| standing(version).is_lt());

        if let Some(winner) = by_delete.or(by_version) {
            revision
                .yields
                .extend(winner.event.map(|to| Yield { event, to }));
            ranks::lose(
                context,
                task,
                claim.row.item,
                Some(&self.ranks.parts_of(winner.rank)),
            );
        } else if task.step.deletes {
            self.deletes
                .entry(claim.row.key)
                .or_default()
                .insert(start, own);
        } else if let Some(key) = claim.version {
            self.versions.insert(key, own);
        }
    }

    /// A write may run after a delete that has arrived later, so it heeds all of the batch's.
    fn add_steps(&self, claims: &[Claim], revision: &mut Revision) {
        let next_delete = |claim: &Claim| {
            let later = (
                Bound::Excluded(self.starts[claim.rank.place()]),
                Bound::Unbounded,
            );
            let (_, delete) = self.deletes.get(&claim.row.key)?.range(later).next()?;
            Some(&**self.ranks.text(delete.rank).first()?)
        };
        for of_task in claims.chunk_by(|a, b| a.row.job.task == b.row.job.task) {
            let job = of_task[0].row.job;
            let is_needed = |claim: &Claim| claim.is_tied || next_delete(claim).is_some();
            if job.step.deletes || !of_task.iter().any(is_needed) {
                continue;
            }
            let mut step = job.step.clone();
            for claim in of_task {
                let row = match claim.row.item {
                    Some(item) => &mut step.items[item],
                    None => &mut step.row,
                };
                for cell in History::extra_cells(next_delete(claim), claim.is_tied) {
                    row.push(cell);
                }
            }
            revision.steps.push((job.task, step));
        }
    }

    async fn store(&self, context: Context<'_>, as_of: Timestamp) -> Result<(), Fault> {
        let is_new = |point: &Point| point.event.is_some();
        let changed = self
            .deletes
            .iter()
            .filter(|(_, deletes)| deletes.values().any(is_new));
        let texts = |deletes: &BTreeMap<u32, Point>| {
            deletes
                .values()
                .map(|delete| self.ranks.text(delete.rank))
                .collect::<Vec<_>>()
        };
        let deletes: Vec<_> = changed
            .map(|(key, deletes)| (*key, guards::encode(&texts(deletes))))
            .collect();
        // Any version can come late, so retention never drops a delete.
        guards::store(context.db, Timestamp::MAX, &deletes).await?;

        let versions = self.versions.iter().filter(|(_, point)| is_new(point));
        let versions = versions.map(|(key, point)| (*key, point.rank)).collect();
        ranks::store_listed(context, as_of, &self.ranks, versions).await
    }
}
