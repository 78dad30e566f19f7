//! Decides, from a table's constraints, when a version that a newer one supersedes need not be written.

use foldhash::HashSet;

use super::mapping::stored_values;
use super::rules::Rules;
use crate::config::Handler;
use crate::model::value::Row;
use crate::pg::catalog::{Constraint, Table, UniqueIndex};
use crate::plan::footprint::Fed;
use crate::plan::operand::Question;
use crate::plan::step::Step;
use crate::plan::values::inputs;

#[derive(Debug, Default, PartialEq)]
pub struct Folding {
    /// Whether two keys can collide in a unique index or an exclusion constraint.
    pub keys_can_collide: bool,
    pub probe: Probe,
    /// Values that versions of a key must share to be folded, because a constraint on them looks
    /// beyond the version itself: at another table, or at a column that the handler does not write.
    pub must_agree: Vec<usize>,
    /// Whether a row can be refused for what other rows, or its unwritten columns, hold.
    meets_others: bool,
    /// Values that an event can leave as they are.
    pub keepable: Vec<usize>,
    /// For each unique index, the values in which a list's items must differ. `None` if only
    /// Postgres can tell whether they do.
    item_keys: Option<Vec<Vec<usize>>>,
}

/// How Postgres checks a version that is not written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Probe {
    /// It would take any version that passes the checks here.
    #[default]
    Needless,
    /// By the rules' query.
    Query,
    /// By an insert that meets the key's row, and so does nothing.
    Insert,
}

impl Folding {
    pub fn of(
        handler: &Handler,
        table: &Table,
        rules: &Rules,
        fed: &[Fed],
        keepable: Vec<usize>,
    ) -> Self {
        let name = |value: usize| &handler.values[value].name;
        let is_written =
            |column: &String| stored_values(handler).any(|value| name(value) == column);
        let is_generated = |column: &String| {
            table
                .column(column)
                .is_some_and(|column| column.is_generated)
        };
        let changes = |column: &String| {
            is_written(column) || is_generated(column) || table.links.trigger_may_set(column)
        };
        let written_indexes = || {
            table
                .indexes
                .iter()
                .filter(|index| index.is_computed || index.columns.iter().any(changes))
        };
        let is_within_key = |index: &UniqueIndex| {
            index.is_unique
                && handler
                    .key
                    .values
                    .iter()
                    .all(|&value| index.columns.contains(name(value)))
        };

        let is_wide =
            |each: &Constraint| each.is_foreign_key || !each.columns.iter().all(is_written);
        let looks_beyond = |&value: &usize| {
            let mut wide = table.constraints.iter().filter(|each| is_wide(each));
            let is_involved = |column: &String| column == name(value) || is_generated(column);
            wide.any(|each| each.columns.iter().any(is_involved))
                // Another table may refuse or follow each change to it.
                || table.links.referenced_columns.contains(name(value))
        };
        let item_key = |index: &UniqueIndex| {
            let comparable = |column: &String| {
                let operand = &fed.iter().find(|fed| fed.column == *column)?.operand;
                (index.is_unique && !index.is_computed && operand.answers(Question::Equality))
                    .then_some(operand.value)
            };
            index
                .columns
                .iter()
                .map(comparable)
                .collect::<Option<Vec<_>>>()
        };
        let unkeyed = stored_values(handler).filter(|value| !handler.key.values.contains(value));
        Self {
            keys_can_collide: written_indexes().any(|index| !is_within_key(index)),
            probe: match rules.row_check {
                _ if !rules.are_complete => Probe::Insert,
                Some(_) => Probe::Query,
                None if rules.casts.is_empty() => Probe::Needless,
                None => Probe::Insert,
            },
            must_agree: inputs(handler, unkeyed.filter(looks_beyond)),
            meets_others: table.has_triggers
                || !table.links.referenced_columns.is_empty()
                || table.constraints.iter().any(is_wide),
            keepable,
            item_keys: written_indexes().map(item_key).collect(),
        }
    }

    /// For an upsert or an update.
    pub fn can_skip_row(&self, rules: &Rules, skipped: &Step, kept: &Step) -> bool {
        // A CHECK would have seen the columns that each patch found, which differ.
        let is_patch = |step: &Step| !self.keepable.is_empty() && step.row.has_kept();
        let agree = |&value: &usize| {
            skipped.row.cell(value) == kept.row.cell(value)
                && skipped.row.cell(Row::kept_flag(value)) == kept.row.cell(Row::kept_flag(value))
        };
        rules.allow(skipped, None)
            && self.must_agree.iter().all(agree)
            && (self.probe == Probe::Needless || !is_patch(skipped) && !is_patch(kept))
    }

    /// Whether a delete makes the version before it needless. That version's row is never there, so
    /// only what needs no row can be checked.
    pub fn can_skip_deleted(&self, rules: &Rules, skipped: &Step) -> bool {
        self.probe != Probe::Insert
            && !self.meets_others
            && self.can_skip_row(rules, skipped, skipped)
    }

    pub fn covers(&self, newer: &Step, older: &Step) -> bool {
        let keeps = |step: &Step, value: usize| {
            step.row
                .cell(Row::kept_flag(value))
                .map(|flag| flag == Row::IF_LARGE)
        };
        self.keepable
            .iter()
            .all(|&value| keeps(newer, value).is_none() || keeps(older, value) == Some(false))
    }

    pub fn can_skip_lists(&self) -> bool {
        self.probe != Probe::Insert && self.must_agree.is_empty() && self.item_keys.is_some()
    }

    /// For a `replace`.
    pub fn can_skip_list(&self, rules: &Rules, skipped: &Step, kept: &Step) -> bool {
        let is_allowed = |item| rules.allow(skipped, Some(item));
        let are_distinct = |key: &Vec<usize>| {
            let of_item = |item| {
                key.iter()
                    .map(|&value| skipped.cell(Some(item), value))
                    .collect::<smallvec::SmallVec<[_; 4]>>()
            };
            let mut seen = HashSet::default();
            skipped.items.iter().all(|item| seen.insert(of_item(item)))
        };
        // Only a list with rows shows that the parent is there.
        (skipped.items.is_empty() || !kept.items.is_empty())
            && skipped.items.iter().all(is_allowed)
            && self.item_keys.iter().flatten().all(are_distinct)
    }
}
