//! Says, for each handler, whether the order in which events arrive can change what it leaves.

use serde::Serialize;
use utoipa::ToSchema;

use super::actions::merge::family::{Member, Merging};
use super::actions::merge::{Merged, is_constrained};
use super::actions::write::{Write, only_deletes};
use super::{GuardGroup, Plan, Work, hazards};
use crate::config::{
    Action, EventPart, Field, Handler, Lookup, Pipeline, Ranks, Selector, Source, WriteMode,
};
use crate::pg::catalog::Table;

const ADD_RANK: &str = "add `newest_by`, with a version or a time that the events carry";
const RANK_COLUMNS: &str = "set `ranks: per_column`";

#[derive(Debug, Serialize, Clone, ToSchema)]
#[schema(as = OrderVerdict)]
pub struct Verdict {
    pub handler: String,
    pub depends_on_order: bool,
    /// Whether, apart from that, the later arrival wins between events of equal rank.
    pub ties_by_arrival: bool,
    /// Whether only `order: sequence` makes it independent of that, provided that entities share no row.
    pub relies_on_sequence: bool,
    pub because: Vec<Reason>,
    /// Those that `order: sequence` has settled.
    #[serde(skip)]
    pub settled: Vec<Reason>,
}

#[derive(Debug, Serialize, Clone, ToSchema)]
#[schema(as = OrderReason)]
pub struct Reason {
    pub cause: String,
    /// The setting that cures it, if there is one.
    pub fix: Option<String>,
    #[serde(skip)]
    pub stake: Stake,
}

/// What the order of events decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stake {
    Rows,
    /// No one can tell, since it is the user's SQL or code.
    Unknown,
    /// Which event of a business key is acted on.
    FirstOfKey,
    /// Which event a constraint refuses, or what a trigger sees.
    Constraints,
}

#[derive(Default)]
struct Reasons(Vec<Reason>);

impl Reasons {
    fn add(&mut self, cause: impl Into<String>, fix: Option<&str>) {
        self.add_for(Stake::Rows, cause, fix);
    }

    fn add_for(&mut self, stake: Stake, cause: impl Into<String>, fix: Option<&str>) {
        self.0.push(Reason {
            cause: cause.into(),
            fix: fix.map(str::to_owned),
            stake,
        });
    }
}

pub fn verdicts(pipeline: &Pipeline, plan: &Plan) -> Vec<Verdict> {
    let hazards = hazards::rivals::hazards(pipeline, plan);
    let verdict = |(index, handler): (usize, &Handler)| {
        let mut reasons = of_action(plan, index, handler);
        of_lookups(pipeline, plan, index, &mut reasons);
        let judges_list = |group: &GuardGroup| {
            group
                .member(index)
                .is_some_and(|own| own.leaves_rank_to_items)
                && !group.leaves_rank_to_items()
        };
        if plan.guards.iter().any(judges_list) {
            let cause = "a late list is skipped whole, since another handler deletes or guards it by its parent's key";
            reasons.add(
                cause,
                Some("use `replace`, or give that handler the whole key"),
            );
        }
        if let Some(table) = plan.handlers[index].work.table() {
            of_table(handler, table, &mut reasons);
        }
        if !handler.once_per.values.is_empty() {
            reasons.add_for(
                Stake::FirstOfKey,
                "only the first event to arrive with a business key applies, which is harmless if they agree",
                None,
            );
        }
        for (_, hazard) in hazards.iter().filter(|(own, _)| *own == index) {
            reasons.add(&hazard.cause, Some(&hazard.fix));
        }
        let ranks_rows = handler.action.mode().is_some() && handler.ranks == Ranks::PerRow;
        let is_sequenced = follows_sequence(pipeline, handler);
        let relies_on_sequence = is_sequenced && !reasons.0.is_empty();
        let settled = reasons.0.extract_if(.., |_| is_sequenced).collect();
        Verdict {
            handler: handler.name.clone(),
            depends_on_order: !reasons.0.is_empty(),
            relies_on_sequence,
            ties_by_arrival: ranks_rows
                && !is_sequenced
                && !handler.newest_by.values.is_empty()
                && !only_deletes(handler),
            because: reasons.0,
            settled,
        }
    };
    pipeline.handlers.iter().enumerate().map(verdict).collect()
}

