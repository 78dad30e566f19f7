//! `history`: keeps every version of a key, with the time in which it held.
//!
//! Each event is a point in its key's time, and ends the interval that it falls into. Points only ever
//! shorten intervals, so they can come in any order, and no two intervals overlap at any moment.

use super::target::{Target, Written, require_plain_writes};
use crate::config::{Handler, Problem, suggest};
use crate::model::key::Key;
use crate::model::value::PgType;
use crate::pg::{Db, privileges, quote};
use crate::plan::action::{Action, Deed, Form};
use crate::plan::error::PlanError;
use crate::plan::footprint::{Fed, Footprint, Order};
use crate::plan::operand::Operand;
use crate::plan::statement::{Answer, Statement, joined, list, relation};
use crate::plan::step::Step;
use crate::plan::values::sortable;

#[derive(Debug, PartialEq)]
pub struct History {
    pub target: Target,
    /// Set once every value has its type. The first part of the rank is the start.
    pub key: Vec<Operand>,
    pub rank: Vec<Operand>,
    /// Whether the rows hold all of the rank. If not, the ledger settles equal starts.
    pub stores_rank: bool,
    /// Where its keys are in the guard table. All handlers of the table share it.
    pub space: Key,
    /// Quoted.
    until: String,
    /// How many values the handler has. Two cells may follow theirs: see [`History::extra_cells`].
    width: usize,
}

impl History {
    pub async fn compile(
        db: Db<'_>,
        handler: &Handler,
        name: &str,
        until: &str,
        types: &mut [Option<PgType>],
    ) -> Result<Self, PlanError> {
        let target = Target::compile(db, handler, name, types).await?;
        require_plain_writes(handler, &target.table)?;
        check_columns(handler, &target, until, types)?;
        let fed = target.columns.iter().map(|own| own.column.name.as_str());
        privileges::require_sequences(db, &target.table, fed.collect()).await?;
        Ok(Self {
            space: Key::digest("history", &[target.table.ledger_name.as_bytes()]),
            target,
            key: Vec::new(),
            rank: Vec::new(),
            stores_rank: false,
            until: quote(until),
            width: handler.values.len(),
        })
    }

    /// What a write needs from the ledger: the start of the next delete, and whether its rank ties
    /// with one that no row holds.
    pub fn extra_cells(next_delete: Option<&str>, is_tied: bool) -> [Option<&str>; 2] {
        [next_delete, is_tied.then_some("tied")]
    }

    /// Equal for handlers that cut the same timelines.
    pub fn shape(&self) -> (String, String, String, &String, bool) {
        let named = |part: &Operand| format!("{} {}", self.name_of(part), part.family());
        let key = list(&self.key, named);
        let start = list(self.rank.iter().take(1), named);
        let rank = list(&self.rank, |part| part.family().to_owned());
        (key, start, rank, &self.until, self.stores_rank)
    }

    fn written(&self, value: usize) -> Option<&Written> {
        self.target.columns.iter().find(|own| own.value == value)
    }

    fn name_of(&self, part: &Operand) -> &str {
        self.written(part.value).map_or("", |own| &own.name)
    }

    fn has_key(&self) -> String {
        joined(&self.key, " AND ", |part| {
            format!("t.{} = {}", self.name_of(part), part.expression())
        })
    }

    /// The further parts of the rank, where the rows hold them.
    fn further_ranks(&self) -> Vec<&Written> {
        let further = self.rank.iter().skip(1).filter(|_| self.stores_rank);
        further
            .filter_map(|part| self.written(part.value))
            .collect()
    }

    /// The columns that a version may replace.
    fn contents(&self, start: &Operand) -> Vec<&Written> {
        let is_point = |own: &&Written| {
            own.value == start.value || self.key.iter().any(|part| part.value == own.value)
        };
        self.target
            .columns
            .iter()
            .filter(|own| !is_point(own))
            .collect()
    }

