//! Some handlers read tables before their statements run: for a lookup, or to merge into a row. Such a
//! read must follow the earlier writes to those tables, so a batch may have to run in stages.

use std::ops::Range;

use super::actions::Work;
use super::computed::Computed;
use super::conflicts::{Conflicts, Role};
use super::footprint::{Footprint, Order};
use super::handler::HandlerPlan;
use super::statement::{joined, relation};
use super::step::Step;
use crate::config::{Handler, Lookup, Pipeline, Value, WriteMode};
use crate::pg::catalog::{Column, Table};
use crate::pg::quote;

/// With these, a row that is added can change what a query has found.
const UNSTEADY_WORDS: [&str; 12] = [
    "order", "limit", "fetch", "count", "sum", "min", "max", "exists", "except", "left", "full",
    "coalesce",
];

#[derive(Debug, Default, PartialEq)]
pub struct Stages {
    /// For each handler, those whose writes it must see.
    pub feeders: Vec<Vec<Feeder>>,
    /// The feeders, if all may run ahead of the rest in a batch in which they only add rows.
    pub leaders: Option<Vec<Leader>>,
}

#[derive(Debug, PartialEq)]
pub struct Feeder {
    pub handler: usize,
    /// Whether only its deletes matter.
    pub by_deletes: bool,
    /// Whether it can change or remove a row that has been read.
    pub changes_rows: bool,
}

#[derive(Debug, PartialEq)]
pub struct Leader {
    pub handler: usize,
    /// Its values for the columns that lookups read.
    pub watches: Vec<Watch>,
}

#[derive(Debug, PartialEq)]
pub struct Watch {
    pub value: usize,
    /// Takes an array for each of `inputs`, and returns a row if a stored value would change.
    pub sql: String,
    pub inputs: Vec<usize>,
}

/// One handler, with all that is known of it.
#[derive(Clone, Copy)]
struct Party<'a> {
    index: usize,
    handler: &'a Handler,
    planned: &'a HandlerPlan,
    footprint: &'a Footprint<'a>,
}

/// One query that runs ahead of its handler's statement.
struct Read<'a> {
    party: Party<'a>,
    computed: &'a Computed,
    words: Vec<String>,
}

impl Stages {
    pub fn of(pipeline: &Pipeline, plans: &[HandlerPlan], conflicts: &Conflicts) -> Self {
        let pairs = || pipeline.handlers.iter().zip(plans);
        let footprints: Vec<Footprint> = pairs()
            .map(|(handler, plan)| plan.work.action().footprint(handler))
            .collect();
        let party = |(index, ((handler, planned), footprint))| Party {
            index,
            handler,
            planned,
            footprint,
        };
        let parties: Vec<Party> = pairs().zip(&footprints).enumerate().map(party).collect();
        let reads: Vec<Read> = parties.iter().flat_map(|party| party.reads()).collect();

        let mut feeders: Vec<Vec<Feeder>> = parties
            .iter()
            .map(|party| party.feeders_of_row(&parties))
            .collect();
        let only_lookups_wait = feeders.iter().all(Vec::is_empty);
        for read in &reads {
            feeders[read.party.index]
                .extend(parties.iter().filter_map(|&writer| read.feeder(writer)));
        }
        let can_lead = only_lookups_wait && reads.iter().all(|read| read.is_steady(&parties));
        Self {
            leaders: can_lead
                .then(|| leaders(&parties, &reads, &feeders, conflicts))
                .flatten(),
            feeders,
        }
    }

    pub fn are_needed(&self) -> bool {
        self.feeders.iter().any(|own| !own.is_empty())
    }

    /// Cuts the steps, in their order, before each that must see an earlier one's write.
    pub fn cut<'s>(&self, steps: impl ExactSizeIterator<Item = &'s Step>) -> Vec<Range<usize>> {
        let total = steps.len();
        let mut stages = Vec::new();
        let mut start = 0;
        // For each handler, whether it has run in this stage, and whether it has deleted.
        let mut done = vec![(false, false); self.feeders.len()];
        for (place, step) in steps.enumerate() {
            let has_fed = |feeder: &Feeder| {
                let (has_run, has_deleted) = done[feeder.handler];
                has_deleted || has_run && !feeder.by_deletes
            };
            if self.feeders[step.handler].iter().any(has_fed) {
                stages.push(start..place);
                start = place;
                done.fill((false, false));
            }
            done[step.handler] = (true, done[step.handler].1 || step.deletes);
        }
        stages.push(start..total);
        stages
    }
}