/// Whether its events apply by number, and its key, if it has one, keeps their entities apart.
fn follows_sequence(pipeline: &Pipeline, handler: &Handler) -> bool {
    let sources: Vec<&Source> = handler
        .sources
        .iter()
        .map(|&source| &pipeline.sources[source])
        .collect();
    let key = handler
        .key
        .values
        .iter()
        .filter_map(|&value| handler.values[value].field.selector());
    let key: Vec<&Selector> = key.collect();
    let is_in_key = |field: &Field| {
        field
            .selector()
            .is_none_or(|selector| key.contains(&selector))
    };
    let keeps_apart = |source: &Source| {
        handler.key.values.is_empty()
            || key.contains(&&Selector::Event(EventPart::Entity))
            || source.event.entity.iter().all(is_in_key)
    };
    let is_one_scope = sources
        .windows(2)
        .all(|pair| pair[0].event.scope == pair[1].event.scope);
    // A batch's SQL sees a set, in which nothing comes first.
    is_one_scope
        && !matches!(handler.action, Action::BatchSql(_))
        && sources
            .iter()
            .all(|source| source.is_numbered() && keeps_apart(source))
}

fn of_action(plan: &Plan, index: usize, handler: &Handler) -> Reasons {
    let mut reasons = Reasons::default();
    let is_ranked = !handler.newest_by.values.is_empty();
    match &plan.handlers[index].work {
        Work::Write(write) => of_write(handler, write, &mut reasons),
        Work::Merge(merged) => {
            if let Some(member) = merged.family.member(index) {
                of_merge(handler, merged, member, &mut reasons);
            }
            if plan.stages.feeders[index]
                .iter()
                .any(|feeder| feeder.by_deletes)
            {
                let cause = "a parent's delete takes whatever values have arrived by then";
                reasons.add(cause, Some("give the parent a `soft_delete`"));
            }
        }
        Work::Sql(_) => reasons.add_for(Stake::Unknown,
            "its SQL runs in arrival order, and cannot be judged",
            Some("write it as `upsert` with `merge`, or as `insert` or `history`; or number the events, and set `order: sequence`"),
        ),
        Work::Rust(_) => reasons.add_for(Stake::Unknown, "its code runs in arrival order, and cannot be judged", Some("number the events, and set `order: sequence`")),
        Work::BatchSql(_) if matches!(handler.action, Action::BatchSql(_)) => {
            reasons.add_for(Stake::Unknown,
                "its SQL sees each batch by itself, and cannot be judged",
                None,
            );
        }
        Work::Insert(_) | Work::BatchSql(_) if is_ranked => {
            reasons.add(
                "an event that comes after a newer one is skipped",
                Some("remove `newest_by`"),
            );
        }
        Work::Mirror(mirror) if !is_ranked && !mirror.appends => {
            reasons.add("the last event to arrive wins", Some("add `newest_by`, naming a field that grows with each change"));
        }
        Work::Mirror(_) if is_ranked && !handler.reads_changes => reasons.add(
            "if events leave fields out, a late one is skipped whole, though it has columns that the newer lacks",
            Some("send whole rows; or list `values`, with `ranks: per_column`"),
        ),
        Work::Insert(_) | Work::BatchSql(_) | Work::History(_) | Work::Mirror(_) => {}
    }
    reasons
}

fn kept_column(handler: &Handler) -> Option<&String> {
    let mut columns = handler.columns();
    let (_, value) =
        columns.find(|(index, value)| handler.may_be_kept(*index) && !value.merge.accumulates())?;
    Some(&value.name)
}

fn of_write(handler: &Handler, write: &Write, reasons: &mut Reasons) {
    let has_contents = handler.columns().next().is_some() || handler.delete_when.is_some();
    let replaces = handler.action.mode() == Some(WriteMode::Replace);
    if write.keys.rank.is_empty() {
        if has_contents || replaces {
            reasons.add("the event that arrives last wins", Some(ADD_RANK));
        }
        return;
    }
    if let Some(column) = kept_column(handler) {
        reasons.add(
            format!("a late event loses its `{column}`, even if the newer one left that out"),
            Some(RANK_COLUMNS),
        );
    }
    let is_keyed_by_item = handler
        .key
        .values
        .iter()
        .any(|&value| handler.reads_item(value));
    if is_keyed_by_item && !handler.ranks_items() {
        reasons.add(
            "a late list is skipped whole, with the elements that the newer one lacks",
            Some("use `replace`, or an `upsert` without `delete_when`"),
        );
    }
}