    fn write(&self, start: &Operand, many: bool) -> Statement {
        let table = &self.target.table.name;
        let until = &self.until;
        let from = self.name_of(start);
        let point = start.expression();
        let has_key = self.has_key();
        let [next_delete, tie] = [self.width, self.width + 1];
        let values: Vec<usize> = self
            .target
            .inputs
            .iter()
            .copied()
            .chain([next_delete, tie])
            .collect();

        let contents = self.contents(start);
        let deciding = [self.further_ranks(), contents.clone()].concat();
        let mut comparison = compared(&deciding);
        if !self.stores_rank {
            comparison = format!("CASE WHEN e.v{tie} IS NULL THEN 1 ELSE {comparison} END");
        }
        let key = list(&self.key, Operand::expression);
        let replaced = contents.iter().map(|own| {
            let Written { name, incoming, .. } = own;
            format!(
                "{name} = CASE WHEN e.replaces THEN {incoming}::{0} ELSE t.{name}::{0} END, ",
                own.column.of_type.cast
            )
        });
        let sql = format!(
            "WITH points AS MATERIALIZED (
                 SELECT e.*, found.*, coalesce(found.start = {point}, false) AS is_taken,
                        lead({point}) OVER (PARTITION BY {key} ORDER BY {point}) AS next_point
                 FROM {events} LEFT JOIN LATERAL (
                     SELECT t.{from} AS start, t.{until} AS old_end, CASE WHEN t.{from} = {point} THEN {comparison} END AS standing
                     FROM {table} AS t WHERE {has_key} AND t.{from} <= {point} ORDER BY t.{from} DESC LIMIT 1
                 ) AS found ON true
             ), met AS (
                 SELECT DISTINCT ON ({key}, e.start) e.*, coalesce(e.standing > 0, false) AS replaces,
                        min({point}) FILTER (WHERE NOT e.is_taken) OVER (PARTITION BY {key}, e.start) AS new_end
                 FROM points AS e WHERE e.start IS NOT NULL ORDER BY {key}, e.start, e.is_taken DESC
             ), changed AS (
                 UPDATE {table} AS t SET {replaced}{until} = least(t.{until}, e.new_end) FROM met AS e
                 WHERE {has_key} AND t.{from} = e.start AND (e.replaces OR e.new_end < t.{until} OR e.new_end IS NOT NULL AND t.{until} IS NULL)
                 RETURNING 1
             ), added AS (
                 INSERT INTO {table} ({names}, {until}) OVERRIDING SYSTEM VALUE
                 SELECT {incoming}, least(e.next_point, e.v{next_delete}{cast}, CASE
                     WHEN e.start IS NOT NULL AND (e.old_end IS NULL OR e.old_end > {point}) THEN e.old_end
                     ELSE (SELECT min(t.{from}) FROM {table} AS t WHERE {has_key} AND t.{from} > {point})
                 END)
                 FROM points AS e WHERE NOT e.is_taken AND (SELECT count(*) FROM changed) >= 0
             )
             SELECT e.n, false AS is_tied, e.start::text AS rank FROM points AS e WHERE e.standing < 0",
            events = relation(&values, many),
            replaced = replaced.collect::<String>(),
            names = list(&self.target.columns, |own| own.name.clone()),
            incoming = list(&self.target.columns, |own| own.incoming.clone()),
            cast = start.cast,
        );
        Statement::new(sql, values, Answer::Obstacles { wins_ties: true })
    }

    fn delete(&self, start: &Operand, many: bool) -> Vec<Statement> {
        let table = &self.target.table.name;
        let until = &self.until;
        let from = self.name_of(start);
        let point = start.expression();
        let has_key = self.has_key();
        let values: Vec<usize> = self
            .key
            .iter()
            .chain(&self.rank)
            .map(|part| part.value)
            .collect();
        let events = relation(&values, many);
        let remove = format!(
            "DELETE FROM {table} AS t USING {events} WHERE {has_key} AND t.{from} = {point} AND {} >= 0",
            compared(&self.further_ranks())
        );
        let key = list(&self.key, Operand::expression);
        let end = format!(
            "UPDATE {table} AS t SET {until} = {point} FROM (
                 SELECT DISTINCT ON ({key}, found.start) e.*, found.start FROM {events}, LATERAL (
                     SELECT t.{from} AS start FROM {table} AS t WHERE {has_key} AND t.{from} < {point} ORDER BY t.{from} DESC LIMIT 1
                 ) AS found ORDER BY {key}, found.start, {point}
             ) AS e
             WHERE {has_key} AND t.{from} = e.start AND (t.{until} IS NULL OR t.{until} > {point})"
        );
        [remove, end]
            .map(|sql| Statement::new(sql, values.clone(), Answer::Nothing))
            .into()
    }
}

