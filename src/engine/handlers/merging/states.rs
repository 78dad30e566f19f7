//! Loads what the ledger and the table hold of a batch's merged rows, and stores what becomes of it.

use std::borrow::Cow;

use foldhash::HashMap;
use jiff::Timestamp;

use crate::engine::handlers::compare::classes;
use crate::engine::handlers::row_keys::KeyedRow;
use crate::engine::handlers::{Context, Fault, Task, ranks};
use crate::ledger::{guards, partial_rows};
use crate::model::key::Key;
use crate::model::value::{Reading, convert_stored};
use crate::plan::actions::merge::Merged;
use crate::plan::actions::merge::family::{Family, TrackHome};
use crate::plan::actions::merge::row::{Found, MergedRow};
use crate::plan::actions::merge::stored::{RankText, Stored};
use crate::plan::operand::Question;
use crate::plan::rank_list::{Rank, RankList};
use crate::plan::waves::Job;

/// What one event, or one of its items, does to one row.
pub struct Claim<'a> {
    pub job: Job<'a>,
    pub item: Option<usize>,
    /// Among [`States::rows`].
    pub row: usize,
    pub rank: Option<Rank>,
}

pub struct State<'a> {
    key: Key,
    pub row: MergedRow<'a>,
    was_partial: bool,
    pub has_changed: bool,
}

pub struct States<'a> {
    pub rows: Vec<State<'a>>,
    pub ranks: RankList<'a>,
}

/// For each of a family's columns: see `Merged::read_rows`.
type Texts = Vec<Option<String>>;

