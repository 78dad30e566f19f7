//! One handler, compiled against the database.

use super::action::{Deed, Form};
use super::actions::Work;
use super::computed::{Computed, type_lookups};
use super::error::{PlanError, WhenLocked, refused};
use super::operand::Operand;
use super::statement::{Size, relation};
use super::values::{declared_types, type_remaining_guards};
use super::vetting;
use crate::config::{Handler, Names, Pipeline, Problem};
use crate::model::value::PgType;
use crate::pg::{Db, privileges};

#[derive(Debug, PartialEq)]
pub struct HandlerPlan {
    /// What each value is converted to; `None` for one that nothing uses.
    pub types: Vec<Option<PgType>>,
    /// The parts of the key that are the same for all of an event's items.
    pub key: Vec<Operand>,
    pub rank: Vec<Operand>,
    pub once_per: Vec<Operand>,
    pub computed: Vec<Computed>,
    pub work: Work,
}

impl HandlerPlan {
    pub async fn compile(
        db: Db<'_>,
        pipeline: &Pipeline,
        handler: &Handler,
    ) -> Result<Self, PlanError> {
        let mut types = declared_types(db, handler).await?;
        type_lookups(db, handler, &mut types).await?;
        let mut work = Work::compile(db, pipeline, handler, &mut types).await?;
        type_remaining_guards(db, handler, &mut types).await?;
        let computed = Computed::all(db, handler, &mut types).await?;

        let column = |value: usize| {
            let value = &handler.values[value];
            work.table()?.column(&value.name).filter(|_| value.store)
        };
        let operands = |names: &Names, is_key: bool| -> Vec<Operand> {
            let operand = |&value: &usize| {
                Some(Operand::of_column(
                    value,
                    types[value].as_ref()?,
                    column(value),
                    is_key,
                ))
            };
            let mut operands: Vec<Operand> = names.values.iter().filter_map(operand).collect();
            // The order in which a file lists a key's parts must not change the key.
            if is_key {
                operands.sort_by_key(|operand| &handler.values[operand.value].name);
            }
            operands
        };
        let row_key = operands(&handler.key, true);
        let rank = operands(&handler.newest_by, false);
        let once_per = operands(&handler.once_per, true);
        let mut key = row_key.clone();
        key.retain(|operand| !handler.reads_item(operand.value));
        require_one_spelling(handler, &once_per, handler.once_per.line)?;
        require_order(db, handler, &rank).await?;

        let is_stored_whole = |operand: &Operand| {
            let stored = column(operand.value).zip(types[operand.value].as_ref());
            stored.is_some_and(|(column, of_type)| column.of_type.cast == of_type.cast)
        };
        // No one row can speak for a list that is judged as a whole. Positions have rules of their own.
        let ranks_in_row = !rank.is_empty()
            && (handler.for_each.is_none() || handler.ranks_items())
            && !handler.is_positioned()
            && rank.iter().all(is_stored_whole);
        let stores_rank = rank.iter().all(is_stored_whole);
        match &mut work {
            Work::Write(write) => {
                write.ranks_in_row = ranks_in_row;
                write.keys.of_row = row_key;
                write.keys.of_event = key.clone();
                write.keys.rank = rank.clone();
            }
            Work::History(history) => {
                require_one_spelling(handler, &row_key, handler.key.line)?;
                history.key = row_key;
                history.rank = rank.clone();
                history.stores_rank = stores_rank;
            }
            _ => {}
        }
        Ok(Self {
            types,
            key,
            rank,
            once_per,
            computed,
            work,
        })
    }
}

impl HandlerPlan {
    /// Has Postgres plan the statements of a merge, a history or an insert.
    pub async fn vet(
        &self,
        db: Db<'_>,
        handler: &Handler,
        when_locked: WhenLocked,
    ) -> Result<(), PlanError> {
        let Some(table) = self
            .work
            .table()
            .filter(|_| !matches!(self.work, Work::Write(_)))
        else {
            return Ok(());
        };
        let deletes = handler.deletes_rows().then_some(Deed::Delete);
        let form = |deed| Form {
            deed,
            size: Size::One,
            wins_ties: true,
        };
        let forms = std::iter::once(Deed::Write).chain(deletes).map(form);
        let statements: Vec<_> = forms
            .flat_map(|form| self.work.action().statements(&form))
            .collect();
        let is_vetted = vetting::explain(db, handler, table, &statements, when_locked).await?;
        if let Some(merged) = self
            .work
            .merged()
            .filter(|merged| is_vetted && merged.family.creates)
        {
            let columns = merged
                .family
                .columns
                .iter()
                .map(|own| own.column.name.as_str());
            let key = handler
                .key
                .values
                .iter()
                .map(|&value| handler.values[value].name.as_str());
            privileges::require_sequences(db, table, columns.chain(key).collect()).await?;
        }
        Ok(())
    }
}

async fn require_order(db: Db<'_>, handler: &Handler, rank: &[Operand]) -> Result<(), PlanError> {
    for operand in rank {
        let sql = format!(
            "SELECT {} AS v FROM {} ORDER BY v",
            operand.expression(),
            relation(&[operand.value], false)
        );
        if let Err(refusal) = db
            .tolerate(db.execute(&sql, &[&None::<&str>]).await)
            .await?
        {
            let what = format!("`{}` has no order", handler.values[operand.value].name);
            return Err(refused(
                &refusal,
                handler.newest_by.line,
                &what,
                "rank by a number or a time",
            )
            .into());
        }
    }
    Ok(())
}

/// The ledger keeps a hash of a key, so equal keys need one text.
pub fn require_one_spelling(
    handler: &Handler,
    key: &[Operand],
    line: usize,
) -> Result<(), Problem> {
    key.iter()
        .filter(|operand| !operand.has_one_spelling())
        .try_for_each(|operand| {
            let cause = format!(
                "`{}` has a nondeterministic collation, so the ledger cannot tell its equal values",
                handler.values[operand.value].name
            );
            Err(Problem::new(
                line,
                cause,
                "make the column citext, or give it a deterministic collation",
            ))
        })
}
