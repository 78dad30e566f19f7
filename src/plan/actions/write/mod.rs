//! `upsert`, `update` and `replace`: write the rows of one table by their key.

mod folding;
mod mapping;
mod matching;
pub mod rules;
mod sql;

use self::folding::{Folding, Probe};
pub use self::mapping::Keys;
use self::mapping::{Mapping, stored_values};
use self::matching::Matcher;
use self::rules::{Fitted, Rules};
use self::sql::Writer;
pub use super::fit::only_deletes;
use super::target::Target;
use crate::config::{Handler, Value, WriteMode};
use crate::model::value::PgType;
use crate::pg::catalog::{Column, Constraint, Table};
use crate::pg::reach::Reach;
use crate::pg::{Db, privileges};
use crate::plan::action::{Action, Deed, Form};
use crate::plan::error::{PlanError, WhenLocked};
use crate::plan::footprint::{Brake, Fed, Footprint, Home, Order, Touch};
use crate::plan::operand::{Operand, Question};
use crate::plan::statement::{Size, Statement, list};
use crate::plan::step::Step;
use crate::plan::vetting;

#[derive(Debug, PartialEq)]
pub struct Write {
    pub table: Table,
    /// Set once every value has its type, and the table's other handlers are known.
    pub keys: Keys,
    /// Whether the row holds the rank without loss, so that the statement itself can compare it.
    pub ranks_in_row: bool,
    pub folding: Folding,
    pub rules: Rules,
    mapping: Mapping,
    /// The columns whose value no statement computes.
    fed: Vec<Fed>,
    key_names: String,
    /// What its computed values read.
    reach: Reach,
}

impl Write {
    /// Gives each stored value that has no `type` its column's.
    pub async fn compile(
        db: Db<'_>,
        handler: &Handler,
        mode: WriteMode,
        name: &str,
        types: &mut [Option<PgType>],
    ) -> Result<Self, PlanError> {
        let Target {
            table, fed, reach, ..
        } = Target::compile(db, handler, name, types).await?;
        let mapping = Mapping::new(handler, mode, &table, types);
        let keepable = mapping
            .stored
            .iter()
            .filter(|stored| stored.kept.is_some())
            .map(|stored| stored.value);
        let fitted = Fitted {
            handler,
            table: &table,
            mapping: &mapping,
            types,
            fed: &fed,
        };
        let mut rules = fitted.rules();
        vet_row_check(db, &mut rules).await?;
        Ok(Self {
            folding: Folding::of(handler, &table, &rules, &fed, keepable.collect()),
            rules,
            table,
            keys: Keys::default(),
            ranks_in_row: false,
            mapping,
            fed,
            key_names: list(&handler.key.values, |&value| {
                handler.values[value].name.clone()
            }),
            reach,
        })
    }

    /// The column that the value feeds.
    pub fn column(&self, value: &Value) -> Option<&Column> {
        self.table.column(&value.name).filter(|_| value.store)
    }

    /// Has Postgres plan the statements without running them.
    pub async fn vet(
        &self,
        db: Db<'_>,
        handler: &Handler,
        when_locked: WhenLocked,
    ) -> Result<(), PlanError> {
        let writes = !only_deletes(handler);
        let deeds = [
            (Deed::Write, writes),
            (Deed::Delete, handler.delete_when.is_some()),
        ];
        let forms = deeds
            .into_iter()
            .filter(|(_, is_used)| *is_used)
            .map(|(deed, _)| Form {
                deed,
                size: Size::One,
                wins_ties: true,
            });
        let statements: Vec<Statement> = forms.flat_map(|form| self.statements(&form)).collect();
        if !vetting::explain(db, handler, &self.table, &statements, when_locked).await? {
            return Ok(());
        }
        if writes && self.mapping.mode != WriteMode::Update {
            let fed = stored_values(handler).map(|value| handler.values[value].name.as_str());
            privileges::require_sequences(db, &self.table, fed.collect()).await?;
        }
        Ok(())
    }