impl<'a> States<'a> {
    /// Locks the rows' keys. `merged` is the work of `handler`, the first of its family.
    pub async fn load<'t: 'a>(
        context: Context<'a>,
        handler: usize,
        merged: &'a Merged,
        tasks: &[Task<'_>],
        keyed: Vec<KeyedRow<'t>>,
    ) -> Result<(Self, Vec<Claim<'a>>), Fault> {
        let family = &*merged.family;
        let mut ranks = RankList::new(family.rank.len());
        let mut places: HashMap<Key, usize> = HashMap::default();
        let mut firsts: Vec<(Key, Job)> = Vec::new();
        let mut claims = Vec::with_capacity(keyed.len());
        for KeyedRow { job, item, key } in keyed {
            let row = *places.entry(key).or_insert_with(|| {
                firsts.push((key, job));
                firsts.len() - 1
            });
            let rank = add_rank(context, family, job, &tasks[job.task], &mut ranks);
            claims.push(Claim {
                job,
                item,
                row,
                rank,
            });
        }
        let mut states = Self {
            rows: Vec::with_capacity(firsts.len()),
            ranks,
        };
        if family.keeps_state {
            let is_hard_delete =
                |claim: &Claim| claim.job.step.deletes && family.soft_delete().is_none();
            states
                .read(context, merged, &firsts, claims.iter().any(is_hard_delete))
                .await?;
            let parts = states.ranks.parts();
            states.ranks.classes =
                classes(context.db, handler, &family.rank, &parts, Question::Order).await?;
            for state in &mut states.rows {
                state.row.catch_up(&states.ranks);
            }
        } else {
            let unknown = |(key, _): (Key, Job)| State::new(key, MergedRow::unknown(family));
            states.rows.extend(firsts.into_iter().map(unknown));
        }
        Ok((states, claims))
    }

    /// A delete needs the rows' values, since it takes those that are newer back into the ledger.
    async fn read(
        &mut self,
        context: Context<'_>,
        merged: &'a Merged,
        rows: &[(Key, Job<'_>)],
        with_values: bool,
    ) -> Result<(), Fault> {
        let family = &*merged.family;
        let ledger_homes = family.tracks.iter().filter_map(|track| track.home.space());
        let spaces: Vec<Key> = ledger_homes
            .chain(family.marker)
            .chain([family.space])
            .collect();
        let keys: Vec<Key> = rows
            .iter()
            .flat_map(|(key, _)| spaces.iter().map(|&space| key.within(space)))
            .collect();
        let mut held = guards::lock(context.db, keys.into_iter()).await?;
        let texts = read_table(context, merged, rows, with_values).await?;

        for (&(key, _), texts) in rows.iter().zip(texts) {
            let stored: Stored = match held.remove(&key.within(family.space)) {
                Some(stored) => guards::decode(&stored)?,
                None => Stored::default(),
            };
            let mut rank_in = |space: Key| {
                Some(
                    held.remove(&key.within(space))?
                        .into_iter()
                        .map(Cow::Owned)
                        .collect(),
                )
            };
            let homes = family.tracks.iter().map(|track| match &track.home {
                TrackHome::Ledger(space) => rank_in(*space),
                TrackHome::Row(columns) => rank_of_row(family, columns, texts.as_ref()?),
            });
            let found = Found {
                homes: homes.collect(),
                marker: family.marker.and_then(rank_in),
                texts,
            };
            let was_partial = stored.is_partial();
            self.rows.push(State {
                was_partial,
                ..State::new(key, MergedRow::load(family, stored, found, &mut self.ranks))
            });
        }
        Ok(())
    }

    /// `entities` has that of each claim, with the number of its row.
    pub async fn store(
        &self,
        context: Context<'_>,
        merged: &Merged,
        as_of: Timestamp,
        entities: impl Iterator<Item = (usize, Option<Key>)>,
    ) -> Result<(), Fault> {
        let family = &merged.family;
        if !family.keeps_state {
            return Ok(());
        }
        let mut texts = Vec::new();
        let mut risen = Vec::new();
        let mut ended = Vec::new();
        for State {
            key,
            row,
            was_partial,
            ..
        } in self.rows.iter().filter(|state| state.has_changed)
        {
            let own_key = key.within(family.space);
            texts.push((own_key, guards::encode(&row.to_stored(&self.ranks))));
            let homes = family.tracks.iter().map(|track| track.home.space());
            let marker = (family.marker, row.risen_marker(&self.ranks));
            let all = homes.zip(row.risen_tracks(&self.ranks)).chain([marker]);
            risen.extend(all.filter_map(|(space, rank)| Some((key.within(space?), rank?))));
            ended.extend((*was_partial && !row.is_partial()).then_some(own_key));
        }
        let if_partial = |(row, entity): (usize, Option<Key>)| {
            let state = &self.rows[row];
            (state.has_changed && state.row.is_partial())
                .then(|| (state.key.within(family.space), entity))
        };
        let partial: Vec<_> = entities.filter_map(if_partial).collect();
        guards::store(context.db, as_of, &texts).await?;
        ranks::store_listed(context, as_of, &self.ranks, risen).await?;
        partial_rows::add(context.db, &merged.write.table.ledger_name, &partial).await?;
        Ok(partial_rows::remove(context.db, &ended).await?)
    }
}

impl<'a> State<'a> {
    fn new(key: Key, row: MergedRow<'a>) -> Self {
        Self {
            key,
            row,
            was_partial: false,
            has_changed: false,
        }
    }
}

fn add_rank<'a>(
    context: Context,
    family: &Family,
    job: Job<'a>,
    task: &Task,
    ranks: &mut RankList<'a>,
) -> Option<Rank> {
    let handler = job.step.handler;
    if !family.member(handler)?.is_ranked {
        return None;
    }
    if family.ranks_by_arrival() {
        return ranks.add(std::iter::once(task.arrived.to_string().into()));
    }
    let parts = context.plan.handlers[handler].rank.iter();
    ranks.add(parts.map(|part| job.cell(part.value).unwrap_or_default().into()))
}

/// One for each of `rows`; `None` where the table has none.
async fn read_table(
    context: Context<'_>,
    merged: &Merged,
    rows: &[(Key, Job<'_>)],
    with_values: bool,
) -> Result<Vec<Option<Texts>>, Fault> {
    let mut columns = vec![Vec::with_capacity(rows.len()); merged.write.keys.of_row.len()];
    for (_, job) in rows {
        let own = context.plan.handlers[job.step.handler].work.write();
        let key = own.iter().flat_map(|write| &write.keys.of_row);
        for (column, part) in columns.iter_mut().zip(key) {
            column.push(job.cell(part.value));
        }
    }
    let found = context
        .db
        .query_columns(&merged.read_rows(with_values), &columns)
        .await;
    let handler = rows.first().map(|(_, job)| job.step.handler);
    let mut texts = vec![None; rows.len()];
    for row in found.map_err(|error| context.fault(error, handler, None))? {
        let number: i64 = row.try_get(0)?;
        if let Some(slot) = texts.get_mut(number as usize - 1) {
            *slot = Some(row.try_get(1)?);
        }
    }
    Ok(texts)
}

/// Spelt as an event's would be. `None` if a part is NULL.
fn rank_of_row<'a>(family: &Family, columns: &[usize], texts: &Texts) -> Option<RankText<'a>> {
    let part = |&column: &usize| {
        let of_type = &family.columns[column].given_as;
        let mut text = String::new();
        convert_stored(
            texts.get(column)?.as_ref()?,
            of_type,
            &Reading::default(),
            &mut text,
        )
        .ok()?;
        Some(text.into())
    };
    columns.iter().map(part).collect()
}
