//! Decides, from a table's constraints, when a version that a newer one supersedes need not be written.

use foldhash::HashSet;

use super::mapping::stored_values;
use crate::config::Handler;
use crate::model::value::{PgType, Row};
use crate::pg::catalog::{Table, UniqueIndex};
use crate::plan::footprint::Fed;
use crate::plan::operand::Question;
use crate::plan::step::Step;
use crate::plan::values::inputs;

#[derive(Debug, Default, PartialEq)]
pub struct Folding {
    /// Whether two keys can collide in a unique index or an exclusion constraint.
    pub keys_can_collide: bool,
    /// Whether Postgres may refuse a version whose values have all converted.
    pub can_refuse: bool,
    /// Values that versions of a key must share to be folded, because a constraint on them looks
    /// beyond the version itself: at another table, or at a column that the handler does not write.
    pub must_agree: Vec<usize>,
    /// Values whose column refuses a NULL.
    pub not_null: Vec<usize>,
    /// Values that an event can leave as they are.
    pub keepable: Vec<usize>,
    /// For each unique index, the values in which a list's items must differ. `None` if only
    /// Postgres can tell whether they do.
    item_keys: Option<Vec<Vec<usize>>>,
}

impl Folding {
    pub fn of(
        handler: &Handler,
        table: &Table,
        types: &[Option<PgType>],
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

        let looks_beyond = |&value: &usize| {
            let mut wide = table
                .constraints
                .iter()
                .filter(|each| each.is_foreign_key || !each.columns.iter().all(is_written));
            wide.any(|each| each.columns.iter().any(|column| column == name(value) || is_generated(column)))
                // Another table may refuse or follow each change to it.
                || table.links.referenced_columns.contains(name(value))
        };
        let is_checked_already = |value: usize| {
            let of_column = table.column(name(value)).map(|column| &column.of_type);
            handler.inline_sql(value).is_none()
                && types[value].as_ref() == of_column
                && of_column.is_some_and(PgType::is_checked_by_conversion)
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
            can_refuse: table.has_row_security
                || table
                    .constraints
                    .iter()
                    .any(|constraint| !constraint.is_foreign_key)
                || table.columns.iter().any(|column| column.is_generated)
                || !stored_values(handler).all(is_checked_already),
            must_agree: inputs(handler, unkeyed.filter(looks_beyond)),
            not_null: fed
                .iter()
                .filter(|fed| {
                    table
                        .column(&fed.column)
                        .is_some_and(|column| column.not_null)
                })
                .map(|fed| fed.operand.value)
                .collect(),
            keepable,
            item_keys: written_indexes().map(item_key).collect(),
        }
    }

    /// For an upsert.
    pub fn can_skip_row(&self, skipped: &Step, kept: &Step) -> bool {
        // A CHECK would have seen the columns that each patch found, which differ.
        let is_patch = |step: &Step| !self.keepable.is_empty() && step.row.has_kept();
        let agree = |&value: &usize| {
            skipped.row.cell(value) == kept.row.cell(value)
                && skipped.row.cell(Row::kept_flag(value)) == kept.row.cell(Row::kept_flag(value))
        };
        self.not_null
            .iter()
            .all(|&value| !skipped.row.is_null(value))
            && self.must_agree.iter().all(agree)
            && !(self.can_refuse && (is_patch(skipped) || is_patch(kept)))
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

    /// A `replace` cannot be probed, so it folds only where its rows can be checked here.
    pub fn can_skip_lists(&self) -> bool {
        !self.can_refuse && self.must_agree.is_empty() && self.item_keys.is_some()
    }

    /// For a `replace`.
    pub fn can_skip_list(&self, skipped: &Step, kept: &Step) -> bool {
        let is_whole = |item| {
            self.not_null
                .iter()
                .all(|&value| skipped.cell(Some(item), value).is_some())
        };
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
            && skipped.items.iter().all(is_whole)
            && self.item_keys.iter().flatten().all(are_distinct)
    }
}
