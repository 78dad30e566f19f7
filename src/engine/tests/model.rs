//! The reference: applies events one at a time, in memory, and shares no code with the engine.

use std::collections::{BTreeMap, BTreeSet};

/// Which features a pipeline uses.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub rank: Rank,
    pub deletes: bool,
    /// A second upsert that keeps each request's first amount, on a table of its own.
    pub logs_requests: bool,
    /// Two `sql` handlers: a sum over distinct requests, and a copy of the newest amount.
    pub runs_sql: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rank {
    Stored,
    Unstored,
    Arrival,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub tenant: u8,
    pub id: u32,
    pub key: u8,
    pub rank: u32,
    pub request: u32,
    /// A CHECK refuses a negative one.
    pub amount: i32,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Put,
    Delete,
    Unwanted,
    Undecodable,
}

type Key = (u8, u8);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub rank: Option<u32>,
    pub amount: i32,
    /// In a column that no handler writes, so only a delete takes it away.
    pub was_there_before: bool,
}

#[derive(Clone, Default)]
pub struct Model {
    pub rows: BTreeMap<Key, Row>,
    pub requests: BTreeMap<(u8, u32), i32>,
    pub sums: BTreeMap<Key, i64>,
    pub copies: BTreeMap<Key, (u32, i32)>,
    receipts: BTreeMap<(u8, u32), Event>,
    newest: BTreeMap<Key, u32>,
    deleted_at: BTreeMap<Key, u32>,
    summed: BTreeSet<(u8, u32)>,
}

impl Model {
    /// Returns the event's outcome.
    pub fn apply(&mut self, shape: Shape, event: &Event) -> &'static str {
        match (
            event.kind,
            self.receipts.get(&(event.tenant, event.id)).cloned(),
        ) {
            (Kind::Undecodable, _) => return "failed",
            (Kind::Unwanted, _) => return "ignored",
            (Kind::Delete, _) if !shape.deletes => return "ignored",
            (_, Some(first)) if first == *event => return "duplicate",
            (_, Some(_)) => return "conflict",
            (Kind::Delete, None) => self.delete(shape, event),
            (Kind::Put, None) if self.put(shape, event) => self.run_other_handlers(shape, event),
            (Kind::Put, None) => return "failed",
        }
        self.receipts
            .insert((event.tenant, event.id), event.clone());
        "applied"
    }

    fn is_behind_ledger(&self, event: &Event) -> bool {
        let key = (event.tenant, event.key);
        Some(&event.rank) < self.newest.get(&key).max(self.deleted_at.get(&key))
    }

    fn is_behind_row(&self, shape: Shape, event: &Event) -> bool {
        shape.rank == Rank::Stored
            && self
                .rows
                .get(&(event.tenant, event.key))
                .is_some_and(|row| Some(event.rank) < row.rank)
    }

    /// False if the CHECK refuses it, which happens before the row's rank is compared.
    fn put(&mut self, shape: Shape, event: &Event) -> bool {
        let key = (event.tenant, event.key);
        if self.is_behind_ledger(event) {
            return true;
        }
        if event.amount < 0 {
            return false;
        }
        if shape.rank == Rank::Unstored {
            self.newest.insert(key, event.rank);
        }
        if !self.is_behind_row(shape, event) {
            let row = self.rows.entry(key).or_insert(Row {
                rank: None,
                amount: 0,
                was_there_before: false,
            });
            row.amount = event.amount;
            row.rank = if shape.rank == Rank::Unstored {
                row.rank
            } else {
                Some(event.rank)
            };
        }
        true
    }

    fn delete(&mut self, shape: Shape, event: &Event) {
        let key = (event.tenant, event.key);
        if !self.is_behind_ledger(event) && !self.is_behind_row(shape, event) {
            self.rows.remove(&key);
        }
        if shape.rank != Rank::Arrival {
            let marker = self.deleted_at.entry(key).or_default();
            *marker = event.rank.max(*marker);
        }
    }

    fn run_other_handlers(&mut self, shape: Shape, event: &Event) {
        let key = (event.tenant, event.key);
        if shape.logs_requests {
            self.requests
                .entry((event.tenant, event.request))
                .or_insert(event.amount);
        }
        if shape.runs_sql && self.summed.insert((event.tenant, event.request)) {
            *self.sums.entry(key).or_default() += i64::from(event.amount);
        }
        if shape.runs_sql
            && self
                .copies
                .get(&key)
                .is_none_or(|&(rank, _)| rank <= event.rank)
        {
            self.copies.insert(key, (event.rank, event.amount));
        }
    }
}