    /// Why the order of different keys matters.
    fn keys_interact(&self, handler: &Handler) -> Option<Brake> {
        let Table {
            name,
            links,
            interference,
            ..
        } = &self.table;
        let deletes_or_updates =
            handler.delete_when.is_some() || self.mapping.mode != WriteMode::Upsert;
        let is_set_by_trigger = |&value: &usize| links.trigger_may_set(&handler.values[value].name);
        let reads_own_table = self
            .reach
            .tables
            .iter()
            .any(|read| read.table.is_related_to(&self.table));
        let vouch = Some("set `fold: true`, if its triggers need only the newest version of a row");
        let (cause, fix) = if interference.has_meddling() {
            (
                format!("a trigger or a rule of {name} may drop a write, so each is checked"),
                None,
            )
        } else if interference.has_policies && deletes_or_updates {
            (
                format!("row security on {name} may void a write, so each is checked"),
                Some("give the role BYPASSRLS"),
            )
        } else if let Some(function) = &links.far_function {
            (
                format!(
                    "a default or a CHECK of {name} calls {function}, which may read other rows"
                ),
                None,
            )
        } else if let Some(trigger) = links.far_trigger.as_ref().filter(|_| !handler.fold) {
            (
                format!("the trigger {trigger} of {name} may look at other rows"),
                vouch,
            )
        } else if handler.key.values.iter().any(is_set_by_trigger) && !handler.fold {
            (format!("a trigger of {name} may change the key"), vouch)
        } else if self.table.referenced.contains(&self.table.root) {
            (format!("{name} has a foreign key to itself"), None)
        } else if self.folding.keys_can_collide && self.keys.rank.is_empty() {
            (
                format!("two keys can collide in another unique index of {name}"),
                Some("give the handler a `newest_by`"),
            )
        } else if reads_own_table || self.reach.beyond.is_some() {
            (
                format!("a computed value may read {name}"),
                Some("compute it from the event alone"),
            )
        } else {
            return None;
        };
        Some(Brake { cause, fix })
    }

    fn private_columns(&self, handler: &Handler) -> Option<Vec<String>> {
        let unkeyed = stored_values(handler).filter(|value| !handler.key.values.contains(value));
        let own: Vec<String> = unkeyed
            .map(|value| handler.values[value].name.clone())
            .collect();
        // Another handler's insert gives these columns their defaults, which may be refused.
        let is_plain = |name: &String| {
            own.contains(name)
                && self
                    .table
                    .column(name)
                    .is_some_and(|column| !column.has_default)
        };
        let keeps_apart = |constraint: &Constraint| {
            let columns = &constraint.columns;
            columns.iter().all(is_plain) || !columns.iter().any(|name| own.contains(name))
        };
        let mut key = self.keys.of_row.iter();
        let is_private = self.mapping.mode == WriteMode::Upsert
            && handler.delete_when.is_none()
            && !self.table.has_triggers
            && !self.folding.keys_can_collide
            && self.rules.are_complete
            && self.table.constraints.iter().all(keeps_apart)
            && key.all(|part| part.answers(Question::Equality));
        is_private.then_some(own)
    }

    /// Why each version of a key must be written.
    fn cannot_fold(&self, handler: &Handler) -> Option<Brake> {
        let cause = match self.mapping.mode {
            _ if self.table.has_triggers && !handler.fold => {
                let cause = format!("the triggers of {} see each version", self.table.name);
                return Some(Brake::new(
                    cause,
                    Some("set `fold: true`, if they need only the newest"),
                ));
            }
            WriteMode::Update if self.folding.probe == Probe::Insert => {
                "a constraint could refuse an older version"
            }
            WriteMode::Upsert | WriteMode::Update if handler.for_each.is_some() => {
                "each element is written"
            }
            WriteMode::Replace if !self.folding.can_skip_lists() => {
                "a constraint could refuse an older list"
            }
            _ => return None,
        };
        Some(Brake::new(cause, None))
    }
}

/// Drops a check that this role cannot run, as when a CHECK calls a function in a schema that it may not use.
async fn vet_row_check(db: Db<'_>, rules: &mut Rules) -> Result<(), PlanError> {
    let Some(check) = &rules.row_check else {
        return Ok(());
    };
    let no_events = vec![Vec::new(); check.inputs.len()];
    if db
        .query_columns(&check.sql(true), &no_events)
        .await
        .is_err()
    {
        db.undo_probes().await?;
        rules.row_check = None;
        rules.are_complete = false;
    }
    Ok(())
}

impl Action for Write {
    fn footprint(&self, handler: &Handler) -> Footprint<'_> {
        let deletes = handler.deletes_rows() || self.mapping.mode == WriteMode::Replace;
        let is_key = |column: &String| handler.has_key_column(column);
        let is_written = |column: &String| {
            stored_values(handler).any(|value| handler.values[value].name == *column)
        };
        let links = &self.table.links;
        let changes_referenced_column = links
            .referenced_columns
            .iter()
            .any(|column| !is_key(column) && is_written(column) || links.trigger_may_set(column));