impl<'a> Party<'a> {
    fn reads(self) -> impl Iterator<Item = Read<'a>> {
        self.planned.computed.iter().filter_map(move |computed| {
            Some(Read {
                party: self,
                computed,
                words: self.handler.values[computed.value].field.sql()?.words(),
            })
        })
    }

    /// Those that can make or remove the rows which it merges into, without its ranks knowing.
    fn feeders_of_row(self, all: &[Self]) -> Vec<Feeder> {
        let Some(merged) = self
            .planned
            .work
            .merged()
            .filter(|merged| merged.family.keeps_state)
        else {
            return Vec::new();
        };
        let table = &merged.write.table;
        let is_outsider = |other: &&Self| !merged.family.has_member(other.index);
        let outsiders = all.iter().filter(is_outsider);
        outsiders
            .filter(|other| other.footprint.is_known_to_change(table) && other.can_reach(table))
            .map(|other| Feeder {
                handler: other.index,
                by_deletes: other.only_cascades_to(table),
                changes_rows: true,
            })
            .collect()
    }

    /// False if it writes only the table's children.
    fn can_reach(self, table: &Table) -> bool {
        let reaches = |own: &Table| {
            own.root == table.root || table.referenced.contains(&own.root) || own.links.inherits
        };
        let written = self.footprint.tables.iter().filter(|touch| touch.writes);
        written.map(|touch| touch.table).any(reaches)
    }

    fn only_cascades_to(self, table: &Table) -> bool {
        let home = self.footprint.home.as_ref();
        self.handler.action.mode() != Some(WriteMode::Replace)
            && home.is_some_and(|home| {
                home.table.root != table.root && !home.changes_referenced_column
            })
    }

    /// The table that it upserts or updates, if it does nothing else.
    fn only_table(self) -> Option<&'a Table> {
        let is_by_key = matches!(
            self.handler.action.mode(),
            Some(WriteMode::Upsert | WriteMode::Update)
        );
        let is_plain =
            is_by_key && self.footprint.order == Order::ByKey && self.footprint.beyond.is_none();
        self.planned.work.table().filter(|_| is_plain)
    }
}

impl Read<'_> {
    fn tables(&self) -> impl Iterator<Item = &Table> {
        self.computed
            .reach
            .tables
            .iter()
            .map(|reached| &reached.table)
    }

    fn mentions(&self, column: &str) -> bool {
        self.words
            .iter()
            .any(|word| word == "*" || word.eq_ignore_ascii_case(column))
    }

    /// Whether the writer can change a column that this mentions, in a row that is there.
    fn sees_updates(&self, writer: Party, table: &Table) -> bool {
        let is_derived =
            |column: &&Column| column.is_generated || table.links.trigger_may_set(&column.name);
        let derived = table
            .columns
            .iter()
            .filter(is_derived)
            .map(|column| &column.name);
        let written = writer.handler.columns().map(|(_, value)| &value.name);
        let soft_delete = writer
            .planned
            .work
            .merged()
            .and_then(|merged| merged.family.soft_delete());
        written
            .chain(derived)
            .chain(soft_delete)
            .any(|column| self.mentions(column))
    }

    fn feeder(&self, writer: Party) -> Option<Feeder> {
        let feeder = |by_deletes, changes_rows| {
            Some(Feeder {
                handler: writer.index,
                by_deletes,
                changes_rows,
            })
        };
        if writer.footprint.order == Order::Last {
            return None;
        }
        if self.computed.reach.beyond.is_some()
            || writer.footprint.beyond.is_some() && self.tables().next().is_some()
        {
            return feeder(false, true);
        }
        let table = self
            .tables()
            .find(|table| writer.footprint.may_change(table) && writer.can_reach(table))?;
        if self.tables().all(|table| writer.only_cascades_to(table)) {
            return feeder(true, true);
        }
        if writer.only_table().is_none_or(|own| own.root != table.root) {
            return feeder(false, !matches!(writer.planned.work, Work::Insert(_)));
        }
        let changes_rows = writer.handler.deletes_rows() || self.sees_updates(writer, table);
        // A row whose key was found in its own table is there already.
        let finds_own_row =
            writer.index == self.party.index && writer.handler.key.values == [self.computed.value];
        let adds_rows = writer.handler.action.mode() == Some(WriteMode::Upsert) && !finds_own_row;
        feeder(false, changes_rows).filter(|_| changes_rows || adds_rows)
    }

    /// Whether rows that are added can only end its wait.
    fn is_steady(&self, all: &[Party]) -> bool {
        let waits = self.party.handler.values[self.computed.value].lookup == Some(Lookup::Waits);
        let is_plain = !self
            .words
            .iter()
            .any(|word| UNSTEADY_WORDS.contains(&word.as_str()));
        waits && is_plain && self.computed.reach.beyond.is_none()
            || all.iter().all(|&writer| self.feeder(writer).is_none())
    }
}