/// 1, 0 or -1, as the event's values stand against the row `t`'s, one after another. A null is the least.
fn compared(columns: &[&Written]) -> String {
    columns.iter().rev().fold("0".to_owned(), |if_equal, own| {
        let cast = &own.column.of_type.cast;
        let new = sortable(&format!("({}::{cast})", own.incoming), &own.column);
        let old = sortable(&format!("(t.{}::{cast})", own.name), &own.column);
        format!("CASE WHEN {new} IS NOT DISTINCT FROM {old} THEN {if_equal} WHEN {old} IS NULL OR {new} > {old} THEN 1 ELSE -1 END")
    })
}

fn check_columns(
    handler: &Handler,
    target: &Target,
    until: &str,
    types: &[Option<PgType>],
) -> Result<(), Problem> {
    let table = &target.table;
    let name = &table.name;
    let refuse = |cause: String, fix: String| Err(Problem::new(handler.action_line, cause, fix));
    let Some(end) = table.column(until) else {
        let columns = table.columns.iter().map(|column| column.name.as_str());
        return refuse(
            format!("{name} has no column `{until}`"),
            suggest(until, columns),
        );
    };
    let first = handler.newest_by.values.first();
    let Some(start) = target.columns.iter().find(|own| Some(&own.value) == first) else {
        return Ok(());
    };
    let from = &start.column.name;
    let cast = &start.column.of_type.cast;
    if end.of_type.cast != *cast
        || types[start.value]
            .as_ref()
            .is_none_or(|own| own.cast != *cast)
    {
        return refuse(
            format!(
                "`{from}`, its value and `{until}` differ in type, so an interval may not end where the next starts"
            ),
            "give both columns one type, and the value no `type`".into(),
        );
    }
    if end.not_null {
        return refuse(
            format!("`{until}` of {name} is NOT NULL, and the current version has no end"),
            format!(
                "run ALTER TABLE {name} ALTER {} DROP NOT NULL",
                quote(until)
            ),
        );
    }
    let is_key = |column: &String| handler.has_key_column(column);
    let mut indexes = table.indexes.iter();
    if indexes
        .any(|index| index.is_unique && !index.is_computed && index.columns.iter().all(is_key))
    {
        return refuse(
            format!("a unique index of {name} allows only one version of a key"),
            format!("add `{from}` to that index"),
        );
    }
    Ok(())
}

impl Action for History {
    fn footprint(&self, handler: &Handler) -> Footprint<'_> {
        let mut footprint = self.target.footprint(Order::ByKey, handler.deletes_rows());
        if footprint.order == Order::Arrival {
            return footprint;
        }
        // Versions that start at different times share a statement.
        let named = |operand: &Operand| Fed {
            column: handler.values[operand.value].name.clone(),
            operand: operand.clone(),
        };
        footprint.key = self
            .key
            .iter()
            .chain(self.rank.first())
            .map(named)
            .collect();
        footprint.may_collide = true;
        footprint
    }

    fn statements(&self, form: &Form) -> Vec<Statement> {
        let many = form.size.is_many();
        match (self.rank.first(), &form.deed) {
            (Some(start), Deed::Delete) => self.delete(start, many),
            (Some(start), _) => vec![self.write(start, many)],
            (None, _) => Vec::new(),
        }
    }

    fn deed<'a>(&self, step: &'a Step) -> Deed<'a> {
        if step.deletes {
            Deed::Delete
        } else {
            Deed::Write
        }
    }
}