        let mut footprint = Footprint::new(Order::ByKey);
        footprint.reach(&self.reach);
        footprint.touch(Touch {
            table: &self.table,
            writes: true,
            removes: deletes || changes_referenced_column,
        });
        if let Some(brake) = self.keys_interact(handler) {
            footprint.order = Order::Arrival;
            footprint.brakes.push(brake);
            return footprint;
        }
        let key = if deletes {
            &self.keys.of_event
        } else {
            &self.keys.of_row
        };
        let named = |operand: &Operand| Fed {
            column: handler.values[operand.value].name.clone(),
            operand: operand.clone(),
        };
        footprint.key = key.iter().map(named).collect();
        footprint.may_collide = self.folding.keys_can_collide;
        footprint.locks_in_order = self.mapping.mode != WriteMode::Update;
        footprint.home = Some(Home {
            table: &self.table,
            columns: &self.fed,
            has_row_key: self.mapping.mode != WriteMode::Replace && *key == self.keys.of_row,
            changes_referenced_column,
            private_columns: self.private_columns(handler),
        });
        match self.cannot_fold(handler) {
            Some(brake) => footprint.brakes.push(brake),
            None => footprint.folds = true,
        }
        footprint
    }

    fn statements(&self, form: &Form) -> Vec<Statement> {
        let Self {
            table,
            mapping,
            keys,
            ranks_in_row,
            key_names,
            ..
        } = self;
        let writer = Writer {
            table,
            mapping,
            keys,
            ranks_in_row: *ranks_in_row,
            size: form.size,
            wins_ties: form.wins_ties,
        };
        match form.deed {
            Deed::Write => writer.write(),
            Deed::Probe => match &self.rules.row_check {
                Some(check) if self.folding.probe == Probe::Query => vec![writer.check(check)],
                _ => vec![writer.probe()],
            },
            Deed::Delete => writer.delete(),
            Deed::DeleteMatching { tries, must_prove } => Matcher {
                table,
                mapping,
                keys,
                key_names,
                many: form.size.is_many(),
            }
            .statements(tries, must_prove),
            Deed::Dynamic(_) => Vec::new(),
        }
    }

    fn deed<'a>(&self, step: &'a Step) -> Deed<'a> {
        match step.matching().filter(|_| step.source_row().is_some()) {
            Some(matching) => Deed::DeleteMatching {
                tries: &matching.tries,
                must_prove: matching.must_prove.as_deref(),
            },
            None if step.deletes => Deed::Delete,
            None => Deed::Write,
        }
    }

    fn splits(&self, handler: &Handler, step: &Step) -> bool {
        handler.for_each.is_some() && !step.deletes && self.mapping.mode != WriteMode::Replace
    }

    fn can_skip(&self, skipped: &Step, kept: &Step) -> bool {
        let Self { folding, rules, .. } = self;
        match self.mapping.mode {
            // A delete also resets the columns that no value feeds, and cascades.
            _ if skipped.deletes => false,
            // The delete must be stale only where the write is too.
            WriteMode::Upsert if kept.deletes => {
                kept.feed.is_none()
                    && self.keys.ranks_of_row.len() == usize::from(self.ranks_in_row)
                    && folding.can_skip_deleted(rules, skipped)
            }
            _ if kept.deletes => false,
            WriteMode::Replace => folding.can_skip_list(rules, skipped, kept),
            _ => folding.can_skip_row(rules, skipped, kept),
        }
    }

    fn covers(&self, newer: &Step, older: &Step) -> bool {
        newer.deletes || self.folding.covers(newer, older)
    }

    fn needs_probe(&self, skipped: &Step, kept: &Step, is_stale: bool) -> bool {
        let mode = self.mapping.mode;
        let differs = |&value: &usize| skipped.row.cell(value) != kept.row.cell(value);
        match (self.folding.probe, &self.rules.row_check) {
            (Probe::Needless, _) => false,
            // Only an upsert shows Postgres a row that is stale.
            _ if is_stale && mode != WriteMode::Upsert => false,
            // What the kept version has too is checked with that.
            (Probe::Query, Some(check)) if mode != WriteMode::Replace && !kept.deletes => {
                check.inputs.iter().any(differs)
            }
            _ => true,
        }
    }

    fn can_drop_unseen(&self, step: &Step) -> bool {
        self.folding.probe == Probe::Needless && self.can_skip(step, step)
    }
}