fn leaders(
    all: &[Party],
    reads: &[Read],
    feeders: &[Vec<Feeder>],
    conflicts: &Conflicts,
) -> Option<Vec<Leader>> {
    let is_leader = |index: usize| {
        feeders
            .iter()
            .flatten()
            .any(|feeder| feeder.handler == index && !feeder.by_deletes)
    };
    let mut leaders = Vec::new();
    for &party in all.iter().filter(|party| is_leader(party.index)) {
        let table = party.only_table()?;
        let conduct = &conflicts.handlers[party.index];
        let must_follow = |other: &Party| {
            let is_parent = conflicts.handlers[other.index].keys.iter().any(|theirs| {
                theirs.role == Role::Parent
                    && conduct.keys.iter().any(|own| own.space == theirs.space)
            });
            let is_same_table = other
                .planned
                .work
                .table()
                .is_some_and(|theirs| theirs.root == table.root);
            let mut theirs = other.handler.columns();
            let shares_column = theirs.any(|(_, theirs)| {
                party
                    .handler
                    .columns()
                    .any(|(_, own)| own.name == theirs.name)
            });
            is_parent || is_same_table && (shares_column || other.handler.delete_when.is_some())
        };
        let mut followers = all.iter().filter(|other| !is_leader(other.index));
        if !feeders[party.index].is_empty()
            || !conduct.rivals.is_empty()
            || followers.any(must_follow)
        {
            return None;
        }
        leaders.push(Leader {
            handler: party.index,
            watches: watches(party, table, reads)?,
        });
    }
    Some(leaders)
}

/// `None` if the steps alone do not show what such a column becomes.
fn watches(party: Party, table: &Table, reads: &[Read]) -> Option<Vec<Watch>> {
    let handler = party.handler;
    let key = &party.planned.work.write()?.keys.of_row;
    let is_read = |name: &str| {
        reads
            .iter()
            .any(|read| read.mentions(name) && read.tables().any(|own| own.root == table.root))
    };
    let is_computed = |value: usize| handler.values[value].field.sql().is_some();
    let mut derived = table
        .columns
        .iter()
        .filter(|column| column.is_generated || table.links.trigger_may_set(&column.name));
    if derived.any(|column| is_read(&column.name)) || key.iter().any(|part| is_computed(part.value))
    {
        return None;
    }
    let watch = |(value, own): (usize, &Value)| {
        let of_type = party.planned.types[value].as_ref()?;
        let inputs: Vec<usize> = key.iter().map(|part| part.value).chain([value]).collect();
        let has_key = joined(key, " AND ", |part| {
            format!(
                "t.{} = {}",
                quote(&handler.values[part.value].name),
                part.expression()
            )
        });
        let sql = format!(
            "SELECT FROM {}, LATERAL (SELECT FROM {} AS t WHERE {has_key} AND t.{}::text IS DISTINCT FROM e.v{value}::{}::text OFFSET 0) AS t LIMIT 1",
            relation(&inputs, true),
            table.name,
            quote(&own.name),
            of_type.cast
        );
        (!is_computed(value) && !own.merge.accumulates()).then_some(Watch { value, sql, inputs })
    };
    handler
        .columns()
        .filter(|(_, own)| is_read(&own.name))
        .map(watch)
        .collect()
}