fn of_merge(handler: &Handler, merged: &Merged, member: &Member, reasons: &mut Reasons) {
    let family = &merged.family;
    let fed: Vec<&Merging> = member
        .feeds
        .iter()
        .map(|(column, _)| &family.columns[*column])
        .collect();
    match member.ranks {
        None if handler.needs_column_ranks() => {
            reasons.add(
                "arrival decides which event is the newest, and which the oldest",
                Some(ADD_RANK),
            );
        }
        Some(Ranks::PerRow) if !only_deletes(handler) => {
            let is_ranked =
                |(column, _): &&(usize, usize)| !family.columns[*column].merge.accumulates();
            let lacked_by = |other: &Member| {
                let mut own = member.feeds.iter().filter(is_ranked);
                let (column, _) =
                    own.find(|(column, _)| other.feeds.iter().all(|(theirs, _)| theirs != column))?;
                Some(&family.columns[*column].column.name)
            };
            // A handler that only deletes has nothing but its rank.
            let writes = |other: &Member| {
                other
                    .feeds
                    .iter()
                    .any(|(column, _)| !family.columns[*column].holds_rank)
            };
            let shares_track = |other: &&Member| {
                writes(other)
                    && other
                        .tracks
                        .iter()
                        .any(|track| member.tracks.contains(track))
            };
            let lost = family
                .members
                .iter()
                .filter(shares_track)
                .find_map(lacked_by);
            if let Some(column) = kept_column(handler).or(lost) {
                reasons.add(
                    format!(
                        "a late event loses its `{column}`, even if the newer one left that out"
                    ),
                    Some(RANK_COLUMNS),
                );
            }
        }
        _ => {}
    }
    let table = &merged.write.table;
    if let Some(own) = fed
        .iter()
        .find(|own| table.links.trigger_may_set(&own.column.name))
    {
        let cause = format!(
            "a trigger may change the merged column `{}` after each event",
            own.column.name
        );
        reasons.add(cause, None);
    }
    if let Some(own) = fed.iter().find(|own| is_constrained(table, own)) {
        let cause = format!(
            "a constraint on the merged column `{}` may refuse an event in one order and not in another",
            own.column.name
        );
        reasons.add_for(Stake::Constraints, cause, None);
    }
}

fn of_lookups(pipeline: &Pipeline, plan: &Plan, index: usize, reasons: &mut Reasons) {
    let mut lookups = pipeline.handlers[index]
        .values
        .iter()
        .filter(|value| value.lookup.is_some())
        .peekable();
    if lookups.peek().is_none() {
        return;
    }
    for value in lookups.filter(|value| value.lookup == Some(Lookup::Optional)) {
        let cause = format!(
            "`{}` is NULL if its event comes before the row that it looks up",
            value.name
        );
        reasons.add(cause, Some("remove `optional`, so that the event waits"));
    }
    if let Some(feeder) = plan.stages.feeders[index]
        .iter()
        .find(|feeder| feeder.changes_rows)
    {
        let cause = format!(
            "it looks up rows that `{}` may change",
            pipeline.handlers[feeder.handler].name
        );
        reasons.add(
            cause,
            Some("look up by the key of those rows, and never delete them"),
        );
    }
}

fn of_table(handler: &Handler, table: &Table, reasons: &mut Reasons) {
    let name = &table.name;
    let is_key = |column: &String| handler.has_key_column(column);
    let is_written = |column: &String| handler.columns().any(|(_, value)| value.name == *column);
    let key_size = handler.key.values.len();
    let can_collide = table.indexes.iter().any(|index| {
        let has_whole_key = key_size > 0
            && index.columns.iter().filter(|column| is_key(column)).count() == key_size;
        !has_whole_key && index.columns.iter().any(is_written)
    });
    if can_collide {
        reasons.add_for(
            Stake::Constraints,
            format!("a unique index of {name} refuses the later of two events that give it the same value"),
            None,
        );
    }
    if let Some(trigger) = table.links.far_trigger.as_ref().filter(|_| !handler.fold) {
        reasons.add_for(
            Stake::Constraints,
            format!("the trigger {trigger} of {name} sees the versions as they arrive"),
            None,
        );
    }
    if handler.deletes_rows() && !table.links.referenced_columns.is_empty() {
        reasons.add_for(
            Stake::Constraints,
            format!(
                "other rows refer to those of {name}, and meet a delete only if it is not stale"
            ),
            Some("use `soft_delete`"),
        );
    }
}
